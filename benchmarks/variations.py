"""The sweep's inputs: a 512² grey image, with one property varied at a time."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from skimage import data

from benchmarks.data import add_gaussian_noise, compute_psnr, is_stack

SIGMA = 12.5  # at half contrast, this equals σ 25 without clipping in uint8


class Case(NamedTuple):
    name: str
    noisy: np.ndarray
    clean: np.ndarray
    threads: int | None = None
    compression: str | None = None
    interfaces: tuple[str, ...] = ("kernel", "denoise", "command")

    @property
    def is_stack(self) -> bool:
        return is_stack(self.clean)

    @property
    def pixel_count(self) -> int:
        return self.clean.size if self.is_stack else math.prod(self.clean.shape[:2])

    @property
    def scored_region(self) -> tuple[slice, ...]:
        """The region on which results are scored, and from which a slow peer's time is extrapolated."""
        if self.is_stack:
            return (slice(8, 9 if self.clean[0].size > 1e5 else 24),)
        return (slice(512),) * 2

    def compute_score(self, result: np.ndarray) -> float:
        """Return the PSNR in dB.

        Parameters
        ----------
        result : ndarray
            The `scored_region` of a denoised image.
        """
        return compute_psnr(result, self.clean[self.scored_region])


def _create_collage(height: int, width: int) -> np.ndarray:
    """Tile four of scikit-image's colour images to (height, width, 3)."""
    corners = (
        (data.cat(), 0, 100),
        (data.hubble_deep_field(), 300, 300),
        (data.retina(), 550, 100),
        (data.astronaut(), 250, 0),
    )
    parts = [image[top : top + 256, left : left + 256] for image, top, left in corners]
    square = np.vstack([np.hstack(parts[:2]), np.hstack(parts[2:])]).astype(np.float32) / 2 + 64
    return np.tile(square, (-(-height // 512), -(-width // 512), 1))[:height, :width]


def _create_grey_collage(height: int, width: int) -> np.ndarray:
    return np.tile(_create_collage(512, 512).mean(axis=2), (-(-height // 512), -(-width // 512)))[
        :height, :width
    ]


def _create_case(name: str, clean: np.ndarray, dtype: str = "float32", **fields: object) -> Case:
    noisy = add_gaussian_noise(clean, SIGMA)
    return Case(
        name, (noisy.round().clip(0, 255) if "int" in dtype else noisy).astype(dtype), clean, **fields
    )


def generate_cases(quick: bool) -> Iterator[Case]:
    """Yield the sweep's inputs.

    Parameters
    ----------
    quick : bool
        Yield only the first three.
    """
    base, in_memory, of_stacks = _create_grey_collage(512, 512), ("kernel", "denoise"), ("denoise", "command")
    yield _create_case("512²", base)
    yield _create_case("64²", base[96:160, 96:160])
    yield _create_case("colour", _create_collage(512, 512))
    if quick:
        return
    yield _create_case("one thread", base, threads=1)
    yield _create_case("uint8", base, "uint8", interfaces=in_memory)
    yield _create_case("uint16", base, "uint16")
    yield _create_case("float64", base, "float64", interfaces=in_memory)
    yield _create_case("509×523", _create_grey_collage(509, 523), interfaces=in_memory)
    strided = _create_case("strided", base, interfaces=in_memory)
    yield strided._replace(noisy=strided.noisy[:, ::-1].repeat(2, 0).repeat(2, 1)[::2, ::-2])
    yield _create_case("2048²", _create_grey_collage(2048, 2048))
    yield _create_case("4096²", _create_grey_collage(4096, 4096), interfaces=("denoise",))
    yield _create_case("8192²", _create_grey_collage(8192, 8192), interfaces=in_memory)
    yield _create_case("32 planes", np.stack([base] * 32), "uint16", interfaces=of_stacks)
    yield _create_case(
        "32 planes, zlib", np.stack([base] * 32), "uint16", compression="zlib", interfaces=("command",)
    )
    yield _create_case(
        "4000×30×40", np.stack([base[110:140, 110:150]] * 4000), "uint16", interfaces=of_stacks
    )

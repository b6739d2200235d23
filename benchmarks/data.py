"""The benchmark data sets, their synthetic noise, and the quality metrics."""

import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import tifffile

DATA_DIRECTORY = Path(os.environ.get("FASTDENOISE_DATA", Path(__file__).parents[2] / "shared" / "data"))


class Cell(NamedTuple):
    """One data set with one kind of noise. With `sigma` and `photons` both 0, it has its own real noise.

    Attributes
    ----------
    directory : str
        The data set's name in `DATA_DIRECTORY`.
    sigma : float
        The standard deviation of Gaussian noise, in grey levels of 255.
    photons : float
        The expected photon count of Poisson noise at level 255.
    """

    directory: str
    sigma: float = 0
    photons: float = 0

    def __str__(self) -> str:
        noise = (
            f", Gaussian {self.sigma}" if self.sigma else f", Poisson {self.photons}" if self.photons else ""
        )
        return self.directory.removesuffix("256") + noise


def read_image(name: str) -> np.ndarray:
    """Return a TIFF file's pixels as float32.

    Parameters
    ----------
    name : str
        A path relative to `DATA_DIRECTORY`.
    """
    return tifffile.imread(DATA_DIRECTORY / name).astype(np.float32)


def load_pair(cell: Cell, image_number: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the noisy and the clean version of one image.

    Parameters
    ----------
    cell : Cell
    image_number : int
        Counts from 1 in name order, and seeds the noise.
    """
    name = list_image_names(cell)[image_number - 1]
    clean, rng = read_image(name), np.random.default_rng(image_number)
    if cell.photons:
        noisy = rng.poisson(clean.astype(float) / 255 * cell.photons) / cell.photons * 255
    elif cell.sigma:
        noisy = clean + cell.sigma * rng.standard_normal(clean.shape)
        noisy = noisy.clip(0, 255) if clean.ndim == 3 and not is_stack(clean) else noisy
    else:
        noisy = read_image(name.replace(".clean", ".noisy"))
        noisy = noisy[0] if noisy.ndim > clean.ndim else noisy
    return noisy.astype(np.float32), clean


def list_image_names(cell: Cell) -> list[str]:
    """Return the paths of a data set's clean images, relative to `DATA_DIRECTORY`, in name order."""
    paths = sorted((DATA_DIRECTORY / cell.directory).glob("*.tif"))
    return [f"{cell.directory}/{path.name}" for path in paths if ".noisy" not in path.name]


def load_pairs(cell: Cell, stride: int = 1) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield the noisy and the clean version of a data set's images.

    Parameters
    ----------
    cell : Cell
    stride : int
        The step between image numbers.
    """
    return (
        load_pair(cell, image_number) for image_number in range(1, len(list_image_names(cell)) + 1, stride)
    )


def is_stack(image: np.ndarray) -> bool:
    """Return True for (N, H, W) planes, and False for a grey or RGB image.

    Parameters
    ----------
    image : ndarray
    """
    return image.ndim == 3 and image.shape[2] != 3


def compute_psnr(result: np.ndarray, clean: np.ndarray) -> float:
    """Return the PSNR in dB, for a peak of 255.

    Parameters
    ----------
    result, clean : ndarray
        `result` is clipped to 0 to 255 first.
    """
    return float(10 * np.log10(255**2 / np.mean(np.square(result.clip(0, 255) - clean, dtype=float))))


def add_gaussian_noise(clean: np.ndarray, sigma: float, seed: int = 0) -> np.ndarray:
    """Return a float32 copy of an array with white Gaussian noise.

    Parameters
    ----------
    clean : ndarray
    sigma : float
        The standard deviation, in the units of `clean`.
    seed : int
    """
    return (clean + sigma * np.random.default_rng(seed).standard_normal(clean.shape, np.float32)).astype(
        np.float32
    )


def format_mean_scores(denoise: Callable[[np.ndarray], np.ndarray], cell: Cell, stride: int = 1) -> str:
    """Return "PSNR / SSIM", averaged over a data set.

    Parameters
    ----------
    denoise : callable
    cell, stride
        As in `load_pairs`.
    """
    from skimage.metrics import structural_similarity

    scores = []
    for noisy, clean in load_pairs(cell, stride):
        result = denoise(noisy).clip(0, 255)
        channel_axis = 2 if clean.ndim == 3 else None
        scores.append(
            (
                compute_psnr(result, clean),
                structural_similarity(result, clean, data_range=255, channel_axis=channel_axis),
            )
        )
    return "{:.2f} / {:.3f}".format(*np.mean(scores, axis=0))


def create_mosaic(side: int) -> np.ndarray:
    """Return a clean, square grey image, tiled from Set12's 512² images.

    Parameters
    ----------
    side : int
        In pixels.
    """
    images = [read_image(f"set12/{number:02}.tif") for number in range(8, 13)]
    count = -(-side // 512)
    return np.block([[images[(y * 2 + x) % 5] for x in range(count)] for y in range(count)])[
        :side, :side
    ].copy()

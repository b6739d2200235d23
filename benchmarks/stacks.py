"""The gain from neighbouring planes, on still, drifting, unrelated and real recordings."""

import itertools
from collections.abc import Callable, Iterator

import numpy as np
from scipy import fft, ndimage

import fastdenoise as fd
from benchmarks.data import DATA_DIRECTORY, add_gaussian_noise, compute_psnr, read_image
from benchmarks.timing import print_table

SIGMA = 20

type Denoiser = Callable[..., np.ndarray]
type Row = tuple[str, str]


def _read_micrograph(name: str = "TwoPhoton_MICE", side: int = 256) -> np.ndarray:
    return read_image(f"fmd/{name}.clean.tif")[100 : 100 + side, 100 : 100 + side]


def _measure_gains(
    denoise: Denoiser, clean: np.ndarray, noisy: np.ndarray | None = None, masks: np.ndarray | None = None
) -> np.ndarray:
    """Return each plane's PSNR over that with `neighbours=0`, in dB."""
    noisy = add_gaussian_noise(clean, SIGMA) if noisy is None else noisy
    masks = np.ones(clean.shape, bool) if masks is None else masks
    with_neighbours, without = (
        [
            compute_psnr(plane[mask], truth[mask])
            for plane, truth, mask in zip(result, clean, masks, strict=True)
        ]
        for result in (denoise(noisy), denoise(noisy, neighbours=0))
    )
    return np.subtract(with_neighbours, without)


def measure_still_scenes(denoise: Denoiser) -> Iterator[Row]:
    for name in ("TwoPhoton_MICE", "Confocal_BPAE_G"):
        gain = _measure_gains(denoise, np.stack([_read_micrograph(name)] * 16)).mean()
        yield f"Still, 16 planes, {name}", f"{gain:+.2f} dB"
        spectrum = fft.fft2(read_image(f"fmd/{name}.clean.tif"))
        path = np.random.default_rng(0).uniform(-0.5, 1.4, (16, 2)).cumsum(axis=0)
        moved = np.stack([fft.ifft2(ndimage.fourier_shift(spectrum, shift)).real for shift in path])
        drifting = moved[:, 100:356, 100:356] * np.linspace(1, 0.7, 16)[:, None, None]
        yield "The same, drifting and bleaching", f"{_measure_gains(denoise, drifting).mean():+.2f} dB"


def measure_repeated_captures(denoise: Denoiser) -> Iterator[Row]:
    gains = []
    for path in sorted(DATA_DIRECTORY.glob("fmd/*.noisy.tif")):
        noisy, truth = (read_image(f"fmd/{path.name.replace('noisy', kind)}") for kind in ("noisy", "clean"))
        # The captures bleach, so the truth is fitted to each.
        clean = np.stack([np.polyval(np.polyfit(truth.ravel(), plane.ravel(), 1), truth) for plane in noisy])
        gains.append(_measure_gains(denoise, clean, noisy).mean())
    yield "FMD, four captures", f"{np.mean(gains):+.2f} dB ({min(gains):+.2f} to {max(gains):+.2f})"


def _create_moving_object() -> tuple[np.ndarray, np.ndarray]:
    """Return 16 planes of a deforming disc that crosses a still background, and the disc's masks."""
    y, x = np.mgrid[:256, :256]
    pattern, planes, masks = _read_micrograph("Confocal_BPAE_G") + 60, [], []
    for time in range(16):
        stretch = 1 + 0.25 * np.sin(time)
        down, across = (y - 128) / stretch, (x - 50 - 10 * time) * stretch
        masks.append(np.hypot(down, across) < 28)
        disc = ndimage.map_coordinates(pattern, [down + 128, across + 128])
        planes.append(np.where(masks[-1], disc, _read_micrograph()))
    return np.stack(planes), np.stack(masks)


def measure_unrelated_planes(denoise: Denoiser) -> Iterator[Row]:
    scenes = [read_image(f"set12/{number:02}.tif")[:256, :256] for number in range(1, 9)]
    paths = sorted(DATA_DIRECTORY.glob("fmd/*.clean.tif"))
    scenes += [_read_micrograph(path.name.split(".")[0]) for path in paths]
    unrelated, repeated = np.stack(scenes), np.stack([scenes[13]] * 8)
    for name, clean, noisy in (
        ("16 unrelated planes", unrelated, None),
        ("3 unrelated planes", unrelated[8:11], None),
        ("2 unrelated planes", unrelated[14:], None),
        ("A scene cut", np.stack([scenes[0]] * 7 + [scenes[13]] * 9), None),
        ("One frame repeated", repeated, add_gaussian_noise(repeated[:1], SIGMA).repeat(8, axis=0)),
        ("Two frames repeated", repeated, add_gaussian_noise(repeated[:2], SIGMA).repeat(4, axis=0)),
    ):
        yield f"{name}, worst plane", f"{_measure_gains(denoise, clean, noisy).min():+.2f} dB"
    clean, masks = _create_moving_object()
    gains = _measure_gains(denoise, clean, masks=masks)
    yield "A moving, deforming object: mean, worst plane", f"{gains.mean():+.2f}, {gains.min():+.2f} dB"


def measure_recordings(denoise: Denoiser) -> Iterator[Row]:
    """Real noise has no truth, so the even frames' result is scored on predicting the odd frames."""
    embryo = read_image("stacks/drosophila_13x512x512.tif")
    is_embryo = ndimage.gaussian_filter(embryo, (0, 4, 4)) > embryo.mean()
    yield "drosophila: SD of the residual", f"{(embryo - denoise(embryo))[is_embryo].std():.2f}"
    for name in ("sima_20x128x256", "calcium_imaging_1000x30x40"):
        stack = read_image(f"stacks/{name}.tif")
        even, odd = stack[::2], stack[1:-1:2]
        sigmas = itertools.product(
            (0, 0.5, 0.7, 1, 1.5, 2, 3, 5, 8), (0, 0.3, 0.4, 0.5, 0.6, 0.7, 0.85, 1, 1.5, 2)
        )
        results = itertools.chain(
            [denoise(even)], (ndimage.gaussian_filter(even, (t, s, s)) for t, s in sigmas)
        )
        error, *blur_errors = (np.square((result[:-1] + result[1:]) / 2 - odd).mean() for result in results)
        yield f"{name}: error over the best blur's", f"{error / min(blur_errors):.3f}"
    standard_errors = np.diff(stack, axis=0).std(axis=0) / np.sqrt(2 * len(stack))
    change = np.sqrt(np.square((denoise(stack) - stack).mean(axis=0) / standard_errors).mean())
    yield "The change in its time average", f"{change:.2f} standard errors"


def _measure_event_fractions(denoise: Denoiser, height: float, decay: float) -> list[float]:
    """Return the fraction of an event's height at its onset, one plane before, one after, and next door."""
    y, x = np.mgrid[:192, :192]
    centres = list(itertools.product(range(16, 192, 31), range(14, 180, 31)))
    onsets = np.random.default_rng(0).integers(8, 48, len(centres))
    cells, adjacent = ([np.hypot(y - cy, x - cx - offset) <= 4 for cy, cx in centres] for offset in (0, 9))
    baseline = 50 + 0.3 * _read_micrograph(side=192) + SIGMA * np.sum(cells + adjacent, axis=0)
    clean = np.stack([baseline] * 64)
    for cell, onset in zip(cells, onsets, strict=True):
        clean[onset:, cell] += (height * SIGMA * decay ** np.arange(64 - onset))[:, None]
    fractions = (denoise(add_gaussian_noise(clean, SIGMA)) - baseline) / (height * SIGMA)
    return [
        np.mean([fractions[onset + lag, mask].mean() for onset, mask in zip(onsets, masks, strict=True)])
        for lag, masks in ((0, cells), (-1, cells), (1, cells), (0, adjacent))
    ]


def measure_events(denoise: Denoiser) -> Iterator[Row]:
    for height in (1, 2, 3):
        retained, early, _, adjacent = _measure_event_fractions(denoise, height, decay=0.75)
        yield (
            f"Transients of {height} σ: retained, early, adjacent cell",
            f"{retained:.0%}, {early:.0%}, {adjacent:.0%}",
        )
    retained, early, late, _ = _measure_event_fractions(denoise, 3, decay=0)
    yield "Flashes of 3 σ: retained, early, late", f"{retained:.0%}, {early:.0%}, {late:.0%}"
    noisy = add_gaussian_noise(np.stack([_read_micrograph(side=128)] * 48), SIGMA)
    yield (
        "Flicker over the input's",
        f"{denoise(noisy).mean(axis=(1, 2)).std() / noisy.mean(axis=(1, 2)).std():.2f}",
    )


def run_benchmark(quick: bool) -> None:
    """Print this part's table.

    Parameters
    ----------
    quick : bool
        Use `fast` in place of `balanced`.
    """

    def denoise(stack: np.ndarray, **options: object) -> np.ndarray:
        return fd.denoise(stack, axes="TYX", effort="fast" if quick else "balanced", **options)

    parts = (
        measure_still_scenes,
        measure_repeated_captures,
        measure_unrelated_planes,
        measure_recordings,
        measure_events,
    )
    print_table(["Stack", "Measured"], (row for measure in parts for row in measure(denoise)))

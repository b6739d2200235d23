"""`cluster` on a phantom and `hpd` at each effort, with the published figure for the phantom."""

import functools
from collections.abc import Iterator

import numpy as np

import fastdenoise as fd
from benchmarks.data import Cell, format_mean_scores, load_pair
from benchmarks.speed import measure_denoiser
from benchmarks.timing import print_table

KODAK = Cell("kodak256", sigma=25)


def _measure_phantom() -> Iterator[list[object]]:
    y, x = np.mgrid[:64, :64]
    clean = ((np.hypot(y - 24, x - 24) < 14) | ((abs(y - 46) < 9) & (abs(x - 44) < 12))).astype(float)
    noisy_images = [
        clean + np.random.default_rng(seed).uniform(-0.15, 0.15, clean.shape) for seed in range(5)
    ]
    for settings in (fd.Cluster(6, 2, 3), fd.Cluster(radius=6), fd.Cluster()):
        error = np.mean([np.square(fd.denoise(noisy, settings) - clean).mean() for noisy in noisy_images])
        yield [settings.to_dict() or "none", f"{error:.5f}", 0.0002]


def _measure_schedules(quick: bool) -> Iterator[list[object]]:
    for image_number in (5, 23):
        for effort in ("fast", "balanced") if quick else ("fast", "balanced", "best"):
            seconds, score = measure_denoiser(
                functools.partial(fd.denoise, method="hpd", effort=effort), *load_pair(KODAK, image_number)
            )
            yield [f"Kodak {image_number:02}", effort, f"{score:.2f}", f"{seconds:.1f}"]
    short_fits = [
        functools.partial(fd.denoise, method=fd.HPD(steps=steps), effort="best", backend="torch")
        for steps in (2, 12)
    ]
    short, long = (measure_denoiser(denoise, *load_pair(KODAK, 5))[0] for denoise in short_fits)
    yield ["Kodak 05", "best, in torch", "", f"{short + (long - short) * 149.8:.0f}, extrapolated"]


def format_hpd_scores(cell: Cell, stride: int, effort: str = "balanced", **settings: float) -> str:
    """Return the mean "PSNR / SSIM" of `hpd` on a data set.

    Parameters
    ----------
    cell, stride
        As in `benchmarks.data.load_pairs`.
    effort : str
    **settings
        Fields of `HPD`.
    """
    return format_mean_scores(
        functools.partial(fd.denoise, method=fd.HPD(**settings), effort=effort), cell, stride
    )


def run_benchmark(quick: bool) -> None:
    """Print this part's tables.

    Parameters
    ----------
    quick : bool
        Use fewer or smaller inputs.
    """
    print_table(["cluster on the phantom: settings", "Mean squared error", "Published"], _measure_phantom())
    print_table(["hpd, σ 25", "Effort", "PSNR", "Seconds"], _measure_schedules(quick))

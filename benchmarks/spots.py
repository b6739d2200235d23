"""The fraction of intensity that faint spots and filaments retain, and the rate of false spots."""

import numpy as np
from scipy import ndimage

import fastdenoise as fd
from benchmarks.data import add_gaussian_noise
from benchmarks.timing import print_table

SIDE, WIDTH = 512, 1.5
HEIGHTS = (2, 3, 5, 8)  # peaks, in noise σ


def _measure_retained_intensity(mask: np.ndarray, height: float, effort: str) -> str:
    signal = ndimage.gaussian_filter(mask, WIDTH)
    signal *= height / np.median(signal[mask > 0])
    neighbourhood = ndimage.maximum_filter(mask, 9) > 0
    result = fd.denoise(add_gaussian_noise(signal, 1), effort=effort)
    return (
        f"{(result[neighbourhood] - result[~neighbourhood].mean()).sum() / signal[neighbourhood].sum():.0%}"
    )


def _count_false_spots(effort: str) -> str:
    """Return the regions per megapixel of denoised pure noise that exceed half the smallest of `HEIGHTS`."""
    result = fd.denoise(add_gaussian_noise(np.zeros((2 * SIDE, 2 * SIDE)), 1), effort=effort)
    return f"{ndimage.label(result > min(HEIGHTS) / 2)[1] / result.size * 1e6:.0f}"


def run_benchmark(quick: bool) -> None:
    """Print this part's tables.

    Parameters
    ----------
    quick : bool
        Use fewer or smaller inputs.
    """
    spots, filaments = np.zeros((2, SIDE, SIDE))
    spots[16::31, 16::31] = 1
    x = np.arange(SIDE)
    for y in range(40, SIDE - 40, 48):
        filaments[np.rint(y + 12 * np.sin(x / 30 + y)).astype(int), x] = 1
    rows = (
        [
            effort,
            *(
                ", ".join(_measure_retained_intensity(mask, height, effort) for height in HEIGHTS)
                for mask in (spots, filaments)
            ),
            _count_false_spots(effort),
        ]
        for effort in (("balanced",) if quick else ("fast", "balanced", "best"))
    )
    print_table(["Effort", f"Spots of {HEIGHTS} σ", "Filaments", "False spots a megapixel"], rows)

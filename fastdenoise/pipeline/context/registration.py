"""Global shifts and scene cuts between planes, from the cross-correlation of band-passed thumbnails."""

import functools
import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastdenoise.arrays import Doubles, Floats, Mask
from fastdenoise.backends.cpu.cells import compute_cell_means
from fastdenoise.pipeline.masks import fill_invalid_pixels

type Spectra = NDArray[np.complex64]

MIN_SIDE = 16  # pixels; smaller planes are not registered
_MAX_BINNING, _BINNED_SIDE, _MAX_THUMBNAIL_SIDE = 4, 320, 192
_MIN_SHIFT = 0.1  # thumbnail pixels; a smaller shift is not worth testing
# Standard errors of the correlation's gain, for shifts of 1 and of 4 pixels: far ones have more chances.
_MIN_Z_SCORES = (3.5, 4.8)
# A cut has less correlation than this with no shift, and at the best shift, which has more chances.
_MAX_CUT_CORRELATIONS = (0.15, 0.45)
# A cut also changes this fraction of the area by over the noise's standard deviation. Faint planes may
# correlate weakly and still be worth averaging.
_MIN_CUT_AREA, _CUT_CELL_SIDE = 0.25, 4


class Thumbnails(NamedTuple):
    """What `compare_thumbnails` needs of N planes."""

    spectra: Spectra  # (N, h, w / 2 + 1), band-passed, with unit power
    cell_means: Floats  # (N, cells), minus each plane's mean


def _select_binning(height: int, width: int) -> int:
    return min(_MAX_BINNING, math.ceil(min(height, width) / _BINNED_SIDE))


@functools.lru_cache(maxsize=4)
def _create_filters(height: int, width: int, binning: int) -> tuple[Floats, Floats]:
    """Return a taper for the borders, and a band-pass filter that removes shading and most of the noise."""
    ramps = (
        np.minimum(np.arange(size) + 0.5, np.arange(size, 0, -1) - 0.5) / min(size / 6, 12)
        for size in (height, width)
    )
    taper = np.outer(*(np.sin(np.minimum(ramp, 1) * np.pi / 2) ** 2 for ramp in ramps))
    exponent = 2 * np.pi**2 * (np.fft.fftfreq(height)[:, None] ** 2 + np.fft.rfftfreq(width) ** 2)
    band_pass = np.exp(-exponent * (1.2 if binning == 1 else 0.8)) - np.exp(-exponent * 25)
    return taper.astype(np.float32), band_pass.astype(np.float32)


def _compute_power(spectra: Spectra) -> Floats:
    return np.asarray(np.square(spectra.real) + np.square(spectra.imag))


def create_thumbnails(planes: Floats) -> Thumbnails:
    """Return the thumbnails of stabilised (N, H, W, S) planes, which may hold NaN. H and W are ≥ MIN_SIDE.

    Parameters
    ----------
    planes : ndarray, (N, H, W, S)
        In noise standard deviations.
    """
    binning = _select_binning(*planes.shape[1:3])
    height, width = (min(size // binning // 4 * 4, _MAX_THUMBNAIL_SIDE) for size in planes.shape[1:3])
    top, left = (planes.shape[1] - height * binning) // 2, (planes.shape[2] - width * binning) // 2
    crop = np.ascontiguousarray(planes[:, top : top + height * binning, left : left + width * binning])
    # Filled before binning, or one empty colour sample would make every cell NaN.
    binned = compute_cell_means(fill_invalid_pixels(crop)[0], binning)[..., None]
    binned -= binned.mean(axis=(1, 2), keepdims=True)
    taper, band_pass = _create_filters(height, width, binning)
    spectra = np.fft.rfft2(binned[..., 0] * taper, norm="ortho") * band_pass
    spectra /= np.sqrt(_compute_power(spectra).sum(axis=(1, 2), keepdims=True)) + np.float32(1e-20)
    cell_means = compute_cell_means(binned, _CUT_CELL_SIDE)
    return Thumbnails(spectra.astype(np.complex64, copy=False), cell_means.reshape(len(planes), -1))


def _locate_peaks(correlations: Floats) -> tuple[Doubles, Doubles]:
    """Return each map's maximum within a third of its size: its (N, 2) subpixel position, and its value."""
    count, height, width = correlations.shape
    rows, columns = (np.r_[: size // 3, -(size // 3) : 0] for size in (height, width))
    best = correlations[:, rows][:, :, columns].reshape(count, -1).argmax(axis=1)
    y, x = rows[best // len(columns)], columns[best % len(columns)]

    def get_correlations(down: int, across: int) -> Doubles:
        return np.asarray(correlations[np.arange(count), y + down, x + across], np.float64)

    peaks = get_correlations(0, 0)
    above, below, left, right = (get_correlations(*offset) for offset in ((-1, 0), (1, 0), (0, -1), (0, 1)))
    # The planes overlap less at a larger shift, which tilts the peak towards zero.
    dy = (below - above) / 2 + peaks * (y / 4).clip(-1, 1) / (height - abs(y))
    dx = (right - left) / 2 + peaks * (x / 4).clip(-1, 1) / (width - abs(x))
    yy, xx = 2 * peaks - below - above, 2 * peaks - right - left
    yx = (
        get_correlations(1, -1) + get_correlations(-1, 1) - get_correlations(1, 1) - get_correlations(-1, -1)
    ) / 4
    steps = (
        np.stack([xx * dy - yx * dx, yy * dx - yx * dy], axis=1) / np.maximum(yy * xx - yx**2, 1e-30)[:, None]
    )
    return np.stack([y, x], axis=1) + steps.clip(-1, 1), peaks


def _are_shifts_significant(moved: Spectra, fixed: Spectra, shifts: Doubles) -> Mask:
    """Return whether each shift raises the correlation by more than noise could."""
    frequencies = np.fft.fftfreq(moved.shape[1]), np.fft.rfftfreq(2 * moved.shape[2] - 2)
    down, across = (
        np.exp(2j * np.pi * shifts[:, [axis]] * frequencies[axis]).astype(np.complex64) for axis in (0, 1)
    )
    phases = down[:, :, None] * across[:, None, :]
    aligned = moved * phases
    gains = np.multiply(aligned - moved, fixed.conj()).real.sum(axis=(1, 2))
    powers = (_compute_power(moved) + _compute_power(fixed)) * _compute_power(aligned - fixed)
    variances = ((1 - phases.real) * powers).sum(axis=(1, 2)) / 4
    return np.asarray(
        gains > np.interp(np.hypot(*shifts.T), (1, 4), _MIN_Z_SCORES) * np.sqrt(np.abs(variances))
    )


def compare_thumbnails(
    moved: Thumbnails, fixed: Thumbnails, plane_shape: tuple[int, ...]
) -> tuple[Doubles, Mask]:
    """Return the shift between each pair of planes, and whether they show unrelated scenes.

    Parameters
    ----------
    moved, fixed : Thumbnails
        Of N planes each.
    plane_shape : (H, W, ...)

    Returns
    -------
    shifts : ndarray, (N, 2)
        In pixels: what is at p in a fixed plane is at p + shift in the moved one. A shift that noise could
        explain is 0.
    is_cut : ndarray of bool, (N,)
    """
    # With `*`, NumPy swaps the operands of large batches, which rounds differently.
    correlations = np.fft.irfft2(np.multiply(moved.spectra, fixed.spectra.conj()), norm="forward") / 2
    shifts, peaks = _locate_peaks(correlations.astype(np.float32, copy=False))
    is_shifted = np.hypot(*shifts.T) > _MIN_SHIFT
    is_shifted[is_shifted] = _are_shifts_significant(
        moved.spectra[is_shifted], fixed.spectra[is_shifted], shifts[is_shifted]
    )
    changed_areas = (np.abs(moved.cell_means - fixed.cell_means) > 1).mean(axis=1)
    has_structure = moved.cell_means.any(axis=1) & fixed.cell_means.any(axis=1)  # a blank plane is no cut
    is_uncorrelated = (correlations[:, 0, 0] < _MAX_CUT_CORRELATIONS[0]) & (peaks < _MAX_CUT_CORRELATIONS[1])
    is_cut = is_uncorrelated & has_structure & (changed_areas > _MIN_CUT_AREA)
    return shifts * is_shifted[:, None] * _select_binning(*plane_shape[:2]), is_cut

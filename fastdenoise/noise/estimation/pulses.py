"""Sparse photon pulses over read noise, as from an analog PMT or an EMCCD at under 0.4 photons per pixel.

The spectral estimator screens such pulses out as hot pixels. This one uses moments of the unscreened values.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastdenoise.arrays import Doubles, Floats, Mask
from fastdenoise.noise.estimation.patches import Patches
from fastdenoise.noise.model import NoiseModel

_PULSE_THRESHOLD = 4.0  # standard deviations of the read noise
_MAX_PULSE_FRACTION = 0.35  # of the pixels; with more, the median is no longer in the read-noise peak
# Fewer pulses than this fraction of the pixels are hot pixels, or in a stack cosmic rays.
_MIN_PULSE_FRACTION = {"image": 0.01, "stack": 0.002}
_MIN_GAIN = 7.0  # standard deviations of the read noise: lower pulses are the tail of a skewed histogram
_MAX_NEGATIVE_TAIL = 0.2  # of the positive tail: heavy-tailed read noise is symmetric
_MAX_CORRELATION = 0.2  # of pulses with other rows, columns or planes: spots and hot pixels exceed it
_SCAN_DISTANCE = 4  # pixels along a row: a slow amplifier correlates fewer, and a stripe more
_MAX_INTERPOLATED_CORRELATION = 0.4  # of adjacent rows in a registered movie
_MIN_CORRELATION = 0.1  # a weaker one is modelled as white
_MIN_BRIGHT_RATIO = 0.8  # of the brightest patches' variance to the model's
_MIN_RECURRENCE_RATIO = 0.6  # of the lower of two pulses at one pixel to the higher
_MAX_PATCH_COUNT = 600


def fit_sparse_pulses(patches: Patches) -> NoiseModel | None:
    """Return the model of independent photon pulses on a constant dark level, or None for other data.

    The model is in the data's units. Its gain is the pulses' variance over their mean, which includes the
    excess noise of their varying height.
    """
    if len(patches.active_samples) > 1 or patches.centres is None:
        return None
    indices = np.flatnonzero(patches.usable[:, 0])
    indices = indices[:: 1 + len(indices) // _MAX_PATCH_COUNT]
    values = patches.unscreened[indices, 0, ::15]
    offset, read = _fit_dark_peak(values.ravel())
    threshold = _PULSE_THRESHOLD * read
    if not 0 < np.mean(values > offset + threshold) < _MAX_PULSE_FRACTION:
        return None
    if _has_objects(
        patches.unscreened[indices, 0].reshape(-1, patches.side, patches.side) > offset + threshold
    ):
        return None
    is_padding = (values == values.min()) & (values < offset - threshold)
    indices = indices[~is_padding.any(axis=1)]
    pixels, later = _subtract_offset(patches, indices, offset, threshold)
    pulse_count = np.count_nonzero(pixels > threshold)
    if pulse_count <= _MIN_PULSE_FRACTION["image" if later is None else "stack"] * pixels.size:
        return None
    if np.count_nonzero(pixels < -threshold) > _MAX_NEGATIVE_TAIL * pulse_count:
        return None

    moments = _measure_moments(pixels, later)
    gain = (moments.variance - read**2) / moments.level if moments.level > 0 else 0.0
    # The peak of a scene with hot pixels is the scene's own histogram, which is wider than its noise.
    is_dark = np.median(np.abs(np.diff(pixels[::4], axis=1))) >= read / 2
    # In one image, pulses that are wider than a pixel cannot be told from spots.
    max_vertical_lag = _MAX_CORRELATION if later is None else _MAX_INTERPOLATED_CORRELATION
    if (
        gain <= _MIN_GAIN * read
        or not is_dark
        or moments.far_correlation > _MAX_CORRELATION
        or moments.lags[0] > max_vertical_lag
    ):
        return None
    # A skewed histogram of a few photons per pixel can pass for pulses, with a gain that is far too high.
    levels = pixels.mean(axis=(1, 2), dtype=np.float64)
    is_bright = levels >= np.quantile(levels, 0.9)
    bright_variance = np.square(pixels[is_bright, 2:] - pixels[is_bright, :-2]).mean() / 2
    if bright_variance < _MIN_BRIGHT_RATIO * (gain * levels[is_bright].mean() + read**2):
        return None
    lags = [min(lag, 0.9) if lag > _MIN_CORRELATION else 0.0 for lag in moments.lags]
    data_levels = patches.denormalise_levels(offset + levels)
    return NoiseModel(
        gain=gain * patches.unit,
        offset=float(patches.denormalise_levels(offset)),
        read=read * patches.unit,
        correlation=lags if any(lags) else 0.0,
        span=(data_levels.min(), data_levels.max()),
        anchor=float(np.median(data_levels)),
    )


class _Moments(NamedTuple):
    """Weighted means over the patches."""

    level: float  # above the offset
    variance: float  # half the mean square difference of pixels two rows apart
    lags: tuple[float, float]  # the correlation of adjacent pixels in y and in x
    far_correlation: float  # the largest magnitude: of distant rows, distant columns or planes


def _measure_moments(pixels: Floats, later: Floats | None) -> _Moments:
    """Return the moments of (K, side, side) values above the offset."""
    levels = pixels.mean(axis=(1, 2), dtype=np.float64)
    # Structure grows with brightness, so patches over the median have less weight.
    weights = 1 / np.maximum(levels, max(float(np.median(levels)), 0.1 * levels.mean(), 1e-30)) ** 2

    def average_patches(values: Floats | Doubles) -> float:
        return float(np.average(values.mean(axis=(1, 2)), weights=weights))

    def compute_semivariance(rows: int, columns: int) -> float:
        shifted = pixels[:, : pixels.shape[1] - rows, : pixels.shape[2] - columns]
        return average_patches(np.square(pixels[:, rows:, columns:] - shifted)) / 2

    deviations = pixels - levels[:, None, None]
    total_variance, variance = average_patches(deviations**2) + 1e-30, compute_semivariance(2, 0) + 1e-30
    covariances = [total_variance - variance, total_variance - compute_semivariance(0, _SCAN_DISTANCE)]
    if later is not None:
        covariances.append(average_patches(deviations * later))
    lags = (1 - compute_semivariance(1, 0) / variance, 1 - compute_semivariance(0, 1) / variance)
    return _Moments(average_patches(pixels), variance, lags, max(map(abs, covariances)) / total_variance)


def _has_objects(is_pulse: Mask) -> bool:
    """Whether the pulses extend over three rows in most of the (K, side, side) patches with several."""
    counts = is_pulse.sum(axis=(1, 2))
    is_clustered = (is_pulse[:, 2:] & is_pulse[:, :-2]).sum(axis=(1, 2)) > _MAX_PULSE_FRACTION * counts
    return bool(2 * is_clustered.sum() > np.count_nonzero(counts > 1))


def _subtract_offset(
    patches: Patches, indices: NDArray[np.intp], offset: float, threshold: float
) -> tuple[Floats, Floats | None]:
    """Return (K, side, side) values above `offset` in the first plane and the later one, if there is one.

    A pulse that recurs with a similar height is a hot pixel or a static object, and is set to zero.
    """
    shape = (-1, patches.side, patches.side)
    pixels = patches.unscreened[indices, 0].reshape(shape) - np.float32(offset)
    if patches.later is None:
        return pixels, None
    later = np.nan_to_num(patches.later[indices, 0].reshape(shape) - np.float32(offset))
    recurs = np.minimum(pixels, later) > np.maximum(
        threshold, _MIN_RECURRENCE_RATIO * np.maximum(pixels, later)
    )
    pixels[recurs] = later[recurs] = 0
    return pixels, later


def _fit_dark_peak(values: Floats) -> tuple[float, float]:
    """Return the centre and standard deviation of the histogram's main peak, from its lower side."""
    ranked: Doubles = np.sort(values).astype(np.float64)
    centre = float(ranked[len(ranked) // 2])
    spread = centre - float(ranked[len(ranked) // 7])
    for _ in range(3):
        start, stop = np.searchsorted(ranked, [centre - 3 * spread, centre + 2 * spread], side="right")
        if stop == start:  # most pixels are exactly dark
            break
        centre = float(ranked[start:stop].mean())
        lower = ranked[start : np.searchsorted(ranked, centre, side="right")]
        spread = float(np.sqrt(np.mean((lower - centre) ** 2))) if lower.size else 0.0
    return centre, spread

"""Excludes from the estimate what is not noise: hot pixels, padding, drawings and repeated frames.

Patches are (P, S, side * side) arrays in normalised units, in which the data's interquartile range is 1.
"""

import math

import numpy as np
from numpy.typing import NDArray

from fastdenoise.arrays import Floats, Mask
from fastdenoise.noise.estimation.bands import compute_band_mean, get_bands

_FILL_VALUE = 1e7  # normalised units: a larger magnitude marks missing data
# The bulk is the range between the 1/16 and 15/16 quantiles, 3.07 sigma for a normal distribution.
_MAX_BULK_ASYMMETRY = 2.1  # of its two halves: single photons exceed it
_SYMMETRIC_OUTLIER_DISTANCE = 1.71  # bulk widths from the median, or 5.25 sigma
_SKEWED_OUTLIER_DISTANCE = 6.1
_MAX_LEVEL_CHANGE = 0.3  # between two planes, as a fraction of 2 + |level|
_COPY_TOLERANCE = 1e-8  # of a patch's energy: float32's rounding error
# A drawing has at least this fraction of equal neighbours, and this ratio of low to high-frequency power.
_DRAWING_TIES, _DRAWING_SLOPE = 0.6, 3.0
_BINARY_DRAWING_TIES, _BINARY_DRAWING_SLOPE = 0.4, 1.6  # the same for a patch of two values


def replace_outliers(pixels: Floats) -> Mask:
    """Replace hot and dead pixels with the median in place, and return the (P, S) patches that hold data.

    A patch holds no data if it is constant, contains a fill value, or has padding along an edge.
    """
    size = pixels.shape[-1]
    side, tail = math.isqrt(size), size // 16
    ranked = np.sort(pixels, axis=-1)
    minimum, bottom, median, top, maximum = (
        ranked[..., rank] for rank in (0, tail, size // 2, -1 - tail, -1)
    )
    upper, lower = top - median, median - bottom
    is_symmetric = (upper < _MAX_BULK_ASYMMETRY * lower) & (lower < _MAX_BULK_ASYMMETRY * upper)
    distance = np.where(is_symmetric, _SYMMETRIC_OUTLIER_DISTANCE, _SKEWED_OUTLIER_DISTANCE) * (top - bottom)
    has_outliers = (top > bottom) & ((maximum > median + distance) | (minimum < median - distance))
    values, medians = pixels[has_outliers], median[has_outliers][:, None]
    pixels[has_outliers] = np.where(
        np.abs(values - medians) > distance[has_outliers][:, None], medians, values
    )

    squares = pixels.reshape(*pixels.shape[:2], side, side)
    edges = np.stack([squares[..., 0, :], squares[..., 0], squares[..., -1, :], squares[..., -1]])
    is_constant_edge = (edges == edges[..., :1]).all(axis=-1)
    # Sparse counts also have constant edges, but their value is common on the opposite edge.
    opposite_ties = np.count_nonzero(np.roll(edges, 2, axis=0) == edges[..., :1], axis=-1)
    is_padded = (is_constant_edge & (opposite_ties < side // 3)).any(axis=0)
    return np.asarray((maximum > minimum) & (np.maximum(maximum, -minimum) < _FILL_VALUE) & ~is_padded)


def count_true(mask: Mask) -> NDArray[np.uint16]:
    """Count along the last axis, several times faster than `np.count_nonzero`."""
    return np.asarray(mask.view(np.uint8).sum(axis=-1, dtype=np.uint16))


def find_independent_pairs(first: Floats, second: Floats) -> Mask:
    """Return the (P,) patches of `second` that are new exposures at a similar level, not rescaled copies."""
    first_means, second_means = (pixels.mean(axis=-1, keepdims=True) for pixels in (first, second))
    first, second = (
        (first - first_means).reshape(len(first), -1),
        (second - second_means).reshape(len(first), -1),
    )
    slopes = np.vecdot(first, second) / np.maximum(np.vecdot(second, second), 1e-20)
    residuals = first - second * slopes[:, None]
    is_copy = np.vecdot(residuals, residuals) <= _COPY_TOLERANCE * np.vecdot(first, first)
    is_similar = np.abs(first_means - second_means) < _MAX_LEVEL_CHANGE * (2 + np.abs(first_means))
    return np.asarray(~is_copy & is_similar.all(axis=(1, 2)))


def find_drawings(pixels: Floats, power: Floats) -> Mask:
    """Return the (P, S) patches that are piecewise constant or two-valued strokes.

    Sparse photons also have equal neighbours, but their DCT `power` is flat.
    """
    bands = get_bands(math.isqrt(pixels.shape[-1]))
    tie_fractions = count_true(pixels[..., 1:] == pixels[..., :-1]) / pixels.shape[-1]
    low = compute_band_mean(power, (bands.radius > 0) & (bands.radius < 0.45))
    high = compute_band_mean(power, bands.select_ring(0.7))
    is_drawing: Mask = (tie_fractions > _DRAWING_TIES) & (low > _DRAWING_SLOPE * high)
    may_be_binary = (tie_fractions > _BINARY_DRAWING_TIES) & (low > _BINARY_DRAWING_SLOPE * high)
    values = pixels[may_be_binary]
    is_extreme = (values == values.min(axis=-1, keepdims=True)) | (
        values == values.max(axis=-1, keepdims=True)
    )
    is_drawing[may_be_binary] |= is_extreme.all(axis=-1)
    return is_drawing

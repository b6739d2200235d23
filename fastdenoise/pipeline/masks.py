"""Invalid pixels, such as NaN and padding. They pass through unchanged and do not affect valid ones."""

import numpy as np

from fastdenoise.arrays import Floats, Mask
from fastdenoise.noise import BlockPosition, Stabiliser
from fastdenoise.pipeline.morphology import dilate_mask, open_mask

# In noise standard deviations. Larger values are no-data markers, and float32 could not resolve their noise.
_MAX_MAGNITUDE = 1e7
_MIN_LINE_LENGTH = 16  # pixels; a shorter line may be constant by chance
_MAX_TIP_LENGTH = 40  # pixels of a wedge of padding that are too thin to contain a 4×4 square


def _find_constant_regions(matches: Mask) -> Mask | None:
    """Return the areas and whole lines in (N, H, W, S) `matches` that are not due to chance, or None."""
    interior = matches.copy()
    interior[:, -1] = interior[:, :, -1] = False
    regions = open_mask(interior, (1, 2)) | matches.all(axis=(1, 2), keepdims=True)
    for axis in (1, 2):
        if matches.shape[axis] >= _MIN_LINE_LENGTH:
            regions |= matches.all(axis=axis, keepdims=True)
    if not regions.any():
        return None
    # At low photon counts zeros are measurements, and the pixels next to them are isolated counts.
    boundary = dilate_mask(regions, (1, 1, -1, -1)) & ~regions
    dense_count, boundary_count = (
        np.count_nonzero(mask, axis=(1, 2), keepdims=True)
        for mask in (boundary & open_mask(~matches, (1, 1)), boundary)
    )
    regions &= dense_count >= boundary_count / 2
    for _ in range(_MAX_TIP_LENGTH):
        regions, previous = dilate_mask(regions, (1, -1)) & matches, regions
        if np.array_equal(regions, previous):
            break
    return np.asarray(regions)


def _find_padding(planes: np.ndarray) -> list[Mask | None]:
    """Return masks of the regions that are all zero or all a corner's value, as registration leaves them."""
    fill_values: np.ndarray = np.zeros((len(planes), 1, 1, planes.shape[3]), planes.dtype)
    for view in (planes, planes[:, ::-1, ::-1]):
        for line in (view[:, :1, :_MIN_LINE_LENGTH], view[:, :_MIN_LINE_LENGTH, :1]):
            corner = view[:, :1, :1]
            is_constant = (line == corner).all(axis=(1, 2), keepdims=True)
            fill_values = np.where(is_constant & (fill_values == 0), corner, fill_values)
    candidates = (planes == value for value in ((0, fill_values) if fill_values.any() else (0,)))
    min_match_count = min(_MIN_LINE_LENGTH, planes[0, ..., 0].size)
    return [_find_constant_regions(each) for each in candidates if np.count_nonzero(each) >= min_match_count]


def stabilise_planes(planes: np.ndarray, stabiliser: Stabiliser, position: BlockPosition | None) -> Floats:
    """Return planes in noise standard deviations, with NaN wherever they hold no measurement.

    Parameters
    ----------
    planes : ndarray, (N, H, W, S)
        In the data's units.
    stabiliser : Stabiliser
    position : BlockPosition or None
        As in `Stabiliser.forward`.
    """
    with np.errstate(over="ignore"):
        stabilised = stabiliser.forward(planes, position)
    if not -_MAX_MAGNITUDE < stabilised.min() <= stabilised.max() < _MAX_MAGNITUDE:
        stabilised[~(np.abs(stabilised) < _MAX_MAGNITUDE)] = np.nan
    for mask in _find_padding(planes):
        if mask is not None:
            stabilised[mask] = np.nan
    return stabilised


def _downsample_sums(array: Floats) -> Floats:
    padded = np.pad(array, ((0, 0), (0, array.shape[1] % 2), (0, array.shape[2] % 2), (0, 0)))
    row_sums = padded[:, ::2] + padded[:, 1::2]
    return row_sums[:, :, ::2] + row_sums[:, :, 1::2]


def _compute_finest_means(sums: Floats, counts: Floats) -> Floats:
    """Return each pixel's mean at the finest level of a 2×2 pyramid at which its count is positive."""
    means: Floats = np.divide(sums, np.maximum(counts, 1), dtype=np.float32)
    height, width = sums.shape[1:3]
    if height == width == 1 or counts.all():
        return means
    coarse = _compute_finest_means(_downsample_sums(sums), _downsample_sums(counts))
    return np.where(counts > 0, means, coarse.repeat(2, axis=1).repeat(2, axis=2)[:, :height, :width])


def fill_invalid_pixels(planes: Floats) -> tuple[Floats, Mask | None]:
    """Replace non-finite pixels by the mean of the valid ones nearby.

    Parameters
    ----------
    planes : ndarray, (N, H, W, S)

    Returns
    -------
    filled : ndarray, (N, H, W, S)
    invalid_mask : ndarray of bool, (N, H, W, S), or None if every pixel is finite
    """
    is_valid = np.isfinite(planes)
    if is_valid.all():
        return planes, None
    return _compute_finest_means(np.where(is_valid, planes, 0), is_valid.astype(np.float32)), ~is_valid

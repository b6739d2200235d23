"""Detects clip limits, and estimates the noise power before clipping from censored normal moments.

References
----------
Foi, "Clipped noisy images: heteroskedastic modeling and practical denoising", Signal Processing 89(12), 2009.
"""

import dataclasses
import math

import numpy as np

from fastdenoise.arrays import Doubles, Floats
from fastdenoise.noise.estimation.bands import compute_band_mean, get_bands
from fastdenoise.noise.estimation.patches import Patches

# Unit noise whose true level is `_DEPTHS` inside a limit: the clipped fraction, and the result's moments.
_DEPTHS = np.linspace(4.5, -1.5, 121)
_CLIPPED_FRACTIONS = np.array([math.erfc(depth / math.sqrt(2)) / 2 for depth in _DEPTHS])
_DENSITIES = np.exp(-(_DEPTHS**2) / 2) / math.sqrt(2 * math.pi)
_MEANS = _DEPTHS * (1 - _CLIPPED_FRACTIONS) + _DENSITIES
_VARIANCES = (_DEPTHS**2 + 1) * (1 - _CLIPPED_FRACTIONS) + _DEPTHS * _DENSITIES - _MEANS**2

_MAX_CLIPPED_FRACTION = 0.7  # of a patch: with more, the rest does not determine its noise
_MAX_TESTED_PATCH_COUNT = 300
_MIN_ISOLATED_COUNT = 6  # independent pixels that differ from both neighbours in being at the limit
# Of the isolated pixels off the limit, those one quantisation step from it. Clipped noise with a sigma of 1.7
# steps has this fraction, and whole photons have more.
_MAX_SINGLE_STEP_FRACTION = 0.5
_MIN_PILE_UP = 2.0  # pixels at the limit over those at the next value: fewer are the end of a tail
_MIN_CENSORED_FRACTION = 0.8  # of the count that a clipped normal distribution predicts

ClipLimits = tuple[float | None, float | None]


def find_clip_limits(patches: Patches) -> ClipLimits:
    """Return the data's minimum and maximum, in its own units, each only if noise is clipped there."""
    low, high = patches.extremes
    return low if _is_clipped(patches, 0) else None, high if _is_clipped(patches, 1) else None


def _compute_depths(patches: Patches, pixels: Floats, end: int) -> Floats:
    """Return the distance of `pixels` from the data's minimum (`end` 0) or maximum (`end` 1)."""
    return np.abs(pixels - np.float32(patches.normalise_level(patches.extremes[end])))


def _is_clipped(patches: Patches, end: int) -> bool:
    touching = np.nonzero((patches.extreme_fractions[end] > 0) & patches.usable)
    if not len(touching[0]):
        return False
    selected = tuple(indices[:: 1 + len(indices) // _MAX_TESTED_PATCH_COUNT] for indices in touching)
    depths = _compute_depths(patches, patches.pixels[selected], end)
    at_limit = depths == 0
    counts = at_limit.sum(axis=1)
    # A masked or padded area is solid, whereas clipped noise leaves isolated pixels.
    squares = at_limit.reshape(-1, patches.side, patches.side)
    inner, inner_depths = squares[:, 1:-1, 1:-1], depths.reshape(squares.shape)[:, 1:-1, 1:-1]
    isolated_in_row = (inner != squares[:, 1:-1, :-2]) & (inner != squares[:, 1:-1, 2:])
    isolated_in_column = (inner != squares[:, :-2, 1:-1]) & (inner != squares[:, 2:, 1:-1])
    if min(isolated_in_row.sum(), isolated_in_column.sum()) < _MIN_ISOLATED_COUNT * patches.overlap:
        return False
    step = depths[~at_limit].min()
    # Between two pixels at the limit there is noise alone, whereas a patch's variance includes its objects.
    excursions = inner_depths[~inner & (isolated_in_row | isolated_in_column)]
    if np.count_nonzero(excursions <= 1.5 * step) > _MAX_SINGLE_STEP_FRACTION * excursions.size:
        return False
    if counts.sum() < _MIN_PILE_UP * (np.count_nonzero(depths <= 1.5 * step) - counts.sum()):
        return False
    if end == 1:
        return True
    # Dark pixels between pulses of varying height also tie, but fewer than clipping would give.
    sigmas = np.sqrt(
        compute_band_mean(patches.power[selected], get_bands(patches.side).select_ring(0.45)) + 1e-30
    )
    expected = np.interp(-depths.mean(axis=1) / sigmas, -_MEANS / np.sqrt(_VARIANCES), _CLIPPED_FRACTIONS)
    return bool(counts.sum() > _MIN_CENSORED_FRACTION * expected.sum() * depths.shape[1])


def _measure_clipped_fractions(patches: Patches, end: int) -> Doubles:
    """Return the (P, S) fraction of pixels at an extreme, less those that only rounding put there.

    Rounding adds about half as many as there are at the next value, and none in continuous data.
    """
    fractions: Doubles = patches.extreme_fractions[end].copy()
    touching = fractions > 0
    depths = _compute_depths(patches, patches.pixels[touching], end)
    step = np.where(depths > 0, depths, np.inf).min(initial=np.inf)
    fractions[touching] = np.maximum(fractions[touching] - (depths == step).mean(axis=1) / 2, 0)
    return fractions


def undo_clipping(patches: Patches, limits: ClipLimits) -> Patches:
    """Return the patches with the power that they would have without clipping at `limits`."""
    if limits == (None, None):
        return patches
    fractions = np.zeros_like(patches.extreme_fractions)
    for end, limit in enumerate(limits):
        if limit is not None:
            fractions[end] = _measure_clipped_fractions(patches, end)
    usable = patches.usable & (fractions.sum(axis=0) < _MAX_CLIPPED_FRACTION)
    remaining_variances = np.maximum(
        np.interp(fractions, _CLIPPED_FRACTIONS, _VARIANCES).sum(axis=0) - 1, 0.1
    )
    shifts = np.interp(fractions, _CLIPPED_FRACTIONS, _MEANS - _DEPTHS)
    return dataclasses.replace(
        patches.divide_by(np.sqrt(remaining_variances)),
        usable=usable if usable.any() else patches.usable,
        clipping_shifts=shifts[0] - shifts[1],
    )

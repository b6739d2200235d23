"""Saturated regions, which are found in each block because a fit's sample may not contain them."""

from typing import NamedTuple

import numpy as np

from fastdenoise.arrays import Mask
from fastdenoise.noise import NoiseModel
from fastdenoise.pipeline.morphology import dilate_mask, open_mask

SATURATION_HALO = 8  # pixels that the morphology below depends on
# In sigma at the maximum. Over a smaller range of values, as at a few photons, pixels tie by chance.
_MIN_RANGE = 4.0


class Saturation(NamedTuple):
    """The saturated regions of (N, H, W, S) planes."""

    mask: Mask
    limits: np.ndarray  # (N, 1, 1, S)

    def apply_limits(self, result: np.ndarray) -> None:
        """Set the regions of `result` to their limit, and remove overshoot within two pixels of them."""
        np.minimum(result, self.limits, out=result, where=dilate_mask(self.mask, (1, 1, -1, -1)))
        np.copyto(result, self.limits, where=self.mask)


def find_saturation(planes: np.ndarray, noise: NoiseModel, invalid_mask: Mask | None) -> Saturation | None:
    """Return the regions whose pixels all equal the upper limit, or None if there are none.

    The limit is `noise.high` if the model has one, else each plane's maximum. A region contains a 2×2
    square, or a 3×3 square at `noise.high`, where noise alone clips small groups of pixels.

    Parameters
    ----------
    planes : ndarray, shape (N, H, W, S)
        Noisy values in the data's units.
    noise : NoiseModel
    invalid_mask : ndarray of bool, shape (N, H, W, S), or None
        Pixels that hold no measurement.
    """
    values = planes if invalid_mask is None else np.where(invalid_mask, np.nan, planes)
    if noise.high is None:
        limits = _reduce_planes(np.fmax, values)
    else:
        limits = np.full((len(planes), 1, 1, planes.shape[3]), noise.high)
    at_limit = values == limits
    if np.count_nonzero(at_limit) < limits.size + 3:
        return None
    if noise.high is None:
        ranges = limits.astype(np.float64) - _reduce_planes(np.fmin, values)
        at_limit &= ranges > _MIN_RANGE * noise.sigma(limits) / noise.strength
    padded = np.pad(at_limit, ((0, 0), (0, 1), (0, 1), (0, 0)))  # so that no square overhangs the border
    cores = open_mask(padded, (1,) if noise.high is None else (1, 1))[:, :-1, :-1]
    if not cores.any():
        return None
    return Saturation(dilate_mask(cores, (1, -1)) & at_limit, limits)


def _reduce_planes(reduction: np.ufunc, planes: np.ndarray) -> np.ndarray:
    """Reduce over Y and X to (N, 1, 1, S). One axis at a time is several times faster for S > 1."""
    return np.asarray(
        reduction.reduce(reduction.reduce(planes, axis=1, keepdims=True), axis=2, keepdims=True)
    )

"""Restores local means, which a nonlinear transform biases when its noise model is inexact."""

from typing import NamedTuple

import numpy as np

from fastdenoise.arrays import Mask
from fastdenoise.backends.cpu.cells import blur_maps, compute_cell_means, upsample_maps
from fastdenoise.noise import NoiseModel, compute_expected_values


class MeanScale(NamedTuple):
    """The smoothing of the residual: means of square cells, then a Gaussian blur."""

    cell_side: int  # pixels; blocks start at multiples of it
    blur_sigma: int  # cells

    @property
    def halo(self) -> int:
        """Three standard deviations of the blur and one cell, in pixels."""
        return (3 * self.blur_sigma + 1) * self.cell_side


PLANE_SCALE = MeanScale(8, 2)  # adds 1/3200 of the noise variance
# Adds 1/29000. A long stack's result has far less noise, and the narrower scale would cause crosstalk.
STACK_SCALE = MeanScale(16, 3)
_MAX_SHORT_STACK_LENGTH = 16  # planes; so few lose as much contrast at low counts as a single plane does
_MIN_PHOTONS = 1e-3  # keeps the weights positive where the result is exactly dark


def select_mean_scale(noise: NoiseModel, plane_count: int) -> MeanScale | None:
    """Return the scale at which local means are restored, or None if they need not be.

    Validation tests only the single-plane network for bias, so a stack's means are always restored.

    Parameters
    ----------
    noise : NoiseModel
    plane_count : int
        The length of the series whose planes are denoised together; 1 for single planes.
    """
    if noise.needs_mean_restoration and plane_count <= _MAX_SHORT_STACK_LENGTH:
        return PLANE_SCALE
    return STACK_SCALE if plane_count > 1 else None


def restore_local_mean(
    result: np.ndarray, planes: np.ndarray, noise: NoiseModel, excluded_mask: Mask | None, scale: MeanScale
) -> None:
    """Add the smoothed residual to `result` in place.

    Each pixel's correction is proportional to its noise variance, which is the least-squares correction. For
    photon noise it is a local gain, so a bright object's bias does not move the background next to it.

    Parameters
    ----------
    result, planes : ndarray, shape (N, H, W, S)
        Denoised and noisy values in the data's units.
    noise : NoiseModel
        Its clipping is applied to `result` before the comparison with `planes`.
    excluded_mask : ndarray of bool, shape (N, H, W, S), or None
        Pixels that do not count, such as invalid and saturated ones.
    scale : MeanScale
    """
    unit = noise.gain or noise.read
    with np.errstate(over="ignore", invalid="ignore"):  # excluded pixels may hold anything
        residuals = ((planes - compute_expected_values(noise, result)) / unit).astype(np.float32, copy=False)
        photons = np.maximum(result - noise.offset, 0) / unit if noise.gain else np.zeros_like(residuals)
        weights = photons.astype(np.float32, copy=False) + np.float32((noise.read / unit) ** 2 + _MIN_PHOTONS)
    if excluded_mask is not None:
        residuals[excluded_mask], weights[excluded_mask] = 0, _MIN_PHOTONS
    for sample in range(planes.shape[3]):
        residual, weight = (np.ascontiguousarray(part[..., sample, None]) for part in (residuals, weights))
        # Dividing before the second blur makes the corrections sum to the residuals.
        ratios = compute_cell_means(residual, scale.cell_side)
        ratios /= blur_maps(compute_cell_means(weight, scale.cell_side), scale.blur_sigma)
        weight *= upsample_maps(blur_maps(ratios, scale.blur_sigma), scale.cell_side, *planes.shape[1:3])
        result[..., sample] += result.dtype.type(unit) * weight[..., 0]
    if noise.low is not None or noise.high is not None:
        np.clip(result, noise.low, noise.high, out=result)

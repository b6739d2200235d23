"""The steps after any denoiser: the inverse transform, local means, saturation and invalid pixels."""

import numpy as np
from numpy.typing import DTypeLike

from fastdenoise.arrays import Floats, Mask
from fastdenoise.noise import BlockPosition, Stabiliser
from fastdenoise.pipeline.local_mean import MeanScale, restore_local_mean
from fastdenoise.pipeline.saturation import SATURATION_HALO, find_saturation


def compute_total_halo(denoiser_halo: int, mean_scale: MeanScale | None) -> int:
    """Return the halo in pixels that a block needs for a denoiser followed by `invert_block`.

    Parameters
    ----------
    denoiser_halo : int
        In pixels.
    mean_scale : MeanScale or None
        As in `invert_block`.
    """
    return max(denoiser_halo, SATURATION_HALO) + (mean_scale.halo if mean_scale else 0)


def invert_block(
    denoised: Floats,
    planes: np.ndarray,
    invalid_mask: Mask | None,
    stabiliser: Stabiliser,
    position: BlockPosition,
    dtype: DTypeLike,
    mean_scale: MeanScale | None,
) -> np.ndarray:
    """Return the finished result of a block, halo included, in the data's units.

    Parameters
    ----------
    denoised : ndarray of float32, shape (N, H, W, S)
        A denoiser's output, in noise units.
    planes : ndarray, shape (N, H, W, S)
        The block as it was read.
    invalid_mask : ndarray of bool, shape (N, H, W, S), or None
        Pixels that hold no measurement. They are copied from `planes`.
    stabiliser : Stabiliser
    position : BlockPosition
    dtype : float32 or float64
    mean_scale : MeanScale or None
        The scale at which the input's local means are restored, if they are.
    """
    result, noise = stabiliser.inverse(denoised, dtype, position), stabiliser.noise
    saturation = find_saturation(planes, noise, invalid_mask)
    if mean_scale:
        excluded_mask = invalid_mask
        if saturation is not None:
            excluded_mask = saturation.mask if invalid_mask is None else saturation.mask | invalid_mask
        restore_local_mean(result, planes, noise, excluded_mask, mean_scale)
    if saturation is not None:
        saturation.apply_limits(result)
    if invalid_mask is not None:
        np.copyto(result, planes, where=invalid_mask)
    return result

"""Binary morphology on (N, H, W, S) masks, with square structuring elements."""

import numpy as np

from fastdenoise.arrays import Mask


def dilate_mask(mask: Mask, shifts: tuple[int, ...]) -> Mask:
    """Return the dilation of `mask`.

    Parameters
    ----------
    mask : ndarray of bool, shape (N, H, W, S)
    shifts : tuple of int
        In pixels. For each in turn, the mask is combined by OR with a copy shifted by it, in Y and in X.
    """
    mask = mask.copy()
    for view in (mask, mask.swapaxes(1, 2)):
        for shift in shifts:
            target, source = (np.s_[shift:], np.s_[:-shift]) if shift > 0 else (np.s_[:shift], np.s_[-shift:])
            view[:, target] |= view[:, source]
    return mask


def open_mask(mask: Mask, shifts: tuple[int, ...]) -> Mask:
    """Return the opening by a square of side 1 + sum(shifts), which may overhang the bottom and the right.

    Parameters
    ----------
    mask : ndarray of bool, shape (N, H, W, S)
    shifts : tuple of int
        Positive, in pixels, as in `dilate_mask`.
    """
    return dilate_mask(~dilate_mask(~mask, tuple(-shift for shift in shifts)), shifts)

"""The three public kernels as serial `nogil` functions, to call from your own `@njit` code.

They take the public functions' leading arguments and give the same results, for (H, W) and (H, W, C)
arrays of any stride and any integer or float dtype that Numba supports. They never start threads, so they
are safe inside `prange`.
"""

import numpy as np
from numba.extending import overload
from numba.np.numpy_support import as_dtype

from fastdenoise.arrays import select_float_dtype
from fastdenoise.backends.cpu.cluster_statistic import MAX_RADIUS, split_discs
from fastdenoise.backends.cpu.downsample import MAX_WINDOW, fill_downsampled
from fastdenoise.backends.cpu.pixel_bank import (
    DEFAULT_RULE,
    MAX_CANDIDATES,
    MAX_K,
    MAX_PATCH,
    MAX_SPREAD,
    create_matching_plane,
    fill_bank,
)
from fastdenoise.backends.cpu.pixels import fill_padded_luminance
from fastdenoise.exceptions import DataError, SettingError
from fastdenoise.runtime.jit import compile_exact_kernel, compile_inline

__all__ = ["cluster_statistic", "gradient_downsample", "pixel_bank"]

_fill_downsampled, _fill_bank, _split_discs = fill_downsampled.serial, fill_bank.serial, split_discs.serial

# Compiled code can raise only with constant messages.
_WINDOW_MESSAGE = f"window must be an odd whole number from 1 to {MAX_WINDOW}"
_PATCH_MESSAGE = f"patch must be an odd whole number from 1 to {MAX_PATCH}"
_COUNTS_MESSAGE = f"k must be from 1 to {MAX_K}, and candidates from k to {MAX_CANDIDATES}"
_SPREAD_MESSAGE = f"spread must be above 0 and up to {MAX_SPREAD:.0f}"
_RADIUS_MESSAGE = f"radius must be a whole number from 1 to {MAX_RADIUS}"


def _allocate_floats(shape: tuple[int, int], image: np.ndarray) -> np.ndarray:
    return np.empty(shape, select_float_dtype(image.dtype))


@overload(_allocate_floats)
def _overload_allocate_floats(shape, image):  # type: ignore[no-untyped-def]
    dtype = select_float_dtype(as_dtype(image.dtype)).type
    return lambda shape, image: np.empty(shape, dtype)


@compile_inline
def _convert_to_int64(value: int) -> int:
    """Widen an argument, so that the kernels are compiled for one integer type."""
    return int(np.int64(value))


@compile_exact_kernel
def _add_channel_axis(image: np.ndarray) -> np.ndarray:
    """Validate an image, and return it as contiguous (H, W, C).

    Parameters
    ----------
    image : ndarray, (H, W) or (H, W, C)
    """
    if not 2 <= image.ndim <= 3 or image.size == 0:
        raise DataError("the image must have shape (H, W) or (H, W, C), and not be empty")
    return np.ascontiguousarray(image).reshape(image.shape[0], image.shape[1], -1)


@compile_exact_kernel
def gradient_downsample(image: np.ndarray, window: int = 5) -> tuple[tuple[np.ndarray, np.ndarray], ...]:
    """Return `(x_low, y_low), (x_high, y_high)`, each H//2 by W//2.

    Parameters
    ----------
    image : ndarray, (H, W) or (H, W, C)
    window : int
        As in `fastdenoise.kernels.gradient_downsample`.
    """
    if not 1 <= window <= MAX_WINDOW or window % 2 != 1:
        raise SettingError(_WINDOW_MESSAGE)
    pixels = _add_channel_axis(image)
    shape = (4, pixels.shape[0] // 2, pixels.shape[1] // 2)
    images = np.empty((*shape, pixels.shape[2]), image.dtype)
    _fill_downsampled(pixels, pixels, _convert_to_int64(window), images)
    out = images.reshape(shape + image.shape[2:])
    return (out[0], out[1]), (out[2], out[3])


@compile_exact_kernel
def pixel_bank(
    image: np.ndarray,
    k: int = 10,
    candidates: int = 1024,
    patch: int = 7,
    spread: float = 15.0,
    seed: int = 0,
) -> np.ndarray:
    """Return the (H, W, C, k) bank.

    Parameters
    ----------
    image : ndarray, (H, W) or (H, W, C)
    k, candidates, patch, spread, seed
        As in `fastdenoise.kernels.pixel_bank`.
    """
    if not (1 <= k <= MAX_K and k <= candidates <= MAX_CANDIDATES):
        raise SettingError(_COUNTS_MESSAGE)
    if not 1 <= patch <= MAX_PATCH or patch % 2 != 1:
        raise SettingError(_PATCH_MESSAGE)
    if not 0 < spread <= MAX_SPREAD:
        raise SettingError(_SPREAD_MESSAGE)
    pixels = _add_channel_axis(image)
    search = (
        _convert_to_int64(candidates),
        _convert_to_int64(patch),
        np.float64(spread),
        _convert_to_int64(seed),
        _convert_to_int64(DEFAULT_RULE),
    )
    bank = np.empty((*pixels.shape, _convert_to_int64(k)), image.dtype)
    _fill_bank(
        create_matching_plane(pixels, search[1]), pixels, search, bank, np.empty((0, 0, 0, 2), np.int32)
    )
    return bank


@compile_exact_kernel
def cluster_statistic(image: np.ndarray, radius: int = 3) -> tuple[np.ndarray, np.ndarray]:
    """Return `statistic, cut`, both (H, W).

    Parameters
    ----------
    image : ndarray, (H, W) or (H, W, C)
    radius : int
        As in `fastdenoise.kernels.cluster_statistic`.
    """
    if not 1 <= radius <= MAX_RADIUS or radius % 1 != 0:
        raise SettingError(_RADIUS_MESSAGE)
    pixels, padding = _add_channel_axis(image), _convert_to_int64(radius)
    height, width = pixels.shape[:2]
    plane = _allocate_floats((height + 2 * padding, width + 2 * padding), image)
    fill_padded_luminance(pixels, padding, plane)
    statistic, cut = _allocate_floats((height, width), image), _allocate_floats((height, width), image)
    _split_discs(plane, padding, statistic, cut)
    return statistic, cut

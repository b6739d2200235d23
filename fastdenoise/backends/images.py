"""Validates the images that the kernels accept, and converts them to the few types they are compiled for."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastdenoise.arrays import select_float_dtype
from fastdenoise.exceptions import DataError

# A host array, or an object with `__cuda_array_interface__`. A kernel's result is on its input's device.
type KernelArray = Any

# A sampling kernel only copies pixels, so one dtype for each item size handles every dtype exactly.
_WORD_DTYPES = {1: np.uint8, 2: np.uint16, 4: np.float32, 8: np.float64, 16: np.complex128}


def check_image(shape: tuple[int, ...], dtype: np.dtype) -> None:
    """Raise `DataError` unless an image is real-valued, not empty, and (H, W) or (H, W, C).

    Parameters
    ----------
    shape : tuple of int
    dtype : numpy.dtype
    """
    if dtype.kind not in "buif":
        raise DataError(f"the image must hold real numbers, not {dtype}")
    if len(shape) not in (2, 3):
        raise DataError(f"the image must have shape (H, W) or (H, W, C), not {shape}")
    if 0 in shape:
        raise DataError(f"the image is empty: its shape is {shape}")


def convert_to_host_image(image: ArrayLike) -> np.ndarray:
    """Return an image as a validated NumPy array.

    Parameters
    ----------
    image : array-like, (H, W) or (H, W, C)
    """
    array = np.asarray(image)
    check_image(array.shape, array.dtype)
    return array


def _convert_to_read_only(image: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Return a contiguous, read-only (H, W, C) array, so that all inputs share one compiled signature."""
    view = np.require(image, dtype, ("C", "A")).reshape(*image.shape[:2], -1)
    view.flags.writeable = False
    return view


def convert_to_float_values(image: np.ndarray) -> np.ndarray:
    """Return an image as read-only (H, W, C) float32, or float64 where float32 would round it.

    Parameters
    ----------
    image : ndarray, (H, W) or (H, W, C)
    """
    return _convert_to_read_only(image, select_float_dtype(image.dtype))


def convert_to_raw_words(image: np.ndarray) -> np.ndarray:
    """Return an image's bits as read-only (H, W, C) words. `.view(image.dtype)` reverses this.

    Parameters
    ----------
    image : ndarray, (H, W) or (H, W, C)
    """
    return _convert_to_read_only(image, image.dtype).view(_WORD_DTYPES[image.itemsize])

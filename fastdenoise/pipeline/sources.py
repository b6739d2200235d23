"""Validation of array-likes, and of the slices that they return."""

import numbers
import os
from typing import Protocol, cast

import numpy as np

from fastdenoise.exceptions import DataError

Index = tuple[int | slice, ...]

_MASK_MESSAGE = "the mask of a masked array would be lost: convert to float and fill masked pixels with NaN"


class ArraySource(Protocol):
    """An array that is read by slicing, such as a NumPy, Dask, h5py or Zarr array."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def dtype(self) -> np.dtype: ...

    def __getitem__(self, index: Index, /) -> object: ...


def is_dask_array(source: object) -> bool:
    """Return True if `source` is a Dask array. Dask is not imported.

    Parameters
    ----------
    source : array-like
    """
    return hasattr(source, "rechunk") and hasattr(source, "__dask_graph__")


def validate_source(image: object) -> ArraySource:
    """Return `image` as an array source, without reading a lazy array.

    Parameters
    ----------
    image : array-like
        An object with `shape`, `dtype` and slicing, or one that NumPy can convert to an array.

    Raises
    ------
    DataError
        If `image` is masked, has an unknown shape or has no NumPy dtype.
    """
    if isinstance(image, str | os.PathLike):
        raise TypeError(
            f"pass an array, not the name {image!r}: read it with open_image or tifffile.imread first"
        )
    type_name = type(image).__name__
    # Dask's `_meta` is the attribute of its collection protocol that gives the chunk type.
    if np.ma.isMaskedArray(getattr(image, "_meta", None) if is_dask_array(image) else image):
        raise DataError(_MASK_MESSAGE)
    if not all(hasattr(image, name) for name in ("shape", "dtype", "__getitem__")):
        try:
            array = np.ma.asanyarray(image)  # keeps the masks of a list of masked planes
        except (TypeError, ValueError) as error:
            raise DataError(f"cannot convert a {type_name} to an array: {error}") from error
        return remove_empty_mask(array)
    source = cast(ArraySource, image)
    if not isinstance(source.dtype, np.dtype):
        raise DataError(f"cannot read a {type_name}, whose dtype is not a NumPy dtype: pass a NumPy array")
    if not all(isinstance(size, numbers.Integral) for size in source.shape):
        advice = "call compute_chunk_sizes() first" if is_dask_array(image) else "pass a NumPy array"
        raise DataError(f"the shape {source.shape} has unknown sizes: {advice}")
    return source


def remove_empty_mask(array: np.ndarray) -> np.ndarray:
    """Return `array` as a plain ndarray, or raise DataError if any element is masked.

    Parameters
    ----------
    array : ndarray
        Of any shape, masked or not.
    """
    if np.ma.is_masked(array):
        raise DataError(_MASK_MESSAGE)
    return np.asarray(array)


def read_slice(source: ArraySource, index: Index) -> np.ndarray:
    """Read `source[index]`, and check that the result is what NumPy's indexing would give.

    Parameters
    ----------
    source : ArraySource
        The array to read.
    index : tuple of int or slice
        One entry for each dimension.

    Raises
    ------
    DataError
        If the source rejects the index, or returns masked elements or another shape.
    """
    type_name = type(source).__name__
    try:
        selection = source[index]
        if is_dask_array(selection):  # converting it with NumPy would drop a mask
            selection = selection.compute()  # type: ignore[attr-defined]
        array = remove_empty_mask(np.asanyarray(selection))
    except (TypeError, LookupError, NotImplementedError) as error:
        raise DataError(f"cannot slice a {type_name} ({error}): pass a NumPy array") from error
    expected_shape = tuple(
        len(range(size)[entry])
        for entry, size in zip(index, source.shape, strict=True)
        if isinstance(entry, slice)
    )
    if array.shape != expected_shape or array.dtype.kind not in "iuf":
        raise DataError(
            f"slicing a {type_name} returned {array.dtype} of shape {array.shape}, "
            f"expected {source.dtype} of shape {expected_shape}: pass a NumPy array"
        )
    return array

"""Validation of the array that receives a result."""

import numpy as np

from fastdenoise.exceptions import SettingError
from fastdenoise.pipeline.axes import PlaneStack
from fastdenoise.pipeline.sources import read_slice, validate_source
from fastdenoise.pipeline.xarray_adapter import is_labelled_array, unwrap_array


def _shares_memory(out: object, stack: PlaneStack) -> bool:
    if out is stack.source:
        return True
    arrays = (out, stack.source)
    if not all(isinstance(array, np.ndarray) or is_labelled_array(array) for array in arrays):
        return False
    # A slice of an in-memory xarray is a view, and a file-backed one is not loaded whole.
    first_plane = next(stack.iterate_series()).get_source_index(0)
    views = [
        each if isinstance(each, np.ndarray) else read_slice(validate_source(each), first_plane)
        for each in arrays
    ]
    return bool(np.shares_memory(views[0], views[1]))


def validate_output_array(out: object, stack: PlaneStack) -> None:
    """Raise `SettingError` unless `out` is a real array of the shape of `stack`, and not its source.

    Parameters
    ----------
    out : array-like
    stack : PlaneStack
    """
    dtype = getattr(out, "dtype", None)
    if tuple(getattr(out, "shape", ())) != stack.shape or not (
        isinstance(dtype, np.dtype) and dtype.kind in "iuf"
    ):
        raise SettingError(f"out must be an array of real numbers with the input's shape, {stack.shape}")
    if _shares_memory(unwrap_array(out), stack):
        raise SettingError(
            "out must not be the input: planes are read again after their neighbours are written"
        )

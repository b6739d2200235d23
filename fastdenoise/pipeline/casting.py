"""Conversion of floating-point results to the output dtype."""

import math

import numpy as np

from fastdenoise.exceptions import DataError


def cast_to_dtype(
    values: np.ndarray,
    dtype: np.dtype,
    *,
    bit_depth: int | None = None,
    reserved_values: np.ndarray | None = None,
    clip_float_overflow: bool = False,
) -> np.ndarray:
    """Convert floating-point values to `dtype`, rounding and clipping for an integer dtype.

    Parameters
    ----------
    values : ndarray
        Floating point, of any shape. It is not modified.
    dtype : numpy.dtype
        An integer or floating-point dtype.
    bit_depth : int, optional
        Significant bits of an unsigned `dtype`: 12 limits uint16 to 4095.
    reserved_values : ndarray, optional
        Integers with a special meaning, such as a no-data marker. A value that would round to one of them
        becomes the nearest integer that is not reserved.
    clip_float_overflow : bool
        Clip finite values to the range of a floating-point `dtype` instead of raising.

    Returns
    -------
    ndarray
        The shape of `values`. It is `values` itself if that already has `dtype`.

    Raises
    ------
    DataError
        If `dtype` cannot represent a value: NaN as an integer, or a floating-point overflow.
    """
    if dtype.kind == "f":
        return _cast_to_float(values, dtype, clip_float_overflow)
    if np.isnan(values).any():
        raise DataError(f"the result has NaN, which {dtype} cannot represent: use a floating-point dtype")
    minimum, maximum = np.iinfo(dtype).min, np.iinfo(dtype).max
    if dtype.kind == "u" and bit_depth is not None:
        maximum = min(maximum, 2**bit_depth - 1)
    rounded = np.rint(values, dtype=np.result_type(values.dtype, dtype, np.float32))
    # The largest 64-bit integer rounds up as a float, and would wrap around.
    upper_bound = maximum if float(maximum) == maximum else math.nextafter(maximum, 0)
    result: np.ndarray = np.clip(rounded, minimum, upper_bound, out=rounded).astype(dtype)
    if reserved_values is not None and reserved_values.size:
        _replace_reserved_values(result, values, reserved_values, range(minimum, maximum + 1))
    return result


def _cast_to_float(values: np.ndarray, dtype: np.dtype, clip_overflow: bool) -> np.ndarray:
    if dtype.itemsize < values.itemsize:
        maximum = np.finfo(dtype).max
        overflow_mask = np.isfinite(values) & (np.abs(values) > maximum)
        if overflow_mask.any():
            if not clip_overflow:
                raise DataError(f"the result overflows {dtype}: use {values.dtype} for the output")
            values = np.where(overflow_mask, values.clip(-maximum, maximum), values)
    return values.astype(dtype, copy=False)


def _replace_reserved_values(
    result: np.ndarray, values: np.ndarray, reserved_values: np.ndarray, valid_range: range
) -> None:
    """In `result`, replace each reserved integer with the unreserved one that is nearest to `values`."""
    collision_mask = np.isin(result, reserved_values)
    reserved = set(reserved_values.tolist())
    # The nearest unreserved integer is adjacent to a reserved one.
    adjacent = {int(value) + step for value in reserved for step in (-1, 1)} - reserved
    candidates = np.array(sorted(value for value in adjacent if value in valid_range), result.dtype)
    if candidates.size:
        midpoints = candidates[:-1] / 2 + candidates[1:] / 2
        result[collision_mask] = candidates[np.searchsorted(midpoints, values[collision_mask], side="right")]

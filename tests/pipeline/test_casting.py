import numpy as np
import pytest

from fastdenoise import DataError
from fastdenoise.pipeline.casting import cast_to_dtype


@pytest.mark.parametrize(
    ("values", "dtype", "options", "expected"),
    [
        ([-3, 0.4, 0.6, 300, np.inf], "u1", {}, [0, 0, 1, 255, 255]),
        ([-1e20, 1e20], "i4", {}, [-(2**31), 2**31 - 1]),
        ([1e30], "i8", {}, [2**63 - 1024]),
        ([5000], ">u2", {"bit_depth": 12}, [4095]),
        ([-1, 6.9, 7.2, 256], "u1", {"reserved_values": np.array([0, 7, 255])}, [1, 6, 8, 254]),
        ([10.2, 10.9, 11.2], "u1", {"reserved_values": np.array([10, 11, 12])}, [9, 9, 13]),
        ([7e4, -np.inf, np.nan], "f2", {"clip_float_overflow": True}, [65504, -np.inf, np.nan]),
    ],
)
def test_cast_rounds_and_clips_to_valid_values(values, dtype, options, expected):
    result = cast_to_dtype(np.array(values, np.float32), np.dtype(dtype), **options)
    np.testing.assert_array_equal(result, np.array(expected, dtype), strict=True)


@pytest.mark.parametrize(("value", "dtype", "message"), [(np.nan, "u2", "NaN"), (7e4, "f2", "overflows")])
def test_cast_rejects_unrepresentable_values(value, dtype, message):
    with pytest.raises(DataError, match=message):
        cast_to_dtype(np.array([value]), np.dtype(dtype))

"""Validation of the numbers that a user or a model file gives."""

import math
import numbers
from typing import cast

from fastdenoise.exceptions import SettingError


def validate_number[Number: (int, float)](
    name: str,
    value: object,
    number_type: type[Number],
    minimum: float,
    maximum: float = math.inf,
    *,
    odd: bool = False,
) -> Number:
    """Return `value` as a plain int or float, or raise `SettingError`.

    Parameters
    ----------
    name : str
        The parameter's name in the error message.
    value : object
        Must be finite. A bool is not accepted.
    number_type : int or float
    minimum, maximum : float
        Inclusive.
    odd : bool
        Whether `value` must be odd.
    """
    is_integer_type = issubclass(number_type, int)
    is_number = (
        isinstance(value, numbers.Integral if is_integer_type else numbers.Real) and type(value) is not bool
    )
    number = cast(float, value)
    if not (is_number and minimum <= number <= maximum and number != math.inf and (not odd or number % 2)):
        low, high = (format(bound, "" if is_integer_type else "g") for bound in (minimum, maximum))
        bounds = f"of {low} or more" if maximum == math.inf else f"from {low} to {high}"
        kind = "an odd integer" if odd else "an integer" if is_integer_type else "a number"
        raise SettingError(f"{name} must be {kind} {bounds}, not {value!r}")
    return number_type(number)

"""Validation of the fields of a `NoiseModel`, and their conversion to hashable values."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from fastdenoise.arrays import Doubles
from fastdenoise.exceptions import SettingError
from fastdenoise.noise.sigma_map import SigmaMap

# Above this first-lag correlation, the expanded autocorrelation is wider than a denoiser's halo.
_MAX_FIRST_LAG = 0.95


class _Constraint(NamedTuple):
    is_valid: Callable[[Doubles], bool]
    description: str


def _is_square(array: Doubles) -> bool:
    return array.ndim == 2 and array.shape[0] == array.shape[1]


def _is_spatial_correlation(array: Doubles) -> bool:
    if array.shape in ((), (2,)):
        return bool((np.abs(array) <= _MAX_FIRST_LAG).all())
    if not _is_square(array) or len(array) % 2 == 0:
        return False
    centre = array[len(array) // 2, len(array) // 2]
    return bool(centre == 1 and np.abs(array).max() <= 1 and np.allclose(array, array[::-1, ::-1]))


def _is_correlation_matrix(array: Doubles) -> bool:
    if not _is_square(array) or not array.size:
        return array.shape == (0,)
    is_symmetric = np.allclose(array, array.T) and np.allclose(array.diagonal(), 1)
    return bool(is_symmetric and np.linalg.eigvalsh(array)[0] > -1e-6)


def _is_curve(array: Doubles, lower_bound: float = -np.inf) -> bool:
    if array.ndim != 2 or array.shape[1] != 2:
        return array.shape == (0,)
    return bool((np.diff(array[:, 0]) > 0).all() and (array[:, 1] > lower_bound).all())


_NUMBER = _Constraint(lambda array: array.ndim == 0, "a finite number")
_NONNEGATIVE = _Constraint(lambda array: array.ndim == 0 and bool(array >= 0), "a finite number, 0 or more")
_SPATIAL_CORRELATION = _Constraint(
    _is_spatial_correlation,
    f"a number or (y, x) pair within ±{_MAX_FIRST_LAG}, or a symmetric odd square with centre 1",
)
_CONSTRAINTS = {
    "gain": _NONNEGATIVE,
    "offset": _NUMBER,
    "read": _NONNEGATIVE,
    "correlation": _SPATIAL_CORRELATION,
    "low": _NUMBER,
    "high": _NUMBER,
    "bend": _Constraint(
        lambda array: _is_curve(array, 0), "(level, factor) pairs with increasing levels and positive factors"
    ),
    "bias": _Constraint(_is_curve, "(level, amount) pairs with increasing levels"),
    "sample_scales": _Constraint(
        lambda array: array.ndim == 1 and bool((array > 0).all()), "positive numbers, one per sample"
    ),
    "colour": _Constraint(_is_correlation_matrix, "a correlation matrix"),
    "chroma_correlation": _SPATIAL_CORRELATION,
    "span": _Constraint(
        lambda array: array.shape == (2,) and bool(array[0] <= array[1]), "a (darkest, brightest) pair"
    ),
    "anchor": _NUMBER,
    "strength": _NONNEGATIVE,
}


def normalise_field(name: str, value: object) -> object:
    """Return the hashable form of `value` for the field `name`, or raise SettingError if it is invalid."""
    if name == "sigma_map":
        return _normalise_sigma_map(value)
    if name == "restore_mean":
        if not isinstance(value, bool | np.bool_):
            raise _build_error(name, "True or False", value)
        return bool(value)
    is_valid, description = _CONSTRAINTS[name]
    try:
        array = np.asarray(value)
    except ValueError:  # a ragged sequence
        raise _build_error(name, description, value) from None
    if array.dtype.kind not in "iuf" or not np.isfinite(array).all() or not is_valid(array.astype(float)):
        raise _build_error(name, description, value)
    return _convert_to_tuples(array.astype(float).tolist())


def _normalise_sigma_map(value: object) -> SigmaMap:
    if isinstance(value, SigmaMap):
        return value
    if not isinstance(value, Mapping):
        raise _build_error("sigma_map", "a SigmaMap or a mapping of its fields", value)
    try:
        return SigmaMap.from_dict(value)
    except (KeyError, TypeError, ValueError, OverflowError) as error:
        raise SettingError(f"the noise model's sigma_map is invalid: {error!r}") from error


def _build_error(name: str, description: str, value: object) -> SettingError:
    one_line = " ".join(repr(value).split())
    return SettingError(f"the noise model's {name} must be {description}, not {one_line:.60}")


def _convert_to_tuples(value: object) -> object:
    return tuple(map(_convert_to_tuples, value)) if isinstance(value, list) else value

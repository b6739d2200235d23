"""Converting the lengths and times that files store, with free-text units, to µm and seconds."""

import math
import re
from typing import SupportsFloat

import numpy as np

_LENGTH_UNITS = {
    1e6: "m meter metre",
    1e4: "cm centimeter centimetre",
    1e3: "mm millimeter millimetre",
    1.0: "µm um micron micrometer micrometre",
    1e-3: "nm nanometer nanometre",
    1e-4: "Å a angstrom ångström",
    1e-6: "pm picometer picometre",
    25400.0: "in inch inches",
}
_TIME_UNITS = {
    86400.0: "d day",
    3600.0: "h hr hour",
    60.0: "min minute",
    1.0: "s sec second",
    1e-3: "ms msec millisec millisecond",
    1e-6: "µs us µsec usec microsecond",
    1e-9: "ns nsec nanosecond",
}


def _find_factor(unit: object, units: dict[float, str]) -> float | None:
    # ImageJ escapes non-ASCII characters. Case folding merges the micro sign with mu.
    name = re.sub(r"\\u([0-9A-Fa-f]{4})", lambda match: chr(int(match[1], 16)), str(unit)).strip().casefold()
    for spelling in (name, name.removesuffix("s") if len(name) > 2 else name):
        for factor, names in units.items():
            if spelling in names.casefold().split():
                return factor
    return None


def get_microns_per_unit(unit: object) -> float | None:
    """Return the length of `unit` in µm, or None if it is not a unit of length."""
    return _find_factor(unit, _LENGTH_UNITS)


def get_seconds_per_unit(unit: object) -> float | None:
    """Return the duration of `unit` in seconds, or None if it is not a unit of time."""
    return _find_factor(unit, _TIME_UNITS)


def convert_quantity(value: str | SupportsFloat | None, factor: float | None = 1.0) -> float | None:
    """Return `abs(value) * factor`, or None if either is absent or a placeholder such as 0."""
    try:
        converted = abs(float(0 if value is None else value)) * (factor or 0)
    except (TypeError, ValueError):
        return None
    return float(f"{converted:.15g}") if 1e-9 < converted < math.inf else None


def compute_median_interval(timestamps: np.ndarray) -> float | None:
    """Return the median difference of `timestamps`, or None if there are fewer than two."""
    return convert_quantity(np.median(np.diff(timestamps)).round(6)) if len(timestamps) > 1 else None

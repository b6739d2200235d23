"""The parts of the noise that only a stack of planes reveals."""

from collections.abc import Mapping
from dataclasses import dataclass

from fastdenoise.checks import validate_number


@dataclass(frozen=True)
class StackNoise:
    """Correlation along the primary axis, and row noise.

    Attributes
    ----------
    plane_correlations : (float, float)
        Of a pixel's noise between planes 1 and 3 apart, as after a running average or interpolation.
    row_sigma : float
        The standard deviation of each row's offset, which is new in every plane, over that of the pixels.
    """

    plane_correlations: tuple[float, float] = (0.0, 0.0)
    row_sigma: float = 0.0

    def to_dict(self) -> dict[str, float]:
        """Return JSON values, which `from_dict` converts to an equal instance."""
        lag_1, lag_3 = self.plane_correlations
        return {"plane_lag_1": lag_1, "plane_lag_3": lag_3, "row_sigma": self.row_sigma}

    @classmethod
    def from_dict(cls, fields: Mapping[str, object]) -> "StackNoise":
        """Validate and return the instance that `to_dict` described.

        Parameters
        ----------
        fields : mapping
            From a model file.
        """
        lag_1, lag_3, row_sigma = (
            validate_number(key, fields[key], float, 0, 1)
            for key in ("plane_lag_1", "plane_lag_3", "row_sigma")
        )
        return cls((lag_1, lag_3), row_sigma)

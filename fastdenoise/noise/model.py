"""The noise model: the variance at each level, and the correlation between pixels and between samples."""

import dataclasses
import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, overload

import numpy as np
from numpy.typing import ArrayLike

from fastdenoise.arrays import Doubles
from fastdenoise.exceptions import SettingError
from fastdenoise.noise.field_validation import normalise_field
from fastdenoise.noise.sigma_map import BlockPosition, SigmaMap

Pairs = tuple[tuple[float, float], ...]
Matrix = tuple[tuple[float, ...], ...]
SpatialCorrelation = float | tuple[float, float] | Matrix

# A Gaussian autocorrelation is truncated where it falls below this value.
_NEGLIGIBLE_CORRELATION = 1e-3


@dataclasses.dataclass(frozen=True)
class NoiseModel:
    """Noise of variance ``gain * (level - offset) + read**2``, in the data's own units.

    Array arguments are stored as nested tuples, so that models compare and hash.

    Parameters
    ----------
    gain : float
        Data units per photon. 0 means Gaussian noise of constant variance.
    offset : float
        The level at zero photons. Below it there is only read noise.
    read : float
        The standard deviation at zero photons.
    correlation : float, (y, x) pair or array
        The correlation of adjacent pixels, or the whole autocorrelation as an odd square with centre 1.
    low, high : float, optional
        The limits at which the noisy values were clipped.
    bend : sequence of (level, factor) pairs
        Multiplies the standard deviation, for data that went through a tone curve.
    bias : sequence of (level, amount) pairs
        Added to the result.
    sample_scales : sequence of float
        Multiplies the standard deviation of each colour sample.
    colour : square array
        The correlation between colour samples. Empty means none.
    chroma_correlation : like `correlation`, optional
        The spatial correlation of the differences between samples, if it differs from that of their mean.
    span : (darkest, brightest), optional
        The range of levels at which the noise was measured.
    anchor : float, optional
        A typical level of the data, `offset` by default. The stabiliser maps it to zero, which preserves
        precision in float32.
    strength : float
        Multiplies the noise level that the denoiser assumes. The bias correction does not depend on it.
    sigma_map : SigmaMap or its `to_dict()`, optional
        Multiplies the standard deviation by position, in planes of the map's shape.
    restore_mean : bool
        Add the smoothed residual back to the result, because the transform alone biases local means.

    References
    ----------
    Foi, Trimeche, Katkovnik and Egiazarian, "Practical Poissonian-Gaussian noise modeling and fitting for
    single-image raw-data", IEEE Transactions on Image Processing 17(10), 2008.

    Examples
    --------
    >>> float(NoiseModel(gain=2, offset=100, read=3).sigma(108))
    5.0
    """

    gain: float = 0.0
    offset: float = 0.0
    read: float = 0.0
    correlation: SpatialCorrelation = 0.0
    low: float | None = None
    high: float | None = None
    bend: Pairs = ()
    bias: Pairs = ()
    sample_scales: tuple[float, ...] = ()
    colour: Matrix = ()
    chroma_correlation: SpatialCorrelation | None = None
    span: tuple[float, float] | None = None
    anchor: float = None  # type: ignore[assignment]  # __post_init__ replaces None with `offset`
    strength: float = 1.0
    sigma_map: SigmaMap | None = None
    restore_mean: bool = False

    if TYPE_CHECKING:  # the constructor accepts more types than the fields hold

        def __init__(
            self,
            gain: float = 0.0,
            offset: float = 0.0,
            read: float = 0.0,
            correlation: ArrayLike = 0.0,
            low: float | None = None,
            high: float | None = None,
            bend: ArrayLike = (),
            bias: ArrayLike = (),
            sample_scales: ArrayLike = (),
            colour: ArrayLike = (),
            chroma_correlation: ArrayLike | None = None,
            span: ArrayLike | None = None,
            anchor: float | None = None,
            strength: float = 1.0,
            sigma_map: SigmaMap | Mapping[str, object] | None = None,
            restore_mean: bool = False,
        ) -> None: ...

    def __post_init__(self) -> None:
        if self.anchor is None:
            object.__setattr__(self, "anchor", self.offset)
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            if value is not field.default:
                object.__setattr__(self, field.name, normalise_field(field.name, value))
        if self.low is not None and self.high is not None and self.low >= self.high:
            raise SettingError(f"the noise model's low ({self.low:g}) must be below high ({self.high:g})")

    @overload
    def sigma(self, level: float) -> float: ...

    @overload
    def sigma(self, level: ArrayLike) -> Doubles: ...

    def sigma(self, level: ArrayLike) -> float | Doubles:
        """Return the standard deviation at a true level, before clipping and without `sigma_map`.

        Parameters
        ----------
        level : float or array
            In the data's units. The result has the same shape and units.
        """
        levels = np.asarray(level, dtype=np.float64)
        variances = self.gain * np.maximum(levels - self.offset, 0) + self.read**2
        sigmas: Doubles = self.strength * self.bend_at(levels) * np.sqrt(variances)
        return sigmas

    def bend_at(self, level: Doubles) -> float | Doubles:
        """Return the factor that `bend` applies to the standard deviation at each level."""
        if not self.bend:
            return 1.0
        levels, factors = np.transpose(self.bend)
        return np.interp(level, levels, factors)

    def evaluate_sigma_map(self, position: BlockPosition | None, shape: tuple[int, ...]) -> Doubles | None:
        """Return the (H, W, 1) factors on sigma for a block of `shape` (..., H, W, S) at `position`.

        Return None if there is no `sigma_map`, or if it was measured on planes of another shape.
        """
        if self.sigma_map is None or position is None or position.plane_shape != self.sigma_map.plane_shape:
            return None
        return self.sigma_map.evaluate_block(position, *shape[-3:-1])[..., None]

    def scaled(self, strength: float) -> "NoiseModel":
        """Return this model with its `strength` multiplied by `strength`."""
        normalise_field("strength", strength)
        return dataclasses.replace(self, strength=self.strength * strength)

    @property
    def autocorrelation(self) -> Doubles:
        """Correlation by (y, x) lag: an odd square with centre 1. For colour, that of the samples' mean."""
        return _expand_correlation(self.correlation)

    @property
    def first_lags(self) -> tuple[float, float]:
        """The correlation of adjacent pixels in y and in x."""
        lags = np.pad(self.autocorrelation, 1)
        centre = len(lags) // 2
        return float(lags[centre + 1, centre]), float(lags[centre, centre + 1])

    @property
    def chroma_autocorrelation(self) -> Doubles:
        """Like `autocorrelation`, for the differences between samples."""
        chroma = self.chroma_correlation
        return _expand_correlation(self.correlation if chroma is None else chroma)

    def sample_correlation(self, samples: int) -> Doubles:
        """Return the (samples, samples) correlation within a pixel. It is singular for grey saved as RGB."""
        self.check_samples(samples)
        return np.array(self.colour) if self.colour else np.eye(samples)

    def check_samples(self, samples: int) -> None:
        """Raise SettingError unless the model describes pixels with this number of samples."""
        for sample_count in (len(self.colour), len(self.sample_scales)):
            if sample_count not in (0, samples):
                raise SettingError(
                    f"the noise model has {sample_count} samples per pixel, but the data has {samples}; "
                    "call estimate_noise() on this data"
                )

    @property
    def is_white(self) -> bool:
        """Whether the noise is independent between pixels and between samples."""
        autocorrelations = (self.autocorrelation, self.chroma_autocorrelation)
        is_spatial = any(np.count_nonzero(lags) > 1 for lags in autocorrelations)
        return not is_spatial and bool(np.count_nonzero(self.colour) == len(self.colour))

    @property
    def is_silent(self) -> bool:
        """Whether there is no noise to remove."""
        return self.strength == 0 or (self.gain == 0 and self.read == 0)

    @property
    def needs_mean_restoration(self) -> bool:
        """Whether `restore_mean` is set, or the median level is under one photon and `read < gain / 2`.

        A denoiser treats such sparse counts as outliers.
        """
        return self.restore_mean or (self.read < self.gain / 2 and self.anchor - self.offset < self.gain)

    def to_dict(self) -> dict[str, object]:
        """Return JSON values, which `from_dict` converts to an equal model. Files store these keys."""
        return {
            "gain": self.gain,
            "offset": self.offset,
            "read": self.read,
            "correlation": _convert_to_lists(self.correlation),
            "low": self.low,
            "high": self.high,
            "bend": _convert_to_lists(self.bend),
            "bias": _convert_to_lists(self.bias),
            "sample_scales": _convert_to_lists(self.sample_scales),
            "colour": _convert_to_lists(self.colour),
            "chroma_correlation": _convert_to_lists(self.chroma_correlation),
            "span": _convert_to_lists(self.span),
            "anchor": self.anchor,
            "strength": self.strength,
            "sigma_map": None if self.sigma_map is None else self.sigma_map.to_dict(),
            "restore_mean": self.restore_mean,
        }

    @classmethod
    def from_dict(cls, fields: Mapping[str, object]) -> "NoiseModel":
        """Return the model that `to_dict` described. A missing key takes its default."""
        if not isinstance(fields, Mapping):
            raise SettingError(f"a noise model must be a mapping of its fields, not {type(fields).__name__}")
        known_keys = cls().to_dict()
        if unknown := [key for key in fields if key not in known_keys]:
            raise SettingError(f"a noise model has no field {unknown[0]!r}: it has {', '.join(known_keys)}")
        return cls(**fields)  # type: ignore[arg-type]  # __post_init__ validates each value

    def __str__(self) -> str:
        if self.is_silent:
            return "no noise"
        parts = []
        if self.span is not None and (self.gain or self.bend):
            parts.append(
                " to ".join(f"sigma {_format_value(self.sigma(level))} at {level:.5g}" for level in self.span)
            )
        if self.gain:
            parts.append(
                f"gain {_format_value(self.gain)}, offset {self.offset:.5g}, read {_format_value(self.read)}"
            )
        elif not parts:
            parts.append(f"Gaussian, sigma {_format_value(self.sigma(self.anchor))}")
        if self.bend:
            parts.append("bent by a tone curve")
        if self.sigma_map is not None:
            factors = np.array(self.sigma_map.factors)
            parts.append(f"times {factors.min():.2g} to {factors.max():.2g} by position")
        if limits := [f"{limit:.6g}" for limit in (self.low, self.high) if limit is not None]:
            parts.append(f"clipped at {' and '.join(limits)}")
        if any(self.first_lags):
            parts.append("correlation {:.2f} in y and {:.2f} in x".format(*self.first_lags))
        if len(self.colour) > 1:
            mean_correlation = np.array(self.colour)[np.triu_indices(len(self.colour), 1)].mean()
            parts.append(f"correlation {mean_correlation:.2f} between colours")
        if self.strength != 1:
            parts.append(f"strength {self.strength:g}")
        return "; ".join([*parts, "white"] if self.is_white else parts)


def _convert_to_lists(value: object) -> object:
    return [_convert_to_lists(item) for item in value] if isinstance(value, tuple) else value


def _format_value(value: float) -> str:
    """Return three significant digits, with no exponent in a 16-bit camera's range."""
    return format(float(f"{value:.3g}"), "g")


def _expand_correlation(correlation: SpatialCorrelation) -> Doubles:
    """Return the full autocorrelation. First lags become a Gaussian, which is valid at any width."""
    given = np.array(correlation)
    if given.ndim == 2:
        return given
    pair = np.broadcast_to(given, 2)
    strongest = np.abs(pair).max()
    radius = max(1, int(math.sqrt(math.log(_NEGLIGIBLE_CORRELATION, strongest)))) if strongest else 0
    squared_lags = np.arange(-radius, radius + 1) ** 2
    return np.outer(pair[0] ** squared_lags, pair[1] ** squared_lags)

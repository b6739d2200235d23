"""Each method's settings. A field left at None is chosen by the effort, or from the data."""

import dataclasses
from dataclasses import dataclass
from typing import Any, ClassVar

from fastdenoise.checks import validate_number
from fastdenoise.exceptions import SettingError


def _declare_field(value_type: type, minimum: float, maximum: float, odd: bool = False) -> Any:
    metadata = {"type": value_type, "range": (minimum, maximum), "odd": odd}
    return dataclasses.field(default=None, metadata=metadata)


@dataclass(frozen=True)
class MethodConfig:
    """The base of each method's settings. It validates every field that is not None."""

    name: ClassVar[str]

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            if (value := getattr(self, field.name)) is not None:
                value_type, bounds, odd = (field.metadata[key] for key in ("type", "range", "odd"))
                value = validate_number(field.name, value, value_type, *bounds, odd=odd)
                object.__setattr__(self, field.name, value)

    def _get_values_by_key(self) -> dict[str, float | None]:
        return {}

    def to_dict(self) -> dict[str, float]:
        """Return the fields that are set, under the keys that model files and run records use."""
        return {key: value for key, value in self._get_values_by_key().items() if value is not None}


@dataclass(frozen=True)
class Adaptive(MethodConfig):
    """The default method. It has no fields: `effort` and `strength` control it."""

    name = "adaptive"


@dataclass(frozen=True)
class HPD(MethodConfig):
    """Settings of ZS-HPD. A field that is set overrides the effort.

    Parameters
    ----------
    window : int
        The odd side of the square over which the down-sampler averages gradients. The paper has 5.
    patch : int
        The odd side of the patches that the pixel bank compares. The paper has 7.
    k : int
        Pixels kept in the bank for each pixel. The paper has 10.
    candidates : int
        Pixels drawn for each pixel. The paper has 1024.
    spread : float
        The standard deviation of the candidates' offsets, σ_G, in pixels. The paper has 15.
    spectral_radius : float
        Frequencies up to this, in cycles per pixel, have weight 0.5 in the loss. The paper has 0.2.
    steps : int
        Training steps. The paper has 1500. The network starts from random weights, and needs a few hundred.

    References
    ----------
    .. [1] "Zero-Shot Image Denoising via Hybrid Prior-Guided Pseudo Sample Generation", CVPR 2026.
    """

    name = "hpd"
    window: int | None = _declare_field(int, 1, 31, odd=True)
    patch: int | None = _declare_field(int, 1, 31, odd=True)
    k: int | None = _declare_field(int, 2, 64)
    candidates: int | None = _declare_field(int, 2, 16384)
    spread: float | None = _declare_field(float, 0.5, 100)
    spectral_radius: float | None = _declare_field(float, 0, 1)
    steps: int | None = _declare_field(int, 1, 1_000_000)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.candidates is not None and self.candidates < (self.k or 10):
            raise SettingError(f"candidates ({self.candidates}) must be at least k ({self.k or 10})")

    def _get_values_by_key(self) -> dict[str, float | None]:
        return {
            "window": self.window,
            "patch": self.patch,
            "k": self.k,
            "candidates": self.candidates,
            "spread": self.spread,
            "spectral_radius": self.spectral_radius,
            "steps": self.steps,
        }


@dataclass(frozen=True)
class Cluster(MethodConfig):
    """Settings of local clustering. A field left at None is chosen from the noisy image.

    Parameters
    ----------
    radius : int
        The radius of the disc around each pixel, in pixels. 3 suits texture, and 6 large flat regions.
    kappa : float
        A disc is split where its statistic exceeds this multiple of the statistic of pure noise. Start at 3.
    bandwidth : float
        B, the scale of the patch distance in the weights, in noise variances. Start at 3.

    References
    ----------
    .. [1] P. S. Mukherjee and P. Qiu, "Image Denoising by a Local Clustering Framework", Journal of
       Computational and Graphical Statistics, 2015.
    """

    name = "cluster"
    radius: int | None = _declare_field(int, 1, 15)
    kappa: float | None = _declare_field(float, 0, 1e6)
    bandwidth: float | None = _declare_field(float, 1e-3, 1e6)

    def _get_values_by_key(self) -> dict[str, float | None]:
        return {"radius": self.radius, "kappa": self.kappa, "bandwidth": self.bandwidth}

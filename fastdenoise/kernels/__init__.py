"""The three public image kernels. `compiled` has versions of them for use inside `@njit` code."""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from fastdenoise.kernels import compiled
    from fastdenoise.kernels.bank import pixel_bank
    from fastdenoise.kernels.cluster import cluster_statistic
    from fastdenoise.kernels.downsample import gradient_downsample

__all__ = ["cluster_statistic", "compiled", "gradient_downsample", "pixel_bank"]

_MODULE_NAMES = {"cluster_statistic": "cluster", "gradient_downsample": "downsample", "pixel_bank": "bank"}


def __getattr__(name: str) -> object:
    """Import a kernel on first access, so that a caller loads only the kernels that it uses."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = importlib.import_module(f"{__name__}.{_MODULE_NAMES.get(name, name)}")
    return getattr(module, name) if name in _MODULE_NAMES else module


def __dir__() -> list[str]:
    return __all__

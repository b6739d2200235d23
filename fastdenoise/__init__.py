"""Denoise images and stacks with no clean reference, no training set and no tuning."""

import importlib
from typing import TYPE_CHECKING

from fastdenoise.exceptions import DataError, FastdenoiseError, SettingError, UnavailableError
from fastdenoise.version import VERSION as __version__

if TYPE_CHECKING:
    from fastdenoise import kernels
    from fastdenoise.api import denoise, estimate_noise, fit, load_model, open_image
    from fastdenoise.methods.config import HPD, Cluster
    from fastdenoise.model import Model
    from fastdenoise.noise import NoiseModel

__all__ = [
    "HPD", "Cluster", "DataError", "FastdenoiseError", "Model", "NoiseModel", "SettingError",
    "UnavailableError", "__version__", "denoise", "estimate_noise", "fit", "kernels", "load_model",
    "open_image",
]  # fmt: skip

_MODULE_NAMES = {
    "HPD": "methods.config",
    "Cluster": "methods.config",
    "Model": "model",
    "NoiseModel": "noise",
}


def __getattr__(name: str) -> object:
    """Import NumPy and Numba only when a name needs them, so that `--help` answers at once."""
    if name == "kernels":
        return importlib.import_module("fastdenoise.kernels")
    if name in __all__:
        return getattr(importlib.import_module(f"fastdenoise.{_MODULE_NAMES.get(name, 'api')}"), name)
    raise AttributeError(f"module 'fastdenoise' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__

"""The NumPy backend: host arrays and Numba kernels."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from fastdenoise.arrays import Floats
from fastdenoise.backends.cpu.matmul import matmul
from fastdenoise.backends.cpu.network import NumpyNetwork
from fastdenoise.backends.nl_ridge_plan import NLRidgeConfig
from fastdenoise.backends.protocol import Backend
from fastdenoise.network.architecture import Architecture


@dataclass(frozen=True)
class NumpyBackend(Backend):
    """A `Backend` whose device is the host, so that transfers do nothing."""

    name = "numpy"
    device = "cpu"
    batch_pixel_count = 1 << 16  # fits in the CPU cache
    parallelises_layers = True

    def get_training_backend(self) -> "NumpyBackend":
        return self

    def run[Result](self, function: Callable[[], Result]) -> Result:
        return function()

    def to_device(self, array: np.ndarray) -> np.ndarray:
        return array

    def to_host(self, array: np.ndarray) -> np.ndarray:
        return array

    def matmul(self, left: Floats, right: Floats) -> Floats:
        return matmul(left, right)

    def create_network(self, architecture: Architecture, weights: Floats) -> NumpyNetwork:
        return NumpyNetwork(architecture, weights)

    def apply_nl_ridge(self, noisy: Floats, guide: Floats, config: NLRidgeConfig) -> Floats:
        from fastdenoise.backends.cpu.nl_ridge.filter import apply_nl_ridge  # `fast` never needs it

        return apply_nl_ridge(noisy, guide, config)

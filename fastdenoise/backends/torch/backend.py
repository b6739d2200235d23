"""The torch backend. Creating one does not import torch; the first computation does."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from fastdenoise.arrays import Floats
from fastdenoise.backends.cpu.backend import NumpyBackend
from fastdenoise.backends.cuda.availability import is_out_of_memory
from fastdenoise.backends.nl_ridge_plan import NLRidgeConfig
from fastdenoise.backends.protocol import Backend
from fastdenoise.backends.self_test import run_nl_ridge_self_test
from fastdenoise.network.architecture import Architecture
from fastdenoise.network.interfaces import Network

if TYPE_CHECKING:
    from torch import Tensor

    from fastdenoise.backends.torch.device import TorchDevice

_log = logging.getLogger(__name__)

_GPU_BATCH_PIXEL_COUNT = 1 << 19


def _apply_nl_ridge_on_gpu(noisy: Floats, guide: Floats, config: NLRidgeConfig) -> Floats:
    from fastdenoise.backends.cuda.nl_ridge.filter import apply_nl_ridge

    result: Floats = apply_nl_ridge(noisy, guide, config)
    return result


@dataclass(frozen=True)
class TorchBackend(Backend):
    """A `Backend` whose arrays are torch tensors.

    Parameters
    ----------
    device : "cpu" or "cuda"
    single_stream : bool
        Submit all GPU work to one stream, so that it executes in order.
    """

    device: str = "cpu"
    single_stream: bool = False

    name = "torch"
    parallelises_layers = False  # torch's sums would then depend on the thread count

    @property
    def batch_pixel_count(self) -> int:
        return _GPU_BATCH_PIXEL_COUNT if self.device == "cuda" else NumpyBackend().batch_pixel_count

    @property
    def _torch_device(self) -> "TorchDevice":
        from fastdenoise.backends.torch.device import DEVICES

        return DEVICES[self.device, self.single_stream]

    def get_training_backend(self) -> "TorchBackend":
        return TorchBackend(self.device, single_stream=True)

    def run[Result](self, function: Callable[[], Result]) -> Result:
        return self._torch_device.run(function)

    def to_device(self, array: "np.ndarray | Tensor") -> "Tensor":
        return self._torch_device.to_device(array)

    def to_host(self, array: "Tensor") -> np.ndarray:
        return self._torch_device.to_host(array)

    def matmul(self, left: "Tensor", right: "Tensor") -> "Tensor":
        return left @ right

    def create_network(self, architecture: Architecture, weights: "Floats | Tensor") -> Network:
        from fastdenoise.backends.torch.network import TorchNetwork

        return TorchNetwork(architecture, weights, self._torch_device)

    def apply_nl_ridge(self, noisy: Floats, guide: Floats, config: NLRidgeConfig) -> Floats:
        """Use the CUDA kernels if they pass their self-test and fit in memory, and otherwise the CPU's."""
        if self.device == "cuda":
            try:
                if run_nl_ridge_self_test(_apply_nl_ridge_on_gpu) is None:
                    return _apply_nl_ridge_on_gpu(noisy, guide, config)
            except Exception as error:
                if not is_out_of_memory(error):
                    raise
                _log.info("NL-Ridge ran out of GPU memory; falling back to the CPU")
        return NumpyBackend().apply_nl_ridge(noisy, guide, config)

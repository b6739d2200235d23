"""What training and inference require of a backend. `fastdenoise.backends` implements these protocols."""

import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any, NamedTuple, Protocol

import numpy as np

from fastdenoise.arrays import Floats
from fastdenoise.network.architecture import Architecture

# An array of a backend's own type. Shared code uses only operations that NumPy and torch have in common.
type DeviceArray = Any

# Maps (network output, targets) to the scalar loss and its gradient with respect to the output.
type Loss = Callable[[DeviceArray, DeviceArray], tuple[DeviceArray, DeviceArray]]


def get_namespace(array: DeviceArray) -> ModuleType:
    """Return the library module whose functions operate on `array`.

    Parameters
    ----------
    array : DeviceArray
        An instance of a backend's array class, not of a subclass.
    """
    return sys.modules[type(array).__module__.partition(".")[0]]


class TrainingBatch(NamedTuple):
    """One batch of training data, on the host or on the device.

    Attributes
    ----------
    inputs : array, (N, H, W, input channels)
    targets : array
        Passed to `loss` on the device. Only `loss` constrains its shape.
    loss : Loss
        Receives the network's output and `targets`.
    conditions : ndarray, (condition count,) or (N, condition count), optional
    """

    inputs: DeviceArray
    targets: DeviceArray
    loss: Loss
    conditions: Floats | None = None


class Network(Protocol):
    """An architecture with fixed weights on one backend. It is thread-safe."""

    @property
    def architecture(self) -> Architecture:
        """The network's layers."""

    def forward(self, images: Floats, conditions: Floats | None = None) -> Floats:
        """Apply the network to a host array, and return a host array.

        Parameters
        ----------
        images : ndarray, (N, H, W, input channels)
            H and W are multiples of `architecture.size_multiple`.
        conditions : ndarray, (condition count,) or (N, condition count), optional
            One row for all images, or one for each.

        Returns
        -------
        ndarray, (N, H, W, output channels)
        """

    def forward_blended(self, features: Floats, conditions: Floats) -> Floats:
        """Apply a multi-plane network to a host array, and return each pixel's change, on the host.

        Parameters
        ----------
        features : ndarray, (N, h, w, 4 × FEATURE_COUNT)
            As `fastdenoise.network.multiplane` describes. The last layer must be a linear 1×1 convolution.
        conditions : ndarray, (N, condition count)

        Returns
        -------
        ndarray, (N, 2 h, 2 w)
        """

    def forward_on_device(self, images: DeviceArray, conditions: Floats | None = None) -> DeviceArray:
        """Apply the network to a device array, and leave the result on the device.

        Parameters
        ----------
        images, conditions
            As in `forward`. Call this inside the `NetworkBackend.run` that produces `images`.
        """

    def compute_gradient(self, batch: TrainingBatch) -> tuple[DeviceArray, DeviceArray]:
        """Return the loss and its gradient with respect to the flat weights, both on the device.

        Parameters
        ----------
        batch : TrainingBatch
        """


class NetworkBackend(Protocol):
    """Owns an array type on one device, and creates networks that compute on it."""

    @property
    def parallelises_layers(self) -> bool:
        """Whether one layer of one batch can be split among threads."""

    def get_training_backend(self) -> "NetworkBackend":
        """Return a backend on the same device whose `run` calls execute in submission order."""

    def run[Result](self, function: Callable[[], Result]) -> Result:
        """Call `function` in the device's execution context, and return its result.

        Parameters
        ----------
        function : callable
            Computes on device arrays. Backend calls nested in it share its stream, so a block that is
            uploaded, processed and downloaded in one call is transferred once in each direction.
        """

    def to_device(self, array: DeviceArray) -> DeviceArray:
        """Return `array` as a device array, which may share its memory.

        Parameters
        ----------
        array : ndarray or DeviceArray
            A device array is returned unchanged.
        """

    def to_host(self, array: DeviceArray) -> np.ndarray:
        """Wait for `array`, and return it as a NumPy array, which may share its memory.

        Parameters
        ----------
        array : DeviceArray
        """

    def matmul(self, left: DeviceArray, right: DeviceArray) -> DeviceArray:
        """Return `left @ right`, with rounding that is independent of the thread count.

        Parameters
        ----------
        left : DeviceArray, (M, K)
            Contiguous, or the transpose of a contiguous array.
        right : DeviceArray, (K, N)
            N is a multiple of `CHANNEL_MULTIPLE`.
        """

    def create_network(self, architecture: Architecture, weights: DeviceArray) -> Network:
        """Bind weights to an architecture.

        Parameters
        ----------
        architecture : Architecture
        weights : ndarray or DeviceArray, (architecture.weight_count,)
            Must not change while the network is in use.
        """

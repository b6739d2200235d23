"""Optimisers that update a flat weight vector in place, on any backend."""

import math
from collections.abc import Callable
from typing import Protocol

import numpy as np

from fastdenoise.network.architecture import Architecture
from fastdenoise.network.interfaces import DeviceArray, NetworkBackend, get_namespace
from fastdenoise.runtime.threads import parallel_map

# With fewer input or output channels, a kernel reads or writes image planes, and Adam suits it better.
_MIN_MUON_CHANNEL_COUNT = 16


class Optimiser(Protocol):
    """A stateful update rule. `state` is all that a checkpoint has to store."""

    state: DeviceArray

    def move_state(self, transfer: Callable[[DeviceArray], DeviceArray]) -> None:
        """Move the optimiser's arrays to the device or to the host.

        Parameters
        ----------
        transfer : callable
            A backend's `to_device` or `to_host`.
        """

    def update_weights(
        self,
        backend: NetworkBackend,
        weights: DeviceArray,
        gradient: DeviceArray,
        learning_rate: float,
        step_number: int,
    ) -> None:
        """Take one optimisation step.

        Parameters
        ----------
        backend : NetworkBackend
            Owns the arrays.
        weights, gradient : DeviceArray, (weight count,)
            `weights` is updated in place.
        learning_rate : float
        step_number : int
            Counts from 1.
        """


class AdamW(Optimiser):
    """Adam with decoupled weight decay [1]_, with torch's defaults.

    Parameters
    ----------
    weight_count : int
    weight_decay : float
        Each step multiplies the weights by 1 − learning rate × `weight_decay`.
    betas : (float, float)
        The decay factors of the first and second moment estimates.

    References
    ----------
    .. [1] I. Loshchilov and F. Hutter, "Decoupled Weight Decay Regularization", ICLR 2019.
    """

    def __init__(
        self, weight_count: int, weight_decay: float = 0.01, betas: tuple[float, float] = (0.9, 0.999)
    ) -> None:
        self.weight_decay, self.betas = weight_decay, betas
        self.state = np.zeros((2, weight_count), np.float32)

    def move_state(self, transfer: Callable[[DeviceArray], DeviceArray]) -> None:
        self.state = transfer(self.state)

    def update_weights(
        self,
        backend: NetworkBackend,
        weights: DeviceArray,
        gradient: DeviceArray,
        learning_rate: float,
        step_number: int,
    ) -> None:
        first_moment, second_moment = self.state
        first_moment += (1 - self.betas[0]) * (gradient - first_moment)
        second_moment += (1 - self.betas[1]) * (gradient * gradient - second_moment)
        scale = get_namespace(gradient).sqrt(second_moment / (1 - self.betas[1] ** step_number)) + 1e-8
        weights *= 1 - learning_rate * self.weight_decay
        weights -= learning_rate / (1 - self.betas[0] ** step_number) * first_moment / scale


def orthogonalise_matrix(backend: NetworkBackend, matrix: DeviceArray) -> DeviceArray:
    """Return `matrix` with its singular values near 1, after five Newton-Schulz iterations.

    Each iteration multiplies by a polynomial of the N × N Gram matrix, so the iterations run on that, and
    `matrix` is multiplied once.

    Parameters
    ----------
    backend : NetworkBackend
    matrix : DeviceArray, (M, N)
        N is a multiple of `CHANNEL_MULTIPLE`.
    """
    namespace, matmul = get_namespace(matrix), backend.matmul
    gram = matmul(matrix.T, matrix)
    squared_norm = gram.diagonal().sum() + 1e-30
    gram /= squared_norm
    identity = namespace.eye(len(gram), dtype=gram.dtype, device=gram.device)
    product = identity / namespace.sqrt(squared_norm)
    for _ in range(5):
        factor = 3.4445 * identity - 4.775 * gram + 2.0315 * matmul(gram, gram)
        product = matmul(product, factor)
        gram = matmul(factor, matmul(gram, factor))
    return matmul(matrix, product)


class Muon(Optimiser):
    """Orthogonalised Nesterov momentum [1]_ for each kernel with at least 16 input and 16 output channels.

    Its updates are scaled to the RMS of Adam's. Adam updates the other kernels and all biases, at twice the
    learning rate.

    Parameters
    ----------
    architecture : Architecture
    weight_decay : float
        Applies to the orthogonalised kernels only.
    momentum : float

    References
    ----------
    .. [1] K. Jordan et al., "Muon: An optimizer for hidden layers in neural networks", 2024.
    """

    def __init__(self, architecture: Architecture, weight_decay: float = 0.0, momentum: float = 0.9) -> None:
        self.architecture, self.weight_decay, self.momentum = architecture, weight_decay, momentum
        # Row 0 is Muon's velocity. Rows 1 and 2 start with Adam's moments.
        self.state = np.zeros((3, architecture.weight_count), np.float32)
        uses_adam = np.ones(architecture.weight_count, bool)
        for kernel in self._get_kernel_matrices(uses_adam):
            kernel[:] = False
        self._adam_indices: DeviceArray = np.flatnonzero(uses_adam)
        self._adam = AdamW(len(self._adam_indices), weight_decay=0.0, betas=(0.9, 0.99))

    def move_state(self, transfer: Callable[[DeviceArray], DeviceArray]) -> None:
        self.state, self._adam_indices = transfer(self.state), transfer(self._adam_indices)

    def _get_kernel_matrices(self, vector: DeviceArray) -> list[DeviceArray]:
        layers = zip(self.architecture.layers, self.architecture.split_weights(vector), strict=True)
        return [
            kernel.reshape(-1, kernel.shape[3])
            for layer, (kernel, _) in layers
            if min(layer.input_channel_count, layer.output_channel_count) >= _MIN_MUON_CHANNEL_COUNT
        ]

    def update_weights(
        self,
        backend: NetworkBackend,
        weights: DeviceArray,
        gradient: DeviceArray,
        learning_rate: float,
        step_number: int,
    ) -> None:
        def update_kernel(matrices: tuple[DeviceArray, ...]) -> None:
            kernel, kernel_gradient, velocity = matrices
            velocity *= self.momentum
            velocity += kernel_gradient
            update = orthogonalise_matrix(backend, kernel_gradient + self.momentum * velocity)
            update *= learning_rate * 0.2 * math.sqrt(max(kernel.shape))
            kernel *= 1 - learning_rate * self.weight_decay
            kernel -= update

        matrices = map(self._get_kernel_matrices, (weights, gradient, self.state[0]))
        parallel_map(update_kernel, zip(*matrices, strict=True))
        indices = self._adam_indices
        adam_weights, self._adam.state = weights[indices], self.state[1:, : len(indices)]
        self._adam.update_weights(backend, adam_weights, gradient[indices], 2 * learning_rate, step_number)
        weights[indices] = adam_weights

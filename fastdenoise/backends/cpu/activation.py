"""The clamped leaky ReLU and the bias that follow a convolution, and their gradients."""

import numpy as np

from fastdenoise.arrays import Floats
from fastdenoise.backends.cpu.simd import Vector, maximum, minimum
from fastdenoise.runtime.jit import compile_inline, compile_kernel

# The negative slope and the limit, as float32.
type Activation = tuple[np.float32, np.float32]


@compile_inline
def apply_activation(value: Vector, slope: np.float32, limit: np.float32) -> Vector:
    """Apply a leaky ReLU, and clamp the result.

    Parameters
    ----------
    value : Vector
    slope : float32
        The slope below zero, from 0 to 1.
    limit : float32
        The largest magnitude of the result; may be infinite.
    """
    return maximum(minimum(maximum(value, value * slope), limit), -limit)


@compile_kernel
def backpropagate_activation(output: Floats, gradient: Floats, slope: np.float32, limit: np.float32) -> None:
    """Multiply `gradient` by the derivative of `apply_activation`, in place.

    Parameters
    ----------
    output, gradient : ndarray, (count,)
        The activation's output, which identifies its linear piece, and the loss's gradient there.
    slope, limit : float32
        As in `apply_activation`.
    """
    for i in range(len(output)):
        unclamped = gradient[i] if output[i] > 0 else gradient[i] * slope
        gradient[i] = unclamped if abs(output[i]) < limit else np.float32(0)


def compute_bias_gradient(gradient: Floats) -> Floats:
    """Return the (N, C) gradient of each image's bias.

    Parameters
    ----------
    gradient : ndarray, (N, H, W, C)
    """
    return np.asarray(gradient.sum(axis=1).sum(axis=1))  # whole rows first: long inner loops are fastest

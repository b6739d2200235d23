"""Extends a single-plane network to the multi-plane layout without changing what it computes."""

import numpy as np

from fastdenoise.arrays import Floats
from fastdenoise.network.architecture import Architecture, Layer
from fastdenoise.network.multiplane import CONDITION_COUNT, FEATURE_COUNT

_SPATIAL_LAG_COUNT = 5  # the conditions that both kinds of network begin with


def _convert_to_differences(kernel: Floats) -> Floats:
    """Return the (2, 6, 6, C) weights on forward differences that equal a zero-sum (6, 6, C) kernel."""
    pixels = np.eye(36).reshape(6, 6, 36)
    differences = np.zeros((2, 6, 6, 36))
    differences[0, :, :-1], differences[1, :-1] = np.diff(pixels, axis=1), np.diff(pixels, axis=0)
    solution = np.linalg.lstsq(differences.reshape(72, 36).T, kernel.reshape(36, -1))[0]
    return solution.reshape(2, 6, 6, -1).astype(np.float32)


def extend_network(parent: Architecture, parent_weights: Floats) -> tuple[Architecture, Floats]:
    """Return a multi-plane network whose context weights are zero, so that it starts as `parent`.

    Parameters
    ----------
    parent : Architecture
        A grey single-plane network.
    parent_weights : ndarray, (parent.weight_count,)
    """
    first, *hidden, _ = parent.layers
    width, channel_count = first.output_channel_count, 4 * FEATURE_COUNT
    stem = Layer("conv", channel_count, width, activation_limit=first.activation_limit)
    architecture = Architecture(
        (stem, *hidden, Layer("conv", width, channel_count, kernel_size=1)), CONDITION_COUNT
    )
    weights = np.zeros(architecture.weight_count, np.float32)
    (stem_kernel, stem_biases), *layers, (head_kernel, head_biases) = architecture.split_weights(weights)
    (first_kernel, first_biases), *parent_layers, (last_kernel, last_biases) = parent.split_weights(
        parent_weights
    )
    shared = slice(1 + _SPATIAL_LAG_COUNT)
    for (kernel, biases), (parent_kernel, parent_biases) in zip(layers, parent_layers, strict=True):
        kernel[:], biases[shared] = parent_kernel, parent_biases[shared]
    differences = _convert_to_differences(first_kernel[:, :, 0] - first_kernel.mean(axis=(0, 1))[0])
    by_cell = differences.reshape(2, 3, 2, 3, 2, width).transpose(1, 3, 2, 4, 0, 5)
    stem_kernel.reshape(3, 3, 2, 2, FEATURE_COUNT, width)[..., :2, :] = by_cell
    stem_biases[shared] = first_biases[shared]
    head_kernel[0, 0, :, ::FEATURE_COUNT] = last_kernel.reshape(4, width).T
    head_biases[shared, ::FEATURE_COUNT] = last_biases[shared]
    return architecture, weights

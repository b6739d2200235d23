"""Small architectures with random weights and batches."""

import numpy as np

from fastdenoise.network.architecture import Architecture, Layer, create_plain_network, create_unet
from fastdenoise.network.interfaces import TrainingBatch
from fastdenoise.network.losses import compute_log_mse_loss

NETWORKS = {
    "plain grey": create_plain_network(1, 48, 2),
    "plain colour": create_plain_network(3, 16, 3),
    "uneven": Architecture(
        (
            Layer("conv", 1, 16),
            Layer("conv", 16, 64, negative_slope=0),
            Layer("conv", 64, 32),
            Layer("expand", 32, 1, 1),
        )
    ),
    "u grey": create_unet(1, [(32, 1, 1), (80, 2, 0)], 2),
    "u colour, three levels": create_unet(3, [(16, 1, 1), (32, 1, 0), (16, 1, 0)], 2),
    "plain, 2 to 5 channels": create_plain_network(2, 16, 2, output_channel_count=5),
    "u, 5 to 3 channels": create_unet(5, [(16, 1, 1), (32, 1, 0)], 2, output_channel_count=3),
    "u, 16 to 16 channels": create_unet(16, [(32, 1, 0)], 0, output_channel_count=16),
}


def create_example(architecture, shape, seed=0):
    """Return weights and a batch. `shape` is (N, H, W), with H and W in units of `size_multiple`."""
    rng = np.random.default_rng(seed)
    weights = architecture.create_initial_weights(rng)
    weights += 0.02 * rng.standard_normal(architecture.weight_count, np.float32)
    count, condition_count = shape[0], architecture.condition_count
    size = (count, *(length * architecture.size_multiple for length in shape[1:]))
    conditions = rng.random((count, condition_count), np.float32) if condition_count else None
    inputs = 3 * rng.standard_normal((*size, architecture.input_channel_count), np.float32)
    targets = 3 * rng.standard_normal((*size, architecture.output_channel_count), np.float32)
    return weights, TrainingBatch(inputs, targets, compute_log_mse_loss, conditions)


def compute_blending_loss(output, targets):
    """The MSE of a weighted sum of planes. `targets` holds the planes, then the clean image."""
    planes, clean = targets[..., :-1], targets[..., -1:]
    error = (output * planes).sum(axis=3, keepdims=True) - clean
    return (error * error).mean(), planes * error * (2 / np.prod(error.shape).item())

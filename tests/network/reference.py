"""A straightforward float64 implementation of a network's forward pass."""

import numpy as np


def compute_reference_output(architecture, weights, images, conditions):
    factors = np.ones((len(images), 1))
    if conditions is not None:
        factors = np.hstack([factors, conditions])
    values = [images.astype(float)]
    for layer, (kernel, biases) in zip(
        architecture.layers, architecture.split_weights(weights.astype(float)), strict=True
    ):
        result = (_apply_conv_layer if layer.kind == "conv" else _apply_expand_layer)(
            layer, values[-1], kernel
        )
        result += (factors @ biases)[:, None, None]
        result = np.where(result > 0, result, layer.negative_slope * result)
        if layer.activation_limit:
            result = result.clip(-layer.activation_limit, layer.activation_limit)
        values.append(result if layer.shortcut_index is None else result + values[layer.shortcut_index])
    return values[-1]


def _apply_conv_layer(layer, images, kernel):
    if layer.zero_sum:
        kernel = kernel - kernel.mean(axis=(0, 1))
    padding = [(0, 0), (layer.padding,) * 2, (layer.padding,) * 2, (0, 0)]
    padded = np.pad(images, padding, "reflect" if layer.zero_sum else "constant")
    _, height, width, _ = images.shape
    return sum(
        padded[:, y : y + height : layer.stride, x : x + width : layer.stride] @ kernel[y, x]
        for y, x in np.ndindex(layer.kernel_size, layer.kernel_size)
    )


def _apply_expand_layer(layer, images, kernel):
    count, height, width, _ = images.shape
    result = np.empty(
        (count, height * layer.kernel_size, width * layer.kernel_size, layer.output_channel_count)
    )
    for y, x in np.ndindex(layer.kernel_size, layer.kernel_size):
        result[:, y :: layer.kernel_size, x :: layer.kernel_size] = images @ kernel[y, x].T
    return result

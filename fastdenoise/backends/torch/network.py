"""Runs an `Architecture` in torch, channels-last, with autograd for the backward pass."""

import functools

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from fastdenoise.arrays import Floats
from fastdenoise.backends.torch.device import TorchDevice
from fastdenoise.backends.torch.memory import OutOfMemorySplitter
from fastdenoise.network.architecture import Architecture, Layer
from fastdenoise.network.interfaces import Network, TrainingBatch
from fastdenoise.network.multiplane import blend_outputs

type LayerParameters = list[tuple[Tensor, Tensor]]  # each layer's kernel and biases


def convert_parameters(architecture: Architecture, parameters: LayerParameters) -> LayerParameters:
    """Return the parameters with each kernel in the layout of torch's `conv2d` or `linear`.

    Parameters
    ----------
    architecture : Architecture
    parameters : list of (Tensor, Tensor)
        From `architecture.split_weights`.
    """

    def convert_kernel(layer: Layer, kernel: Tensor) -> Tensor:
        if layer.zero_sum:
            kernel = kernel - kernel.mean((0, 1))
        if layer.kind == "expand":
            return kernel.reshape(-1, layer.input_channel_count)
        return kernel.permute(3, 2, 0, 1).contiguous(memory_format=torch.channels_last)

    layers = zip(architecture.layers, parameters, strict=True)
    return [(convert_kernel(layer, kernel), biases) for layer, (kernel, biases) in layers]


def _apply_conv_layer(layer: Layer, images: Tensor, kernel: Tensor, bias: Tensor | None) -> Tensor:
    planes, padding = images.permute(0, 3, 1, 2), layer.padding
    if layer.zero_sum:
        planes, padding = functional.pad(planes, (padding,) * 4, mode="reflect"), 0
    return functional.conv2d(planes, kernel, bias, layer.stride, padding).permute(0, 2, 3, 1)


def _apply_expand_layer(layer: Layer, images: Tensor, kernel: Tensor, bias: Tensor | None) -> Tensor:
    (count, height, width, _), size = images.shape, layer.kernel_size
    blocks = functional.linear(images, kernel, None if bias is None else bias.repeat(size**2))
    rows = blocks.reshape(count, height, width, size, -1).transpose(2, 3)
    return rows.reshape(count, height * size, width * size, layer.output_channel_count)


def run_layers(
    architecture: Architecture, parameters: LayerParameters, images: Tensor, conditions: Tensor | None
) -> Tensor:
    """Run the forward pass.

    Parameters
    ----------
    architecture : Architecture
    parameters : list of (Tensor, Tensor)
        From `convert_parameters`.
    images : Tensor, (N, H, W, input channels)
    conditions : Tensor, (condition count,) or (N, condition count), or None

    Returns
    -------
    Tensor, (N, H, W, output channels)
    """
    last_use = {layer.shortcut_index: index for index, layer in enumerate(architecture.layers)}
    shortcuts: dict[int, Tensor] = {}
    for index, (layer, (kernel, biases)) in enumerate(zip(architecture.layers, parameters, strict=True)):
        shortcuts = {
            source: tensor
            for source, tensor in {**shortcuts, index: images}.items()
            if last_use.get(source, -1) >= index
        }
        bias = biases[0] if conditions is None else biases[0] + conditions @ biases[1:]
        apply_layer = _apply_conv_layer if layer.kind == "conv" else _apply_expand_layer
        if bias.ndim == 1:
            images = apply_layer(layer, images, kernel, bias)
        else:
            images = apply_layer(layer, images, kernel, None) + bias[:, None, None]
        if layer.negative_slope != 1:  # an in-place operation on a view makes autograd copy the gradient
            images = functional.leaky_relu(images, layer.negative_slope, inplace=not images.requires_grad)
        if layer.activation_limit:
            images = images.clamp(-layer.activation_limit, layer.activation_limit)
        if layer.shortcut_index is not None:
            shortcut = shortcuts[layer.shortcut_index]
            images = images + shortcut if images.requires_grad else images.add_(shortcut)
    return images


class TorchNetwork(Network):
    """A `Network` on a torch device.

    Parameters
    ----------
    architecture : Architecture
    weights : ndarray or Tensor, (architecture.weight_count,)
    device : TorchDevice
    """

    def __init__(self, architecture: Architecture, weights: Floats | Tensor, device: TorchDevice) -> None:
        self._architecture, self._weights, self._device = architecture, weights, device
        self._splitter = OutOfMemorySplitter(architecture.halo, architecture.size_multiple)

    @property
    def architecture(self) -> Architecture:
        return self._architecture

    def _upload(self, array: np.ndarray | Tensor) -> Tensor:
        if isinstance(array, np.ndarray):
            return self._device.to_device(array.astype(np.float32, copy=False))
        return array

    def _run_layers(
        self, parameters: LayerParameters, images: Floats | Tensor, conditions: Floats | None
    ) -> Tensor:
        device_conditions = None if conditions is None else self._upload(conditions)
        return run_layers(self.architecture, parameters, self._upload(images), device_conditions)

    @functools.cached_property
    def _parameters(self) -> LayerParameters:
        views = self.architecture.split_weights(self._upload(self._weights))
        parameters = convert_parameters(self.architecture, views)
        self._device.synchronize()  # other streams will read them
        return parameters

    def forward_on_device(self, images: Floats | Tensor, conditions: Floats | None = None) -> Tensor:
        return self._device.run(lambda: self._run_layers(self._parameters, images, conditions))

    def forward(self, images: Floats, conditions: Floats | None = None) -> Floats:
        def forward_part(part: Floats, batch_slice: slice) -> Floats:
            rows = conditions
            if rows is not None and rows.size != rows.shape[-1]:
                rows = rows[batch_slice]
            return self._device.run(lambda: self._device.to_host(self.forward_on_device(part, rows)))

        return self._splitter.apply_in_parts(forward_part, images)

    def forward_blended(self, features: Floats, conditions: Floats) -> Floats:
        def blend_part(part: Floats, batch_slice: slice) -> Floats:
            def blend_on_device() -> Floats:
                inputs = self._upload(part)
                outputs = self._run_layers(self._parameters, inputs, conditions[batch_slice])
                return self._device.to_host(blend_outputs(outputs, inputs))

            return self._device.run(blend_on_device)

        cells = self._splitter.apply_in_parts(blend_part, features)
        count, height, width, _ = cells.shape
        return cells.reshape(count, height, width, 2, 2).swapaxes(2, 3).reshape(count, 2 * height, 2 * width)

    def _backpropagate(self, batch: TrainingBatch) -> tuple[Tensor, Tensor]:
        views = self.architecture.split_weights(self._upload(self._weights))
        leaves = [view.detach().requires_grad_() for pair in views for view in pair]
        parameters = convert_parameters(self.architecture, list(zip(leaves[::2], leaves[1::2], strict=True)))
        output = self._run_layers(parameters, batch.inputs, batch.conditions)
        loss, output_gradient = batch.loss(output.detach(), self._upload(batch.targets))
        gradients = torch.autograd.grad(output, leaves, output_gradient)
        return loss, torch.cat([gradient.reshape(-1) for gradient in gradients])

    def compute_gradient(self, batch: TrainingBatch) -> tuple[Tensor, Tensor]:
        return self._device.run(lambda: self._backpropagate(batch))

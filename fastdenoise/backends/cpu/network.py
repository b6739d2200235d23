"""Runs an `Architecture` on the CPU kernels, with a hand-written backward pass."""

import numpy as np

from fastdenoise.arrays import Floats
from fastdenoise.backends.cpu.activation import backpropagate_activation, compute_bias_gradient
from fastdenoise.backends.cpu.layers import create_numpy_layer, run_tasks
from fastdenoise.backends.cpu.multiplane import blend_rows
from fastdenoise.backends.cpu.scratch import allocate_aligned
from fastdenoise.network.architecture import Architecture
from fastdenoise.network.interfaces import Network, TrainingBatch


def _create_bias_factors(conditions: Floats | None, image_count: int) -> Floats:
    """Return (N, 1 + condition count): a column of ones, then the conditions broadcast over the images."""
    factors = np.ones((image_count, 1 if conditions is None else 1 + conditions.shape[-1]), np.float32)
    if conditions is not None:
        factors[:, 1:] = conditions
    return factors


class NumpyNetwork(Network):
    """A `Network` on NumPy arrays.

    Parameters
    ----------
    architecture : Architecture
    weights : ndarray, (architecture.weight_count,)
    """

    def __init__(self, architecture: Architecture, weights: Floats) -> None:
        self._architecture = architecture
        parameters = architecture.split_weights(weights)
        self._layers = [
            create_numpy_layer(layer, kernel)
            for layer, (kernel, _) in zip(architecture.layers, parameters, strict=True)
        ]
        self._biases = [biases for _, biases in parameters]

    @property
    def architecture(self) -> Architecture:
        return self._architecture

    def _run_layers(
        self, images: Floats, bias_factors: Floats, keep_activations: bool, stop: int | None = None
    ) -> list[Floats]:
        """Run the layers before `stop`, and return each one's input, then the output.

        Unless they are kept, all but the output are overwritten.
        """
        activations = [np.require(images, np.float32, ("C", "W"))]
        shortcut_sources = {layer.shortcut_index for layer in self.architecture.layers}
        free_buffers: dict[tuple[int, ...], Floats] = {}  # reused, because new memory causes page faults
        for index, (layer, biases) in enumerate(zip(self._layers[:stop], self._biases[:stop], strict=True)):
            source, shape = layer.layer.shortcut_index, layer.compute_output_shape(activations[-1])
            shortcut = None if source is None else activations[source]
            if source and source < index and not keep_activations:
                out = activations[source]
            else:
                out = free_buffers.pop(shape) if shape in free_buffers else allocate_aligned(*shape)
            layer.forward(activations[-1], np.einsum("nk,kc->nc", bias_factors, biases), shortcut, out)
            if index and (source == index or index not in shortcut_sources) and not keep_activations:
                free_buffers[activations[-1].shape] = activations[-1]
            activations.append(out)
        return activations

    def forward(self, images: Floats, conditions: Floats | None = None) -> Floats:
        return self._run_layers(images, _create_bias_factors(conditions, len(images)), False)[-1]

    def forward_blended(self, features: Floats, conditions: Floats) -> Floats:
        image_count, height, width, _ = features.shape
        bias_factors = _create_bias_factors(conditions, image_count)
        hidden = self._run_layers(features, bias_factors, keep_activations=False, stop=-1)[-1]
        kernel, biases = self._layers[-1].kernel[0, 0], np.einsum("nk,kc->nc", bias_factors, self._biases[-1])
        changes = np.empty((image_count, 2 * height, 2 * width), np.float32)
        run_tasks(
            lambda span: blend_rows(hidden, kernel, biases, features, span, changes),
            image_count * height,
            image_count * height * width,
        )
        return changes

    def forward_on_device(self, images: Floats, conditions: Floats | None = None) -> Floats:
        return self.forward(images, conditions)

    def compute_gradient(self, batch: TrainingBatch) -> tuple[float, Floats]:
        bias_factors = _create_bias_factors(batch.conditions, len(batch.inputs))
        activations = self._run_layers(batch.inputs, bias_factors, keep_activations=True)
        loss, gradient = batch.loss(activations[-1], batch.targets)
        gradient = np.require(gradient, np.float32, ("C", "W"))
        weight_gradient = np.empty(self.architecture.weight_count, np.float32)
        layer_gradients = self.architecture.split_weights(weight_gradient)
        shortcut_gradients: dict[int | None, Floats] = {}
        for index, layer in reversed(list(enumerate(self._layers))):
            output = activations.pop()
            shortcut_gradients[source := layer.layer.shortcut_index] = gradient
            if layer.layer.negative_slope != 1 or layer.layer.activation_limit:
                if source is not None:
                    output -= activations[source]
                    gradient = np.positive(gradient, out=allocate_aligned(*gradient.shape))
                backpropagate_activation(output.reshape(-1), gradient.reshape(-1), *layer.activation)
            kernel_gradient, bias_gradient = layer_gradients[index]
            kernel_gradient[:] = layer.compute_weight_gradient(activations[-1], gradient)
            bias_gradient[:] = np.einsum("nk,nc->kc", bias_factors, compute_bias_gradient(gradient))
            if index:
                shape = activations[-1].shape
                input_gradient = output if output.shape == shape else allocate_aligned(*shape)
                layer.compute_input_gradient(gradient, shortcut_gradients.pop(index, None), input_gradient)
                gradient = input_gradient
        return loss, weight_gradient

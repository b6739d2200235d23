"""The CPU implementation of each kind of layer: its forward pass and its two backward passes."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np

from fastdenoise.arrays import Floats
from fastdenoise.backends.cpu import patchwise, winograd
from fastdenoise.backends.cpu.activation import Activation
from fastdenoise.backends.cpu.scratch import allocate_aligned
from fastdenoise.network.architecture import CHANNEL_MULTIPLE, Layer
from fastdenoise.runtime.threads import Span, get_thread_count, parallel_map, split_range

_EMPTY = np.empty(0, np.float32)
_IDENTITY_ACTIVATION = (np.float32(1), np.float32(np.inf))
_MIN_PIXELS_PER_TASK = 4096  # a smaller task costs less than scheduling it


def _split_into_tasks(count: int, pixel_count: int, max_task_count: int, multiple: int) -> list[Span]:
    task_count = max(1, min(max_task_count, pixel_count // _MIN_PIXELS_PER_TASK))
    step = -(-count // (task_count * multiple)) * multiple
    return [(span.start, span.stop) for span in split_range(count, step)]


def run_tasks(task: Callable[[Span], None], count: int, pixel_count: int, multiple: int = 1) -> None:
    """Run `task` on the allowed threads, over spans of `count` items that cover `pixel_count` pixels."""
    parallel_map(task, _split_into_tasks(count, pixel_count, 4 * get_thread_count() - 3, multiple))


def _sum_tasks(task: Callable[[Span], Floats], count: int, pixel_count: int, multiple: int = 1) -> Floats:
    """Sum partial results. The split, and so the rounding, is independent of the thread count."""
    total, *others = parallel_map(task, _split_into_tasks(count, pixel_count // 2, 8, multiple))
    for other in others:
        total += other
    return total


def _flatten_operands(
    images: Floats, weights: Floats, bias: Floats, shortcut: Floats | None, out: Floats
) -> tuple[Floats, Floats, Floats, Floats, Floats]:
    flat_shortcut = _EMPTY if shortcut is None else shortcut.reshape(-1)
    return images.reshape(-1), weights.reshape(-1), bias.reshape(-1), flat_shortcut, out.reshape(-1)


def _count_pixels(images: Floats) -> int:
    return int(images.size // images.shape[3])


class NumpyLayer(ABC):
    """A layer with its kernel, which it converts to the layouts that it needs on first use.

    Parameters
    ----------
    layer : Layer
    kernel : ndarray, layer.kernel_shape
    """

    def __init__(self, layer: Layer, kernel: Floats) -> None:
        self.layer = layer
        self.kernel = self._apply_zero_sum(kernel)
        self.activation = (np.float32(layer.negative_slope), np.float32(layer.activation_limit or np.inf))

    def _apply_zero_sum(self, kernel: Floats) -> Floats:
        return np.asarray(kernel - kernel.mean(axis=(0, 1))) if self.layer.zero_sum else kernel

    def _create_zero_bias(self, images: Floats) -> Floats:
        return np.zeros(len(images) * self.layer.input_channel_count, np.float32)

    def compute_output_shape(self, images: Floats) -> tuple[int, int, int, int]:
        """Return the shape of the layer's output.

        Parameters
        ----------
        images : ndarray, (N, H, W, input channels)
        """
        (count, height, width, _), layer = images.shape, self.layer
        scale = layer.kernel_size if layer.kind == "expand" else 1
        return (
            count,
            height * scale // layer.stride,
            width * scale // layer.stride,
            layer.output_channel_count,
        )

    @abstractmethod
    def forward(self, images: Floats, bias: Floats, shortcut: Floats | None, out: Floats) -> None:
        """Write the layer's output into `out`.

        Parameters
        ----------
        images : ndarray, (N, H, W, input channels)
        bias : ndarray, (N, output channels)
        shortcut, out : ndarray, of `compute_output_shape(images)`
            `shortcut` may be None.
        """

    @abstractmethod
    def compute_input_gradient(self, gradient: Floats, shortcut: Floats | None, out: Floats) -> None:
        """Write the gradient with respect to the layer's input into `out`.

        Parameters
        ----------
        gradient : ndarray, of the output's shape
            With respect to the convolution's output, before the activation.
        shortcut, out : ndarray, of the input's shape
            `shortcut`, the gradient that arrives through a skip connection, is added unless it is None.
        """

    @abstractmethod
    def compute_weight_gradient(self, images: Floats, gradient: Floats) -> Floats:
        """Return the gradient with respect to the kernel, of shape `layer.kernel_shape`.

        Parameters
        ----------
        images : ndarray, (N, H, W, input channels)
        gradient : ndarray
            As in `compute_input_gradient`.
        """


class WinogradLayer(NumpyLayer):
    """A 3×3 convolution between hidden layers, which accounts for nearly all of a network's time."""

    @functools.cached_property
    def _forward_weights(self) -> Floats:
        return winograd.transform_weights(self.kernel)

    @functools.cached_property
    def _backward_weights(self) -> Floats:
        return winograd.transform_weights(self.kernel[::-1, ::-1].swapaxes(2, 3))

    @staticmethod
    def _convolve_images(
        images: Floats,
        weights: Floats,
        bias: Floats,
        shortcut: Floats | None,
        out: Floats,
        activation: Activation,
    ) -> None:
        shape = (*images.shape[1:], out.shape[3])
        arrays = _flatten_operands(images, weights, bias, shortcut, out)

        def convolve_span(span: Span) -> None:
            winograd.convolve_images(
                *arrays, shape, activation, span, *winograd.allocate_overlapping_scratch(*shape[2:])
            )

        cell_count = winograd.count_cells(*images.shape[:3])
        run_tasks(convolve_span, cell_count, _count_pixels(images), winograd.BLOCK_SIZE)

    def forward(self, images: Floats, bias: Floats, shortcut: Floats | None, out: Floats) -> None:
        self._convolve_images(images, self._forward_weights, bias, shortcut, out, self.activation)

    def compute_input_gradient(self, gradient: Floats, shortcut: Floats | None, out: Floats) -> None:
        bias = self._create_zero_bias(out)
        self._convolve_images(gradient, self._backward_weights, bias, shortcut, out, _IDENTITY_ACTIVATION)

    def compute_weight_gradient(self, images: Floats, gradient: Floats) -> Floats:
        shape = (*images.shape[1:], gradient.shape[3])

        def compute_partial_sum(span: Span) -> Floats:
            part = allocate_aligned(36, self.layer.input_channel_count * self.layer.output_channel_count)
            scratch = map(winograd.allocate_scratch, shape[2:])
            winograd.compute_weight_gradient(
                images.reshape(-1), gradient.reshape(-1), part.reshape(-1), shape, span, *scratch
            )
            return part

        cell_count = winograd.count_cells(*images.shape[:3])
        total = _sum_tasks(compute_partial_sum, cell_count, _count_pixels(images), winograd.BLOCK_SIZE)
        return winograd.untransform_weight_gradient(total).reshape(self.layer.kernel_shape)


class _PatchLayer(NumpyLayer):
    """The operations of `StridedLayer` and `ExpandLayer`, each of which is the other's transpose."""

    def _get_geometry(self, fine: Floats, coarse: Floats) -> patchwise.PatchGeometry:
        stride = self.layer.stride if self.layer.kind == "conv" else self.layer.kernel_size
        return *fine.shape[1:], *coarse.shape[1:], self.layer.kernel_size, stride

    @functools.cached_property
    def _transposed_weights(self) -> Floats:
        matrix = self.kernel.reshape(-1, self.kernel.shape[3]).T
        padded = allocate_aligned(len(matrix), -(-matrix.shape[1] // CHANNEL_MULTIPLE) * CHANNEL_MULTIPLE)
        padded[:, : matrix.shape[1]], padded[:, matrix.shape[1] :] = matrix, 0
        return padded

    def _convolve_patches(self, fine: Floats, bias: Floats, shortcut: Floats | None, out: Floats) -> None:
        arrays = _flatten_operands(fine, self.kernel, bias, shortcut, out)
        geometry, row_count = self._get_geometry(fine, out), len(out) * out.shape[1]
        run_tasks(
            lambda span: patchwise.convolve_patches(*arrays, geometry, self.activation, span),
            row_count,
            _count_pixels(out),
        )

    def _expand_pixels(self, coarse: Floats, bias: Floats, shortcut: Floats | None, out: Floats) -> None:
        weights = self._transposed_weights
        arrays = _flatten_operands(coarse, weights, bias, shortcut, out)

        def expand_span(span: Span) -> None:
            patchwise.expand_pixels(
                *arrays,
                self._get_geometry(out, coarse),
                span,
                allocate_aligned(coarse.shape[2] * weights.shape[1]),
            )

        run_tasks(expand_span, len(coarse) * coarse.shape[1], _count_pixels(coarse))

    def _correlate_images(self, fine: Floats, coarse: Floats) -> Floats:
        geometry = self._get_geometry(fine, coarse)

        def compute_partial_sum(span: Span) -> Floats:
            part = allocate_aligned(*self.layer.kernel_shape)
            patchwise.compute_weight_gradient(
                fine.reshape(-1), coarse.reshape(-1), part.reshape(-1), geometry, span
            )
            return part

        total = _sum_tasks(compute_partial_sum, len(coarse) * coarse.shape[1], _count_pixels(coarse))
        return self._apply_zero_sum(total)


class StridedLayer(_PatchLayer):
    """A convolution of any size and stride: a network's first layer, or a downsampling layer."""

    def _pad_images(self, images: Floats) -> Floats:
        if not self.layer.padding:
            return images
        padding = ((0, 0), (self.layer.padding,) * 2, (self.layer.padding,) * 2, (0, 0))
        return np.pad(images, padding, "reflect") if self.layer.zero_sum else np.pad(images, padding)

    def forward(self, images: Floats, bias: Floats, shortcut: Floats | None, out: Floats) -> None:
        self._convolve_patches(self._pad_images(images), bias, shortcut, out)

    def compute_input_gradient(self, gradient: Floats, shortcut: Floats | None, out: Floats) -> None:
        assert self.layer.kernel_size == self.layer.stride, "only a first layer's patches may overlap"
        self._expand_pixels(gradient, self._create_zero_bias(out), shortcut, out)

    def compute_weight_gradient(self, images: Floats, gradient: Floats) -> Floats:
        return self._correlate_images(self._pad_images(images), gradient)


class ExpandLayer(_PatchLayer):
    """A linear transposed convolution: a network's last layer, or an upsampling layer."""

    def forward(self, images: Floats, bias: Floats, shortcut: Floats | None, out: Floats) -> None:
        self._expand_pixels(images, bias, shortcut, out)

    def compute_input_gradient(self, gradient: Floats, shortcut: Floats | None, out: Floats) -> None:
        self._convolve_patches(gradient, self._create_zero_bias(out), shortcut, out)

    def compute_weight_gradient(self, images: Floats, gradient: Floats) -> Floats:
        return self._correlate_images(gradient, images)


def create_numpy_layer(layer: Layer, kernel: Floats) -> NumpyLayer:
    """Return the fastest implementation of a layer.

    Parameters
    ----------
    layer : Layer
    kernel : ndarray, layer.kernel_shape
    """
    if layer.kind == "expand":
        return ExpandLayer(layer, kernel)
    is_3x3 = (layer.kernel_size, layer.stride) == (3, 1)
    if is_3x3 and layer.input_channel_count % CHANNEL_MULTIPLE == 0 and not layer.zero_sum:
        return WinogradLayer(layer, kernel)
    return StridedLayer(layer, kernel)

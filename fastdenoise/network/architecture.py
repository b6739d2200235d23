"""A network's layers, and the layout of its weights in one flat vector."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Protocol, Self

import numpy as np

from fastdenoise.arrays import Floats

# Hidden channel counts are multiples of the widest float32 SIMD vector, so that a network runs on any CPU.
CHANNEL_MULTIPLE = 16


class _SliceableArray(Protocol):
    def __getitem__(self, index: slice, /) -> Self: ...

    def reshape(self, shape: tuple[int, ...], /) -> Self: ...


@dataclass(frozen=True)
class Layer:
    """activation(convolution(input) + bias) + shortcut, on (N, H, W, C) images.

    Attributes
    ----------
    kind : "conv" or "expand"
        A `conv` layer is a zero-padded convolution with H / stride output rows. An `expand` layer is a
        linear transposed convolution that maps each pixel to a `kernel_size` × `kernel_size` block.
    input_channel_count, output_channel_count : int
    kernel_size, stride : int
        In pixels.
    negative_slope : float
        The activation's slope below zero: 1 is linear and 0 is ReLU.
    activation_limit : float, optional
        The activation is clamped to ± this value.
    shortcut_index : int, optional
        The index of this or an earlier layer, whose input is added to the output.
    zero_sum : bool
        Subtract each kernel's spatial mean and pad by reflection, for invariance to an intensity offset.
    """

    kind: Literal["conv", "expand"]
    input_channel_count: int
    output_channel_count: int
    kernel_size: int = 3
    stride: int = 1
    negative_slope: float = 1.0
    activation_limit: float | None = None
    shortcut_index: int | None = None
    zero_sum: bool = False

    @property
    def kernel_shape(self) -> tuple[int, int, int, int]:
        """(size, size, inputs, outputs) for `conv`, and (size, size, outputs, inputs) for `expand`."""
        if self.kind == "conv":
            return self.kernel_size, self.kernel_size, self.input_channel_count, self.output_channel_count
        return self.kernel_size, self.kernel_size, self.output_channel_count, self.input_channel_count

    @property
    def padding(self) -> int:
        """Pixels added on each side of the input."""
        return (self.kernel_size - self.stride) // 2 if self.kind == "conv" else 0


@dataclass(frozen=True)
class Architecture:
    """A sequence of layers. The output has the input's height and width, and any channel count.

    Attributes
    ----------
    layers : tuple of Layer
    condition_count : int
        The length of each image's conditioning vector. Every bias is an affine function of that vector.
    """

    layers: tuple[Layer, ...]
    condition_count: int = 0

    def __post_init__(self) -> None:
        # The kernels do no bounds checks, and an architecture may come from a file.
        for index, layer in enumerate(self.layers):
            if not self._is_layer_valid(index):
                raise ValueError(f"layer {index} is invalid in this architecture: {layer}")
        if not self.layers or self._scales[-1] != 1:
            raise ValueError("an architecture needs layers whose output has the input's resolution")

    def _is_layer_valid(self, index: int) -> bool:
        layer, scales = self.layers[index], self._scales
        channel_counts = [self.input_channel_count, *(each.output_channel_count for each in self.layers)]
        layouts = list(zip(scales, channel_counts, strict=True))
        shortcut = layer.shortcut_index
        integers = (*layer.kernel_shape, layer.stride, shortcut or 0, self.condition_count)
        if layer.kind == "conv":
            has_valid_geometry = (layer.kernel_size - layer.stride) % 2 == 0
        else:
            has_valid_geometry = layer.stride == 1 and scales[index] % layer.kernel_size == 0
        return (
            layer.kind in ("conv", "expand")
            and has_valid_geometry
            and all(type(value) is int for value in integers)
            and 0 <= layer.negative_slope <= 1
            and (layer.activation_limit is None or layer.activation_limit > 0)
            and 1 <= layer.stride <= layer.kernel_size <= 8
            and layer.input_channel_count == channel_counts[index]
            and min(layer.kernel_shape) > 0
            and layer.kernel_shape[3] % CHANNEL_MULTIPLE == 0
            and scales[index + 1] in (1, 2, 4, 8)
            and (shortcut is None or (0 <= shortcut <= index and layouts[shortcut] == layouts[index + 1]))
        )

    @functools.cached_property
    def _scales(self) -> list[int]:
        """The downsampling factor of each layer's input, and last of the network's output."""
        scales = [1]
        for layer in self.layers:
            is_conv = layer.kind == "conv"
            scales.append(scales[-1] * layer.stride if is_conv else scales[-1] // layer.kernel_size)
        return scales

    @functools.cached_property
    def _parameter_shapes(self) -> list[tuple[int, ...]]:
        return [
            shape
            for layer in self.layers
            for shape in (layer.kernel_shape, (1 + self.condition_count, layer.output_channel_count))
        ]

    @property
    def input_channel_count(self) -> int:
        """The number of channels that the first layer takes."""
        return self.layers[0].input_channel_count

    @property
    def output_channel_count(self) -> int:
        """The number of channels that the last layer produces."""
        return self.layers[-1].output_channel_count

    @property
    def size_multiple(self) -> int:
        """The number that must divide an input's height and width."""
        return max(self._scales)

    @property
    def halo(self) -> int:
        """How many pixels the receptive field extends beyond an aligned block of `size_multiple` pixels."""
        return sum(layer.padding * scale for layer, scale in zip(self.layers, self._scales, strict=False))

    @property
    def weight_count(self) -> int:
        """The length of the flat weight vector."""
        return sum(map(math.prod, self._parameter_shapes))

    def split_weights[ArrayT: _SliceableArray](self, weights: ArrayT) -> list[tuple[ArrayT, ArrayT]]:
        """Return each layer's kernel and biases, as views of `weights`.

        Parameters
        ----------
        weights : array or tensor, (weight_count,)

        Returns
        -------
        list of (kernel, biases)
            Of shapes `Layer.kernel_shape` and (1 + condition_count, output channels).
        """
        views, start = [], 0
        for shape in self._parameter_shapes:
            views.append(weights[start : (start := start + math.prod(shape))].reshape(shape))
        return list(zip(views[::2], views[1::2], strict=True))

    def create_initial_weights(self, rng: np.random.Generator) -> Floats:
        """Return (weight_count,) weights with He initialisation [1]_ and zero biases.

        A layer with a shortcut is scaled by 0.1, so that residual blocks start near the identity.

        Parameters
        ----------
        rng : numpy.random.Generator

        References
        ----------
        .. [1] K. He, X. Zhang, S. Ren and J. Sun, "Delving Deep into Rectifiers", ICCV 2015.
        """
        weights = np.zeros(self.weight_count, np.float32)
        for layer, (kernel, _) in zip(self.layers, self.split_weights(weights), strict=True):
            fan_in = layer.input_channel_count * (layer.kernel_size**2 if layer.kind == "conv" else 1)
            gain = math.sqrt(2 / (1 + layer.negative_slope**2) / fan_in)
            kernel[:] = (
                gain * (1 if layer.shortcut_index is None else 0.1) * rng.standard_normal(kernel.shape)
            )
        return weights


def create_plain_network(
    input_channel_count: int, width: int, depth: int, output_channel_count: int | None = None
) -> Architecture:
    """Return the architecture of ZS-HPD: 3×3 layers with leaky ReLU, then a linear 1×1 layer.

    Parameters
    ----------
    input_channel_count : int
    width : int
        Channels in each hidden layer, a multiple of `CHANNEL_MULTIPLE`.
    depth : int
        The number of 3×3 layers.
    output_channel_count : int, optional
        `input_channel_count` by default.
    """
    hidden_layers = (
        Layer("conv", width if index else input_channel_count, width, negative_slope=0.2)
        for index in range(depth)
    )
    last_layer = Layer("expand", width, output_channel_count or input_channel_count, kernel_size=1)
    return Architecture((*hidden_layers, last_layer))


def create_unet(
    input_channel_count: int,
    levels: Sequence[tuple[int, int, int]],
    condition_count: int,
    output_channel_count: int | None = None,
) -> Architecture:
    """Return a U-Net [1]_ whose first level has half the input's resolution.

    The first layer's activation is clamped, so that an edge of thousands of noise standard deviations
    stays within the range seen in training.

    Parameters
    ----------
    input_channel_count : int
    levels : sequence of (int, int, int)
        For each resolution: the channel count, and the residual layer counts of encoder and decoder.
    condition_count : int
        The length of the conditioning vector.
    output_channel_count : int, optional
        If given, the output is the last layer's alone, and is invariant to an offset of the input. By
        default the network is residual: its input is added to its output.

    References
    ----------
    .. [1] O. Ronneberger, P. Fischer and T. Brox, "U-Net: Convolutional Networks for Biomedical Image
       Segmentation", MICCAI 2015.
    """
    top_width = levels[0][0]
    layers = [Layer("conv", input_channel_count, top_width, 6, stride=2, activation_limit=6.0, zero_sum=True)]

    def add_residual_layers(width: int, count: int) -> None:
        # With a plain ReLU, whole layers become permanently inactive in long training runs.
        for _ in range(count):
            layers.append(Layer("conv", width, width, negative_slope=0.15, shortcut_index=len(layers)))

    def add_level(depth: int) -> None:
        width, encoder_layer_count, decoder_layer_count = levels[depth]
        add_residual_layers(width, encoder_layer_count)
        if depth + 1 < len(levels):
            skip_index, next_width = len(layers), levels[depth + 1][0]
            layers.append(Layer("conv", width, next_width, kernel_size=2, stride=2))
            add_level(depth + 1)
            layers.append(Layer("expand", next_width, width, kernel_size=2, shortcut_index=skip_index))
        add_residual_layers(width, decoder_layer_count)

    add_level(0)
    if output_channel_count is None:
        layers.append(Layer("expand", top_width, input_channel_count, kernel_size=2, shortcut_index=0))
    else:
        layers.append(Layer("expand", top_width, output_channel_count, kernel_size=2))
    return Architecture(tuple(layers), condition_count)

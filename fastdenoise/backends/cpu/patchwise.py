"""Convolutions between a fine image's patches and a coarse image's pixels, as matrix products.

`convolve_patches` maps each patch to one pixel, and its transpose, `expand_pixels`, each pixel to one patch.
Images are flat (N, H, W, C) float32, and the coarse one's C is a multiple of `LANES`.
"""

import numpy as np

from fastdenoise.arrays import Floats
from fastdenoise.backends.cpu.activation import Activation, apply_activation
from fastdenoise.backends.cpu.matmul import multiply_strided
from fastdenoise.backends.cpu.simd import LANES, load, store
from fastdenoise.runtime.jit import compile_kernel
from fastdenoise.runtime.threads import Span

# The fine image's H, W and C, the coarse image's H, W and C, and the patch's size and stride.
type PatchGeometry = tuple[int, ...]


@compile_kernel
def convolve_patches(
    fine: Floats,
    weights: Floats,
    bias: Floats,
    shortcut: Floats,
    out: Floats,
    shape: PatchGeometry,
    activation: Activation,
    span: Span,
) -> None:
    """Compute out = activation(patches @ weights + bias) + shortcut.

    Parameters
    ----------
    fine : ndarray, flat (N, H, W, C)
        Already padded.
    weights : ndarray, flat (size, size, fine C, coarse C)
    bias : ndarray, flat (N, coarse C)
    shortcut, out : ndarray, flat (N, h, w, coarse C)
        An empty `shortcut` is ignored.
    shape : PatchGeometry
    activation : Activation
    span : (int, int)
        The range of coarse rows to compute, counted through all N images.
    """
    fine_height, fine_width, input_count, height, width, output_count, size, stride = shape
    strides = (stride * input_count, 1, fine_width * input_count)
    for row in range(span[0], span[1]):
        image, target_index = row // height, row * width * output_count
        source_index = (image * fine_height + row % height * stride) * fine_width * input_count
        multiply_strided(
            fine,
            weights,
            out,
            (source_index, 0, target_index),
            strides,
            (width, output_count, size * input_count, size),
            np.intp(0),
        )
        for pixel in range(target_index, target_index + width * output_count, output_count):
            for c in range(0, output_count, LANES):
                value = load(out, pixel + c) + load(bias, image * output_count + c)
                value = apply_activation(value, activation[0], activation[1])
                store(out, pixel + c, value + load(shortcut, pixel + c) if len(shortcut) else value)


@compile_kernel
def expand_pixels(
    coarse: Floats,
    weights: Floats,
    bias: Floats,
    shortcut: Floats,
    out: Floats,
    shape: PatchGeometry,
    span: Span,
    row_buffer: Floats,
) -> None:
    """Compute out = patches + bias + shortcut, for patches that tile `out` without overlap.

    Parameters
    ----------
    coarse : ndarray, flat (N, h, w, coarse C)
    weights : ndarray, flat (coarse C, size × size × fine C)
        With its columns padded to a multiple of `LANES`.
    bias : ndarray, flat (N, fine C)
    shortcut, out : ndarray, flat (N, H, W, fine C)
        An empty `shortcut` is ignored. They may be the same array.
    shape, span
        As in `convolve_patches`.
    row_buffer : ndarray, (w × columns of `weights`,)
        Scratch space.
    """
    _, fine_width, output_count, height, width, input_count, size, _ = shape
    column_count = len(weights) // input_count
    for row in range(span[0], span[1]):
        starts, bias_index = (row * width * input_count, 0, 0), row // height * output_count
        multiply_strided(
            coarse,
            weights,
            row_buffer,
            starts,
            (input_count, 1, 0),
            (width, column_count, input_count, 1),
            np.intp(0),
        )
        for patch_pixel in range(size * size):
            corner = ((row * size + patch_pixel // size) * fine_width + patch_pixel % size) * output_count
            if output_count % LANES == 0:
                for x in range(width):
                    source_index, target_index = (
                        x * column_count + patch_pixel * output_count,
                        corner + x * size * output_count,
                    )
                    for c in range(0, output_count, LANES):
                        value = load(row_buffer, source_index + c) + load(bias, bias_index + c)
                        store(
                            out,
                            target_index + c,
                            value + load(shortcut, target_index + c) if len(shortcut) else value,
                        )
                continue
            for c in range(output_count):
                for x in range(width):
                    scalar_index = np.uintp(corner + x * size * output_count + c)
                    sample = (
                        row_buffer[np.uintp(x * column_count + patch_pixel * output_count + c)]
                        + bias[bias_index + c]
                    )
                    out[scalar_index] = sample + shortcut[scalar_index] if len(shortcut) else sample


@compile_kernel
def compute_weight_gradient(
    fine: Floats, coarse: Floats, out: Floats, shape: PatchGeometry, span: Span
) -> None:
    """Compute out = patchesᵀ @ coarse, summed over a range of rows.

    Parameters
    ----------
    fine, coarse : ndarray, flat (N, H, W, C)
        One is the layer's input, and the other the gradient of its output.
    out : ndarray, flat (size, size, fine C, coarse C)
    shape, span
        As in `convolve_patches`.
    """
    fine_height, fine_width, input_count, height, width, output_count, size, stride = shape
    for row in range(span[0], span[1]):
        source_index = (row // height * fine_height + row % height * stride) * fine_width * input_count
        for y in range(size):
            starts = (
                source_index + y * fine_width * input_count,
                row * width * output_count,
                y * size * input_count * output_count,
            )
            strides = (1, stride * input_count, 0)
            multiply_strided(
                fine,
                coarse,
                out,
                starts,
                strides,
                (size * input_count, output_count, width, 1),
                row - span[0],
            )

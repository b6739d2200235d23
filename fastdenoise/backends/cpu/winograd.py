"""3×3 convolution by Winograd's F(4×4, 3×3) [1]_: 36 products for 16 outputs, instead of 144.

Images are flat (N, H, W, C) float32, implicitly zero-padded, and C is a multiple of `LANES`. They are divided
into 4×4 cells, indexed in raster order. A block of cells is transformed, multiplied and transformed back
while it is in cache. Each call handles a range of cells, so that threads can split one image.

References
----------
.. [1] A. Lavin and S. Gray, "Fast Algorithms for Convolutional Neural Networks", CVPR 2016.
"""

import numpy as np

from fastdenoise.arrays import Floats
from fastdenoise.backends.cpu.activation import Activation, apply_activation
from fastdenoise.backends.cpu.matmul import matmul, multiply_strided
from fastdenoise.backends.cpu.scratch import allocate_aligned
from fastdenoise.backends.cpu.simd import LANES, Vector, load, prefetch, splat, store
from fastdenoise.network.architecture import CHANNEL_MULTIPLE
from fastdenoise.runtime.jit import compile_inline, compile_kernel
from fastdenoise.runtime.threads import Span

type _Vectors = tuple[Vector, ...]

BLOCK_SIZE = 24  # in cells

# The kernel transform G, for interpolation at 0, ±1, ±2 and infinity.
_KERNEL_TRANSFORM = np.array([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24
_KERNEL_TRANSFORM_2D = np.kron(_KERNEL_TRANSFORM, _KERNEL_TRANSFORM).astype(np.float32)


def transform_weights(weights: Floats) -> Floats:
    """Return a kernel in the Winograd domain, as (36, inputs × outputs).

    Parameters
    ----------
    weights : ndarray, (3, 3, inputs, outputs)
    """
    return matmul(_KERNEL_TRANSFORM_2D, weights.reshape(9, -1))


def untransform_weight_gradient(transformed: Floats) -> Floats:
    """Apply the adjoint of `transform_weights`, and return (9, inputs × outputs).

    Parameters
    ----------
    transformed : ndarray, (36, inputs × outputs)
    """
    return matmul(_KERNEL_TRANSFORM_2D.T, transformed)


def count_cells(image_count: int, height: int, width: int) -> int:
    """Return the number of 4×4 cells in a batch, partial cells included.

    Parameters
    ----------
    image_count, height, width : int
        The batch's N, H and W.
    """
    return image_count * -(-height // 4) * -(-width // 4)


def allocate_scratch(channel_count: int) -> Floats:
    """Return a buffer for one transformed block, followed by a copy of one border cell.

    Parameters
    ----------
    channel_count : int
    """
    return allocate_aligned(36 * ((BLOCK_SIZE + 1) * channel_count + CHANNEL_MULTIPLE))


def allocate_overlapping_scratch(input_count: int, output_count: int) -> tuple[Floats, Floats]:
    """Return `cells` and `products` for `convolve_images`. Products overwrite used cells that are in cache.

    Parameters
    ----------
    input_count, output_count : int
        The layer's channel counts.
    """
    lead = BLOCK_SIZE * (output_count + 36 * max(output_count - input_count, 0)) + CHANNEL_MULTIPLE
    buffer = allocate_scratch(input_count + lead // (36 * BLOCK_SIZE) + 1)
    return buffer[lead:], buffer


@compile_inline
def _compute_plane_stride(channel_count: int) -> int:
    return BLOCK_SIZE * channel_count + CHANNEL_MULTIPLE  # an extra cache line avoids set conflicts


@compile_inline
def _locate_cell(cell: int, height: int, width: int) -> tuple[int, int, int]:
    """Return a cell's image index, and the row and column of its top left pixel."""
    column_count, row_count = (width + 3) // 4, (height + 3) // 4
    row = cell // column_count
    return row // row_count, row % row_count * 4, cell % column_count * 4


@compile_inline
def _load_six(array: Floats, index: int, step: int) -> _Vectors:
    first = load(array, index), load(array, index + step), load(array, index + 2 * step)
    return first + (  # noqa: RUF005
        load(array, index + 3 * step),
        load(array, index + 4 * step),
        load(array, index + 5 * step),
    )


@compile_inline
def _store_six(array: Floats, index: int, step: int, values: _Vectors) -> None:
    for i in range(6):
        store(array, index + i * step, values[i])


@compile_inline
def _transform_input(d: _Vectors) -> _Vectors:
    """Apply the input transform Bᵀ to six values."""
    even, odd = d[4] - 4 * d[2], d[3] - 4 * d[1]
    near_even, near_odd = d[4] - d[2], d[3] - d[1]
    first, last = near_even + 4 * (d[0] - d[2]), d[5] - d[3] - 4 * near_odd
    return first, even + odd, even - odd, near_even + 2 * near_odd, near_even - 2 * near_odd, last


@compile_inline
def _transform_output(m: _Vectors) -> _Vectors:
    """Apply the output transform Aᵀ, from six values to four."""
    even, odd, far_even, far_odd = m[1] + m[2], m[1] - m[2], m[3] + m[4], m[3] - m[4]
    return m[0] + even + far_even, odd + 2 * far_odd, even + 4 * far_even, odd + 8 * far_odd + m[5]


@compile_inline
def _transform_gradient(g: _Vectors) -> _Vectors:
    """Apply the adjoint of `_transform_output` to the middle four of six values."""
    even, odd, far_even, far_odd = g[1] + g[3], g[2] + g[4], g[1] + 4 * g[3], 2 * g[2] + 8 * g[4]
    return g[1], even + odd, even - odd, far_even + far_odd, far_even - far_odd, g[4]


@compile_inline
def _transform_line(values: _Vectors, is_gradient: bool | np.bool_) -> _Vectors:
    return _transform_gradient(values) if is_gradient else _transform_input(values)


@compile_inline
def _transform_rows(
    array: Floats, index: int, row_stride: int, step: int, is_gradient: bool | np.bool_
) -> tuple[_Vectors, ...]:
    """Transform six rows. This and `_transform_columns` are unrolled, because tuples stay in registers."""
    return (
        _transform_line(_load_six(array, index, step), is_gradient),
        _transform_line(_load_six(array, index + row_stride, step), is_gradient),
        _transform_line(_load_six(array, index + 2 * row_stride, step), is_gradient),
        _transform_line(_load_six(array, index + 3 * row_stride, step), is_gradient),
        _transform_line(_load_six(array, index + 4 * row_stride, step), is_gradient),
        _transform_line(_load_six(array, index + 5 * row_stride, step), is_gradient),
    )


@compile_inline
def _transform_columns(array: Floats, index: int, plane_stride: int) -> tuple[_Vectors, ...]:
    return (
        _transform_output(_load_six(array, index, 6 * plane_stride)),
        _transform_output(_load_six(array, index + plane_stride, 6 * plane_stride)),
        _transform_output(_load_six(array, index + 2 * plane_stride, 6 * plane_stride)),
        _transform_output(_load_six(array, index + 3 * plane_stride, 6 * plane_stride)),
        _transform_output(_load_six(array, index + 4 * plane_stride, 6 * plane_stride)),
        _transform_output(_load_six(array, index + 5 * plane_stride, 6 * plane_stride)),
    )


@compile_inline
def _get_column(rows: tuple[_Vectors, ...], x: int) -> _Vectors:
    return rows[0][x], rows[1][x], rows[2][x], rows[3][x], rows[4][x], rows[5][x]


@compile_kernel
def _transform_block(
    images: Floats,
    shape: tuple[int, int, int],
    first_cell: int,
    count: int,
    out: Floats,
    is_gradient: bool | np.bool_,
) -> None:
    """Transform the 6×6 input tile of each cell in a block.

    Parameters
    ----------
    images : ndarray, flat (N, H, W, C)
    shape : (int, int, int)
        H, W and C.
    first_cell, count : int
        The block's range of cells; `count` is at most `BLOCK_SIZE`.
    out : ndarray
        From `allocate_scratch`. Receives 36 planes of (BLOCK_SIZE, C).
    is_gradient : bool
        Apply the adjoint of the output transform instead of the input transform.
    """
    height, width, channel_count = shape
    plane_stride = _compute_plane_stride(channel_count)
    for slot in range(count):
        image, top, left = _locate_cell(first_cell + slot, height, width)
        source, index, row_stride = (
            images,
            ((image * height + top - 1) * width + left - 1) * channel_count,
            width * channel_count,
        )
        if top == 0 or left == 0 or top + 5 > height or left + 5 > width:
            for y in range(6):
                for x in range(6):
                    inside = 0 <= top - 1 + y < height and 0 <= left - 1 + x < width
                    for c in range(0, channel_count, LANES):
                        value = (
                            load(images, index + y * row_stride + x * channel_count + c)
                            if inside
                            else splat(0)
                        )
                        store(out, 36 * plane_stride + (6 * y + x) * channel_count + c, value)
            source, index, row_stride = out, 36 * plane_stride, 6 * channel_count
        for c in range(0, channel_count, LANES):
            target_index = slot * channel_count + c
            rows = _transform_rows(source, index + c, row_stride, channel_count, is_gradient)
            for x in range(6):
                _store_six(
                    out,
                    target_index + x * plane_stride,
                    6 * plane_stride,
                    _transform_line(_get_column(rows, x), is_gradient),
                )


@compile_inline
def _prefetch_part(images: Floats, pixel: int, width: int, channel_count: int, part: int) -> None:
    """Prefetch one of 24 parts of the four rows of the block that starts at `pixel`."""
    start = (pixel + part // 6 * width + part % 6 * (4 * BLOCK_SIZE // 6)) * channel_count
    for index in range(start, start + 4 * BLOCK_SIZE // 6 * channel_count, CHANNEL_MULTIPLE):
        prefetch(images, index)


@compile_kernel
def convolve_images(
    images: Floats,
    weights: Floats,
    bias: Floats,
    shortcut: Floats,
    out: Floats,
    shape: tuple[int, ...],
    activation: Activation,
    span: Span,
    cells: Floats,
    products: Floats,
) -> None:
    """Compute out = activation(convolution(images, weights) + bias) + shortcut.

    Parameters
    ----------
    images : ndarray, flat (N, H, W, inputs)
    weights : ndarray, flat (36, inputs, outputs)
        From `transform_weights`.
    bias : ndarray, flat (N, outputs)
    shortcut, out : ndarray, flat (N, H, W, outputs)
        An empty `shortcut` is ignored. They may be the same array.
    shape : (int, int, int, int)
        H, W, inputs and outputs.
    activation : Activation
    span : (int, int)
        The range of cells to compute.
    cells, products : ndarray
        From `allocate_overlapping_scratch`.
    """
    height, width, input_count, output_count = shape
    slope, limit = activation
    plane_stride = _compute_plane_stride(output_count)
    for first in range(span[0], span[1], BLOCK_SIZE):
        count = min(BLOCK_SIZE, span[1] - first)
        _transform_block(images, (height, width, input_count), first, count, cells, np.bool_(False))
        image, top, left = _locate_cell(first, height, width)
        current_pixel = (image * height + top) * width + left
        image, top, left = _locate_cell(first + BLOCK_SIZE, height, width)
        next_pixel = (image * height + top) * width + left
        for i in range(36):
            if i < 24:  # overlap the memory traffic with the products
                _prefetch_part(images, next_pixel + width, width, input_count, i)
                _prefetch_part(out, current_pixel, width, output_count, i)
            starts = (
                i * _compute_plane_stride(input_count),
                i * input_count * output_count,
                i * plane_stride,
            )
            multiply_strided(
                cells,
                weights,
                products,
                starts,
                (input_count, 1, 0),
                (count, output_count, input_count, 1),
                np.intp(0),
            )
        for slot in range(count):
            image, top, left = _locate_cell(first + slot, height, width)
            for c in range(0, output_count, LANES):
                index = slot * output_count + c
                columns = _transform_columns(products, index, plane_stride)
                bias_vector = load(bias, image * output_count + c)
                for y in range(4):
                    row = _transform_output(_get_column(columns, y))
                    for x in range(4):
                        if top + y < height and left + x < width:
                            target_index = ((image * height + top + y) * width + left + x) * output_count + c
                            value = apply_activation(row[x] + bias_vector, slope, limit)
                            store(
                                out,
                                target_index,
                                value + load(shortcut, target_index) if len(shortcut) else value,
                            )


@compile_kernel
def compute_weight_gradient(
    images: Floats,
    gradient: Floats,
    out: Floats,
    shape: tuple[int, ...],
    span: Span,
    cells: Floats,
    gradient_cells: Floats,
) -> None:
    """Compute the gradient of the transformed weights, summed over a range of cells.

    Parameters
    ----------
    images : ndarray, flat (N, H, W, inputs)
    gradient : ndarray, flat (N, H, W, outputs)
    out : ndarray, flat (36, inputs, outputs)
    shape, span
        As in `convolve_images`.
    cells, gradient_cells : ndarray
        From `allocate_scratch`, for the input and the output channel count.
    """
    height, width, input_count, output_count = shape
    for first in range(span[0], span[1], BLOCK_SIZE):
        count = min(BLOCK_SIZE, span[1] - first)
        _transform_block(images, (height, width, input_count), first, count, cells, np.bool_(False))
        _transform_block(
            gradient, (height, width, output_count), first, count, gradient_cells, np.bool_(True)
        )
        for i in range(36):
            starts = (
                i * _compute_plane_stride(input_count),
                i * _compute_plane_stride(output_count),
                i * input_count * output_count,
            )
            multiply_strided(
                cells,
                gradient_cells,
                out,
                starts,
                (1, input_count, 0),
                (input_count, output_count, count, 1),
                first - span[0],
            )

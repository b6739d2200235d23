"""Small matrix products, which kernels call between their other steps while the data is in cache.

BLAS packs its operands on every call, which costs more than a product of 24 rows, and its rounding depends
on its thread count. Indices and strides count elements of contiguous float32 arrays.
"""

from collections.abc import Callable

import numpy as np
from numba import types
from numba.core import cgutils

from fastdenoise.arrays import Floats
from fastdenoise.backends.cpu.scratch import allocate_aligned
from fastdenoise.backends.cpu.simd import (
    CONTRACT,
    LANES,
    VECTOR,
    Builder,
    CodegenContext,
    IrValue,
    Lowering,
    NumbaType,
    Signature,
    define_void_intrinsic,
    emit_broadcast,
    emit_vector_pointer,
    is_float32_array,
)
from fastdenoise.network.architecture import CHANNEL_MULTIPLE
from fastdenoise.runtime.jit import compile_kernel

_BLOCK_ROW_COUNT = 4 if LANES == 8 else 8  # 3 accumulators per row; AVX2 has 16 registers, others 32


def _create_block_intrinsic(row_count: int, vector_count: int) -> Callable[..., None]:
    """Return an intrinsic that keeps `row_count` × `vector_count` accumulators in registers."""

    def emit(
        context: CodegenContext, builder: Builder, signature: Signature, arguments: list[IrValue]
    ) -> None:
        a, b, c = (
            context.make_array(signature.args[i])(context, builder, arguments[i]).data for i in range(3)
        )
        (
            a_index,
            row_stride,
            element_stride,
            run_stride,
            b_index,
            c_index,
            width,
            depth,
            run_count,
            accumulate,
        ) = cgutils.unpack_tuple(builder, arguments[3])

        def emit_offset(start: IrValue, count: IrValue, step: IrValue) -> IrValue:
            return builder.add(
                start, builder.mul(width.type(count) if isinstance(count, int) else count, step)
            )

        def emit_column_pointer(data: IrValue, start: IrValue, column: int) -> IrValue:
            return emit_vector_pointer(builder, data, builder.add(start, width.type(column * LANES)))

        cells = [(row, column) for row in range(row_count) for column in range(vector_count)]
        sums = {cell: cgutils.alloca_once_value(builder, VECTOR(None)) for cell in cells}
        results = {
            (row, column): emit_column_pointer(c, emit_offset(c_index, row, width), column)
            for row, column in cells
        }
        with builder.if_then(cgutils.is_not_null(builder, accumulate)):
            for cell in cells:
                builder.store(builder.load(results[cell], align=4), sums[cell])
        with cgutils.for_range(builder, run_count) as run, cgutils.for_range(builder, depth) as step:
            a_start = emit_offset(emit_offset(a_index, run.index, run_stride), step.index, element_stride)
            b_start = emit_offset(b_index, emit_offset(step.index, run.index, depth), width)
            right = [
                builder.load(emit_column_pointer(b, b_start, column), align=4)
                for column in range(vector_count)
            ]
            for row in range(row_count):
                left = emit_broadcast(
                    builder, builder.load(builder.gep(a, [emit_offset(a_start, row, row_stride)]))
                )
                for column in range(vector_count):
                    product = builder.fmul(left, right[column], flags=CONTRACT)
                    total = builder.fadd(builder.load(sums[row, column]), product, flags=CONTRACT)
                    builder.store(total, sums[row, column])
        for cell in cells:
            builder.store(builder.load(sums[cell]), results[cell], align=4)

    @define_void_intrinsic
    def multiply_block(
        typing_context: object, a: NumbaType, b: NumbaType, c: NumbaType, layout: NumbaType
    ) -> Lowering:
        if all(map(is_float32_array, (a, b, c))):
            return types.void(a, b, c, types.UniTuple(types.intp, 10)), emit
        return None

    return multiply_block


_multiply_3_vectors, _multiply_2_vectors, _multiply_1_vector, _multiply_1_row = (
    _create_block_intrinsic(*s)
    for s in ((_BLOCK_ROW_COUNT, 3), (_BLOCK_ROW_COUNT, 2), (_BLOCK_ROW_COUNT, 1), (1, 1))
)


@compile_kernel
def multiply_strided(
    a: Floats,
    b: Floats,
    c: Floats,
    starts: tuple[int, int, int],
    a_strides: tuple[int, int, int],
    shape: tuple[int, int, int, int],
    accumulate: int | np.intp,
) -> None:
    """Compute c = a @ b, or c += a @ b, on flat arrays.

    Parameters
    ----------
    a, b, c : ndarray, flat
        `b` and `c` are row-major. A row of `a` consists of runs, so that image patches need no copy.
    starts : (int, int, int)
        The index of each matrix's first element.
    a_strides : (int, int, int)
        The distances between the rows of `a`, between the elements of a run, and between runs.
    shape : (int, int, int, int)
        The row and column counts of `c`, the length of a run, and the number of runs in a row of `a`. The
        column count is a multiple of `LANES`.
    accumulate : int
        Nonzero to add to `c`.
    """
    row_count, width, depth, run_count = shape
    row_stride, element_stride, run_stride = a_strides
    column = 0
    while column < width:
        remaining_count = (width - column) // LANES
        vector_count = 2 if remaining_count == 4 else min(remaining_count, 3)
        row = 0
        while row < row_count:
            a_index, b_index, c_index = (
                starts[0] + row * row_stride,
                starts[1] + column,
                starts[2] + row * width + column,
            )
            layout = (
                a_index,
                row_stride,
                element_stride,
                run_stride,
                b_index,
                c_index,
                width,
                depth,
                run_count,
                accumulate,
            )
            if row + _BLOCK_ROW_COUNT > row_count:
                for lane in range(0, vector_count * LANES, LANES):
                    _multiply_1_row(
                        a,
                        b,
                        c,
                        (
                            a_index,
                            0,
                            element_stride,
                            run_stride,
                            b_index + lane,
                            c_index + lane,
                            width,
                            depth,
                            run_count,
                            accumulate,
                        ),
                    )
                row += 1
                continue
            if vector_count == 3:
                _multiply_3_vectors(a, b, c, layout)
            elif vector_count == 2:
                _multiply_2_vectors(a, b, c, layout)
            else:
                _multiply_1_vector(a, b, c, layout)
            row += _BLOCK_ROW_COUNT
        column += vector_count * LANES


def matmul(a: Floats, b: Floats) -> Floats:
    """Return the (M, N) product a @ b.

    Parameters
    ----------
    a : ndarray, (M, K)
        Contiguous, or the transpose of a contiguous array.
    b : ndarray, (K, N)
        N is a multiple of `CHANNEL_MULTIPLE`.
    """
    (row_count, depth), width = a.shape, b.shape[1]
    assert width % CHANNEL_MULTIPLE == 0 and depth == len(b)
    c = allocate_aligned(row_count, width)
    flat, strides = (a.ravel(), (depth, 1, 0)) if a.flags.c_contiguous else (a.T.ravel(), (1, row_count, 0))
    multiply_strided(flat, b.ravel(), c.ravel(), (0, 0, 0), strides, (row_count, width, depth, 1), 0)
    return c

"""Intrinsics that process `LANES` groups at once, one in each lane of a vector.

`scratch` is a float32 array whose indices count whole vectors. There are no bounds checks.
"""

from collections.abc import Callable, Iterable, Sequence

from llvmlite import ir
from numba import types
from numba.core import cgutils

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
)

BLOCK_SIZE = 4  # 16 accumulators saturate the multipliers with operands from the L2 cache
RUN_LENGTH = 8  # the pixels of a patch's row in one load or store

_INDEX_TYPE = ir.IntType(64)
_RUN_TYPE = ir.VectorType(ir.FloatType(), RUN_LENGTH)
_OPERAND_TYPE = types.UniTuple(types.intp, 3)


def _emit_data_pointer(
    context: CodegenContext, builder: Builder, signature: Signature, arguments: list[IrValue], position: int
) -> IrValue:
    return context.make_array(signature.args[position])(context, builder, arguments[position]).data


def _emit_vector_address(builder: Builder, scratch: IrValue, *terms: IrValue) -> IrValue:
    return builder.gep(builder.bitcast(scratch, VECTOR.as_pointer()), [_emit_sum(builder, terms)])


def _emit_sum(builder: Builder, terms: Iterable[IrValue]) -> IrValue:
    total = _INDEX_TYPE(0)
    for term in terms:
        total = builder.add(total, _INDEX_TYPE(term) if isinstance(term, int) else term)
    return total


def _emit_shuffle(builder: Builder, pair: Sequence[IrValue], order: Iterable[int]) -> IrValue:
    order = list(order)
    return builder.shuffle_vector(*pair, ir.VectorType(ir.IntType(32), len(order))(order))


def _emit_regrouping(builder: Builder, vectors: list[IrValue], size: int) -> list[IrValue]:
    """Return the same elements in the same order, as vectors of length `size`."""
    while (count := vectors[0].type.count) < size:
        vectors = [
            _emit_shuffle(builder, vectors[i : i + 2], range(2 * count)) for i in range(0, len(vectors), 2)
        ]
    return [
        _emit_shuffle(builder, (p, p), range(start, start + size))
        for p in vectors
        for start in range(0, count, size)
    ]


def _emit_run_pointers(
    builder: Builder, image: IrValue, starts: IrValue, patch: IrValue, shift: IrValue
) -> list[IrValue]:
    """Return a pointer to each lane's run of pixels, `shift` elements after `starts[patch, lane]`."""
    first, origin = builder.mul(patch, _INDEX_TYPE(LANES)), builder.gep(image, [shift])
    indices = (
        builder.load(builder.gep(starts, [_emit_sum(builder, (first, lane))])) for lane in range(LANES)
    )
    return [builder.bitcast(builder.gep(origin, [index]), _RUN_TYPE.as_pointer()) for index in indices]


@define_void_intrinsic
def gather_runs(
    typing_context: object,
    image: NumbaType,
    starts: NumbaType,
    patch: NumbaType,
    shift: NumbaType,
    scratch: NumbaType,
    target_index: NumbaType,
    reference_index: NumbaType,
) -> Lowering:
    """Transpose each lane's run of pixels into `RUN_LENGTH` vectors, and subtract the reference's.

    Parameters
    ----------
    image : ndarray, flat
    starts : ndarray, (group size, LANES)
    patch, shift : int
        A lane's run starts at `starts[patch, lane] + shift`.
    scratch : ndarray
    target_index, reference_index : int
        The positions in `scratch` of the output and of the vectors to subtract.
    """

    def emit(
        context: CodegenContext, builder: Builder, signature: Signature, arguments: list[IrValue]
    ) -> None:
        image, starts, scratch = (
            _emit_data_pointer(context, builder, signature, arguments, i) for i in (0, 1, 4)
        )
        runs = [
            builder.load(run, align=4) for run in _emit_run_pointers(builder, image, starts, *arguments[2:4])
        ]
        vectors = _emit_regrouping(builder, runs, LANES)
        for _ in range(RUN_LENGTH.bit_length() - 1):  # three even-odd deinterleaves make a transpose
            pairs = [vectors[i : i + 2] for i in range(0, RUN_LENGTH, 2)]
            vectors = [_emit_shuffle(builder, p, range(odd, 2 * LANES, 2)) for odd in (0, 1) for p in pairs]
        for column, value in enumerate(vectors):
            reference_index = builder.load(
                _emit_vector_address(builder, scratch, arguments[6], column), align=4
            )
            builder.store(
                builder.fsub(value, reference_index),
                _emit_vector_address(builder, scratch, arguments[5], column),
                align=4,
            )

    return types.void(image, starts, types.intp, types.intp, scratch, types.intp, types.intp), emit


@define_void_intrinsic
def scatter_runs(
    typing_context: object,
    image: NumbaType,
    starts: NumbaType,
    patch: NumbaType,
    shift: NumbaType,
    scratch: NumbaType,
    source_index: NumbaType,
    taper: NumbaType,
    taper_index: NumbaType,
) -> Lowering:
    """Multiply `RUN_LENGTH` vectors by a taper, transpose them, and add them to each lane's run of pixels.

    Parameters
    ----------
    image, starts, patch, shift, scratch
        As in `gather_runs`.
    source_index : int
        The position of the vectors in `scratch`.
    taper : ndarray
    taper_index : int
        The flat index of the first of `RUN_LENGTH` factors.
    """

    def emit(
        context: CodegenContext, builder: Builder, signature: Signature, arguments: list[IrValue]
    ) -> None:
        image, starts, scratch, taper = (
            _emit_data_pointer(context, builder, signature, arguments, i) for i in (0, 1, 4, 6)
        )
        vectors = []
        for column in range(RUN_LENGTH):
            factor = builder.load(builder.gep(taper, [_emit_sum(builder, (arguments[7], column))]))
            value = builder.load(_emit_vector_address(builder, scratch, arguments[5], column), align=4)
            vectors.append(builder.fmul(value, emit_broadcast(builder, factor)))
        interleaved = [i // 2 + i % 2 * LANES for i in range(2 * LANES)]
        for _ in range(RUN_LENGTH.bit_length() - 1):
            pairs = [vectors[i :: RUN_LENGTH // 2] for i in range(RUN_LENGTH // 2)]
            vectors = [
                _emit_shuffle(builder, p, half)
                for p in pairs
                for half in (interleaved[:LANES], interleaved[LANES:])
            ]
        runs, values = (
            _emit_run_pointers(builder, image, starts, *arguments[2:4]),
            _emit_regrouping(builder, vectors, RUN_LENGTH),
        )
        # Neighbouring lanes often overlap, and a load that partly overlaps a recent store stalls.
        for lane in sorted(range(LANES), key=lambda lane: lane % 4):
            builder.store(builder.fadd(builder.load(runs[lane], align=4), values[lane]), runs[lane], align=4)

    index_types = (types.intp, types.intp)
    return types.void(image, starts, *index_types, scratch, types.intp, taper, types.intp), emit


def _create_block_intrinsic(subtract: bool) -> Callable[..., None]:
    @define_void_intrinsic
    def multiply_block(
        typing_context: object,
        scratch: NumbaType,
        target_index: NumbaType,
        pitch: NumbaType,
        a: NumbaType,
        b: NumbaType,
        count: NumbaType,
    ) -> Lowering:
        def emit(
            context: CodegenContext, builder: Builder, signature: Signature, arguments: list[IrValue]
        ) -> None:
            scratch = _emit_data_pointer(context, builder, signature, arguments, 0)
            _, target_index, pitch, *operands, count = arguments
            cells = [(i, j) for i in range(BLOCK_SIZE) for j in range(BLOCK_SIZE)]
            targets = [
                _emit_vector_address(builder, scratch, target_index, builder.mul(pitch, _INDEX_TYPE(i)), j)
                for i, j in cells
            ]
            sums = [cgutils.alloca_once_value(builder, VECTOR(None)) for _ in cells]
            with cgutils.for_range(builder, count) as loop:
                factors = []
                for start, row_stride, step in (
                    cgutils.unpack_tuple(builder, operand) for operand in operands
                ):
                    terms = (start, builder.mul(step, loop.index))
                    rows = (
                        _emit_vector_address(
                            builder, scratch, *terms, builder.mul(row_stride, _INDEX_TYPE(i))
                        )
                        for i in range(BLOCK_SIZE)
                    )
                    factors.append([builder.load(row, align=4) for row in rows])
                for (i, j), total in zip(cells, sums, strict=True):
                    product = builder.fmul(factors[0][i], factors[1][j], flags=CONTRACT)
                    builder.store(builder.fadd(builder.load(total), product, flags=CONTRACT), total)
            for target, total in zip(targets, sums, strict=True):
                value = builder.load(total)
                value = builder.fsub(builder.load(target, align=4), value) if subtract else value
                builder.store(value, target, align=4)

        return types.void(scratch, types.intp, types.intp, _OPERAND_TYPE, _OPERAND_TYPE, types.intp), emit

    return multiply_block


# Arguments: (scratch, target_index, pitch, a, b, count). The BLOCK_SIZE² sums of a[i, t] × b[j, t] over
# t < count are stored in, or subtracted from, the target block. An operand is (start, row stride, step).
store_products = _create_block_intrinsic(subtract=False)
subtract_products = _create_block_intrinsic(subtract=True)

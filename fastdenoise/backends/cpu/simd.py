"""A float32 vector of the CPU's register width, for loops that LLVM does not vectorise well.

Inside a kernel, `load`, `store` and `splat` create and store vectors. `+ - * /`, `maximum`, `minimum`,
`absolute` and `sqrt` operate on them, and a scalar operand is broadcast. An index counts elements from the
start of a contiguous array of any shape, and is not bounds-checked.
"""

import operator
from collections.abc import Callable
from typing import Protocol, SupportsFloat, cast

import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.codegen import get_host_cpu_features
from numba.core.typing import templates
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

_configured_features = numba.config.CPU_FEATURES
_FEATURES = (get_host_cpu_features() if _configured_features is None else _configured_features).split(",")
LANES = 16 if "+avx512f" in _FEATURES else 8 if "+avx" in _FEATURES else 4

VECTOR = ir.VectorType(ir.FloatType(), LANES)
CONTRACT = ("contract",)


# The objects of Numba's extension API. Neither it nor llvmlite has annotations that describe their use.
type Builder = ir.IRBuilder
type IrValue = ir.Value
type CodegenContext = BaseContext
type Signature = templates.Signature
type NumbaType = types.Type
type Lowering = tuple[Signature, Callable[..., IrValue]] | None  # None rejects the argument types


class Vector(Protocol):
    """The static type of `LANES` float32 values in a register. It exists only inside kernels."""

    def __add__(self, other: "Vector | SupportsFloat", /) -> "Vector": ...
    def __radd__(self, other: "Vector | SupportsFloat", /) -> "Vector": ...
    def __sub__(self, other: "Vector | SupportsFloat", /) -> "Vector": ...
    def __rsub__(self, other: "Vector | SupportsFloat", /) -> "Vector": ...
    def __mul__(self, other: "Vector | SupportsFloat", /) -> "Vector": ...
    def __rmul__(self, other: "Vector | SupportsFloat", /) -> "Vector": ...
    def __truediv__(self, other: "Vector | SupportsFloat", /) -> "Vector": ...
    def __rtruediv__(self, other: "Vector | SupportsFloat", /) -> "Vector": ...


def define_void_intrinsic(typer: Callable[..., Lowering]) -> Callable[..., None]:
    """Define an intrinsic that returns nothing.

    Parameters
    ----------
    typer : callable
        As for `numba.extending.intrinsic`: maps argument types to a signature and a code generator.
    """
    return cast(Callable[..., None], intrinsic(typer))


def _define_vector_intrinsic(typer: Callable[..., Lowering]) -> Callable[..., Vector]:
    return cast(Callable[..., Vector], intrinsic(typer))


class _VectorType(types.Type):  # type: ignore[misc]
    """The Numba type of a `Vector`."""

    def __init__(self) -> None:
        super().__init__("Vector")


_vector_type = _VectorType()


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: object, value_type: NumbaType) -> None:
        super().__init__(manager, value_type, VECTOR)


def emit_broadcast(builder: Builder, scalar: IrValue) -> IrValue:
    """Emit the IR that copies a scalar into every lane.

    Parameters
    ----------
    builder : Builder
    scalar : IrValue
        A float32.
    """
    first = builder.insert_element(VECTOR(ir.Undefined), scalar, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), LANES)(None))


def emit_vector_pointer(builder: Builder, data: IrValue, index: IrValue) -> IrValue:
    """Emit the IR for a pointer to the vector that starts at `data[index]`.

    Parameters
    ----------
    builder : Builder
    data, index : IrValue
        A float32 pointer, and an offset in elements.
    """
    return builder.bitcast(builder.gep(data, [index]), VECTOR.as_pointer())


def _emit_vector(context: CodegenContext, builder: Builder, value_type: NumbaType, value: IrValue) -> IrValue:
    if value_type == _vector_type:
        return value
    return emit_broadcast(builder, context.cast(builder, value, value_type, types.float32))


def _emit_address(
    context: CodegenContext, builder: Builder, signature: Signature, arguments: list[IrValue]
) -> IrValue:
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    return emit_vector_pointer(builder, data, arguments[1])


def is_float32_array(array: NumbaType) -> bool:
    """Return True for the type of a C-contiguous float32 array.

    Parameters
    ----------
    array : NumbaType
    """
    return isinstance(array, types.Array) and array.dtype == types.float32 and array.layout == "C"


@_define_vector_intrinsic
def load(typing_context: object, array: NumbaType, index: NumbaType) -> Lowering:
    """`load(array, index)` returns the vector that starts at flat `index`.

    Parameters
    ----------
    array : ndarray of float32, contiguous
    index : int
        In elements.
    """

    def emit(
        context: CodegenContext, builder: Builder, signature: Signature, arguments: list[IrValue]
    ) -> IrValue:
        return builder.load(_emit_address(context, builder, signature, arguments), align=4)

    return (_vector_type(array, types.intp), emit) if is_float32_array(array) else None


@define_void_intrinsic
def store(typing_context: object, array: NumbaType, index: NumbaType, value: NumbaType) -> Lowering:
    """`store(array, index, value)` writes a vector from flat `index` on.

    Parameters
    ----------
    array : ndarray of float32, contiguous
    index : int
        In elements.
    value : Vector
    """

    def emit(
        context: CodegenContext, builder: Builder, signature: Signature, arguments: list[IrValue]
    ) -> None:
        builder.store(arguments[2], _emit_address(context, builder, signature, arguments), align=4)

    return (types.void(array, types.intp, _vector_type), emit) if is_float32_array(array) else None


def _define_binary_intrinsic(emit: Callable[..., IrValue]) -> Callable[..., Vector]:
    """Return an intrinsic of two vectors or scalars, whose IR `emit(builder, a, b)` writes."""

    @_define_vector_intrinsic
    def apply_operation(typing_context: object, left: NumbaType, right: NumbaType) -> Lowering:
        def lower(
            context: CodegenContext, builder: Builder, signature: Signature, arguments: list[IrValue]
        ) -> IrValue:
            pairs = zip(signature.args, arguments, strict=True)
            return emit(builder, *(_emit_vector(context, builder, *pair) for pair in pairs))

        return _vector_type(left, right), lower

    return apply_operation


def _wrap_llvm_intrinsic(name: str) -> Callable[..., Vector]:
    @_define_vector_intrinsic
    def call_function(typing_context: object, value: NumbaType) -> Lowering:
        def emit(
            context: CodegenContext, builder: Builder, signature: Signature, arguments: list[IrValue]
        ) -> IrValue:
            value_type = ir.FunctionType(VECTOR, [VECTOR])
            declared = cgutils.get_or_insert_function(builder.module, value_type, f"llvm.{name}.v{LANES}f32")
            return builder.call(declared, arguments)

        return _vector_type(_vector_type), emit

    return call_function


@_define_vector_intrinsic
def splat(typing_context: object, value: NumbaType) -> Lowering:
    """`splat(value)` returns a vector with a scalar in every lane.

    Parameters
    ----------
    value : float
    """

    def emit(
        context: CodegenContext, builder: Builder, signature: Signature, arguments: list[IrValue]
    ) -> IrValue:
        return _emit_vector(context, builder, signature.args[0], arguments[0])

    return _vector_type(value), emit


maximum = _define_binary_intrinsic(
    lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b)
)
minimum = _define_binary_intrinsic(
    lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), a, b)
)
absolute = _wrap_llvm_intrinsic("fabs")
sqrt = _wrap_llvm_intrinsic("sqrt")


def _define_operator(symbols: tuple[Callable[..., object], ...], instruction: str) -> None:
    def create_typer(context: object) -> Callable[[NumbaType, NumbaType], NumbaType | None]:
        return lambda a, b: _vector_type if _vector_type in (a, b) else None

    def lower(
        context: CodegenContext, builder: Builder, signature: Signature, arguments: list[IrValue]
    ) -> IrValue:
        pairs = zip(signature.args, arguments, strict=True)
        operands = (_emit_vector(context, builder, *pair) for pair in pairs)
        return getattr(builder, instruction)(*operands, flags=CONTRACT)

    for symbol in symbols:
        type_callable(symbol)(create_typer)
        for operands in (
            (_VectorType, _VectorType),
            (_VectorType, types.Number),
            (types.Number, _VectorType),
        ):
            lower_builtin(symbol, *operands)(lower)


_define_operator((operator.add, operator.iadd), "fadd")
_define_operator((operator.sub, operator.isub), "fsub")
_define_operator((operator.mul, operator.imul), "fmul")
_define_operator((operator.truediv, operator.itruediv), "fdiv")


# Keys: a non-negative float with an integer tag in its lowest bits, so that one comparison orders
# both. They are compared as unsigned integers, which sorts NaN last and ignores flush-to-zero modes.
_WORD_VECTOR = ir.VectorType(ir.IntType(32), LANES)


def _define_key_selection(comparison: str) -> Callable[..., Vector]:
    def emit(builder: Builder, a: IrValue, b: IrValue) -> IrValue:
        a, b = builder.bitcast(a, _WORD_VECTOR), builder.bitcast(b, _WORD_VECTOR)
        return builder.bitcast(builder.select(builder.icmp_unsigned(comparison, a, b), a, b), VECTOR)

    return _define_binary_intrinsic(emit)


min_key = _define_key_selection("<")
max_key = _define_key_selection(">")


@_define_vector_intrinsic
def make_key(typing_context: object, value: NumbaType, mask: NumbaType, tag: NumbaType) -> Lowering:
    """`make_key(value, mask, tag)` returns `value` with the bits of `mask` cleared and those of `tag` set.

    Parameters
    ----------
    value : Vector
        Non-negative distances.
    mask, tag : uint32
    """

    def emit(
        context: CodegenContext, builder: Builder, signature: Signature, arguments: list[IrValue]
    ) -> IrValue:
        mask, tag = (
            builder.bitcast(emit_broadcast(builder, builder.bitcast(word, ir.FloatType())), _WORD_VECTOR)
            for word in arguments[1:]
        )
        kept = builder.and_(builder.bitcast(arguments[0], _WORD_VECTOR), builder.not_(mask))
        return builder.bitcast(builder.or_(kept, tag), VECTOR)

    return _vector_type(_vector_type, types.uint32, types.uint32), emit


# 1 where the first is greater than the second, else 0.
greater = _define_binary_intrinsic(
    lambda builder, a, b: builder.uitofp(builder.fcmp_ordered(">", a, b), VECTOR)
)


@define_void_intrinsic
def prefetch(typing_context: object, array: NumbaType, index: NumbaType) -> Lowering:
    """`prefetch(array, index)` requests an element's cache line. `index` may be out of bounds.

    Parameters
    ----------
    array : ndarray of float32, contiguous
    index : int
        In elements.
    """

    def emit(
        context: CodegenContext, builder: Builder, signature: Signature, arguments: list[IrValue]
    ) -> None:
        address = builder.bitcast(_emit_address(context, builder, signature, arguments), cgutils.voidptr_t)
        value_type = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[cgutils.int32_t] * 3])
        declared = cgutils.get_or_insert_function(builder.module, value_type, "llvm.prefetch.p0")
        builder.call(declared, [address, *map(cgutils.int32_t, (0, 2, 1))])  # to read, into L2, as data

    return (types.void(array, types.intp), emit) if is_float32_array(array) else None

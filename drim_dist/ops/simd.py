"""Explicit float32 vectors for Numba kernels.

They are LLVM's own vector types, which it maps to whatever registers the machine has. `+`, `-`,
`*` and `/` work between vectors, and between a vector and a number. An index is a tuple into a
C-contiguous float32 array. It is not checked, and a vector may run on into the next row.
"""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from numba import extending, njit, types
from numba.core import cgutils
from numba.cpython.unsafe.numbers import trailing_zeros
from numba.extending import lower_builtin, models, register_model, type_callable

LANES = 8
CACHE_LINE = 16
"""In float32 numbers."""

device_function = njit(  # type: ignore[call-overload]
    error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True, _nrt=False
)
"""Compiles a function that only kernels call. It cannot allocate, so it counts no references."""

intrinsic: Callable[..., Any] = extending.intrinsic
"""Untyped, because callers leave out an intrinsic's first parameter."""

lowest_bit: Any = trailing_zeros

_FLOAT, _INT = ir.FloatType(), ir.IntType(32)
_MAY_FUSE = ("contract",)


class Vector(types.Type):
    def __init__(self, width: int) -> None:
        self.width = width
        super().__init__(f"float32x{width}")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, ir.VectorType(_FLOAT, vector.width))


def _shuffle(builder: Any, left: Any, right: Any, lanes: Sequence[int]) -> Any:
    return builder.shuffle_vector(left, right, ir.VectorType(_INT, len(lanes))(list(lanes)))


def _splat(builder: Any, value: Any, width: int) -> Any:
    first = builder.insert_element(ir.VectorType(value.type, 1)(ir.Undefined), value, _INT(0))
    return _shuffle(builder, first, first, [0] * width)


def _operands(context: Any, builder: Any, signature: Any, values: Sequence[Any]) -> list[Any]:
    """The values as vectors as wide as the result."""
    width = signature.return_type.width
    return [
        value
        if isinstance(kind, Vector)
        else _splat(builder, context.cast(builder, value, kind, types.float32), width)
        for kind, value in zip(signature.args, values, strict=True)
    ]


def _define_operator(instruction: str, *functions: Callable) -> None:
    def typer(left: Any, right: Any) -> Vector | None:
        return next((kind for kind in (left, right) if isinstance(kind, Vector)), None)

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        operands = _operands(context, builder, signature, values)
        return getattr(builder, instruction)(*operands, flags=_MAY_FUSE)

    for function in functions:
        type_callable(function)(lambda context: typer)
        for kinds in (Vector, Vector), (Vector, types.Number), (types.Number, Vector):
            lower_builtin(function, *kinds)(lower)


_define_operator("fadd", operator.add, operator.iadd)
_define_operator("fsub", operator.sub, operator.isub)
_define_operator("fmul", operator.mul, operator.imul)
_define_operator("fdiv", operator.truediv)


def _address(context: Any, builder: Any, signature: Any, values: Any, pointee: Any) -> Any:
    """Where the first two arguments, an array and an index, point."""
    array_type, index_type = signature.args[:2]
    array = context.make_array(array_type)(context, builder, values[0])
    kinds: Any = index_type
    if isinstance(index_type, types.BaseTuple):
        places = zip(cgutils.unpack_tuple(builder, values[1]), kinds, strict=True)
    else:
        places = zip([values[1]], [index_type], strict=True)
    offset = context.get_constant(types.intp, 0)
    for size, (place, kind) in zip(cgutils.unpack_tuple(builder, array.shape), places, strict=True):
        place = context.cast(builder, place, kind, types.intp)
        offset = builder.add(builder.mul(offset, size), place)
    return builder.bitcast(builder.gep(array.data, [offset]), pointee.as_pointer())


def _first_lanes(builder: Any, count: Any) -> Any:
    lanes = ir.VectorType(_INT, LANES)(list(range(LANES)))
    return builder.icmp_signed("<", lanes, _splat(builder, builder.trunc(count, _INT), LANES))


def _call(builder: Any, name: str, result: Any, *values: Any) -> Any:
    kind = ir.FunctionType(result, [value.type for value in values])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), values)


def _keep_loop_rolled(builder: Any) -> None:
    """LLVM does not unroll a loop that holds assembly, even none.

    Loops over vectors take a few turns, so unrolling them only adds set-up and compile time.
    """
    builder.asm(ir.FunctionType(ir.VoidType(), []), "", "", [], side_effect=True)


@intrinsic(prefer_literal=True)
def splat(typing: Any, number: Any, width: Any) -> Any:
    """`number` in every lane. `width` is a constant."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _operands(context, builder, signature, values)[0]

    return Vector(width.literal_value)(number, width), lower


@intrinsic(prefer_literal=True)
def load(typing: Any, array: Any, index: Any, width: Any) -> Any:
    """`width` numbers from `index` on. `width` is a constant."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        _keep_loop_rolled(builder)
        vector = context.get_value_type(signature.return_type)
        return builder.load(_address(context, builder, signature, values, vector), align=4)

    return Vector(width.literal_value)(array, index, width), lower


@intrinsic
def item(typing: Any, array: Any, index: Any) -> Any:
    """`array[index]`, without the test for negative indices."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, signature, values, _FLOAT))

    return types.float32(array, index), lower


@intrinsic
def store(typing: Any, array: Any, index: Any, vector: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> None:
        address = _address(context, builder, signature, values, values[2].type)
        builder.store(values[2], address, align=4)

    return types.void(array, index, vector), lower


@intrinsic
def prefetch(typing: Any, array: Any, index: Any) -> Any:
    """Start to bring a line into the cache. The index may lie outside the array."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> None:
        address = _address(context, builder, signature, values, ir.IntType(8))
        for_reading, keep_in_all_levels, is_data = _INT(0), _INT(3), _INT(1)
        hints = for_reading, keep_in_all_levels, is_data
        _call(builder, "llvm.prefetch.p0", ir.VoidType(), address, *hints)

    return types.void(array, index), lower


@intrinsic
def load_first(typing: Any, array: Any, index: Any, count: Any) -> Any:
    """Eight lanes, of which the first `count` are read and the rest are 0."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector = ir.VectorType(_FLOAT, LANES)
        address = _address(context, builder, signature, values, vector)
        arguments = address, _INT(4), _first_lanes(builder, values[2]), vector(None)
        return _call(builder, "llvm.masked.load.v8f32.p0", vector, *arguments)

    return Vector(LANES)(array, index, types.intp), lower


@intrinsic
def store_first(typing: Any, array: Any, index: Any, vector: Any, count: Any) -> Any:
    """Write the first `count` of eight lanes, or all if `count` is more."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> None:
        vector, count = values[2:]
        address = _address(context, builder, signature, values, vector.type)
        # Masked stores are slow on AMD processors, and half a vector is the usual remainder.
        is_whole = builder.icmp_signed(">=", count, count.type(LANES))
        is_half = builder.icmp_signed("==", count, count.type(LANES // 2))
        with builder.if_else(is_whole, likely=True) as (whole, less):
            with whole:
                builder.store(vector, address, align=4)
            with less, builder.if_else(is_half) as (half, other):
                with half:
                    low = _shuffle(builder, vector, vector, range(4))
                    builder.store(low, builder.bitcast(address, low.type.as_pointer()), align=4)
                with other:
                    arguments = vector, address, _INT(4), _first_lanes(builder, count)
                    _call(builder, "llvm.masked.store.v8f32.p0", ir.VoidType(), *arguments)

    return types.void(array, index, vector, types.intp), lower


@intrinsic
def keep_first(typing: Any, vector: Any, count: Any, fill: Any) -> Any:
    """The first `count` of eight lanes, then `fill`."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector, count, fill = values
        return builder.select(_first_lanes(builder, count), vector, _splat(builder, fill, LANES))

    return vector(vector, types.intp, types.float32), lower


def _lanewise(build: Callable[..., Any]) -> Callable[..., Any]:
    """The lowering of a function of vectors that gives a vector."""
    return lambda context, builder, signature, values: build(builder, *values)


def _maximum(builder: Any, left: Any, right: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", left, right), left, right)


def _add(builder: Any, left: Any, right: Any) -> Any:
    return builder.fadd(left, right)


def _fold(builder: Any, combine: Callable[..., Any], vector: Any, size: int) -> Any:
    """Combine each run of `size` lanes, and leave the result in all of them."""
    while size := size // 2:
        partners = [lane ^ size for lane in range(vector.type.count)]
        vector = combine(builder, vector, _shuffle(builder, vector, vector, partners))
    return vector


@intrinsic
def maximum(typing: Any, left: Any, right: Any) -> Any:
    return left(left, right), _lanewise(_maximum)


@intrinsic
def where_positive(typing: Any, test: Any, vector: Any) -> Any:
    """`vector` in the lanes where `test` is above 0, and 0 in the rest."""

    def build(builder: Any, x: Any, y: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", x, _full(x, 0)), y, _full(x, 0))

    return vector(test, vector), _lanewise(build)


@intrinsic
def at_least(typing: Any, left: Any, right: Any) -> Any:
    """A bit for each lane."""

    def build(builder: Any, x: Any, y: Any) -> Any:
        bits = builder.bitcast(builder.fcmp_ordered(">=", x, y), ir.IntType(left.width))
        return builder.zext(bits, _INT)

    return types.uint32(left, right), _lanewise(build)


@intrinsic(prefer_literal=True)
def run_maxima(typing: Any, vector: Any, size: Any) -> Any:
    """In each lane, the largest of its run of `size` lanes. `size` is a constant."""
    length = size.literal_value
    return vector(vector, size), _lanewise(lambda b, x, _: _fold(b, _maximum, x, length))


@intrinsic(prefer_literal=True)
def run_sums(typing: Any, vector: Any, size: Any) -> Any:
    """In each lane, the sum of its run of `size` lanes. `size` is a constant."""
    length = size.literal_value
    return vector(vector, size), _lanewise(lambda b, x, _: _fold(b, _add, x, length))


@intrinsic
def total(typing: Any, vector: Any) -> Any:
    """The sum of the lanes, whose number is a power of two."""

    def build(builder: Any, value: Any) -> Any:
        return builder.extract_element(_fold(builder, _add, value, vector.width), _INT(0))

    return types.float32(vector), _lanewise(build)


@intrinsic
def totals(typing: Any, vectors: Any) -> Any:
    """Lane `j` is the sum of the lanes of `vectors[j]`, a tuple of eight vectors of eight."""

    def merge(builder: Any, left: Any, right: Any, lanes: list[int], step: int) -> Any:
        partners = [lane + step for lane in lanes]
        return builder.fadd(*(_shuffle(builder, left, right, each) for each in (lanes, partners)))

    def build(builder: Any, values: Any) -> Any:
        level = cgutils.unpack_tuple(builder, values)
        # Adding neighbouring lanes would become x86's horizontal add, which is slower.
        for lanes, step in (
            ([0, 8, 1, 9, 4, 12, 5, 13], 2),
            ([0, 1, 8, 9, 4, 5, 12, 13], 2),
            ([0, 1, 2, 3, 8, 9, 10, 11], 4),
        ):
            level = [
                merge(builder, level[j], level[j + 1], lanes, step) for j in range(0, len(level), 2)
            ]
        return level[0]

    return Vector(LANES)(vectors), _lanewise(build)


def _full(like: Any, number: float) -> Any:
    return like.type([number] * like.type.count)


def _polynomial(builder: Any, x: Any, coefficients: Sequence[float]) -> Any:
    """Horner's rule, from the highest power down."""
    result = _full(x, coefficients[0])
    for coefficient in coefficients[1:]:
        product = builder.fmul(result, x, flags=_MAY_FUSE)
        result = builder.fadd(product, _full(x, coefficient), flags=_MAY_FUSE)
    return result


@intrinsic
def sqrt(typing: Any, vector: Any) -> Any:
    name = f"llvm.sqrt.v{vector.width}f32"
    return vector(vector), _lanewise(lambda builder, x: _call(builder, name, x.type, x))


@intrinsic
def exp(typing: Any, vector: Any) -> Any:
    """`e^x` for `x` up to 88. It is 0 below -60, which keeps slow denormals out of later sums."""

    def build(builder: Any, x: Any) -> Any:
        # e^x = 2^n 2^f. Adding the shift rounds to a whole n, and leaves n + 127 in the low bits.
        shift = _full(x, 1.5 * 2**23 + 127)
        power = builder.fmul(x, _full(x, math.log2(math.e)))
        shifted = builder.fadd(power, shift)
        fraction = builder.fsub(power, builder.fsub(shifted, shift))
        bits = builder.bitcast(shifted, ir.VectorType(_INT, vector.width))
        scale = builder.bitcast(builder.shl(bits, _full(bits, 23)), x.type)
        series = [math.log(2) ** n / math.factorial(n) for n in range(6, -1, -1)]
        result = builder.fmul(_polynomial(builder, fraction, series), scale)
        return builder.select(builder.fcmp_ordered("<", x, _full(x, -60)), _full(x, 0), result)

    return vector(vector), _lanewise(build)


@intrinsic
def log(typing: Any, vector: Any) -> Any:
    """The natural logarithm of positive, normal numbers."""

    def build(builder: Any, x: Any) -> Any:
        # x = 2^n m with m between √½ and √2, and log m = 2 atanh((m - 1) / (m + 1)).
        bits = builder.bitcast(x, ir.VectorType(_INT, vector.width))
        root_half = 0x3F3504F3
        n = builder.ashr(builder.sub(bits, _full(bits, root_half)), _full(bits, 23))
        m = builder.bitcast(builder.sub(bits, builder.shl(n, _full(bits, 23))), x.type)
        s = builder.fdiv(builder.fsub(m, _full(x, 1)), builder.fadd(m, _full(x, 1)))
        series = _polynomial(builder, builder.fmul(s, s), [2 / 7, 2 / 5, 2 / 3, 2])
        whole = builder.fmul(builder.sitofp(n, x.type), _full(x, math.log(2)))
        return builder.fadd(whole, builder.fmul(s, series))

    return vector(vector), _lanewise(build)

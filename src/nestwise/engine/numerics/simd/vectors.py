"""A number type for kernels that holds several floats, its lanes, and computes on all of them at once.

The problems here come as many small ones of one kind: starts, clusters, chains. Code that is written for one of them
runs on a vector of them at nearly the same cost. There are arithmetic, ``<``, ``>``, ``!=``, ``abs``, ``min``, ``max``
and ``math``'s ``sqrt``, ``exp`` and ``log``, and a float stands for itself in every lane. ``where`` replaces ``if``.
Unlike those of floats, ``exp`` is clamped to the finite positive numbers, and ``log(0)`` is NaN.
"""

import math
import operator
from collections.abc import Callable
from functools import cache, reduce
from typing import Any, TypeAlias

import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.core.typeconv import Conversion
from numba.extending import lower_builtin, lower_cast, models, register_model, type_callable

Lanes = Any  # a vector, or an array of vectors
Builder: TypeAlias = ir.IRBuilder
intrinsic: Any = extending.intrinsic  # its own annotation keeps the first argument, which callers do not pass

WIDTH = 8
LEAST, MOST = -300.0, 700.0  # exp is flat beyond these. The floor keeps products out of the denormals.


class Vector(types.Type):
    def __init__(self, width: int, truths: bool = False) -> None:
        self.width = width
        self.truths = truths
        super().__init__(f"{'bool' if truths else 'float'}x{width}")

    def unify(self, context: Any, other: Any) -> Any:
        return self if self.can_convert_from(context, other) else None

    def can_convert_from(self, context: Any, other: Any) -> Any:
        return Conversion.safe if isinstance(other, types.Number) and not self.truths else None


@register_model(Vector)
class _Model(models.PrimitiveModel):
    """In an array, a vector is wrapped in a packed record, so that it may lie at any address."""

    def __init__(self, manager: Any, kind: Vector) -> None:
        super().__init__(manager, kind, ir.VectorType(ir.IntType(1) if kind.truths else ir.DoubleType(), kind.width))

    def get_data_type(self) -> ir.Type:
        return ir.LiteralStructType([self.be_type], packed=True)

    def as_data(self, builder: Builder, value: ir.Value) -> ir.Value:
        return builder.insert_value(self.get_data_type()(ir.Undefined), value, 0)

    def from_data(self, builder: Builder, value: ir.Value) -> ir.Value:
        return builder.extract_value(value, 0)


def assemble(builder: Builder, values: list[ir.Value]) -> ir.Value:
    vector = ir.VectorType(ir.DoubleType(), len(values))(ir.Undefined)
    for position, value in enumerate(values):
        vector = builder.insert_element(vector, value, cgutils.int32_t(position))
    return vector


@lower_cast(types.Number, Vector)
def _broadcast(context: Any, builder: Builder, source: Any, target: Vector, value: ir.Value) -> ir.Value:
    return assemble(builder, [context.cast(builder, value, source, types.float64)] * target.width)


def _define(functions: list[Any], arity: int, emit: Callable[..., ir.Value], compares: bool = False) -> None:
    def typer(*given: Any) -> Any:
        vectors = [kind for kind in given if isinstance(kind, Vector)]
        if not vectors or not all(isinstance(kind, Vector | types.Number) for kind in given):
            return None
        return Vector(vectors[0].width, compares or vectors[0].truths)(*[vectors[0]] * arity)

    def lower(context: Any, builder: Builder, signature: Any, arguments: Any) -> ir.Value:
        builder.function.attributes.add("optsize")  # unrolling the short loops around vectors costs more than it saves
        return emit(builder, *arguments)

    fixed = (lambda a: typer(a)) if arity == 1 else (lambda a, b: typer(a, b))
    for function in functions:
        type_callable(function)(lambda context: fixed)
        lower_builtin(function, *[Vector] * arity)(lower)


def _call(builder: Builder, name: str, *arguments: ir.Value) -> ir.Value:
    kind = arguments[0].type
    signature = ir.FunctionType(kind, [kind] * len(arguments))
    function = cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}.v{kind.count}f64")
    return builder.call(function, arguments)


def _extreme(builder: Builder, comparison: str, a: ir.Value, b: ir.Value) -> ir.Value:
    """As Python's ``min`` and ``max``, it keeps a NaN that comes first."""
    return builder.select(builder.fcmp_ordered(comparison, b, a), b, a)


@cache
def _series(function: Callable[[Any], Any], degree: int, low: float, high: float) -> list[float]:
    """The coefficients, highest first, of a polynomial that is close to the function throughout an interval."""
    fitted = np.polynomial.Chebyshev.interpolate(function, degree, (low, high))
    return fitted.convert(kind=np.polynomial.Polynomial).coef[::-1].tolist()


def _polynomial(builder: Builder, x: ir.Value, coefficients: list[float]) -> ir.Value:
    return reduce(lambda total, c: _call(builder, "fmuladd", total, x, c), map(x.type, coefficients))


def _expm1_over(x: Any) -> Any:
    return np.expm1(x) / x


def _atanh_over(square: Any) -> Any:
    return 2 * np.arctanh(np.sqrt(square)) / np.sqrt(square)


def _exp(builder: Builder, x: ir.Value) -> ir.Value:
    """2ⁿ exp r, to 12 digits. Adding 1.5 × 2⁵² rounds to the whole number n, and leaves it in the lowest bits."""
    number = x.type
    whole = ir.VectorType(ir.IntType(64), x.type.count)
    x = _extreme(builder, "<", _extreme(builder, ">", x, number(LEAST)), number(MOST))
    shifted = _call(builder, "fmuladd", x, number(1 / math.log(2)), number(1.5 * 2**52))
    twos = _call(builder, "fmuladd", shifted, number(1.0), number(-1.5 * 2**52))  # a plain difference may be cancelled
    rest = _call(builder, "fmuladd", twos, number(-math.log(2)), x)
    series = _series(_expm1_over, 7, -0.3466, 0.3466)  # |r| is at most half of log 2
    near = _polynomial(builder, rest, [*series, 1.0])
    exponent = builder.shl(builder.bitcast(shifted, whole), whole(52))
    return builder.bitcast(builder.add(builder.bitcast(near, whole), exponent), number)


def _log(builder: Builder, x: ir.Value) -> ir.Value:
    """n log 2 + log m, for m between √½ and √2, to 13 digits. It is NaN unless x is positive and finite."""
    number = x.type
    whole = ir.VectorType(ir.IntType(64), x.type.count)
    short = ir.VectorType(ir.IntType(32), x.type.count)
    bits = builder.bitcast(x, whole)
    twos = builder.ashr(builder.sub(bits, whole(int(np.sqrt(0.5).view(np.int64)))), whole(52))
    mantissa = builder.bitcast(builder.sub(bits, builder.shl(twos, whole(52))), number)
    z = builder.fdiv(builder.fsub(mantissa, number(1.0)), builder.fadd(mantissa, number(1.0)))
    series = _series(_atanh_over, 5, 0.0, 0.0295)  # log m = 2 atanh z, and z² is greatest at m = √2
    near = builder.fmul(z, _polynomial(builder, builder.fmul(z, z), series))
    found = _call(builder, "fmuladd", builder.sitofp(builder.trunc(twos, short), number), number(math.log(2)), near)
    regular = builder.icmp_unsigned("<", builder.sub(bits, whole(1)), whole((2047 << 52) - 1))
    return builder.select(regular, found, number(math.nan))


_define([operator.add, operator.iadd], 2, Builder.fadd)
_define([operator.sub, operator.isub], 2, Builder.fsub)
_define([operator.mul, operator.imul], 2, Builder.fmul)
_define([operator.truediv, operator.itruediv], 2, Builder.fdiv)
_define([operator.neg], 1, Builder.fneg)
_define([operator.and_, operator.iand], 2, Builder.and_)
_define([operator.or_], 2, Builder.or_)
_define([operator.invert], 1, Builder.not_)
_define([operator.lt], 2, lambda builder, a, b: builder.fcmp_ordered("<", a, b), compares=True)
_define([operator.gt], 2, lambda builder, a, b: builder.fcmp_ordered(">", a, b), compares=True)
_define([operator.ne], 2, lambda builder, a, b: builder.fcmp_unordered("!=", a, b), compares=True)
_define([min], 2, lambda builder, a, b: _extreme(builder, "<", a, b))
_define([max], 2, lambda builder, a, b: _extreme(builder, ">", a, b))
_define([abs], 1, lambda builder, x: _call(builder, "fabs", x))
_define([math.sqrt], 1, lambda builder, x: _call(builder, "sqrt", x))
_define([math.exp], 1, _exp)
_define([math.log], 1, _log)


@intrinsic
def where(_: Any, condition: Any, chosen: Any, otherwise: Any) -> Any:
    kind = Vector(condition.width) if isinstance(condition, Vector) else types.float64
    return kind(condition, kind, kind), lambda context, builder, signature, arguments: builder.select(*arguments)


@intrinsic
def filled(_: Any, value: Any) -> Any:
    """A number in all of ``WIDTH`` lanes."""
    return Vector(WIDTH)(Vector(WIDTH)), lambda context, builder, signature, arguments: arguments[0]


@intrinsic
def anywhere(_: Any, condition: Any) -> Any:
    def generate(context: Any, builder: Builder, signature: Any, arguments: Any) -> ir.Value:
        bits = ir.IntType(condition.width)
        return builder.icmp_unsigned("!=", builder.bitcast(arguments[0], bits), bits(0))

    return (types.boolean(condition), generate) if isinstance(condition, Vector) else None


@intrinsic
def lane(_: Any, vector: Any, position: Any) -> Any:
    def generate(context: Any, builder: Builder, signature: Any, arguments: Any) -> ir.Value:
        return builder.extract_element(*arguments)

    return (types.float64(vector, types.intp), generate) if isinstance(vector, Vector) else None


@intrinsic
def width(_: Any, value: Any) -> Any:
    """A float has one lane."""
    return types.intp(value), lambda *_: cgutils.intp_t(getattr(value, "width", 1))


@intrinsic
def with_lane(_: Any, value: Any, position: Any, number: Any) -> Any:
    """``value``, with one lane changed."""

    def generate(context: Any, builder: Builder, signature: Any, arguments: Any) -> ir.Value:
        old, at, new = arguments
        return builder.insert_element(old, new, at) if isinstance(value, Vector) else new

    return value(value, types.intp, types.float64), generate


@intrinsic
def across(_: Any, vector: Any) -> Any:
    """The sum of the lanes, in every lane."""

    def generate(context: Any, builder: Builder, signature: Any, arguments: Any) -> ir.Value:
        total = arguments[0]
        order = ir.VectorType(cgutils.int32_t, vector.width)
        for bit in reversed(range(vector.width.bit_length() - 1)):
            partners = order([position ^ 1 << bit for position in range(vector.width)])
            total = builder.fadd(total, builder.shuffle_vector(total, total, partners))
        return total

    return (vector(vector), generate) if isinstance(vector, Vector) else None

"""Arithmetic, comparisons, logic and casts."""

from __future__ import annotations

from functools import reduce

from tensorweld.frontends.common.operands import as_float, as_scalar, choose
from tensorweld.frontends.onnx.table import OPERATORS, Translation, operator
from tensorweld.frontends.onnx.tensors import dtype_of
from tensorweld.ir.dtypes import Category, bool_, float64, int64, is_a
from tensorweld.ir.graph.nodes import Op, Value
from tensorweld.library import promotion
from tensorweld.library.elementwise import extremes
from tensorweld.library.elementwise.powers import truncated_power
from tensorweld.library.elementwise.rounding import c_quotient
from tensorweld.ops import arithmetic, logic, transcendental
from tensorweld.ops.bits import float_bits
from tensorweld.ops.creation import full_like, uniform_value
from tensorweld.ops.elementwise import astype, select, widened
from tensorweld.support.errors import DTypeError, UnsupportedError

_SAME_NAME = "Acos Acosh Asin Asinh Atanh Cos Cosh Exp Expm1 Log1p Sin Sinh Sqrt Tan Tanh"
_SINGLE_OPS: dict[str, Op] = {
    **{name: getattr(transcendental, name.lower()) for name in _SAME_NAME.split()},
    "Abs": arithmetic.absolute,
    "Add": arithmetic.add,
    "And": logic.bitwise_and,
    "BitwiseAnd": logic.bitwise_and,
    "BitwiseNot": logic.bitwise_not,
    "BitwiseOr": logic.bitwise_or,
    "BitwiseXor": logic.bitwise_xor,
    "Ceil": arithmetic.ceil,
    "Equal": logic.equal,
    "Floor": arithmetic.floor,
    "IsNaN": logic.isnan,
    "Less": logic.less,
    "LessOrEqual": logic.less_equal,
    "Mul": arithmetic.multiply,
    "Neg": arithmetic.negative,
    "Not": logic.bitwise_not,
    "Or": logic.bitwise_or,
    "Round": arithmetic.rint,
    "Sign": arithmetic.sign,
    "Sub": arithmetic.subtract,
    "Where": select,
    "Xor": logic.bitwise_xor,
}


def _single_op(op: Op) -> Translation:
    return lambda *inputs: promotion.call(op, [promotion.Operand(x) for x in inputs], promotion.same_dtype)


OPERATORS.update({name: _single_op(op) for name, op in _SINGLE_OPS.items()})
OPERATORS.update(
    Erf=lambda x: astype(transcendental.erf(as_float(x)), x.dtype),
    Greater=lambda a, b: a > b,
    GreaterOrEqual=lambda a, b: a >= b,
    Identity=lambda x: x,
    Max=lambda *inputs: reduce(arithmetic.maximum, inputs),
    Mean=lambda *inputs: astype(_total(*inputs) / len(inputs), inputs[0].dtype),
    Min=lambda *inputs: reduce(arithmetic.minimum, inputs),
    Mod=lambda a, b, *, fmod: arithmetic.fmod(a, b) if fmod else arithmetic.remainder(a, b),
    Reciprocal=lambda x: 1 / x,
    Sum=lambda *inputs: astype(_total(*inputs), inputs[0].dtype),
)


def _total(*inputs: Value) -> Value:
    return reduce(arithmetic.add, map(widened, inputs))


@operator("Div")
def divide(a: Value, b: Value) -> Value:
    return c_quotient(a, b)


@operator("Pow")
def power(base: Value, exponent: Value) -> Value:
    """The result has the base's dtype, whatever the exponent's is."""
    if is_a(base.dtype, Category.INTEGER) and is_a(exponent.dtype, Category.INTEGER):
        return astype(truncated_power(astype(base, int64), astype(exponent, int64)), base.dtype)
    known = uniform_value(exponent)
    is_exact_in_any_float = known is not None and abs(float(known)) <= 64 and float(known) * 2 % 1 == 0
    keeps_dtype = is_a(base.dtype, Category.FLOAT) and (exponent.dtype == base.dtype or is_exact_in_any_float)
    working = base.dtype if keeps_dtype else float64
    return astype(transcendental.power(astype(base, working), astype(exponent, working)), base.dtype)


@operator("Clip")
def clip(x: Value, min: Value | float | None = None, max: Value | float | None = None) -> Value:
    return extremes.clip(x, *(as_scalar(each) if isinstance(each, Value) else each for each in (min, max)))


@operator("IsInf")
def is_infinite(x: Value, *, detect_negative: int, detect_positive: int) -> Value:
    wanted = select(x < 0, full_like(x, detect_negative != 0, bool_), detect_positive != 0)
    return logic.isinf(x) & wanted


@operator("BitCast")
def bit_cast(x: Value, *, to: int) -> Value:
    dtype = dtype_of(to, "the result")
    if dtype.itemsize != x.dtype.itemsize:
        raise DTypeError(f"expected an element type as wide as {x.dtype}, got {dtype}")
    if dtype == x.dtype:
        return x
    if not is_a(dtype, Category.INTEGER) or is_a(x.dtype, Category.COMPLEX):
        raise UnsupportedError(f"a bit cast from {x.dtype} to {dtype} is not supported, but only one to integers")
    return astype(float_bits(x) if is_a(x.dtype, Category.FLOAT) else x, dtype)


@operator("BitShift")
def shift(x: Value, count: Value, *, direction: str) -> Value:
    return choose("direction", direction, {"LEFT": logic.left_shift, "RIGHT": logic.right_shift})(x, count)

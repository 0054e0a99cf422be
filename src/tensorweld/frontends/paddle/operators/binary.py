"""Elementwise ops of two tensors, which promote, and of a tensor and a number."""

from __future__ import annotations

from collections.abc import Callable

from tensorweld.frontends.paddle.arguments import Scalar
from tensorweld.frontends.paddle.old_names import old
from tensorweld.frontends.paddle.promotion import paddle_promotion
from tensorweld.frontends.paddle.table import operator
from tensorweld.ir.dtypes import Category, bool_, float32, is_a
from tensorweld.ir.graph.nodes import Value
from tensorweld.library.elementwise.extremes import passing_over_nan
from tensorweld.library.elementwise.rounding import c_quotient, truncated_quotient
from tensorweld.library.promotion import Operand, transfer
from tensorweld.ops import arithmetic, logic, sparse, transcendental, views
from tensorweld.ops.elementwise import astype, select, widened
from tensorweld.support.errors import ShapeError


def aligned(x: Value, y: Value, axis: int) -> tuple[Value, Value]:
    """In the legacy format, the operand of lower rank starts at `axis` of the other, unless that is -1."""
    rank = max(x.rank, y.rank)

    def padded(operand: Value) -> Value:
        if axis == -1 or operand.rank in (0, rank):
            return operand
        after = rank - axis - operand.rank
        if axis < 0 or any(size != 1 for size in operand.shape[rank - axis :]):
            raise ShapeError(f"cannot align shapes {x.shape} and {y.shape} at axis {axis}")
        return views.reshape(operand, shape=operand.shape[: rank - axis] + (1,) * after)

    return padded(x), padded(y)


def promoted(*operands: Value) -> list[Value]:
    return transfer(arithmetic.add, list(map(Operand, operands)), paddle_promotion)


def _define(name: str, combine: Callable[[Value, Value], Value]) -> None:
    @operator(name)
    def translate(x: Value, y: Value, *, axis: int = -1) -> Value:
        x, y = promoted(x, y)
        return combine(*aligned(x, y, axis))


def _define_logical(name: str, combine: Callable[[Value, Value], Value]) -> None:
    @operator(name)
    def translate(x: Value, y: Value) -> Value:
        return combine(astype(x, bool_), astype(y, bool_))


def _in_floats(combine: Callable[[Value, Value], Value]) -> Callable[[Value, Value], Value]:
    return lambda x, y: combine(
        *(astype(each, float32) if is_a(each.dtype, Category.BITS) else each for each in (x, y))
    )


_BINARY: dict[str, Callable[[Value, Value], Value]] = {
    "add": arithmetic.add,
    "subtract": arithmetic.subtract,
    "multiply": arithmetic.multiply,
    "divide": _in_floats(arithmetic.divide),
    "elementwise_div": c_quotient,
    "trunc_divide": truncated_quotient,
    "floor_divide": arithmetic.floor_divide,
    "remainder": arithmetic.remainder,
    "elementwise_pow": transcendental.power,
    "maximum": arithmetic.maximum,
    "minimum": arithmetic.minimum,
    "fmax": passing_over_nan(arithmetic.maximum),
    "fmin": passing_over_nan(arithmetic.minimum),
    "heaviside": lambda x, y: select(logic.equal(x, 0), y, astype(x > 0, x.dtype)),
    "atan2": transcendental.atan2,
    "copysign": arithmetic.copysign,
    "nextafter": arithmetic.nextafter,
    "equal": logic.equal,
    "not_equal": logic.not_equal,
    "less_than": logic.less,
    "less_equal": logic.less_equal,
    "greater_than": lambda x, y: x > y,
    "greater_equal": lambda x, y: x >= y,
    "bitwise_and": logic.bitwise_and,
    "bitwise_or": logic.bitwise_or,
    "bitwise_xor": logic.bitwise_xor,
}
for _name, _combine in _BINARY.items():
    _define(_name, _combine)
for _name in ("and", "or", "xor"):
    _define_logical(f"logical_{_name}", _BINARY[f"bitwise_{_name}"])


@operator("logical_not")
def logical_not(x: Value) -> Value:
    return ~astype(x, bool_)


@operator("where", overwrites=1)
def where(condition: Value, x: Value, y: Value) -> Value:
    return select(condition, *promoted(x, y))


@operator("scale")
def scaled(x: Value, scale: Scalar, *, bias: Scalar, bias_after_scale: bool = True) -> Value:
    """Both numbers take the tensor's dtype, so those of an integer tensor lose their fractions."""
    if sparse.is_sparse(x):
        rows, values = sparse.parts(x)
        return sparse.row_sparse(
            rows, scaled(values, scale, bias=bias, bias_after_scale=bias_after_scale), height=x.shape[0]
        )
    result = widened(x)
    steps = [(arithmetic.multiply, scale, 1), (arithmetic.add, bias, 0)]
    for combine, number, neutral in steps if bias_after_scale else steps[::-1]:
        result = result if number.known == neutral else combine(result, number.to(result.dtype))
    return astype(result, x.dtype)


@operator("increment")
def increment(x: Value, *, value: Scalar) -> Value:
    return x + value.to(x.dtype)


for _old, _new in {"add": "add", "sub": "subtract", "mul": "multiply", "mod": "remainder"}.items():
    old(f"elementwise_{_old}", _new)
for _old, _new in {
    "max": "maximum",
    "min": "minimum",
    "fmax": "fmax",
    "fmin": "fmin",
    "heaviside": "heaviside",
}.items():
    old(f"elementwise_{_old}", _new)
old("elementwise_floordiv", "floor_divide")
old("atan2", x="X1", y="X2")
old("increment", value="step")

"""Elementwise ops. Tracing has already applied PyTorch's promotion, so they compute in the dtype of their result."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Any

import torch
from torch.fx import Node

from tensorweld.frontends.common.operands import choose
from tensorweld.frontends.torch.gradients import pulled_back
from tensorweld.frontends.torch.nodes import example_of
from tensorweld.frontends.torch.table import Context, Number, as_value, operator
from tensorweld.frontends.torch.tensors import dtype_of
from tensorweld.ir.dtypes import Category, DType, bool_, float32, float64, is_a, is_narrow
from tensorweld.ir.graph.nodes import Value
from tensorweld.library.elementwise import rounding
from tensorweld.library.elementwise.complex_parts import as_pairs, from_pairs, on_each_part
from tensorweld.library.elementwise.extremes import clip, passing_over_nan
from tensorweld.library.elementwise.powers import quick_power, truncated_power
from tensorweld.library.elementwise.rounding import truncated_quotient
from tensorweld.library.elementwise.scaling import scaled
from tensorweld.library.networks import activations
from tensorweld.library.special import gamma, normal
from tensorweld.ops import arithmetic, logic, nn, sparse, transcendental, views
from tensorweld.ops.checks import check_divisor
from tensorweld.ops.creation import uniform_value
from tensorweld.ops.elementwise import astype, conjugate, select, widened
from tensorweld.support.errors import UnsupportedError

_Formula = Callable[..., Value]
_FLAGS = (str, type(None))  # Arguments that are no operands.


def in_dtype(item: Number, dtype: DType) -> Value:
    """As PyTorch reads an operand: narrow floats are computed in float32, and a scalar is not rounded to them first."""
    if isinstance(item, Value) and item.rank:
        return widened(astype(item, dtype))
    return as_value(item, float32 if is_narrow(dtype) else dtype)


def _result_dtype(context: Context) -> DType:
    return dtype_of(context.example.dtype)


def common_dtype(context: Context) -> DType:
    """That in which a comparison is made."""
    kinds = {torch.SymInt: 0, torch.SymFloat: 0.0, torch.SymBool: False}
    examples = (example_of(each) if isinstance(each, Node) else each for each in context.node.args[:2])
    return dtype_of(torch.result_type(*(kinds.get(type(each), each) for each in examples)))


def pointwise(*names: str, dtype: Callable[[Context], DType] = _result_dtype) -> Callable[[_Formula], _Formula]:
    """The formula gets each tensor and number as a value of one dtype."""

    def register(formula: _Formula) -> _Formula:
        @wraps(formula)
        def translate(context: Context, **given: Any) -> Value:
            chosen = dtype(context)
            return formula(**{k: v if isinstance(v, _FLAGS) else in_dtype(v, chosen) for k, v in given.items()})

        own = inspect.signature(formula)
        extra = inspect.Parameter("context", inspect.Parameter.KEYWORD_ONLY)
        vars(translate)["__signature__"] = own.replace(parameters=[*own.parameters.values(), extra])
        operator(*names)(translate)
        return formula

    return register


def _unary(formula: _Formula) -> _Formula:
    return lambda x: formula(x)


def _binary(formula: _Formula) -> _Formula:
    return lambda x, other: formula(x, other)


def _dividing(formula: _Formula) -> _Formula:
    """An integer divisor of zero is an error, where any element is divided by it."""

    def checked(x: Value, other: Value) -> Value:
        if is_a(other.dtype, Category.INTEGER) and not uniform_value(other):
            x, other = views.broadcast_together(x, other)
            other = check_divisor(other)
        return formula(x, other)

    return checked


def _unless_whole(rounding: _Formula) -> _Formula:
    return lambda x: x if is_a(x.dtype, Category.BITS) else on_each_part(x, rounding)


def _sign(x: Value) -> Value:
    return x if x.dtype == bool_ else astype(x > 0, x.dtype) - astype(x < 0, x.dtype)


_TRANSCENDENTAL = (
    "acos acosh asin asinh atan atanh cos cosh erf exp exp2 expm1 log log10 log1p log2 rsqrt sin sinh sqrt tan tanh"
)
_UNARY: dict[str, _Formula] = {
    **{name: getattr(transcendental, name) for name in _TRANSCENDENTAL.split()},
    **{name: _unless_whole(getattr(arithmetic, name)) for name in ("ceil", "floor", "trunc")},
    "bitwise_not": logic.bitwise_not,
    "conj_physical": conjugate,
    "_conj_physical": conjugate,
    "digamma": gamma.digamma,
    "erfc": transcendental.erfc,
    "erfinv": normal.inverse_erf,
    "lgamma": gamma.log_gamma,
    "neg": arithmetic.negative,
    "reciprocal": lambda x: 1 / x,
    "relu": lambda x: arithmetic.maximum(x, 0),
    "round.default": _unless_whole(arithmetic.rint),
    "sigmoid": lambda x: nn.sigmoid(x) if is_a(x.dtype, Category.FLOAT) else 1 / (1 + transcendental.exp(-x)),
    "sign": _sign,
    "silu": nn.silu,
    "hardswish": activations.hard_swish,
}
_BINARY: dict[str, _Formula] = {
    **{name: getattr(arithmetic, name) for name in ("copysign", "hypot", "maximum", "minimum")},
    **{name: _dividing(getattr(arithmetic, name)) for name in ("floor_divide", "fmod", "remainder")},
    **{f"bitwise_{name}": getattr(logic, f"bitwise_{name}") for name in ("and", "or", "xor")},
    **dict.fromkeys(["bitwise_left_shift", "__lshift__"], logic.left_shift),
    **dict.fromkeys(["bitwise_right_shift", "__rshift__"], logic.right_shift),
    "atan2": transcendental.atan2,
    "fmax": passing_over_nan(arithmetic.maximum),
    "fmin": passing_over_nan(arithmetic.minimum),
    "mul": arithmetic.multiply,
}
_COMPARISONS: dict[str, _Formula] = {
    "eq": logic.equal,
    "ne": logic.not_equal,
    "lt": logic.less,
    "le": logic.less_equal,
    "gt": lambda x, other: x > other,
    "ge": lambda x, other: x >= other,
}
# These look at their operand in its own dtype.
_INSPECTING: dict[str, _Formula] = {
    "abs": lambda x: x if x.dtype == bool_ else abs(x),
    "angle": lambda x: transcendental.angle(x if is_a(x.dtype, Category.INEXACT) else astype(x, float32)),
    "isinf": logic.isinf,
    "isnan": logic.isnan,
    "logical_not": lambda x: ~astype(x, bool_),
    "signbit": lambda x: arithmetic.signbit(x) if is_a(x.dtype, Category.FLOAT) else astype(x, float64) < 0,
}


def _comparison(compare: _Formula) -> Callable[..., Value]:
    def translate(x: Number, other: Number, context: Context) -> Value:
        return compare(*(as_value(each, common_dtype(context)) for each in (x, other)))

    return translate


for _name, _formula in _UNARY.items():
    pointwise(_name)(_unary(_formula))
for _name, _formula in _BINARY.items():
    pointwise(_name)(_binary(_formula))
for _name, _formula in _COMPARISONS.items():
    operator(_name)(_comparison(_formula))
for _name, _formula in _INSPECTING.items():
    operator(_name)(_unary(_formula))
for _name in ("and", "or", "xor"):
    pointwise(f"logical_{_name}", dtype=lambda _: bool_)(_binary(_BINARY[f"bitwise_{_name}"]))


@operator("add", takes_sparse=True)
def add(x: Number, other: Number, alpha: Number, dtype: DType) -> Value:
    if any(isinstance(each, Value) and sparse.is_sparse(each) for each in (x, other)):
        if alpha != 1 or not all(isinstance(each, Value) and each.dtype == dtype for each in (x, other)):
            raise UnsupportedError("it scales or casts a sparse tensor")
        return sparse.add_n(x, other)
    x, other, alpha = (in_dtype(each, dtype) for each in (x, other, alpha))
    return x + scaled(other, alpha)


@pointwise("sub")
def subtract(x: Value, other: Value, alpha: Value) -> Value:
    return x - scaled(other, alpha)


@pointwise("rsub")
def subtract_from(x: Value, other: Value, alpha: Value) -> Value:
    return other - scaled(x, alpha)


@pointwise("div", "true_divide")
def divide(x: Value, other: Value, rounding_mode: str | None = None) -> Value:
    if rounding_mode is None:
        return x / other
    quotients: dict[str, _Formula] = {
        "floor": arithmetic.floor_divide,
        "trunc": truncated_quotient,
    }
    return _dividing(choose("rounding_mode", rounding_mode, quotients))(x, other)


@pointwise("pow")
def power(x: Value, exponent: Value) -> Value:
    return truncated_power(x, exponent) if is_a(x.dtype, Category.INTEGER) else quick_power(x, exponent)


@pointwise("clamp", "clamp_min", "clamp_max")
def clamp(x: Value, min: Value | None = None, max: Value | None = None) -> Value:
    return clip(x, min, max)


@pointwise("hardtanh")
def hard_tanh(x: Value, min_val: Value, max_val: Value) -> Value:
    return clip(x, min_val, max_val)


@pointwise("leaky_relu")
def leaky_relu(x: Value, negative_slope: Value) -> Value:
    return activations.leaky_relu(x, negative_slope)


@pointwise("elu")
def elu(x: Value, alpha: Value, scale: Value, input_scale: Value) -> Value:
    return activations.selu(x, alpha, scale, input_scale)


@pointwise("gelu")
def gelu(x: Value, approximate: str) -> Value:
    return choose("approximate", approximate, activations.GELUS)(x)


@pointwise("gelu_backward")
def gelu_gradient(grad_output: Value, x: Value, approximate: str) -> Value:
    return pulled_back(lambda x: gelu(x, approximate), x, grad_output)


@pointwise("threshold_backward")
def threshold_gradient(grad_output: Value, x: Value, threshold: Value) -> Value:
    return select(x <= threshold, 0, grad_output)


@operator("round.decimals")
def round_to_decimals(x: Value, decimals: int) -> Value:
    return rounding.round_to_decimals(widened(x), decimals)


@operator("nextafter")
def next_after(x: Value, other: Value, dtype: DType) -> Value:
    return arithmetic.nextafter(astype(x, dtype), astype(other, dtype))


@operator("where.self")
def where(condition: Value, x: Value, other: Value, dtype: DType) -> Value:
    return select(astype(condition, bool_), astype(x, dtype), astype(other, dtype))


@operator("masked_fill")
def masked_fill(x: Value, mask: Value, value: Number) -> Value:
    return select(mask, as_value(value, x.dtype), x)


# Complex numbers


@operator("complex")
def make_complex(real: Value, imag: Value) -> Value:
    return arithmetic.make_complex(real, imag)


@operator("polar")
def from_polar(abs: Value, angle: Value) -> Value:
    return arithmetic.make_complex(abs * transcendental.cos(angle), abs * transcendental.sin(angle))


@operator("_conj")
def lazy_conjugate(x: Number, dtype: DType) -> Value:
    return conjugate(as_value(x, dtype))


@operator("_neg_view")
def lazy_negative(x: Value) -> Value:
    return -x


operator("view_as_real")(_unary(as_pairs))
operator("view_as_complex")(_unary(from_pairs))

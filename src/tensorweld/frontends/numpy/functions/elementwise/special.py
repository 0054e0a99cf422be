"""Special functions: NumPy's few, and those of `scipy.special`, which are recognised once the user has imported it."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from tensorweld.frontends.common.axes import at_least_vector, finished
from tensorweld.frontends.numpy.functions.elementwise.ufuncs import define_ufunc
from tensorweld.frontends.numpy.functions.failing import fail
from tensorweld.frontends.numpy.functions.registry import array_function
from tensorweld.frontends.numpy.functions.statistics.reductions import reduced_axes
from tensorweld.frontends.numpy.lifting import Axes, active_trace
from tensorweld.frontends.numpy.promotion import apply, convert, in_common_dtype, loop_dtypes
from tensorweld.frontends.numpy.stand_in import CALLBACK_ADVICE, ON_DEMAND, OVERRIDES
from tensorweld.frontends.numpy.tracer import Tracer
from tensorweld.ir.dtypes import Category, float64, is_a
from tensorweld.ir.graph.nodes import REGISTRY, Value
from tensorweld.library.networks.activations import log_sigmoid
from tensorweld.library.promotion import Operand
from tensorweld.library.special import bessel, gamma, logarithms, normal
from tensorweld.library.statistics import signed_log_sum_exp
from tensorweld.ops import nn
from tensorweld.ops.elementwise import astype, select, widened
from tensorweld.ops.logic import equal
from tensorweld.ops.reductions import reduce_max, require_elements
from tensorweld.ops.transcendental import expm1, log, log1p, logaddexp, power, sin
from tensorweld.ops.views import broadcast_together
from tensorweld.support.errors import DTypeError, UnsupportedError


def _inexact(x: Value) -> Value:
    return astype(x, float64) if is_a(x.dtype, Category.BITS) else x


@array_function(np.i0)
def i0(x: Value) -> Tracer:
    if is_a(x.dtype, Category.COMPLEX):
        fail(DTypeError, "i0 does not take complex numbers")
    return Tracer(active_trace(), bessel.i0(_inexact(x)))


@array_function(np.sinc)
def sinc(x: Value) -> Value:
    turn = _inexact(x) * math.pi
    is_zero = equal(turn, 0)
    safe = select(is_zero, 1, turn)
    return select(is_zero, 1 - turn * turn * (1 / 6), sin(safe) / safe)


def _huber(delta: Value, r: Value) -> Value:
    return select(delta < 0, np.inf, select(abs(r) <= delta, 0.5 * r * r, delta * (abs(r) - 0.5 * delta)))


def _pseudo_huber(delta: Value, r: Value) -> Value:
    ratio = r / select(delta <= 0, 1, delta)
    return select(
        delta < 0, np.inf, select(equal(delta, 0) | equal(r, 0), 0, delta * delta * expm1(0.5 * log1p(ratio * ratio)))
    )


# SciPy's ufuncs, for real operands.
FORMULAS: dict[str, Callable[..., Value]] = {
    **{name: REGISTRY[name] for name in ("cbrt", "erf", "erfc", "exp2", "expm1", "log1p")},
    "beta": gamma.beta,
    "betaln": gamma.log_beta,
    "boxcox": lambda x, exponent: logarithms.box_cox_of_logarithm(log(x), exponent),
    "boxcox1p": lambda x, exponent: logarithms.box_cox_of_logarithm(log1p(x), exponent),
    "digamma": gamma.digamma,
    "entr": logarithms.entropy_term,
    "erfcinv": normal.inverse_erfc,
    "erfcx": normal.scaled_erfc,
    "erfinv": normal.inverse_erf,
    "exp10": lambda x: power(10, x),
    "expit": nn.sigmoid,
    "exprel": logarithms.relative_exp,
    "gamma": gamma.gamma,
    "gammaln": lambda x: select(equal(x, -np.inf), x, gamma.log_gamma(x)),
    "gammasgn": gamma.gamma_sign,
    "huber": _huber,
    "i0": bessel.i0,
    "i0e": bessel.scaled_i0,
    "i1": bessel.i1,
    "i1e": bessel.scaled_i1,
    "kl_div": logarithms.divergence_term,
    "log_expit": log_sigmoid,
    "log_ndtr": normal.log_normal_probability,
    "loggamma": lambda x: select(x < 0, np.nan, gamma.log_gamma(x)),
    "logit": logarithms.logit,
    "ndtr": normal.normal_probability,
    "ndtri": normal.normal_quantile,
    "pseudo_huber": _pseudo_huber,
    "rel_entr": logarithms.relative_entropy_term,
    "rgamma": gamma.reciprocal_gamma,
    "xlog1py": logarithms.x_log1p_y,
    "xlogy": logarithms.x_log_y,
}


def _real(name: str, x: Value) -> Value:
    if is_a(x.dtype, Category.COMPLEX):
        raise UnsupportedError(f"scipy.special.{name} is not supported for complex numbers; {CALLBACK_ADVICE}")
    return x


def _define_ufunc(ufunc: np.ufunc, formula: Callable[..., Value]) -> None:
    def compute(*operands: Operand) -> Value:
        values = map(convert, operands, loop_dtypes(ufunc, operands))
        return formula(*broadcast_together(*(_real(ufunc.__name__, each) for each in values)))

    define_ufunc(ufunc, compute)


def logsumexp(
    a: Operand, axis: Axes | None = None, b: Operand | None = None, keepdims: bool = False, return_sign: bool = False
) -> Any:
    *values, _ = in_common_dtype(*(each for each in (a, b) if each is not None), 1.0)
    x, *scales = (at_least_vector(widened(_real("logsumexp", each))) for each in broadcast_together(*values))
    axes = reduced_axes(x, axis)
    logarithm, sign = signed_log_sum_exp(x, axes, *scales)
    wanted = [logarithm, sign] if return_sign else [select(sign < 0, np.nan, logarithm)]
    results = tuple(finished(astype(each, values[0].dtype), axes, keepdims) for each in wanted)
    return results if return_sign else results[0]


def softmax(x: Value, axis: Axes | None = None) -> Value:
    require_elements(x, axes := reduced_axes(x, axis), "softmax")
    return nn.softmax(astype(_real("softmax", x), loop_dtypes(np.exp, [Operand(x)])[0]), axes=axes)


def log_softmax(x: Value, axis: Axes | None = None) -> Value:
    require_elements(x, axes := reduced_axes(x, axis), "log_softmax")
    x = astype(_real("log_softmax", x), loop_dtypes(np.exp, [Operand(x)])[0])
    # Where the peak is infinite, SciPy subtracts nothing first.
    return select(reduce_max(x, axes=axes) < np.inf, nn.log_softmax(x, axes=axes), x - reduce_max(x, axes=axes))


def softplus(x: Operand) -> Value:
    return apply(logaddexp, 0, x)


FUNCTIONS = (log_softmax, logsumexp, softmax, softplus)


def _adopt(_: Any) -> None:
    """Nobody can call SciPy without having imported it."""
    module = sys.modules.get("scipy.special")
    if not hasattr(module, "softmax") or module.softmax in OVERRIDES:  # type: ignore[union-attr]
        return
    for name, formula in FORMULAS.items():
        _define_ufunc(getattr(module, name), formula)
    for function in FUNCTIONS:
        if hasattr(module, function.__name__):  # `softplus` came with SciPy 1.15.
            array_function(getattr(module, function.__name__))(function)


ON_DEMAND.append(_adopt)

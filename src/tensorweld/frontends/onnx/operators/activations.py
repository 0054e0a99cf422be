"""Activations, and the softmaxes."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from typing import Any

from tensorweld.frontends.common.operands import as_float, choose
from tensorweld.frontends.onnx.table import OPERATORS, Translation
from tensorweld.ir.graph.nodes import Op, Value
from tensorweld.library.networks import activations
from tensorweld.ops import nn, views
from tensorweld.ops.arithmetic import maximum
from tensorweld.ops.elementwise import astype, select


def _in_floats(formula: Callable[..., Value]) -> Translation:
    """Computes in float32 or wider, and rounds once to the first input's dtype."""

    @wraps(formula)
    def translate(*inputs: Value, **attributes: Any) -> Value:
        return astype(formula(*map(as_float, inputs), **attributes), inputs[0].dtype)

    return translate


_ACTIVATIONS: dict[str, Callable[..., Value]] = {
    "Celu": lambda x, *, alpha: activations.celu(x, alpha),
    "Elu": lambda x, *, alpha: activations.elu(x, alpha),
    "Gelu": lambda x, *, approximate: choose("approximate", approximate, activations.GELUS)(x),
    "HardSigmoid": lambda x, *, alpha, beta: activations.hard_sigmoid(x, alpha, beta),
    "HardSwish": activations.hard_swish,
    "LeakyRelu": lambda x, *, alpha: activations.leaky_relu(x, alpha),
    "Mish": lambda x: activations.mish(x),
    "Selu": lambda x, *, alpha, gamma: activations.selu(x, alpha, gamma),
    "Shrink": lambda x, *, bias, lambd: select(x < -lambd, x + bias, select(x > lambd, x - bias, 0)),
    "Sigmoid": lambda x: nn.sigmoid(x),
    "Softplus": lambda x: activations.softplus(x),
    "Softsign": lambda x: nn.softsign(x),
    "Swish": lambda x, *, alpha: activations.swish(x, alpha),
    "ThresholdedRelu": lambda x, *, alpha: select(x > alpha, x, 0),
}


def _softmax(op: Op) -> Translation:
    def translate(x: Value, *, axis: int, opset: int) -> Value:
        axis = views.normalize_axis(axis, x.rank)
        # Before opset 13, the input is flattened to a matrix whose rows start at the axis.
        return op(x, axes=[axis] if opset >= 13 else range(axis, x.rank))

    return translate


OPERATORS.update({name: _in_floats(formula) for name, formula in _ACTIVATIONS.items()})
OPERATORS.update(
    LogSoftmax=_softmax(nn.log_softmax),
    PRelu=lambda x, slope: activations.leaky_relu(x, views.broadcast_to(slope, x.shape)),
    Relu=lambda x: maximum(x, 0),
    Softmax=_softmax(nn.softmax),
)

"""The losses that are ops. Paddle spells the others with arithmetic."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from tensorweld.frontends.common.operands import choose
from tensorweld.frontends.paddle.old_names import old
from tensorweld.frontends.paddle.operators.reductions import reduced
from tensorweld.frontends.paddle.table import operator
from tensorweld.ir.graph.nodes import Value
from tensorweld.library.networks import losses
from tensorweld.ops import logic, nn, views
from tensorweld.ops.arithmetic import maximum, trunc
from tensorweld.ops.elementwise import astype, select, widened
from tensorweld.ops.reductions import count_along, mean, reduce_sum
from tensorweld.ops.transcendental import log, log1p

# What Paddle takes for the logarithm of 0, so that a weight of 0 cancels it.
_LOG_OF_ZERO, _BINARY_LOG_OF_ZERO = -1e20, -100


def _total(x: Value) -> Value:
    return reduced(reduce_sum, x)


@operator("cross_entropy_with_softmax", ignores="numeric_stable_mode")
def cross_entropy(
    input: Value,
    label: Value,
    *,
    soft_label: bool = False,
    use_softmax: bool = True,
    ignore_index: int = -100,
    axis: int = -1,
) -> tuple[Value, Value]:
    """Gives the probabilities, and the loss."""
    axis, wide = views.normalize_axis(axis, input.rank), widened(input)
    logs = nn.log_softmax(wide, axes=[axis]) if use_softmax else log(wide)
    logs = select(logic.equal(logs, -np.inf), _LOG_OF_ZERO, logs)
    if soft_label:
        loss = losses.cross_entropy(logs, label, axis)
    else:
        loss = -losses.score_of_label(logs, label, axis, ignore_index)
    return nn.softmax(input, axes=[axis]) if use_softmax else input, astype(loss, input.dtype)


@operator("cross_entropy")
def cross_entropy_of_probabilities(
    x: Value, label: Value, *, soft_label: bool = False, ignore_index: int = -100
) -> Value:
    """The loss has the rank of the labels."""
    _, loss = cross_entropy(x, label, soft_label=soft_label, use_softmax=False, ignore_index=ignore_index)
    return loss if label.rank == x.rank else views.squeeze(loss, [-1])


@operator("nll_loss")
def negative_log_likelihood(
    input: Value, label: Value, weight: Value | None, *, ignore_index: int = -100, reduction: str = "mean"
) -> Value:
    terms, weights = losses.negative_log_likelihood(widened(input), label, weight, ignore_index)
    total, whole_weight = _total(terms), _total(weights)
    average = total / select(logic.equal(whole_weight, 0), 1, whole_weight)
    return astype(choose("reduction", reduction, {"none": terms, "sum": total, "mean": average}), input.dtype)


@operator("bce_loss")
def binary_cross_entropy(input: Value, label: Value) -> Value:
    of_true, of_false = (maximum(each, _BINARY_LOG_OF_ZERO) for each in (log(widened(input)), log1p(-widened(input))))
    return astype(losses.binary_cross_entropy(of_true, of_false, widened(label)), input.dtype)


@operator("log_loss")
def log_loss(input: Value, label: Value, *, epsilon: float) -> Value:
    of_true, of_false = (log(each + epsilon) for each in (widened(input), 1 - widened(input)))
    return astype(losses.binary_cross_entropy(of_true, of_false, widened(label)), input.dtype)


@operator("sigmoid_cross_entropy_with_logits")
def logistic_loss(
    x: Value, label: Value, pos_weight: Value | None, *, normalize: bool = False, ignore_index: int = -100
) -> Value:
    """`pos_weight` is already 1 where the label is 0."""
    truth = widened(label)
    terms = losses.logistic(widened(x), truth, None if pos_weight is None else widened(pos_weight))
    counts = logic.not_equal(trunc(truth), ignore_index)
    terms = select(counts, terms, 0)
    return astype(terms / maximum(_total(astype(counts, terms.dtype)), 1) if normalize else terms, x.dtype)


_DIVERGENCES: dict[str, Callable[[Value], Value]] = {
    "none": lambda terms: terms,
    "sum": _total,
    "mean": lambda terms: reduced(mean, terms),
    "batchmean": lambda terms: _total(terms) / astype(count_along(terms, range(terms.rank)[:1]), terms.dtype),
}


@operator("kldiv_loss")
def divergence(x: Value, label: Value, *, reduction: str = "mean", log_target: bool = False) -> Value:
    terms = losses.kullback_leibler(widened(x), widened(label), is_log_target=log_target)
    return astype(choose("reduction", reduction, _DIVERGENCES)(terms), x.dtype)


@operator("huber_loss")
def huber_loss(input: Value, label: Value, *, delta: float) -> Value:
    return astype(losses.huber(widened(label) - widened(input), delta), input.dtype)


old("softmax_with_cross_entropy", "cross_entropy_with_softmax", input="Logits", results="Softmax Loss")
old("cross_entropy2", "cross_entropy")
old("nll_loss", input="X")
old("bce_loss", input="X")
old("log_loss", input="Predicted", label="Labels", results="Loss")
old("kldiv_loss", label="Target", results="Loss")
old("huber_loss", input="X", label="Y")

"""Connectionist temporal classification: the loss of a label sequence, over all its alignments in time."""

from __future__ import annotations

import math

from tensorweld.ir.dtypes import int64
from tensorweld.ir.graph.builder import current_builder
from tensorweld.ir.graph.nodes import Value
from tensorweld.library.ordering import in_order
from tensorweld.library.padding import pad_axis
from tensorweld.ops import logic, views
from tensorweld.ops.arithmetic import floor_divide, maximum
from tensorweld.ops.control import scan_along
from tensorweld.ops.creation import full, positions
from tensorweld.ops.elementwise import astype, select
from tensorweld.ops.indexing import check_index
from tensorweld.ops.transcendental import logaddexp
from tensorweld.support.errors import ShapeError


def _shifted(x: Value, by: int, fill: float) -> Value:
    return views.narrow(pad_axis(x, 1, by, 0, fill), 1, 0, x.shape[1])


def ctc_loss(logs: Value, labels: Value, lengths: Value, label_lengths: Value, blank: int) -> Value:
    """For each sequence, from log-probabilities by time, batch and class. It is infinite if no alignment exists."""
    if logs.rank != 3 or labels.rank != 2:
        raise ShapeError(
            f"expected scores by time, batch and class, and rows of labels, got {logs.type}, {labels.type}"
        )
    (steps, batch, classes), longest = logs.shape, labels.shape[1]
    labels = views.conform(astype(labels, int64), (batch, longest), "expected labels for ", batch, " sequences")
    lengths, label_lengths = (
        check_index(views.reshape_to(astype(each, int64), (batch, 1)), extent=most + 1, wraps=False)
        for each, most in ((lengths, steps), (label_lengths, longest))
    )
    # The states are the labels with a blank before, between and after them.
    state = positions((batch, 2 * longest + 1), 1)
    is_label = logic.equal(state & 1, 1) & (state < 2 * label_lengths)
    emitted = select(is_label, in_order(pad_axis(labels, 1, 0, 1), floor_divide(state, 2)), blank)
    emitted = check_index(emitted, extent=classes, wraps=False)
    may_skip = is_label & logic.not_equal(emitted, _shifted(emitted, 2, -1))

    def step(totals: Value, time: Value, scores: Value) -> list[Value]:
        skipped = select(may_skip, _shifted(totals, 2, -math.inf), -math.inf)
        reached = logaddexp(logaddexp(totals, _shifted(totals, 1, -math.inf)), skipped)
        return [select(time < lengths, reached + in_order(scores, emitted), totals)]

    start = select(logic.equal(state, 0), full(state.shape, 0, logs.dtype), -math.inf)
    (totals,) = scan_along(current_builder(), [start], [positions([steps], 0), logs], step, steps)
    last = select(label_lengths > 0, in_order(totals, maximum(2 * label_lengths - 1, 0)), -math.inf)
    return -views.flatten(logaddexp(in_order(totals, 2 * label_lengths), last))

"""Differentiation, as a pass over the nodes that a builder has so far.

A derivative is more nodes in the same graph, made of ordinary ops. It is therefore fused with the forward
computation, and can be differentiated again. Complex gradients are dL/dRe + i dL/dIm.
"""

from __future__ import annotations

from collections.abc import Sequence

from tensorweld.ir.dtypes import Category, is_a
from tensorweld.ir.graph.builder import current_builder
from tensorweld.ir.graph.nodes import Value
from tensorweld.ops.creation import full_like
from tensorweld.ops.markers import stop_gradient, watch
from tensorweld.ops.sparse import is_sparse, merged, parts, row_sparse, to_dense
from tensorweld.passes.reversal.activity import spread
from tensorweld.passes.reversal.cotangents import Cotangents
from tensorweld.passes.reversal.sweep import Sweep


def pullback(outputs: Sequence[Value], cotangents: Sequence[Value], inputs: Sequence[Value]) -> list[Value]:
    """The gradient of `sum(outputs * cotangents)` for each input, which must come from `watch`.

    It is row-sparse, with its rows merged, if every use of the input gives a row-sparse one.
    """
    return [merged(each) if is_sparse(each) else each for each in _gradients(outputs, cotangents, inputs)]


def _gradients(outputs: Sequence[Value], cotangents: Sequence[Value], inputs: Sequence[Value]) -> list[Value]:
    if not inputs:
        return []
    builder, sweep = current_builder(), Sweep(set(inputs), Cotangents(in_place=False))
    spread(builder.nodes, sweep.active)
    for output, cotangent in zip(outputs, cotangents, strict=True):
        sweep.credit(output, cotangent)
    with builder.own_checks():
        sweep.run(builder.nodes, set(inputs))
    return list(map(sweep.cotangents.total, inputs))


def pushforward(outputs: Sequence[Value], inputs: Sequence[Value], tangents: Sequence[Value]) -> list[Value]:
    """How the outputs move as the inputs move along the tangents.

    A pullback is linear in its cotangents, so its own pullback is this, and ops need only one rule.
    A row-sparse output moves in the rows that it has.
    """
    stored = [parts(output)[1] if is_sparse(output) else output for output in outputs]
    cotangents = [watch(full_like(each, 0)) for each in stored]
    moves = _gradients(_gradients(stored, cotangents, inputs), tangents, cotangents)
    return [
        row_sparse(parts(output)[0], moved, height=output.shape[0]) if is_sparse(output) else to_dense(moved)
        for output, moved in zip(outputs, moves)
    ]


def carries_derivative(value: Value, inputs: Sequence[Value]) -> bool:
    """Whether a gradient could flow from the value back to one of the inputs."""
    pending, seen = [value] if inputs else [], set()
    while pending:
        ancestor = pending.pop()
        if ancestor not in seen and ancestor.op is not stop_gradient and is_a(ancestor.dtype, Category.INEXACT):
            seen.add(ancestor)
            pending += ancestor.node.inputs() if ancestor.node else ()
    return not seen.isdisjoint(inputs)

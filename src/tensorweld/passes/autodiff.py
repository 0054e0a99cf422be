"""Differentiation, as a pass over the nodes that a builder has so far.

A derivative is more nodes in the same graph, made of ordinary ops. It is therefore fused with the forward
computation, and can be differentiated again. Complex gradients are dL/dRe + i dL/dIm.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import reduce

from tensorweld.ir.dtypes import Category, is_a
from tensorweld.ir.graph.builder import current_builder
from tensorweld.ir.graph.nodes import Node, Value
from tensorweld.ops.arithmetic import add
from tensorweld.ops.control_derivatives import Totals, accumulated
from tensorweld.ops.creation import full_like
from tensorweld.ops.effects import python_call
from tensorweld.ops.elementwise import astype, widened
from tensorweld.ops.markers import stop_gradient, watch
from tensorweld.ops.sparse import add_n, is_sparse, merged, parts, row_sparse, to_dense
from tensorweld.support.errors import Location, UnsupportedError


def pullback(outputs: Sequence[Value], cotangents: Sequence[Value], inputs: Sequence[Value]) -> list[Value]:
    """The gradient of `sum(outputs * cotangents)` for each input, which must come from `watch`.

    It is row-sparse, with its rows merged, if every use of the input gives a row-sparse one.
    """
    return [merged(each) if is_sparse(each) else each for each in _gradients(outputs, cotangents, inputs)]


def _dense_gradients(
    outputs: Sequence[Value], cotangents: Sequence[Value], inputs: Sequence[Value], totals: Totals
) -> list[Value]:
    return list(map(to_dense, _gradients(outputs, cotangents, inputs, totals)))


def _spread(nodes: Iterable[Node], active: set[Value]) -> None:
    """Adds the values that move with the active ones, inside regions too."""
    for node in nodes:
        if node.op is stop_gradient or active.isdisjoint(node.inputs()):
            continue
        if not node.regions:
            active.update(result for result in node.results if is_a(result.dtype, Category.INEXACT))
        for region in node.regions:
            carried = region.params[: node.attributes.get("carried")]
            active.update(param for param, operand in zip(region.params, node.operands) if operand in active)
            _spread(region.nodes, active)
            while more := {param for param, result in zip(carried, region.results) if result in active} - active:
                active |= more
                _spread(region.nodes, active)
            for sources in (carried, region.results):
                active.update(result for result, source in zip(node.results, sources) if source in active)


def _gradients(
    outputs: Sequence[Value], cotangents: Sequence[Value], inputs: Sequence[Value], totals: Totals | None = None
) -> list[Value]:
    """An input that has a total gets its gradient added to that."""
    if not inputs:
        return []
    nodes, active, totals = current_builder().nodes, set(inputs), dict(totals or {})
    _spread(nodes, active)
    shares: dict[Value, list[Value]] = defaultdict(list)

    def credit(found: Iterable[tuple[Value, Value | None]]) -> None:
        for value, share in found:
            if share is not None and value in totals:
                totals[value] = accumulated(totals[value], share)
            elif share is not None and value in active:
                shares[value].append(share)

    credit(zip(outputs, cotangents, strict=True))
    for node in reversed(nodes):
        if any(result in shares and result not in inputs for result in node.results):
            location = node.location or Location("")
            name = f"gradient of {location.composite or node.op}"
            with current_builder().at(replace(location, composite=name)):
                credit(_shares_of_inputs(node, shares, active, totals))
    totals |= {each: _total(shares[each]) for each in inputs if each in shares}
    return [totals[each] if each in totals else full_like(each, 0) for each in inputs]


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


def _total(shares: Sequence[Value]) -> Value:
    return add_n(*shares) if any(map(is_sparse, shares)) else reduce(add, shares)


def _shares_of_inputs(
    node: Node, shares: dict[Value, list[Value]], active: set[Value], totals: Totals
) -> Iterable[tuple[Value, Value | None]]:
    op = node.op
    if op is python_call:
        raise UnsupportedError(
            f"a gradient cannot flow through {node.attributes['label']}, which runs in Python; "
            "use tw.stop_gradient on what it reads"
        )
    if op.derivative is None:
        raise UnsupportedError(f"{op} has no derivative")
    if node.regions:
        cotangents = [to_dense(_total(shares[each])) if each in shares else None for each in node.results]
        return list(op.derivative(node, cotangents, active, _dense_gradients, totals))
    if op is watch:  # So that a row-sparse gradient stays one on its way to an enclosing derivative.
        return [(node.operands[0], _total(shares[node.result]))]
    values = [to_dense(_total(shares[node.result])), node.result, *node.operands]
    if op.widens:
        values = list(map(widened, values))
    found = op.derivative(*values, **{name: current_builder().resolve(each) for name, each in node.attributes.items()})
    listed = [found] if found is None or isinstance(found, Value) else found
    return [
        (operand, share if share is None or is_sparse(share) else astype(share, operand.dtype))
        for share, operand in zip(listed, node.operands)
    ]

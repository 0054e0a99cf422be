"""Pullbacks of `cond` and `scan`. Each builds its region again, and differentiates the copy.

A rule gets the node, a cotangent or None for each result, the values that depend on what is being differentiated
(those inside the regions too), a `Pull`, and `Totals`. It gives gradients for operands and for captured values alike,
but for a captured value that has a total, it adds to that instead.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import TypeAlias

from tensorweld.ir.dtypes import float32, is_narrow
from tensorweld.ir.graph.builder import current_builder
from tensorweld.ir.graph.copying import Copier
from tensorweld.ir.graph.nodes import Node, Region, Value
from tensorweld.ir.shapes.symbolic import Size
from tensorweld.ir.shapes.types import TensorType
from tensorweld.ops.control import branch, scan
from tensorweld.ops.creation import full_like, positions, uniform_value
from tensorweld.ops.effects import HOST_OPS
from tensorweld.ops.elementwise import astype
from tensorweld.ops.indexing import complete, scatter
from tensorweld.ops.markers import watch
from tensorweld.ops.sparse import add_n, is_sparse, parts, row_sparse
from tensorweld.ops.views import assume, concat, conform
from tensorweld.support.errors import UnsupportedError

# Gradients that an enclosing scan sums over its steps. Each term goes straight into the total, however deep in
# branches and scans it arises, so that reading one row of an array costs one row of its gradient.
Totals: TypeAlias = dict[Value, Value]
# From outputs, their cotangents, watched inputs and the totals of some to each input's dense gradient or new total.
Pull: TypeAlias = Callable[[Sequence[Value], Sequence[Value], Sequence[Value], Totals], list[Value]]
Gradients: TypeAlias = Iterable[tuple[Value, Value]]


def _like(x: Value, model: Value) -> Value:
    """A copy has new names for the sizes that it defines."""
    return conform(x, model.shape, "a size changed between the forward and the backward pass")


def _sources(results: Iterable[Value], active: Collection[Value]) -> set[Value]:
    """The active values that gradients of these results may reach."""
    pending, reached = list(results), set()
    while pending:
        if (value := pending.pop()) in active and value not in reached:
            reached.add(value)
            pending += value.node.inputs() if value.node else ()
    return reached


class _Replayer(Copier):
    """Leaves out the returns to Python and the checks of unread indices, which the forward pass has made already."""

    def inline(self, region: Region, arguments: Sequence[Value]) -> list[Value]:
        read = {*region.results, *(each for node in region.nodes for each in _read_by(node))}
        for node in region.nodes:
            if node.op in HOST_OPS and not read.isdisjoint(node.results):
                raise UnsupportedError(
                    f"a gradient cannot flow through a branch or a scan that uses a result of "
                    f"{node.attributes['label']}, since the backward pass would have to call Python again",
                    node.location,
                )
        kept = [node for node in region.nodes if node.op not in (*HOST_OPS, complete)]
        return super().inline(replace(region, nodes=kept), arguments)


def _read_by(node: Node) -> Iterator[Value]:
    """Its inputs, but for those that only go to Python."""
    for each in Region(nodes=[node]).walk():
        yield from () if each.op in HOST_OPS else each.operands
        yield from (result for region in each.regions for result in region.results)


def _pulled_through(
    region: Region,
    arguments: Sequence[Value],
    cotangents: dict[int, Value],
    wanted: Sequence[Value],
    pull: Pull,
    totals: Totals,
) -> list[Value]:
    """The gradients for `wanted`, which are the region's parameters or values that it captures."""
    copier = _Replayer(current_builder())
    given = dict(zip(region.params, arguments))
    watched = {each: watch(given.get(each, each)) for each in wanted}
    copier.copies |= watched
    results = copier.inline(region, [watched.get(each, given[each]) for each in region.params])
    matching = [_like(cotangent, results[at]) for at, cotangent in cotangents.items()]
    inner_totals = {watched[each]: totals[each] for each in wanted if each in totals}
    gradients = pull([results[at] for at in cotangents], matching, list(watched.values()), inner_totals)
    return list(map(_like, gradients, wanted))


def _beyond_totals(captured: Sequence[Value], gradients: Sequence[Value], totals: Totals) -> Gradients:
    """Stores the gradients that are new totals, and gives the others."""
    pairs = list(zip(captured, gradients))
    totals |= {each: gradient for each, gradient in pairs if each in totals}
    return [(each, astype(gradient, each.dtype)) for each, gradient in pairs if each not in totals]


def through_cond(
    node: Node, cotangents: Sequence[Value | None], active: Collection[Value], pull: Pull, totals: Totals
) -> Gradients:
    given = {at: each for at, each in enumerate(cotangents) if each is not None}
    reached = _sources((region.results[at] for region in node.regions for at in given), active)
    wanted = [each for each in node.captured() if each in reached]
    sides = (partial(_pulled_through, region, [], given, wanted, pull, totals) for region in node.regions)
    return _beyond_totals(wanted, branch(node.operands[0], *sides), totals)


def accumulated(total: Value, term: Value) -> Value:
    """The gradient of one row is zeros but for that row. Adding all of it in each step would take quadratic time."""
    if is_sparse(term):
        rows, values = parts(term)
        return add_n(total, row_sparse(rows, astype(values, total.dtype), height=total.shape[0]))
    node = term.node
    if node and node.op is scatter and node.attributes["mode"] == "add" and uniform_value(node.operands[0]) == 0:
        return scatter(total, astype(node.operands[1], total.dtype), *node.operands[2:], mode="add")
    part, corner = _without_zeros_around(term)
    if part.shape == total.shape:
        return total + astype(part, total.dtype)
    places = (positions(part.shape, axis, start) for axis, start in enumerate(corner))
    return scatter(total, astype(part, total.dtype), *places, mode="add")


def _without_zeros_around(x: Value) -> tuple[Value, list[Size]]:
    """The part of a concatenation that is not known to be zero, and where it starts."""
    corner: list[Size] = [0] * x.rank
    while (node := x.node.operands[0].node if x.node and x.op is assume else x.node) and node.op is concat:
        kept = [at for at, part in enumerate(node.operands) if uniform_value(part) != 0]
        if len(kept) != 1:
            break
        axis, x = node.attributes["axis"], node.operands[kept[0]]
        corner[axis] += sum(part.shape[axis] for part in node.operands[: kept[0]])
    return x, corner


def _history(node: Node, param: Value) -> Value:
    """What a carried value was at the start of each step. The scan gets one more result, and so runs only once."""
    (body,), carried = node.regions, node.attributes["carried"]
    if param not in body.results[carried:]:
        shape = current_builder().resolve((node.attributes["length"], *param.shape))
        body.results.append(param)
        node.results += (current_builder().new_value(TensorType(param.dtype, shape), node),)
    return node.results[body.results.index(param, carried)]


def through_scan(
    node: Node, cotangents: Sequence[Value | None], active: Collection[Value], pull: Pull, totals: Totals
) -> Gradients:
    """A scan the other way, which carries the cotangents of the carried values and the sums for the captured."""
    if node.attributes["defines"]:
        raise UnsupportedError("a gradient cannot flow through a scan whose carried values change their sizes")
    (body,), carried, builder = node.regions, node.attributes["carried"], current_builder()
    given = {at: each for at, each in enumerate(cotangents) if each is not None}
    # Only what has a gradient is followed: a cotangent of zero would turn an infinite slope into NaN.
    followed = set(given)
    while True:
        reached = _sources((body.results[at] for at in followed), active)
        if followed >= (handed_on := {at for at in range(carried) if body.params[at] in reached}):
            break
        followed |= handed_on
    states = [at for at in range(carried) if at in followed]
    walked = [at for at in range(carried, len(body.params)) if body.params[at] in reached]
    captured = [each for each in node.captured() if each in reached]
    initials = [given[at] if at in given else full_like(node.operands[at], 0) for at in states]
    initials += [totals.get(each, full_like(each, 0, float32 if is_narrow(each.dtype) else None)) for each in captured]

    rows: dict[Value, Callable[[], Value]] = {}

    def row_like(model: Value, stack: Callable[[], Value]) -> Value:
        rows[param := builder.parameter(None, model.type)] = stack
        return param

    def argument(at: int) -> Value:
        param = body.params[at]
        if at >= carried:
            return row_like(param, lambda: node.operands[at])
        return node.operands[at] if body.results[at] is param else row_like(param, partial(_history, node, param))

    with builder.region() as backward:
        params = [builder.parameter(None, each.type) for each in initials]
        inner = dict(zip(states, params))
        inner |= {at: row_like(body.results[at], partial(given.__getitem__, at)) for at in given if at >= carried}
        wanted = [*(body.params[at] for at in states), *captured, *(body.params[at] for at in walked)]
        arguments, sums = list(map(argument, range(len(body.params)))), dict(zip(captured, params[len(states) :]))
        backward.results = _pulled_through(body, arguments, inner, wanted, pull, sums)
    # A carried value is stored only if the backward pass reads it.
    builder.prune(backward)
    read = {*backward.results, *(each for inner_node in backward.nodes for each in inner_node.inputs())}
    backward.params = params + [each for each in rows if each in read]
    stacks = [rows[each]() for each in backward.params[len(params) :]]
    attributes = node.attributes | {"carried": len(params), "reverse": not node.attributes["reverse"]}
    gradients = builder.emit_node(scan, [*initials, *stacks], attributes, [backward])
    own = zip((node.operands[at] for at in states + walked), gradients[: len(states)] + gradients[len(params) :])
    return [*own, *_beyond_totals(captured, gradients[len(states) :], totals)]

"""Integers that a loop only counts with: they cannot overflow, and the order of their additions does not matter."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator
from typing import Any

from tensorweld.ir.graph.checks import check, define_size
from tensorweld.ir.graph.nodes import Graph, Node, Region, sizes_in
from tensorweld.ir.shapes import symbolic
from tensorweld.ir.shapes.symbolic import Size, Symbol, free
from tensorweld.ops.arithmetic import add, subtract
from tensorweld.ops.control import cond, loop
from tensorweld.ops.creation import literal, size_value
from tensorweld.ops.elementwise import select
from tensorweld.ops.views import reshape
from tensorweld.support.errors import AllocationError

# Steps of this size take years to add up to what overflows.
_LARGEST_STEP, _LARGEST_START = 64, 2**56


def is_overflow_check(message: Any) -> bool:
    """Whether the check only says that a size fits. One on a shift, a power or a conversion has another message."""
    return bool(message == (AllocationError.of_overflow().message,))


def _steps_from(size: Size, read: Collection[Symbol]) -> list[Any] | None:
    """The one symbol from data that it is a small step away from, or none if it is about as large as a length."""
    if not all(len(atoms) <= 1 and all(isinstance(it, Symbol) for it in atoms) for atoms, _ in symbolic.terms(size)):
        return None
    if not (found := list(free(size).intersection(read))):
        return [] if all(abs(by) <= (2 if atoms else _LARGEST_START) for atoms, by in symbolic.terms(size)) else None
    return found if isinstance(step := size - found[0], int) and abs(step) <= _LARGEST_STEP else None


def _sources(node: Node, read: Collection[Symbol]) -> Iterator[tuple[Any, list[Any] | None]]:
    """What the node defines, each with what it is a copy of or a step from. None is for anything else."""
    if node.op is define_size:
        yield node.attributes["symbol"], list(node.operands)
    elif node.op is cond:
        yield from ((each, [side.results[at] for side in node.regions]) for at, each in enumerate(node.results))
    elif node.op is loop:
        (body,) = node.regions
        for result, param, *sources in zip(node.results, body.params, node.operands, body.results):
            yield from ((result, [param]), (param, sources))
    elif node.op is size_value:
        yield node.result, _steps_from(node.attributes["size"], read)
    elif node.op is literal and node.result.dtype.kind == "i":
        yield node.result, [] if abs(int(node.attributes["value"])) <= _LARGEST_START else None
    elif node.op in (reshape, select):
        yield node.result, list(node.operands[node.op is select :])


def modest_symbols(graph: Graph) -> frozenset[Symbol]:
    """Of the sizes that are read from data, those that start small and only ever take small steps."""
    read = {node.attributes["symbol"] for node in graph.walk() if node.op is define_size}
    sources = dict(pair for node in graph.walk() for pair in _sources(node, read))
    users: dict[Any, list[Any]] = defaultdict(list)
    for item, own in sources.items():
        for each in own or ():
            users[each].append(item)
    pending = [each for each in (*sources, *users) if sources.get(each) is None]
    immodest = set()
    while pending:
        if (item := pending.pop()) not in immodest:
            immodest.add(item)
            pending += users[item]
    return frozenset(read - immodest)


def is_tally(body: Graph, position: int, modest: Collection[Symbol]) -> bool:
    """Whether each iteration adds something to this carried integer, and uses it for nothing else."""
    param = body.params[position]
    if param.rank or param.dtype.kind not in "iu":
        return False
    sums: set[Any] = {param}  # The values and symbols that are the tally plus something.
    return _only_adds(body, sums, modest) and [each in sums for each in body.results] == [
        at == position for at in range(len(body.results))
    ]


def _only_adds(region: Region, sums: set[Any], modest: Collection[Symbol]) -> bool:
    for node in region.nodes:
        given, symbols = (
            [each in sums for each in node.operands],
            free(*sizes_in(tuple(node.attributes.values()))) & sums,
        )
        if node.op is loop:
            sums.update(param for param, is_sum in zip(node.regions[0].params, given) if is_sum)
        if not all(_only_adds(each, sums, modest) for each in node.regions):
            return False
        if node.op in (cond, loop):
            sides = [[each in sums for each in side.results] for side in node.regions]
            if symbols or given[0] or sides[0] != (given if node.op is loop else sides[1]):
                return False
            sums.update(result for result, is_sum in zip(node.results, sides[0]) if is_sum)
        elif node.op is check and is_overflow_check(node.attributes["message"]):
            continue
        elif any(given) or symbols:
            if not _adds(node, given, symbols, modest):
                return False
            sums.update(node.results or [node.attributes["symbol"]])
    return True


def _adds(node: Node, given: list[bool], symbols: Collection[Symbol], modest: Collection[Symbol]) -> bool:
    if node.op is size_value:
        return isinstance(node.attributes["size"] - next(iter(symbols)), int)
    if node.op is define_size:
        return node.attributes["symbol"] in modest
    patterns = {
        add: [[True, False], [False, True]],
        subtract: [[True, False]],
        select: [[False, True, True]],
        reshape: [[True]],
    }
    return not symbols and given in patterns.get(node.op, ()) and not node.result.rank

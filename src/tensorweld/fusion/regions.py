"""Makes the regions of a branch or a loop into graphs of their own, which are planned like any other."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from itertools import product

from tensorweld.fusion.costs import is_view
from tensorweld.ir.graph.builder import Builder
from tensorweld.ir.graph.copying import Copier
from tensorweld.ir.graph.nodes import Graph, Node, Value
from tensorweld.ir.graph.op import Effect
from tensorweld.ir.shapes.conditions import equal
from tensorweld.ir.shapes.hints import Hints
from tensorweld.ops.control import cond, loop


@dataclass(frozen=True)
class Bodies:
    """Each graph's parameters stand for the node's operands, and then for `captured`."""

    node: Node
    graphs: tuple[Graph, ...]
    captured: tuple[Value, ...]

    def updated_params(self) -> dict[int, int]:
        """From each result that can be computed in place to the position of the parameter that it replaces."""
        node = self.node
        changing = {at for at, _, _ in node.attributes.get("defines", ())}
        steady = [at for at in range(len(node.results)) if at not in changing]
        if node.op is loop:
            return {at: at for at in steady}
        found: dict[int, int] = {}
        for at, graph in product(steady, self.graphs):
            base = _before_updates(graph.results[at])
            position = graph.params.index(base) if base in graph.params else 0  # The first is the predicate.
            if position and position not in found.values() and base.type == node.results[at].type:
                found.setdefault(at, position)
        return found


def _before_updates(value: Value) -> Value:
    """What the value is made from by indexed updates, loops and branches, which may leave most of it as it is."""
    while node := value.node:
        at = node.results.index(value)
        if node.op is loop or (node.op.updates_first_operand and at == 0):
            value = node.operands[at]
        elif node.op is cond:
            bases = (_before_updates(region.results[at]) for region in node.regions)
            return next((each for each in bases if each.node is None), value)
        else:
            break
    return value


def _is_free(node: Node) -> bool:
    """Constants and views cost nothing where they are read."""
    is_plain = not node.regions and node.op.effect is Effect.NONE
    return is_plain and (not node.operands or (len(node.operands) == 1 and is_view(node)))


def _split(values: Iterable[Value], can_wait: Callable[[Node], bool]) -> tuple[list[Node], tuple[Value, ...]]:
    """The nodes behind these values that move into a body, in order, and the values that it then captures."""
    moved: dict[Node, None] = {}
    captured: dict[Value, None] = {}

    def reach(value: Value) -> None:
        source = value.node
        if source is None or not (_is_free(source) and can_wait(source)):
            captured[value] = None
        elif source not in moved:
            for operand in source.operands:
                reach(operand)
            moved[source] = None

    for value in values:
        reach(value)
    return list(moved), tuple(captured)


def bodies_of(node: Node, hints: Hints, can_wait: Callable[[Node], bool]) -> Bodies:
    """Constants and views from outside move in, since they cost nothing there and fusion must see them.

    A view stays out unless it `can_wait`, since an update may take the memory that it reads.
    """
    moved, captured = _split(node.captured(), can_wait)
    graphs = []
    for region in node.regions:
        copier = Copier(builder := Builder(hints), renames=False)
        own = [builder.parameter(None, each.type) for each in region.params or node.operands]
        copier.copies |= {each: builder.parameter(each.name, each.type) for each in captured}
        copier.copy_nodes(moved)
        graphs.append(builder.finish(copier.inline(region, own[: len(region.params)])))
    return Bodies(node, tuple(graphs), captured)


def body_of_unwind(node: Node, hints: Hints, can_wait: Callable[[Node], bool]) -> Bodies:
    """What runs once its condition has failed. Constants and views move in, as for `bodies_of`."""
    moved, captured = _split(node.operands, can_wait)
    copier = Copier(builder := Builder(hints), renames=False)
    copier.copies |= {each: builder.parameter(each.name, each.type) for each in captured}
    copier.copy_nodes([*moved, replace(node, attributes=node.attributes | {"condition": equal(0, 1)})])
    return Bodies(node, (builder.finish([]),), captured)

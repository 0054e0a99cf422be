"""Makes a graph from a file as safe to compile as one that a front end built.

A front end sees to each op's contract (`ir/graph/contracts.py`) as it builds, and leaves no proof behind. So here each
need is proved, or found false, which refuses the file, or else becomes a check before its node:

    %y = slice %x, starts=(2,), steps=(1,), shape=(3,)        check condition=n - 5 >= 0, ...
    %z = gather %y, %i                                        %y = slice %x, starts=(2,), steps=(1,), shape=(3,)
                                                              %j = check_index %i, extent=3, wraps=False
                                                              %z = gather %y, %j
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import combinations
from typing import Any

from tensorweld.ir import limits
from tensorweld.ir.dtypes import int64
from tensorweld.ir.graph.checks import check, define_size
from tensorweld.ir.graph.contracts import Needs
from tensorweld.ir.graph.nodes import Graph, Node, Region, Value, sizes_in
from tensorweld.ir.graph.rewrite import Rewriter
from tensorweld.ir.shapes import symbolic
from tensorweld.ir.shapes.conditions import Condition, at_least, broadcastable, unless_empty
from tensorweld.ir.shapes.symbolic import Polynomial, Size, SizeFunction, Symbol, is_nonnegative
from tensorweld.ir.shapes.types import Shape
from tensorweld.ops.creation import iota, literal, size_value
from tensorweld.ops.indexing import check_index
from tensorweld.ops.sparse import is_sparse
from tensorweld.ops.views import assume, broadcast, reshape
from tensorweld.support.errors import FileFormatError, ShapeError, TensorweldError

_FACTS_TRIED = 32  # The latest ones. A need that follows from an older one costs a check, and no more.


def admit(graph: Graph) -> Graph:
    """For a graph from `parse_graph`. The code for the result stays inside its buffers, whatever it is called with."""
    try:
        return _Admission(graph).run()
    except FileFormatError:
        raise
    except TensorweldError as error:
        raise FileFormatError(error.message, error.location) from error


class _Admission(Rewriter):
    def __init__(self, source: Graph) -> None:
        super().__init__(source)
        self._facts: dict[Condition, None] = {}  # What has been checked by this point, in order.

    def copy_region(self, region: Region) -> list[Value]:
        outer, self._facts = self._facts, dict(self._facts)
        if any(map(is_sparse, (*region.params, *region.results))):
            raise FileFormatError("a parameter or a result cannot be row-sparse")
        for param in region.params if region is self.source else ():
            for symbol in symbolic.free(*param.shape):
                _require_plain(symbol)
            self._establish("a parameter", _of_shape(param.shape))
        results = super().copy_region(region)
        self._facts = outer
        return results

    def copy_node(self, node: Node) -> Sequence[Any]:
        contract, operands = node.op.contract, [self.copies[operand] for operand in node.operands]
        if contract is None:
            raise FileFormatError(f"{node.op} is the compiler's own op, which a file cannot hold")
        if contract.is_claim:
            return operands
        for symbol in node.new_symbols():
            _require_plain(symbol)
        if node.op is check:
            self._facts[node.attributes["condition"]] = None
        elif node.op is define_size and node.attributes["symbol"].lower is not None:
            operands = [check_index(operands[0], extent=2**63 - 1, wraps=False)]
        else:
            types = [operand.type for operand in operands]
            given = node.attributes | ({"regions": node.regions} if node.regions else {})
            self._establish(node.op.name, _of_expressions(*sizes_in(tuple(node.attributes.values()))))
            self._establish(node.op.name, contract.needs(*types, **given))
            self._establish(node.op.name, _of_results(node))
            for position, extent in contract.indexes(*types, **given).items():
                operands[position] = self._in_range(node.op.name, operands[position], extent)
        self.copies.update((operand, operand) for operand in operands)
        return super().copy_node(replace(node, operands=tuple(operands)))

    def _establish(self, subject: str, needs: Needs) -> None:
        for condition, wanted in needs:
            truth = self._truth(condition) if isinstance(condition, Condition) else condition
            if truth is False:
                raise FileFormatError(f"{subject} needs {wanted}")
            if truth is None and isinstance(condition, Condition):
                message = (f"{subject} needs {wanted}, but {condition} does not hold",)
                self.emit_node(check, [], {"condition": condition, "error": ShapeError.__name__, "message": message})
                self._facts[condition] = None

    def _truth(self, condition: Condition) -> bool | None:
        if (truth := condition in self._facts or condition.truth()) is not None:
            return truth
        if condition.relation != ">=":
            return Condition(-condition.size, condition.relation) in self._facts or None
        latest = (fact for fact, _ in zip(reversed(self._facts), range(_FACTS_TRIED)) if fact.relation != "!=")
        return any(symbolic.interval(condition.size - fact.size)[0] >= 0 for fact in latest) or None

    def _in_range(self, subject: str, index: Value, extent: Size) -> Value:
        """Indices that count are checked by their ends, so that they still dissolve into loop variables."""
        if index.dtype != int64:
            raise FileFormatError(f"{subject} needs int64 indices, got {index.type}")
        source = index.node
        while source and source.op in (broadcast, reshape, assume):
            source = source.operands[0].node
        if source and source.op is check_index and is_nonnegative(extent - source.attributes["extent"]):
            return index
        if source is None or (ends := _ends(source)) is None:
            return check_index(index, extent=extent, wraps=False)
        length = source.result.type.element_count
        margins = (margin for end in ends for margin in (end, extent - 1 - end))
        self._establish(subject, ((unless_empty(length, each), "indices in range") for each in margins))
        return index


def _require_plain(symbol: Symbol) -> None:
    """Proofs lean on a symbol's bounds, and the only one that is ever made sure of is that it is not negative."""
    if symbol.lower not in (0, None) or symbol.extent is not None:
        raise FileFormatError(f"the size {symbol} has bounds that nothing ensures")


def _ends(node: Node) -> tuple[Size, ...] | None:
    """The first and the last element of a result whose others lie between them."""
    given = node.attributes
    if node.op is iota:
        return given["start"], given["start"] + given["step"] * (given["length"] - 1)
    return (given["size"],) if node.op is size_value else (int(given["value"]),) if node.op is literal else None


def _of_expressions(*sizes: Size) -> Iterator[tuple[Condition, str]]:
    """What the algebra of sizes takes for granted."""
    for atom in symbolic.atoms_in(*sizes):
        if not isinstance(atom, SizeFunction):
            continue
        # A kernel's arithmetic wraps around, which only sums and products survive. A check's does not.
        for each in (argument for argument in atom.arguments if isinstance(argument, Polynomial)):
            yield at_least(2**63 - 1, symbolic.maximum(each, -each)), "sizes that fit in 64 bits"
        if atom.function == "broadcast":
            yield from ((broadcastable(*pair), "sizes that broadcast") for pair in combinations(atom.arguments, 2))
        elif atom.function in ("floordiv", "mod"):
            yield Condition(atom.arguments[1], "!="), "divisors that are not 0"


def _of_shape(shape: Shape) -> Needs:
    yield from _of_expressions(*shape)
    yield from ((at_least(size, 0), "sizes that are not negative") for size in shape)
    count = symbolic.product(size for size in shape if size != 0)
    yield at_least(limits.ELEMENTS.most, count), f"at most {limits.ELEMENTS.most:,} elements"


def _of_results(node: Node) -> Needs:
    """The sizes that the node itself defines are those of values that exist."""
    known, defined = {operand.shape for operand in node.operands}, node.defined_symbols()
    for result in node.results:
        if result.shape not in known:
            yield from _of_shape(tuple(size for size in result.shape if symbolic.free(size).isdisjoint(defined)))

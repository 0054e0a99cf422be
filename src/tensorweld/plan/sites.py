"""The places where a run can fail, and the errors that they stand for."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tensorweld.ir.dtypes import DType
from tensorweld.ir.graph.checks import Message, check, failure
from tensorweld.ir.graph.nodes import REGISTRY, Node, map_sizes, sizes_in
from tensorweld.ir.kernel.libraries import LibraryFunction
from tensorweld.ir.shapes.symbolic import Symbol, free, substitute
from tensorweld.support.errors import Location, TensorweldError


class Call(NamedTuple):
    """A call to the host, with the dtype and rank of each operand and result."""

    number: int
    label: str
    operands: tuple[tuple[DType, int], ...]
    results: tuple[tuple[DType, int], ...]
    native: LibraryFunction | None = None  # What a nest may call instead.


@dataclass(frozen=True)
class Site:
    """A node that can fail when it runs, as plain data. Only a check has an `error` and a `message`."""

    op_name: str
    location: Location | None
    error: str = ""
    message: Message = ()
    call: Call | None = None

    @classmethod
    def of(cls, node: Node) -> Site:
        told = (node.attributes["error"], node.attributes["message"]) if node.op is check else ()
        return cls(node.op.name, node.location, *told)

    @classmethod
    def of_call(cls, node: Node) -> Site:
        operands, results = (tuple((each.dtype, each.rank) for each in side) for side in (node.operands, node.results))
        native = LibraryFunction(*node.attributes["native"]) if "native" in node.attributes else None
        call = Call(node.attributes["number"], node.attributes.get("label", node.op.name), operands, results, native)
        return cls(node.op.name, node.location, call=call)

    @property
    def reported(self) -> list[Symbol]:
        """The symbols whose values a failed check leaves in the error record."""
        return sorted(free(*sizes_in(self.message)), key=str)

    def failure(self, values: Sequence[int]) -> TensorweldError:
        """The error for a failed check with its reported symbols, or for a bad index with its extent."""
        import tensorweld.ops  # noqa: F401  (Code from the cache runs without the registry.)

        if (of_index := REGISTRY[self.op_name].failure) is not None:
            error = of_index(*values[:2])
        else:
            sizes = dict(zip(self.reported, values))
            error = failure(self.error, map_sizes(self.message, lambda size: substitute(size, sizes)))
        error.location = self.location
        return error

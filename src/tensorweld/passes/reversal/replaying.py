"""Builds a region of the forward pass again, for the backward pass of a branch or a checkpoint."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from tensorweld.ir.graph.copying import Copier
from tensorweld.ir.graph.nodes import Node, Region, Value
from tensorweld.ops.creation import constant, literal
from tensorweld.ops.custom_derivatives import checkpoint, custom_vjp
from tensorweld.ops.effects import HOST_OPS
from tensorweld.ops.indexing import complete
from tensorweld.ops.sparse import is_sparse
from tensorweld.ops.views import afresh
from tensorweld.support.errors import UnsupportedError


class Replayer(Copier):
    """Leaves out the returns to Python and the checks of unread indices, which the forward pass has made already."""

    def hide_inputs_of(self, region: Region) -> None:
        """So that no pass merges the copy with the forward pass. Constants stay visible, to be folded and packed."""
        for value in Node(checkpoint, (), {}, (region,), None).captured():
            if not is_sparse(value) and value.op not in (constant, literal):
                self.copies[value] = afresh(value)

    def copy_node(self, node: Node) -> Sequence[Value]:
        if node.op is not custom_vjp:
            return super().copy_node(node)
        whole = Copier(self.builder)  # Its region has not run yet.
        whole.copies, whole.symbols = self.copies, self.symbols
        return whole.copy_node(node)

    def inline(self, region: Region, arguments: Sequence[Value]) -> list[Value]:
        read = {*region.results, *(each for node in region.nodes for each in _read_by(node))}
        for node in region.nodes:
            if node.op in HOST_OPS and not read.isdisjoint(node.results):
                raise UnsupportedError(
                    f"a gradient cannot flow through a loop or branch in a checkpoint that uses a result of "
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

"""Picks the way to compute convolutions and other ops that have several, for a target. Requires a simplified graph."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from tensorweld.ir.dtypes import float32
from tensorweld.ir.graph.constant import Constant, by_contents
from tensorweld.ir.graph.nodes import Graph, Node, Value
from tensorweld.ir.graph.rewrite import Rewriter
from tensorweld.library.fourier_products import by_products
from tensorweld.ops.blocks import block_matmul
from tensorweld.ops.creation import constant
from tensorweld.ops.fourier import fourier
from tensorweld.ops.images.convolution import conv, plain_conv
from tensorweld.ops.images.winograd import winograd_conv
from tensorweld.ops.selection import BY_SORTING
from tensorweld.passes.exposure import are_subnormal, examined, has_exact_filter, visible


@dataclass(frozen=True)
class Preferences:
    """What pays on a target. Whether it is allowed is decided here."""

    winograd: Callable[[int, int], bool] = lambda filters, channels: False
    avoids_subnormals: bool = False
    has_procedures: bool = False  # For Fourier transforms, and to call LAPACK.
    selects_by_sorting: bool = False
    block_product: Callable[..., Value | None] = lambda *operands, **attributes: None  # What `block_matmul` becomes.


class _Chooser(Rewriter):
    def __init__(self, source: Graph, preferences: Preferences) -> None:
        super().__init__(source)
        self._preferences = preferences
        self._visible = visible(source)
        # Winograd's algorithm keeps zeros and signs, but equal windows no longer give equal results.
        self._examined = examined(source, through_sums=False, by_signs=False)

    def copy_node(self, node: Node) -> Sequence[Value]:
        if node.op is fourier and not self._preferences.has_procedures:
            with self.within_composite(fourier):
                return [by_products(self.copies[node.operands[0]], **node.attributes)]
        if node.op in BY_SORTING and self._preferences.selects_by_sorting:
            with self.within_composite(node.op):
                return [BY_SORTING[node.op](*(self.copies[each] for each in node.operands))]
        if node.op is block_matmul:
            with self.within_composite(block_matmul):
                product = self._preferences.block_product(*(self.copies[it] for it in node.operands), **node.attributes)
            return super().copy_node(node) if product is None else [product]
        weight = node.operands[1].node if node.op is conv else None
        if weight is None or weight.op is not constant or node.result.dtype != float32:
            return super().copy_node(node)
        data: Constant = weight.attributes["data"]
        operands, attributes = [self.copies[each] for each in node.operands], node.attributes
        with self.within_composite(conv):
            if self._suits_winograd(node, data):
                sliding: Any = {name: each for name, each in attributes.items() if name != "groups"}
                return [winograd_conv(operands[0], operands[1], sliding)]
            if self._preferences.avoids_subnormals and node.result not in self._visible and _has_subnormals(data):
                return [plain_conv(*operands, flushes=True, **attributes)]
        return super().copy_node(node)

    def _suits_winograd(self, node: Node, weights: Constant) -> bool:
        (filters, channels, *taps), given = weights.shape, node.attributes
        return (
            taps == [3, 3]
            and given["groups"] == 1
            and given["strides"] == given["dilations"] == (1, 1)
            and self._preferences.winograd(filters, channels)
            and node.result not in self._examined
            and not _has_exact_filter(weights)
        )


@by_contents
def _has_subnormals(weights: Constant) -> bool:
    return bool(are_subnormal(weights.array).any())


@by_contents
def _has_exact_filter(weights: Constant) -> bool:
    return has_exact_filter(weights.array.reshape(weights.shape[0], -1))


def choose_algorithms(graph: Graph, preferences: Preferences) -> Graph:
    has_choice = any(node.op in (conv, fourier, block_matmul, *BY_SORTING) for node in graph.walk())
    return _Chooser(graph, preferences).run() if has_choice else graph

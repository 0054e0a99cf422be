"""Picks the way to compute convolutions and other ops that have several, for a target. Requires a simplified graph."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from tensorweld.ir.dtypes import float32
from tensorweld.ir.graph.builder import current_builder
from tensorweld.ir.graph.constant import Constant, by_contents
from tensorweld.ir.graph.nodes import Graph, Node, Region, Value
from tensorweld.ir.graph.op import Kind
from tensorweld.ir.graph.rewrite import Rewriter, Rule, rewrite
from tensorweld.ir.shapes.symbolic import is_nonnegative
from tensorweld.library.fourier_products import by_products
from tensorweld.ops.blocks import block_matmul
from tensorweld.ops.creation import constant
from tensorweld.ops.fourier import fourier
from tensorweld.ops.images.convolution import conv, conv_transpose, has_even_phases, plain_conv, transposed_by_conv
from tensorweld.ops.images.planes import POOLS, conv_by_planes, pool_by_planes
from tensorweld.ops.images.winograd import winograd_conv
from tensorweld.ops.memory_order import channels_last, dense
from tensorweld.ops.selection import BY_SORTING
from tensorweld.ops.views import move_axis, transpose
from tensorweld.passes.channel_order import Prices, choose_channel_orders, only_scales
from tensorweld.passes.exposure import are_subnormal, examined, has_exact_filter, visible

_FEWEST_TRANSPOSED_CHANNELS = 8
_OF_IMAGES = (conv, conv_transpose, *POOLS.values())
_COMPUTED = (Kind.ELEMENTWISE, Kind.COMPOSITE)


@dataclass(frozen=True)
class Preferences:
    """What pays on a target. Whether it is allowed is decided here."""

    winograd: Callable[[int, int], bool] = lambda filters, channels: False
    convolutions: Prices | None = None  # Without these, all keep their channels last.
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
        self._by_winograd = {node for node in source.walk() if node.op is conv and self._suits_winograd(node)}
        prices, has_images = preferences.convolutions, any(node.op in _OF_IMAGES for node in source.walk())
        self._orders = choose_channel_orders(source, prices, self._by_winograd) if prices and has_images else None

    def copy_region(self, region: Region) -> list[Value]:
        """Results lie row by row. Tiles would write them an element at a time, so a transposing kernel does."""
        last = self._orders.last if self._orders and region is self.source else ()
        copies = zip(region.results, super().copy_region(region))
        return [
            _with_channels_last(copy) if result in last and _follows_conv(result) else copy for result, copy in copies
        ]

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
        if node.op in POOLS.values() and self._orders and node in self._orders.by_planes:
            with self.within_composite(node.op):
                return [pool_by_planes(node.op, self.copies[node.operands[0]], **node.attributes)]
        if node.op is transpose and self._orders and node.result in self._orders.last:
            return [channels_last(*super().copy_node(node))]
        if node.op is conv and not only_scales(node):
            with self.within_composite(conv):
                return [self._convolved(node, *(self.copies[each] for each in node.operands))]
        return super().copy_node(node)

    def _convolved(self, node: Node, x: Value, weight: Value) -> Value:
        weights, given = _constant_weights(node), node.attributes
        may_flush = self._preferences.avoids_subnormals and node.result not in self._visible
        flushes = may_flush and weights is not None and _has_subnormals(weights)
        if self._orders and node in self._orders.by_planes:
            return conv_by_planes(x, weight, flushes=flushes, **given)
        if self._orders and node.operands[0] not in self._orders.last:
            x = _with_channels_last(dense(x) if x.node else x)  # Its producer would write an element at a time.
        if self._orders and given["groups"] > 1:
            x = channels_last(x)
        if node in self._by_winograd:
            sliding: Any = {name: each for name, each in given.items() if name != "groups"}
            return winograd_conv(x, weight, sliding)
        return plain_conv(x, weight, flushes=True, **given) if flushes else self.emit(conv, [x, weight], **given)

    def _suits_winograd(self, node: Node) -> bool:
        if (weights := _constant_weights(node)) is None:
            return False
        (filters, channels, *taps), given = weights.shape, node.attributes
        return (
            taps == [3, 3]
            and given["groups"] == 1
            and given["strides"] == given["dilations"] == (1, 1)
            and self._preferences.winograd(filters, channels)
            and node.result not in self._examined
            and not _has_exact_filter(weights)
        )


def _constant_weights(node: Node) -> Constant | None:
    weight = node.operands[1].node
    return weight.attributes["data"] if weight and weight.op is constant and node.result.dtype == float32 else None


def _with_channels_last(x: Value) -> Value:
    is_worthwhile = is_nonnegative(x.shape[1] - _FEWEST_TRANSPOSED_CHANNELS)
    return move_axis(dense(move_axis(x, 1, -1)), -1, 1) if is_worthwhile else x


def _follows_conv(value: Value | None) -> bool:
    """Whether it may be computed in a convolution's own kernel."""
    while value is not None and value.node and value.node.op.kind is Kind.ELEMENTWISE:
        value = next((each for each in value.node.operands if each.op and each.op.kind in _COMPUTED), None)
    return value is not None and value.op is conv


@by_contents
def _has_subnormals(weights: Constant) -> bool:
    return bool(are_subnormal(weights.array).any())


@by_contents
def _has_exact_filter(weights: Constant) -> bool:
    return has_exact_filter(weights.array.reshape(weights.shape[0], -1))


def choose_algorithms(graph: Graph, preferences: Preferences) -> Graph:
    ops = {node.op for node in graph.walk()}
    if conv_transpose in ops and preferences.convolutions:
        graph = rewrite(graph, [Rule((conv_transpose,), _as_conv)])
    has_choice = not ops.isdisjoint((*_OF_IMAGES, fourier, block_matmul, *BY_SORTING))
    return _Chooser(graph, preferences).run() if has_choice else graph


def _as_conv(node: Node) -> Value | None:
    (x, weight), given = node.operands, node.attributes
    if node.result.dtype != float32 or not has_even_phases(weight, given["strides"], given["dilations"]):
        return None
    with current_builder().within_composite(conv_transpose):
        return transposed_by_conv(x, weight, **given)

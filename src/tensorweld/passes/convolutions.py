"""Picks the way to compute each convolution and pool: on planes, by Winograd's algorithm, or from patches."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from tensorweld.ir.dtypes import Category, float32, is_a
from tensorweld.ir.graph.builder import current_builder
from tensorweld.ir.graph.constant import Constant, by_contents
from tensorweld.ir.graph.nodes import Graph, Node, Region, Value
from tensorweld.ir.graph.op import Kind
from tensorweld.ir.graph.rewrite import Rewriter, Rule, rewrite
from tensorweld.ir.shapes.symbolic import is_nonnegative
from tensorweld.ops.creation import constant
from tensorweld.ops.images.convolution import conv, conv_transpose, has_even_phases, plain_conv, transposed_by_conv
from tensorweld.ops.images.planes import POOLS, conv_by_planes, pool_by_planes
from tensorweld.ops.images.winograd import winograd_conv
from tensorweld.ops.memory_order import channels_last, dense
from tensorweld.ops.views import move_axis, transpose
from tensorweld.passes.channel_order import Prices, choose_channel_orders, only_scales
from tensorweld.passes.exposure import are_subnormal, examined, has_exact_filter, visible

_FEWEST_TRANSPOSED_CHANNELS = 8
_COMPUTED = (Kind.ELEMENTWISE, Kind.COMPOSITE)


@dataclass(frozen=True)
class ConvolutionPreferences:
    """What pays on a target. Whether it is allowed is decided here."""

    prices: Prices
    winograd: Callable[[int, int], bool]  # For so many filters and channels.
    avoids_subnormals: bool


def choose_convolutions(graph: Graph, preferences: ConvolutionPreferences) -> Graph:
    ops = {node.op for node in graph.walk()}
    if conv_transpose in ops:
        graph = rewrite(graph, [Rule((conv_transpose,), _as_conv)])
    return graph if ops.isdisjoint((conv, conv_transpose, *POOLS.values())) else _Chooser(graph, preferences).run()


def _as_conv(node: Node) -> Value | None:
    (x, weight), given = node.operands, node.attributes
    if node.result.dtype != float32 or not has_even_phases(weight, given["strides"], given["dilations"]):
        return None
    with current_builder().within_composite(conv_transpose):
        return transposed_by_conv(x, weight, **given)


class _Chooser(Rewriter):
    def __init__(self, source: Graph, preferences: ConvolutionPreferences) -> None:
        super().__init__(source)
        self._preferences = preferences
        self._visible = visible(source)
        # Winograd's algorithm keeps zeros and signs, but equal windows no longer give equal results.
        self._examined = examined(source, through_sums=False, by_signs=False)
        self._by_winograd = {node for node in source.walk() if node.op is conv and self._suits_winograd(node)}
        self._orders = choose_channel_orders(source, preferences.prices, self._by_winograd)

    def copy_region(self, region: Region) -> list[Value]:
        """Results lie row by row. Tiles would write them an element at a time, so a transposing kernel does."""
        last = self._orders.last if region is self.source else ()
        copies = zip(region.results, super().copy_region(region))
        return [_transposed(copy) if result in last and _follows_conv(result) else copy for result, copy in copies]

    def copy_node(self, node: Node) -> Sequence[Value]:
        if node.op is transpose and node.result in self._orders.last and node.result.dtype == float32:
            return [channels_last(*super().copy_node(node))]
        if node.op in (conv, conv_transpose) and not only_scales(node):
            with self.within_composite(node.op):
                return [self._convolved(node, self.copies[node.operands[1]])]
        if node in self._orders.by_planes:
            with self.within_composite(node.op):
                return [pool_by_planes(node.op, self.copies[node.operands[0]], **node.attributes)]
        return super().copy_node(node)

    def _convolved(self, node: Node, weight: Value) -> Value:
        x, weights, given = self.copies[node.operands[0]], _constant_weights(node), node.attributes
        may_flush = self._preferences.avoids_subnormals and node.op is conv and node.result not in self._visible
        flushes = may_flush and weights is not None and _has_subnormals(weights)
        if node in self._orders.by_planes:
            return conv_by_planes(x, weight, flushes=flushes, **given)
        if node.operands[0] not in self._orders.last and _is_worth_transposing(x):
            x = _transposed(dense(x) if x.node else x)  # Its producer would write an element at a time.
        if node in self._by_winograd:
            sliding: Any = {name: each for name, each in given.items() if name != "groups"}
            return winograd_conv(x, weight, sliding)
        x = channels_last(x) if given["groups"] > 1 else x
        return plain_conv(x, weight, flushes=True, **given) if flushes else self.emit(node.op, [x, weight], **given)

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


def _is_worth_transposing(x: Value) -> bool:
    """Integers are not, since tiles must see the bytes that they were widened from."""
    return is_a(x.dtype, Category.FLOAT) and is_nonnegative(x.shape[1] - _FEWEST_TRANSPOSED_CHANNELS)


def _transposed(x: Value) -> Value:
    """The same image, stored with its channels last."""
    return move_axis(dense(move_axis(x, 1, -1)), -1, 1) if _is_worth_transposing(x) else x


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

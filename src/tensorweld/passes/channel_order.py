"""Decides which convolutions and pools work on a plane for each channel, and which keep the channels last in memory.

Going from one order to the other costs a transposition. So a graph has a usual order, and a convolution leaves it only
if it gains more than that. Symbolic sizes count as a typical one, so that the first call's do not matter.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from tensorweld.ir.dtypes import float32
from tensorweld.ir.graph.nodes import Graph, Node, Value
from tensorweld.ir.graph.op import Kind
from tensorweld.ir.kernel.loops import Taps
from tensorweld.ir.shapes.hints import TYPICAL_SIZE, at_typical_sizes
from tensorweld.ir.shapes.symbolic import Size
from tensorweld.ops.images.convolution import conv, conv_transpose
from tensorweld.ops.images.planes import POOLS, window_of
from tensorweld.ops.memory_order import is_constant
from tensorweld.ops.views import transpose

_TYPICAL_SIZES = (TYPICAL_SIZE, 4096, 65_536)  # The first that leaves no image empty.
_NARROWEST_POOL = 6
_PACKING = 9  # What it costs to reorder and pack a weight at each call, in transpositions.


class Layer(NamedTuple):
    """A convolution, as far as its speed goes. Channels and filters are those of one group."""

    groups: int
    channels: int
    filters: int
    window: tuple[Taps, ...]
    width: int  # Of the result's last axis.
    by_winograd: bool


class Prices(NamedTuple):
    """In cycles: a layer's for each pixel of its result, and a transposition's for each element."""

    by_planes: Callable[[Layer], float]
    channels_last: Callable[[Layer], float]
    transposition: float


@dataclass
class ChannelOrders:
    by_planes: set[Node] = field(default_factory=set)
    last: set[Value] = field(default_factory=set)  # Convolutions' results, and what is made of them.
    price: float = 0


def choose_channel_orders(graph: Graph, prices: Prices, by_winograd: Collection[Node]) -> ChannelOrders:
    nodes = [node for node in graph.walk() if node.op is conv or node.op in POOLS.values()]
    sides = [side for node in nodes for side in node.result.shape[2:]]
    typical = next(
        (it for it in _TYPICAL_SIZES if all(at_typical_sizes(side, it) > 0 for side in sides)), _TYPICAL_SIZES[-1]
    )
    guess = partial(at_typical_sizes, typical=typical)
    layers = {node: layer for node in nodes if (layer := _layer(node, guess, node in by_winograd))}
    options = (_orders(graph, prices, layers, guess, is_usually_last=each) for each in (True, False))
    return min(options, key=lambda orders: orders.price)


def _orders(
    graph: Graph, prices: Prices, layers: Mapping[Node, Layer], guess: Callable[[Size], int], *, is_usually_last: bool
) -> ChannelOrders:
    def transposition(value: Value) -> float:
        return prices.transposition * guess(value.type.element_count) * (value.shape[1] != 1)

    orders = ChannelOrders()
    for node in graph.walk():
        layer, arrives_last = layers.get(node), not orders.last.isdisjoint(node.operands)
        if node.op is transpose and node.result.rank > 2:
            order, innermost = node.attributes["order"], 1 if arrives_last else node.result.rank - 1
            orders.last.update(node.results if order[1] == innermost else ())
            orders.price += 2 * transposition(node.operands[0]) * (order[-1] == 1 and not arrives_last)
        elif node.op not in (conv, conv_transpose) or only_scales(node):
            if arrives_last and node.op.kind not in (Kind.OPAQUE, Kind.CONTRACTION):
                orders.last.update(each for each in node.results if each.rank > 2)
            elif layer and node.op is not conv and layer.width >= _NARROWEST_POOL:
                orders.by_planes.add(node)
        elif layer is None:
            orders.last.add(node.result)
        else:
            image, result = map(transposition, (node.operands[0], node.result))
            pixels = guess(node.result.type.element_count) / (layer.groups * layer.filters)
            by_planes = pixels * prices.by_planes(layer) + image * arrives_last
            last = pixels * prices.channels_last(layer) + image * (not arrives_last)
            if not is_constant(weight := node.operands[1]):  # Planes read it in place, once for each image.
                by_planes += transposition(weight) * guess(node.result.shape[0])
                last += transposition(weight) * _PACKING
            if by_planes + result * is_usually_last < last + result * (not is_usually_last):
                orders.by_planes.add(node)
            else:
                orders.last.add(node.result)
            orders.price += by_planes if node in orders.by_planes else last
    orders.price += sum(transposition(each) for each in graph.results if each in orders.last)
    return orders


def only_scales(node: Node) -> bool:
    """Whether a convolution is elementwise."""
    count, *rest = node.operands[1].shape
    return node.op is conv and count == node.attributes["groups"] and set(rest) == {1}


def _layer(node: Node, guess: Callable[[Size], int], by_winograd: bool) -> Layer | None:
    """None if it cannot work on planes. A pool is like a depthwise convolution."""
    given = node.attributes
    shape = node.operands[1].shape if node.op is conv else (node.result.shape[1], 1, *given["taps"])
    fixed = [size for size in shape if isinstance(size, int) and size > 0]
    if len(fixed) < len(shape) or node.result.dtype != float32:
        return None
    groups, width = given.get("groups", fixed[0]), max(guess(node.result.shape[-1]), 1)
    return Layer(groups, fixed[1], fixed[0] // groups, window_of(fixed[2:], given), width, by_winograd)

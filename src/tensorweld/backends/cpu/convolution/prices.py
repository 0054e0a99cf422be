"""Rough cycles of a convolution in either order of its channels, fitted to the convolution sweep."""

from __future__ import annotations

import math
from functools import partial

from tensorweld.backends.cpu.target import CACHE_LINE, Target
from tensorweld.backends.llvm.builder import F32
from tensorweld.passes.channel_order import Layer, Prices

_TRANSPOSITION = 0.7
_VECTOR_MOVE, _LINE_START = 2, 12


def prices(target: Target) -> Prices:
    lanes = target.lanes(F32)
    return Prices(partial(_by_planes, lanes), partial(_channels_last, lanes), _TRANSPOSITION)


def _taps(layer: Layer) -> int:
    return math.prod(each.count for each in layer.window)


def _rounded_up(count: int, unit: int) -> int:
    return -(-count // unit) * unit


def _by_planes(lanes: int, layer: Layer) -> float:
    """One or two filters need a load for nearly each product."""
    per_filter = 0.625 if lanes * F32.bytes >= CACHE_LINE and _taps(layer) > 1 else 0.56  # Taps then span two lines.
    used = layer.width / min(_rounded_up(layer.width, lanes), layer.width + layer.window[-1].reach + 1)
    products = layer.channels * _taps(layer) * max(layer.filters * per_filter, 0.8) / used
    planes = layer.channels * math.prod(each.phases for each in layer.window) + layer.filters
    return layer.groups * (products / lanes + planes * (_VECTOR_MOVE / lanes + _LINE_START / layer.width))


def _channels_last(lanes: int, layer: Layer) -> float:
    taps = _taps(layer)
    if layer.groups > 1 and layer.filters == 1:
        shares_loads = layer.channels == 1 and len(layer.window) == 2 and layer.groups % 4 == 0
        return -(-layer.groups // lanes) * (layer.channels * taps * (0.8 if shares_loads else 2.5) + _VECTOR_MOVE)
    vectors = -(-layer.filters // lanes)
    products = layer.channels * taps * max(vectors * 0.54, 0.9)
    if layer.by_winograd:
        return products / 4 + (layer.channels + layer.filters) * 12 / lanes
    is_in_place = taps == 1 or (layer.groups == layer.channels == len(layer.window) == layer.window[0].dilation == 1)
    unfolding = (
        0 if is_in_place else taps * (_LINE_START + min(layer.channels, layer.channels * 3 * _VECTOR_MOVE / lanes))
    )
    return layer.groups * (products + unfolding + vectors * _VECTOR_MOVE)

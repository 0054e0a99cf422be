"""Folds what scales and shifts each channel after a convolution, as batch norm does, into its constant weights.

    (conv(x, w) + b - mean) * scale + bias    becomes    conv(x, w * scale) + ((b - mean) * scale + bias)

Requires a simplified graph, in which arithmetic on small constants is already done. Changes rounding only:
filters whose sums are exact are left alone, and a window of zeros gives exactly what it gave. Only a hidden layer
may lose a subnormal weight or shift.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from tensorweld.ir.dtypes import Array, float32, float64
from tensorweld.ir.graph.constant import Constant, Derivation, Undoing, by_contents
from tensorweld.ir.graph.nodes import Graph, Node, Op, Value
from tensorweld.ir.graph.rewrite import Rewriter
from tensorweld.ops.arithmetic import add, divide, multiply, subtract
from tensorweld.ops.creation import constant, from_array
from tensorweld.ops.images.convolution import conv, conv_transpose
from tensorweld.ops.views import broadcast
from tensorweld.passes.exposure import are_subnormal, has_exact_filter, visible
from tensorweld.passes.simplify import known_array


@dataclass(frozen=True)
class _Fold:
    convolution: Node
    weights: Constant
    shift: Array


def _per_channel(operand: Value) -> Array | None:
    """One number for each channel, if that is what the operand is."""
    source = operand.node.operands[0] if operand.node and operand.op is broadcast else operand
    if any(size != 1 for axis, size in enumerate(source.shape) if axis != 1) or (known := known_array(source)) is None:
        return None
    return known.ravel()


def _after(node: Node, value: Value, scale: Array, shift: Array) -> tuple[Array, Array] | None:
    """The scale and shift of the node's result, from those of its operand `value`."""
    if node.op not in (add, subtract, multiply, divide):
        return None
    left, right = node.operands
    other = _per_channel(right if left is value else left) if left is value or node.op.commutative else None
    if other is None:
        return None
    assert node.op.reference is not None
    return node.op.reference(scale, other) if node.op in (multiply, divide) else scale, node.op.reference(shift, other)


def _factors(convolution: Node, shape: tuple[int, ...], scale: Array) -> Array:
    """The scale of each output channel, shaped to broadcast to the weights."""
    groups, taps = convolution.attributes["groups"], (1,) * (len(shape) - 2)
    if convolution.op is conv:
        return scale.reshape(-1, 1, *taps)
    return np.repeat(scale.reshape(groups, -1, *taps), shape[0] // groups, axis=0)


def _bits(array: Array) -> Array:
    return array.view(f"i{array.itemsize}")


@dataclass(frozen=True)
class Scaled(Derivation):
    """Times an array that broadcasts to the weights."""

    factor_shape: tuple[int, ...]
    factor_bytes: bytes

    @property
    def _factors(self) -> Array:
        return np.frombuffer(self.factor_bytes, self.dtype).reshape(self.factor_shape)

    @np.errstate(all="ignore")
    def fill(self, result: Array, source: Array) -> None:
        np.multiply(source, self._factors, out=result)

    @np.errstate(all="ignore")
    def undoing(self, source: Constant) -> Undoing | None:
        """Dividing by the scale misses by at most one unit in the last place, so two bits for each weight mend it."""
        original = np.ascontiguousarray(source.array)
        error = _bits(original) - _bits(original * self._factors / self._factors)
        if error.min(initial=0) < -1 or error.max(initial=0) > 1:
            return None
        return partial(self._unscaled, [np.packbits(error == side) for side in (1, -1)])

    @np.errstate(all="ignore")
    def _unscaled(self, signs: Sequence[Array], result: Array) -> Array:
        quotient: Array = result / self._factors
        above, below = (np.unpackbits(each, count=quotient.size).reshape(quotient.shape) for each in signs)
        _bits(quotient)[...] += above.view(np.int8) - below.view(np.int8)
        return quotient


def _filters(weights: Constant, op: Op, groups: int) -> Array:
    """A row for each output channel."""
    array, count = weights.array, weights.shape[0] if op is conv else weights.shape[1] * groups
    if op is conv_transpose:
        array = array.reshape(groups, len(array) // groups, *array.shape[1:]).swapaxes(1, 2)
    return array.reshape(count, array.size // max(count, 1))


@by_contents
def _greatest_weights(weights: Constant, op: Op, groups: int) -> Array | None:
    """Of each filter, or None if one of them sums exactly."""
    filters = _filters(weights, op, groups)
    return None if has_exact_filter(filters) else np.maximum(filters.max(1, initial=0), -filters.min(1, initial=0))


@by_contents
def _least_weights(weights: Constant, op: Op, groups: int) -> Array:
    magnitudes = abs(_filters(weights, op, groups))
    least: Array = magnitudes.min(1, where=magnitudes != 0, initial=1)
    return least


def _scaled(convolution: Node, weights: Constant, scale: Array, is_hidden: bool) -> Constant | None:
    """`scale` is in float64. None if that would change more than rounding."""
    details, info = (convolution.op, convolution.attributes["groups"]), np.finfo(weights.dtype)
    factors = scale.astype(weights.dtype)
    if (greatest := _greatest_weights(weights, *details)) is None or not np.isfinite(greatest * factors).all():
        return None
    if not is_hidden and np.any((scale != 0) & (abs(scale) * _least_weights(weights, *details) < info.smallest_normal)):
        return None
    factors = _factors(convolution, weights.shape, factors)
    return weights.derived(Scaled(weights.dtype, weights.shape, factors.shape, factors.tobytes()))


def _find_folds(graph: Graph) -> dict[Node, _Fold]:
    """By the last node of each chain. A value that anything else reads ends one, or it would be convolved twice."""
    readers: dict[Value, list[Node | None]] = defaultdict(list)
    for node in graph.walk():
        for operand in node.operands:
            readers[operand].append(node)
    for region in (graph, *(region for node in graph.walk() for region in node.regions)):
        for result in region.results:
            readers[result].append(None)
    folds, seen = {}, visible(graph)
    for node in graph.walk():
        weight = node.operands[1].node if node.op in (conv, conv_transpose) else None
        if weight is None or weight.op is not constant or node.result.dtype not in (float32, float64):
            continue
        data: Constant = weight.attributes["data"]
        channels = data.shape[0] if node.op is conv else data.shape[1] * node.attributes["groups"]
        last, affine = node, (np.ones(channels), np.zeros(channels, node.result.dtype))
        while len(readers[last.result]) == 1 and (reader := readers[last.result][0]) is not None:
            if (further := _after(reader, last.result, *affine)) is None:
                break
            last, affine = reader, further
        (scale, shift), is_hidden = affine, last.result not in seen
        if not np.isfinite(shift).all():
            continue
        # A channel that has died in training would be all subnormal numbers, which are very slow to compute with.
        is_subnormal = are_subnormal(shift) & is_hidden
        weights = _scaled(node, data, scale, is_hidden) if np.any(scale != 1) else data if is_subnormal.any() else None
        if weights is not None:
            folds[last] = _Fold(node, weights, np.where(is_subnormal, 0, shift))
    return folds


class _Folder(Rewriter):
    def __init__(self, source: Graph, folds: dict[Node, _Fold]) -> None:
        super().__init__(source)
        self._folds = folds

    def copy_node(self, node: Node) -> Sequence[Any]:
        if (fold := self._folds.get(node)) is None:
            return super().copy_node(node)
        old = fold.convolution
        with self.at(old.location):
            result = self.emit(
                old.op, [self.copies[old.operands[0]], self.emit(constant, data=fold.weights)], **old.attributes
            )
        shift = from_array(fold.shift.reshape(1, -1, *(1,) * (result.rank - 2)))
        return [result + shift if fold.shift.any() else result]


def fold_scales(graph: Graph) -> Graph:
    if not any(node.op in (conv, conv_transpose) for node in graph.walk()):
        return graph
    with np.errstate(all="ignore"):
        folds = _find_folds(graph)
    return _Folder(graph, folds).run() if folds else graph

"""Tensors with labelled axes, and how two of them are contracted.

`bqhd,bkhd->bhqk` has the batch labels `bh`, the row `q`, the column `k` and the summed label `d`. It becomes
one matmul of `[b, h, q, d]` and `[b, h, d, k]`, which reads both operands where they lie. Further rows and
columns become batch axes along which the other operand is broadcast, since merging them could need a copy.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from tensorweld.ir.dtypes import Category, is_a
from tensorweld.ir.graph.builder import current_builder
from tensorweld.ir.graph.nodes import Value
from tensorweld.ir.shapes import symbolic
from tensorweld.ir.shapes.conditions import at_least
from tensorweld.ir.shapes.symbolic import Size
from tensorweld.ops.contractions import matmul
from tensorweld.ops.creation import positions
from tensorweld.ops.elementwise import astype
from tensorweld.ops.indexing import gather
from tensorweld.ops.reductions import reduce_sum
from tensorweld.ops.views import reshape, transpose

# A product with fewer results per batch, or fewer terms in each, cannot fill a register tile.
_FEWEST_TILE_RESULTS = 16
_FEWEST_TILE_TERMS = 4
_VECTOR_LENGTH = 16  # Fewer columns than this leave lanes empty.


def _among(labels: Iterable[str], wanted: Collection[str]) -> str:
    return "".join(label for label in labels if label in wanted)


def _without(labels: Iterable[str], unwanted: Collection[str]) -> str:
    return "".join(label for label in labels if label not in unwanted)


def _reshaped(x: Value, shape: Iterable[Size]) -> Value:
    wanted = tuple(shape)
    return x if x.shape == wanted else reshape(x, shape=wanted)


def _transposed(x: Value, axes: Iterable[int]) -> Value:
    order = tuple(axes)
    return x if order == tuple(range(x.rank)) else transpose(x, order=order)


@dataclass(frozen=True)
class Term:
    """A value with a label for each axis. As far as is known, the last is the one that is contiguous."""

    value: Value
    labels: str

    def count(self, labels: Iterable[str]) -> Size:
        """The product of these labels' sizes. One that the term lacks has size 1."""
        sizes = dict(zip(self.labels, self.value.shape))
        return symbolic.product(sizes.get(label, 1) for label in labels)

    def arranged(self, axes: Sequence[str]) -> Value:
        """The value with one axis for each entry, which is a label or several to merge."""
        present = [axis for axis in axes if axis[0] in self.labels]
        # Labels are merged where they lie, and moved afterwards: merging transposed axes would copy them.
        in_place = sorted(present, key=lambda axis: max(map(self.labels.index, axis)))
        adjacent = _transposed(self.value, map(self.labels.index, "".join(in_place)))
        merged = _reshaped(adjacent, map(self.count, in_place))
        return _reshaped(_transposed(merged, map(in_place.index, present)), map(self.count, axes))

    def untransposed(self) -> Term:
        """The same term, with its labels in the order that they had before any transposes."""
        node = self.value.node
        if node is None or node.op is not transpose:
            return self
        labels = "".join(label for _, label in sorted(zip(node.attributes["order"], self.labels)))
        return Term(node.operands[0], labels).untransposed()

    def diagonal(self) -> Term:
        """The elements at which axes with the same label have the same index."""
        labels = "".join(dict.fromkeys(self.labels))
        if labels == self.labels:
            return self
        shape = tuple(map(self.count, labels))
        indices = (positions(shape, labels.index(label)) for label in self.labels)
        return Term(gather(self.value, *indices), labels)

    def summed_over(self, labels: Collection[str]) -> Term:
        axes = [axis for axis, label in enumerate(self.labels) if label in labels and self.count(label) != 1]
        total = reduce_sum(self.value, axes=axes) if axes else self.value
        kept = _without(self.labels, labels)
        return Term(_reshaped(total, map(self.count, kept)), kept)


def contract(first: Term, second: Term, summed: Collection[str], *, output: str | None, summed_next: str) -> Term:
    """The product, summed over some shared labels.

    The last step has the einsum's `output`. Any other lays its result out for the step that will use it.
    """
    first, second = _of_one_dtype(first, second)
    if _suits_tiles(first, second, summed):
        left, right, column = _roles(first, second, output)
        product = _matrix_product(left, right, _widened(column, left, right, output), summed)
        # Tiles are stored along their columns, so the labels keep their own order.
        labels = _gathered(product.labels, _among(product.labels, summed_next)) if output is None else output
        return Term(product.arranged(labels), labels)
    major, minor = sorted((first, second), key=lambda term: -len(term.labels))
    labels = _without(_without(minor.labels, major.labels) + major.labels, summed)
    labels = _gathered(labels, summed_next) if output is None else output
    labels += _among(major.labels, summed)
    return Term(first.arranged(labels) * second.arranged(labels), labels).summed_over(summed)


def _of_one_dtype(*terms: Term) -> list[Term]:
    """A real term turns complex only when it meets a complex one."""
    dtype = max((term.value.dtype for term in terms), key=lambda dtype: dtype.itemsize)
    return [Term(astype(term.value, dtype), term.labels) for term in terms]


def _suits_tiles(first: Term, second: Term, summed: Collection[str]) -> bool:
    rows, columns = _without(first.labels, second.labels), _without(second.labels, first.labels)
    if not (rows and columns and summed and is_a(first.value.dtype, Category.INEXACT)):
        return False
    # As one condition, so that it makes at most two variants.
    margin = symbolic.minimum(
        first.count(rows) * second.count(columns) - _FEWEST_TILE_RESULTS,
        first.count(summed) - _FEWEST_TILE_TERMS,
    )
    return current_builder().graph.hints.choose(at_least(margin, 0), default=True)


def _roles(first: Term, second: Term, output: str | None) -> tuple[Term, Term, str]:
    """The left operand, the right one, and the label of the right one that vectors run along."""
    options = [
        (left, right, _without(right.labels, left.labels)[-1]) for left, right in ((first, second), (second, first))
    ]
    for left, right, _ in options:
        if output and output[-1] not in left.labels:
            return left, right, output[-1]

    def merit(option: tuple[Term, Term, str]) -> int:
        # Reading along the column helps most for a large operand, and reading across it hurts least for a
        # small one. The rank stands in for the size, which would make more variants.
        _, right, column = option
        return len(right.labels) * (1 if column == right.labels[-1] else -1)

    options.sort(key=merit, reverse=True)
    hints = current_builder().graph.hints
    for left, right, column in options:
        if hints.choose(at_least(right.count(column), _VECTOR_LENGTH), default=True):
            return left, right, column
    return options[0]


def _widened(column: str, left: Term, right: Term, output: str | None) -> str:
    """With the labels before it that the left operand lacks, so that few wide products replace many narrow ones."""
    orders = (right.labels, output or right.labels)
    for label in reversed(right.labels[:-1]):
        if label in left.labels or not all(order.endswith(label + column) for order in orders):
            break
        column = label + column
    return column


def _matrix_product(left: Term, right: Term, column: str, summed: Collection[str]) -> Term:
    rows = _without(left.labels, right.labels)
    extra_rows, row = rows[:-1], rows[-1]
    batch = _without(_among(left.labels, right.labels), summed)
    outer = batch + extra_rows + _without(right.labels, left.labels + column)
    depth = _depth_order(left, right, summed)
    product = matmul(left.arranged([*outer, row, depth]), right.arranged([*outer, depth, column]))
    return Term(_reshaped(product, (*product.shape[:-1], *map(right.count, column))), outer + row + column)


def _depth_order(left: Term, right: Term, summed: Collection[str]) -> str:
    """An operand is copied unless the summed labels lie in it side by side, and in this order."""
    in_left, in_right = _among(left.labels, summed), _among(right.labels, summed)
    if in_left == in_right or in_right not in right.labels:
        return in_left
    if in_left not in left.labels:
        return in_right
    is_left_larger = at_least(left.count(left.labels), right.count(right.labels))
    return in_left if current_builder().graph.hints.choose(is_left_larger) else in_right


def _gathered(labels: str, group: str) -> str:
    """The labels with a group of them side by side, where the last of those was."""
    members = _among(group, labels)
    end = max(map(labels.index, members), default=0)
    return _without(labels[:end], members) + members + _without(labels[end:], members)

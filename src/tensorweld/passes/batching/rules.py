"""How an op takes a batch of examples in one node, with the examples along a new first axis.

A rule gets the node and its operands. An operand that *varies* has that axis, and any other is as it was. No op needs a
rule: one without is run for each example in turn.
"""

from __future__ import annotations

import string
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from tensorweld.ir.graph.builder import current_builder
from tensorweld.ir.graph.nodes import Node, Op, Value
from tensorweld.ir.graph.op import Kind
from tensorweld.ir.shapes.symbolic import Size
from tensorweld.ir.shapes.types import Shape
from tensorweld.ops import (
    contractions,
    divisors,
    indexing,
    markers,
    nn,
    reductions,
    selection,
    sequences,
    sorting,
    sparse,
    views,
)
from tensorweld.ops.creation import positions
from tensorweld.ops.einsum.op import einsum
from tensorweld.ops.fourier import fourier
from tensorweld.ops.images import convolution, pooling, sliding
from tensorweld.ops.linalg import elimination, orthogonal, spectral
from tensorweld.ops.memory_order import dense
from tensorweld.ops.views import broadcast, move_axis, reshape


def repeated(x: Value, count: Size) -> Value:
    """The batch whose examples are all `x`."""
    return broadcast(reshape(x, shape=(1, *x.shape)), shape=(count, *x.shape))


@dataclass(frozen=True)
class Batch:
    """One node's operands and attributes for `count` examples."""

    op: Op
    operands: Sequence[Value]
    varies: Sequence[bool]
    attributes: dict[str, Any]
    count: Size

    def stacks(self) -> list[Value]:
        return [x if varies else repeated(x, self.count) for x, varies in zip(self.operands, self.varies)]

    def emit(self, operands: Sequence[Value], **changed: Any) -> Sequence[Value]:
        return current_builder().emit_node(self.op, operands, self.attributes | changed)


Rule: TypeAlias = Callable[[Batch], Sequence[Value]]


def _moved_axes(batch: Batch) -> dict[str, Any]:
    """The attributes that name axes or give sizes, with room for the new axis."""
    given = batch.attributes
    moved: dict[str, Any] = {"axis": given["axis"] + 1} if "axis" in given else {}
    moved |= {name: tuple(axis + 1 for axis in given[name]) for name in ("axes", "order") if name in given}
    firsts = {"order": 0, "shape": batch.count, "starts": 0, "steps": 1}
    return moved | {name: (first, *(given | moved)[name]) for name, first in firsts.items() if name in given}


def _on_stacks(batch: Batch) -> Sequence[Value]:
    """For an op that treats any further leading axis of all its operands alike."""
    return batch.emit(batch.stacks(), **_moved_axes(batch))


def _on_first_operand(batch: Batch) -> Sequence[Value]:
    return batch.emit(batch.operands, **_moved_axes(batch))


def _as_more_images(batch: Batch) -> Sequence[Value]:
    images, *others = batch.operands
    (result,) = batch.emit([_merged(images), *others])
    return [reshape(result, shape=(*images.shape[:2], *result.shape[1:]))]


def _merged(x: Value) -> Value:
    return reshape(x, shape=(x.shape[0] * x.shape[1], *x.shape[2:]))


def _matmul(batch: Batch) -> Sequence[Value]:
    """With one matrix for all examples, they become more rows. Its gradient is then one product too."""
    (left, right), count = batch.operands, batch.count
    if not batch.varies[1] and right.rank == 2:
        return [reshape(batch.emit([_merged(left), right])[0], shape=(count, left.shape[1], right.shape[1]))]
    if not batch.varies[0] and left.rank == 2:
        (product,) = batch.emit([_merged(move_axis(right, 1, 2)), move_axis(left, 0, 1)])
        return [move_axis(reshape(product, shape=(count, right.shape[2], left.shape[0])), 1, 2)]
    return _on_stacks(batch)


def _as_more_sides(batch: Batch) -> Sequence[Value]:
    """One system serves all examples, so its matrix is not repeated."""
    *system, sides = batch.operands
    if any(batch.varies[:-1]):
        return _on_stacks(batch)
    columns = move_axis(sides, 0, -2)
    (x,) = batch.emit([*system, reshape(columns, shape=(*columns.shape[:-2], batch.count * sides.shape[-1]))])
    return [move_axis(reshape(x, shape=columns.shape), -2, 0)]


def _einsum(batch: Batch) -> Sequence[Value]:
    equation = batch.attributes["equation"]
    label, (terms, output) = next(each for each in string.ascii_letters if each not in equation), equation.split("->")
    labelled = (label * varies + term for term, varies in zip(terms.split(","), batch.varies))
    return batch.emit(batch.operands, equation=f"{','.join(labelled)}->{label}{output}")


def _examples(shape: Shape) -> Value:
    return positions(shape, 0)


def _gather(batch: Batch) -> Sequence[Value]:
    indices = batch.stacks()[1:]
    return batch.emit([batch.operands[0], *[_examples(indices[0].shape)] * batch.varies[0], *indices])


def _scatter(batch: Batch) -> Sequence[Value]:
    x, updates, *indices = batch.stacks()
    return batch.emit([x, updates, _examples(updates.shape), *indices])


def _lookup(batch: Batch) -> Sequence[Value]:
    return batch.emit(batch.operands)


_RULES: dict[Op, Rule] = {
    **dict.fromkeys(
        (
            *(views.assume, views.broadcast, views.concat, views.reshape, views.strided_slice, views.transpose),
            *(markers.stop_gradient, views.afresh, dense, indexing.complete, sliding.windows, contractions.attend),
            *(nn.gelu, nn.tanh_gelu, nn.sigmoid, nn.silu, nn.softsign, nn.softmax, nn.log_softmax),
            *(sequences.cumulative, sequences.recurrence, sequences.segmented_recurrence),
            *(reductions.argmax, reductions.argmin, sorting.argsort, sorting.search_sorted),
            *(selection.at_ranks, selection.partition_order, divisors.gcd),
            *(elimination.lu, elimination.pivot_order, elimination.determinant, elimination.log_determinant),
            *(elimination.cholesky, orthogonal.householder, orthogonal.householder_product, orthogonal.qr),
            *(spectral.eigh, spectral.eig, spectral.svd, spectral.pseudoinverse, fourier),
        ),
        _on_stacks,
    ),
    markers.watch: lambda batch: [markers.watch(*batch.operands)],
    views.distinct: lambda batch: batch.operands,  # Its claim is about one example.
    contractions.matmul: _matmul,
    einsum: _einsum,
    elimination.solve: _as_more_sides,
    elimination.triangular_solve: _as_more_sides,
    indexing.gather: _gather,
    indexing.scatter: _scatter,
}

# For when only the first operand varies.
_RULES_FOR_THE_FIRST: dict[Op, Rule] = {
    **dict.fromkeys((nn.rms_norm, nn.layer_norm), _on_first_operand),
    **dict.fromkeys(
        (convolution.conv, convolution.conv_transpose, pooling.max_pool, pooling.sum_pool), _as_more_images
    ),
}


def rule_for(node: Node, varies: Sequence[bool]) -> Rule | None:
    op = node.op
    if op.kind is Kind.ELEMENTWISE and "shape" not in node.attributes:
        is_aligned = all(each.shape == result.shape for each in node.operands for result in node.results)
        return (lambda batch: batch.emit(batch.stacks())) if is_aligned else None
    if op.kind is Kind.REDUCTION and node.attributes.keys() == {"axes"}:
        return _on_stacks
    if op is sparse.lookup:
        return None if varies[0] else _lookup
    return _RULES.get(op) or (None if any(varies[1:]) else _RULES_FOR_THE_FIRST.get(op))

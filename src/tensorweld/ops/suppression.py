"""The greedy step of non-maximum suppression."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tensorweld.ir import scalar
from tensorweld.ir.dtypes import Array, Category, bool_, int64
from tensorweld.ir.errors import ShapeError
from tensorweld.ir.graph import Node
from tensorweld.ir.loops import Order
from tensorweld.ir.lowering import KernelWriter
from tensorweld.ir.op import Kind, Op
from tensorweld.ir.scalar import Expr, Load, SizeValue, as_index
from tensorweld.ir.symbolic import Size
from tensorweld.ir.types import TensorType
from tensorweld.ops.elementwise import shared_dtype


def _infer(boxes: TensorType, threshold: TensorType, candidates: TensorType, limit: TensorType) -> TensorType:
    shared_dtype("suppress_overlaps", (boxes, threshold))
    fits = candidates.rank and candidates.dtype == bool_ and boxes.shape == (*candidates.shape, 4)
    if not fits or threshold.rank or limit != TensorType(int64, ()):
        listed = ", ".join(map(str, (boxes, threshold, candidates, limit)))
        raise ShapeError(f"suppress_overlaps needs rows of boxes, a scalar, a bool per box and an i64[], got {listed}")
    return candidates


def _reference(boxes: Array, threshold: Array, candidates: Array, limit: Array) -> Array:
    kept = np.zeros_like(candidates)
    for row in np.ndindex(candidates.shape[:-1]):
        low, high, chosen = boxes[row][:, :2], boxes[row][:, 2:], kept[row]
        areas = (high - low).prod(1)
        for box in np.flatnonzero(candidates[row]):
            sides = np.minimum(high[chosen], high[box]) - np.maximum(low[chosen], low[box])
            shared = sides.prod(1)
            overlaps = (sides > 0).all(1) & (shared / (areas[chosen] + areas[box] - shared) > threshold)
            chosen[box] = len(sides) < limit and not overlaps.any()
    return kept


def _overlap(first: Sequence[Expr], second: Sequence[Expr], threshold: Expr) -> Expr:
    height, width = (
        scalar.apply("minimum", first[axis + 2], second[axis + 2]) - scalar.apply("maximum", first[axis], second[axis])
        for axis in (0, 1)
    )
    first_area, second_area = ((box[2] - box[0]) * (box[3] - box[1]) for box in (first, second))
    shared = height * width
    return (height > 0) & (width > 0) & (shared / (first_area + second_area - shared) > threshold)


def _lower(writer: KernelWriter, node: Node) -> None:
    boxes, threshold, candidates, limit = node.operands
    length = candidates.shape[-1]
    chosen = writer.scratch(int64, length)
    with writer.loop(Order.PARALLEL, *candidates.shape[:-1]) as row:

        def corners(position: Size) -> list[Expr]:
            return [writer.variable(writer.read(boxes, (*row, position, each))) for each in range(4)]

        count = writer.variable(scalar.literal(0, int64))
        with writer.loop(Order.SERIAL, length) as (position,):
            is_kept = writer.variable(writer.read(candidates, (*row, position)) & (count < writer.read(limit, ())))
            with writer.when(is_kept):
                box, turn = corners(position), writer.variable(scalar.literal(0, int64))
                with writer.repeat(is_kept & (turn < count)):
                    rival = corners(as_index(writer.variable(Load(chosen, as_index(turn)))))
                    writer.assign(is_kept, ~_overlap(rival, box, writer.read(threshold, ())))
                    writer.assign(turn, turn + 1)
                writer.assign(Load(chosen, as_index(count)), SizeValue(position))
                writer.assign(count, count + scalar.cast(is_kept, int64))
            writer.assign(writer.place(node.result, (*row, position)), is_kept)


# Which candidates are kept, when each row's boxes are taken in order, up to a limit. A box is dropped if its
# intersection over union with one that was kept exceeds the threshold. A box is its low and its high corner.
suppress_overlaps = Op(
    name="suppress_overlaps",
    kind=Kind.OPAQUE,
    infer=_infer,
    reference=_reference,
    lower=_lower,
    promotes=slice(2),
    accepts=Category.FLOAT,
    widens=True,
)

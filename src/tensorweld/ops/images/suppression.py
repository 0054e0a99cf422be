"""The greedy step of non-maximum suppression."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from tensorweld.ir.dtypes import Array, Category, bool_, int64
from tensorweld.ir.graph.contracts import NATURAL, Contract, or_none
from tensorweld.ir.graph.nodes import Node, Op
from tensorweld.ir.graph.op import Kind
from tensorweld.ir.kernel import scalar
from tensorweld.ir.kernel.loops import Order
from tensorweld.ir.kernel.scalar import Expr, Load, SizeValue, as_index
from tensorweld.ir.lowering import KernelWriter
from tensorweld.ir.shapes.symbolic import Size
from tensorweld.ir.shapes.types import TensorType
from tensorweld.ops.arithmetic import maximum, minimum
from tensorweld.ops.elementwise import select, shared_dtype
from tensorweld.support.errors import ShapeError


class Functions(NamedTuple):
    """Lets one formula serve arrays, values and scalar expressions."""

    minimum: Callable[..., Any]
    maximum: Callable[..., Any]
    or_zero: Callable[..., Any]  # Of a condition and a number.


ON_VALUES = Functions(minimum, maximum, lambda condition, x: select(condition, x, 0))
_ON_ARRAYS = Functions(np.minimum, np.maximum, lambda condition, x: np.where(condition, x, 0))
_ON_SCALARS = Functions(
    partial(scalar.apply, "minimum"),
    partial(scalar.apply, "maximum"),
    lambda condition, x: scalar.select(condition, x, scalar.literal(0, x.dtype)),
)


def closed_area(box: Sequence[Any], edge: int, functions: Functions) -> Any:
    """Each side is longer by `edge`. A box whose corners are swapped has no area."""
    return functions.or_zero(
        (box[0] <= box[2]) & (box[1] <= box[3]), (box[2] - box[0] + edge) * (box[3] - box[1] + edge)
    )


def closed_overlap(first: Sequence[Any], second: Sequence[Any], edge: int, functions: Functions) -> Any:
    """Intersection over union of boxes that include their borders. It is NaN for two without area that touch."""
    meet = (first[0] <= second[2]) & (second[0] <= first[2]) & (first[1] <= second[3]) & (second[1] <= first[3])
    width, height = (
        functions.minimum(first[axis + 2], second[axis + 2]) - functions.maximum(first[axis], second[axis]) + edge
        for axis in (0, 1)
    )
    shared, total = width * height, closed_area(first, edge, functions) + closed_area(second, edge, functions)
    return functions.or_zero(meet, shared / (total - shared))


def _suppresses(
    first: Sequence[Any], second: Sequence[Any], threshold: Any, edge: int | None, functions: Functions
) -> Any:
    if edge is not None:
        return ~(closed_overlap(first, second, edge, functions) <= threshold)
    width, height = (
        functions.minimum(first[axis + 2], second[axis + 2]) - functions.maximum(first[axis], second[axis])
        for axis in (0, 1)
    )
    first_area, second_area = ((box[2] - box[0]) * (box[3] - box[1]) for box in (first, second))
    shared = width * height
    return (width > 0) & (height > 0) & (shared / (first_area + second_area - shared) > threshold)


def _infer(boxes: TensorType, threshold: TensorType, candidates: TensorType, limit: TensorType, **_: Any) -> TensorType:
    shared_dtype("suppress_overlaps", (boxes, threshold))
    fits = candidates.rank and candidates.dtype == bool_ and boxes.shape == (*candidates.shape, 4)
    if not fits or threshold.rank or limit != TensorType(int64, ()):
        listed = ", ".join(map(str, (boxes, threshold, candidates, limit)))
        raise ShapeError(f"suppress_overlaps needs rows of boxes, a scalar, a bool per box and an i64[], got {listed}")
    return candidates


def _reference(boxes: Array, threshold: Array, candidates: Array, limit: Array, edge: int | None = None) -> Array:
    kept = np.zeros_like(candidates)
    for row in np.ndindex(candidates.shape[:-1]):
        for box in np.flatnonzero(candidates[row]):
            rivals = boxes[row][kept[row]]
            is_suppressed = _suppresses([*rivals.T], boxes[row][box], threshold, edge, _ON_ARRAYS).any()
            kept[row][box] = len(rivals) < limit and not is_suppressed
    return kept


def _lower(writer: KernelWriter, node: Node) -> None:
    boxes, threshold, candidates, limit = node.operands
    length, edge = candidates.shape[-1], node.attributes.get("edge")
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
                    writer.assign(is_kept, ~_suppresses(rival, box, writer.read(threshold, ()), edge, _ON_SCALARS))
                    writer.assign(turn, turn + 1)
                writer.assign(Load(chosen, as_index(count)), SizeValue(position))
                writer.assign(count, count + scalar.cast(is_kept, int64))
            writer.assign(writer.place(node.result, (*row, position)), is_kept)


# Which candidates are kept, when each row's boxes are taken in order, up to a limit. A box is dropped if its
# intersection over union with one that was kept exceeds the threshold. A box is its low and its high corner.
# With the attribute `edge`, that ratio is `closed_overlap`, and a NaN drops the box too.
suppress_overlaps = Op(
    name="suppress_overlaps",
    kind=Kind.OPAQUE,
    contract=Contract(4, {"edge": or_none(NATURAL)}, optional=("edge",)),
    infer=_infer,
    reference=_reference,
    lower=_lower,
    promotes=slice(2),
    accepts=Category.FLOAT,
    widens=True,
)

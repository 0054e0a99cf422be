"""Labels as flags along an axis."""

from __future__ import annotations

from tensorweld.ir.dtypes import int64
from tensorweld.ir.graph.nodes import Value
from tensorweld.ir.shapes.symbolic import Size
from tensorweld.ir.shapes.types import with_entry
from tensorweld.ops.creation import positions, require_shape
from tensorweld.ops.elementwise import astype
from tensorweld.ops.logic import equal
from tensorweld.ops.reductions import argmax
from tensorweld.ops.views import expand_dims, normalize_axis


def one_hot(labels: Value, count: Size, axis: int) -> Value:
    """Along a new axis of this size. A label that is out of range sets no flag."""
    require_shape([count])
    axis = normalize_axis(axis, labels.rank + 1)
    column = expand_dims(astype(labels, int64), [axis])
    return equal(column, positions(with_entry(column.shape, axis, count), axis))


def is_first_peak(x: Value, axis: int) -> Value:
    return equal(positions(x.shape, axis), argmax(x, axis=axis))

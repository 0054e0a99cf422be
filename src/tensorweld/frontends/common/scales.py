"""The scales by which an imported op resizes an image, and the sizes that they give."""

from __future__ import annotations

from fractions import Fraction

import numpy as np

from tensorweld.frontends.common.known import known_array, origin_of
from tensorweld.ir import limits
from tensorweld.ir.graph.builder import current_builder
from tensorweld.ir.graph.nodes import Value
from tensorweld.ir.shapes.conditions import at_least
from tensorweld.ir.shapes.symbolic import Size
from tensorweld.library.contents import as_sizes
from tensorweld.ops import views
from tensorweld.ops.arithmetic import floor
from tensorweld.ops.creation import number, uniform_value
from tensorweld.ops.elementwise import select
from tensorweld.ops.images import sampling
from tensorweld.ops.indexing import element_at
from tensorweld.support.errors import ArgumentError

# A scale with a denominator up to this multiplies any likely size exactly in float32, so the result stays symbolic.
_SIMPLEST_DENOMINATOR = 64


def scalars_of(vector: Value, count: int, name: str) -> list[Value]:
    """Constants become literals, so that what is done with them can depend on their values."""
    limits.SIZES_FROM_DATA.enforce(count)
    vector = views.conform(vector, (count,), f"expected {count} {name}, got shape ", vector.shape)
    origin = origin_of(vector)
    if origin is None or origin.inputs or origin.sizes:
        return [element_at(vector, 0, each) for each in range(count)]
    return [number(each, vector.dtype) for each in known_array(vector, name)]


def computed_size(whole: Value) -> Size:
    if (origin := origin_of(whole)) is not None and not origin.inputs and not origin.sizes:
        return int(known_array(sampling.as_index(whole), "sizes"))
    return as_sizes(sampling.as_index(whole))[0]


def scaled_size(x: Value, axis: int, scale: Value) -> Size:
    """Rounded down, after a product in the scale's dtype: in float32, 10 elements at a scale of 0.7 become 7."""
    extent, known = x.shape[axis], uniform_value(scale)
    if known is not None and not 0 < known < np.inf:
        raise ArgumentError(f"expected scales above 0, got {known}")
    if known is not None and (ratio := Fraction(float(known))).denominator <= _SIMPLEST_DENOMINATOR:
        return extent * ratio.numerator // ratio.denominator
    size = computed_size(select(scale > 0, floor(sampling.float_size(x, extent, scale.dtype) * scale), -1))
    current_builder().require(at_least(size, 0), ArgumentError, f"expected a scale above 0 for axis {axis}")
    return size

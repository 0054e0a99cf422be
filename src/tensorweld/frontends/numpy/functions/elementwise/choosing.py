"""Choosing each element from one of several arrays."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensorweld.frontends.numpy.functions.arrays.indexing import within
from tensorweld.frontends.numpy.functions.failing import fail, fail_if
from tensorweld.frontends.numpy.functions.registry import array_function
from tensorweld.frontends.numpy.lifting import active_trace, as_items, as_value
from tensorweld.frontends.numpy.promotion import in_common_dtype
from tensorweld.frontends.numpy.tracer import Tracer
from tensorweld.ir.dtypes import Category, bool_, int64, is_a
from tensorweld.ir.graph.builder import current_builder
from tensorweld.ir.graph.nodes import Value
from tensorweld.ir.shapes.conditions import at_least
from tensorweld.library.promotion import Operand
from tensorweld.library.splitting import stack
from tensorweld.ops.creation import from_size
from tensorweld.ops.elementwise import astype, select
from tensorweld.ops.indexing import take_along_axis
from tensorweld.ops.views import broadcast_together, expand_dims, squeeze
from tensorweld.support.errors import ArgumentError, DTypeError, ShapeError


@array_function(np.select, name="select")
def first_that_holds(condlist: list[Value], choicelist: list[Operand], default: Any = 0) -> Tracer:
    if len(condlist) != len(choicelist):
        raise ShapeError(f"select needs a choice for each of {len(condlist)} conditions, got {len(choicelist)}")
    if any(each.dtype != bool_ for each in condlist):
        fail(DTypeError, "select needs conditions that are bool arrays")
    *choices, result = in_common_dtype(*choicelist, default)
    for condition, choice in reversed(list(zip(condlist, choices))):
        result = select(condition, choice, result)
    return Tracer(active_trace(), result)


@array_function(np.choose)
def choose(a: Value, choices: Any, *, mode: str = "raise") -> Value:
    if not is_a(a.dtype, Category.BITS):
        fail(DTypeError, f"choose needs integer indices, got {a.dtype}")
    is_listed = isinstance(choices, list | tuple)
    options = stack(broadcast_together(*in_common_dtype(*as_items(choices))), 0) if is_listed else as_value(choices)
    if options.rank == 0:
        fail(DTypeError, "choose needs a sequence of choices")
    current_builder().require(at_least(options.shape[0], 1), ShapeError, "choose needs at least one choice")
    index = within(astype(a, int64), options.shape[0], mode)
    fail_if((index < 0) | (index >= from_size(options.shape[0])), ArgumentError, "invalid entry in choice array")
    rank = max(index.rank, options.rank - 1)
    options = expand_dims(options, range(1, rank + 2 - options.rank))
    return squeeze(take_along_axis(options, expand_dims(index, range(rank + 1 - index.rank)), 0), [0])

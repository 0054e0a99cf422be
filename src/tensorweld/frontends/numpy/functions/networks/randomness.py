"""The functions of `tw.random`."""

from __future__ import annotations

from typing import Any

from tensorweld.frontends.numpy.functions.registry import array_function
from tensorweld.frontends.numpy.lifting import as_operand, as_value
from tensorweld.frontends.numpy.promotion import convert
from tensorweld.ir.dtypes import Category, DType, float32, int64, is_a
from tensorweld.ir.graph.nodes import Value
from tensorweld.ir.shapes.symbolic import Size
from tensorweld.ir.shapes.types import Shape
from tensorweld.ops import random
from tensorweld.support.errors import DTypeError


@array_function()
def key(seed: Value) -> Value:
    """The key for a 64-bit integer, as two uint32. A key always gives the same numbers."""
    return random.key_from_seed(seed)


@array_function()
def split(key: Value, n: Size = 2) -> Value:
    """`n` independent keys, one in each row."""
    return random.split_key(key, n)


@array_function()
def uniform(key: Value, shape: Shape = (), dtype: DType = float32, minval: Any = 0, maxval: Any = 1) -> Value:
    """Floats that are spread evenly from `minval` up to, but never at, `maxval`."""
    return random.uniform_between(key, shape, convert(minval, dtype), convert(maxval, dtype))


@array_function()
def normal(key: Value, shape: Shape = (), dtype: DType = float32) -> Value:
    """Floats from the normal distribution with mean 0 and variance 1."""
    return random.normal(key, shape, dtype)


@array_function()
def bernoulli(key: Value, p: Any = 0.5, shape: Shape | None = None) -> Value:
    """Bools that are true with probability `p`, whose shape they have by default."""
    probability = as_value(p)
    return random.bernoulli(key, probability.shape if shape is None else shape, probability)


@array_function()
def randint(key: Value, shape: Shape, minval: Any, maxval: Any, dtype: DType = int64) -> Value:
    """Integers that are spread evenly over `range(minval, maxval)`."""
    bounds = as_operand(minval), as_operand(maxval)
    if not all(is_a(bound.value.dtype, Category.INTEGER) for bound in bounds):
        raise DTypeError(f"expected integer bounds, got {bounds[0].value.dtype} and {bounds[1].value.dtype}")
    return random.integers(key, shape, convert(bounds[0], int64), convert(bounds[1], int64), dtype)

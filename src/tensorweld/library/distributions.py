"""Random draws that are formulas over those of `ops/random.py`."""

from __future__ import annotations

from collections.abc import Sequence

from tensorweld.ir.dtypes import DType, float32, float64, is_narrow
from tensorweld.ir.graph.nodes import Value
from tensorweld.ir.shapes.symbolic import Size
from tensorweld.ops import random, views
from tensorweld.ops.creation import number
from tensorweld.ops.elementwise import astype
from tensorweld.ops.reductions import argmax
from tensorweld.ops.sorting import argsort
from tensorweld.ops.transcendental import log


def uniform(key: Value, shape: Sequence[Size], dtype: DType, low: float, high: float) -> Value:
    return random.uniform_between(key, tuple(shape), *(number(end, dtype) for end in (low, high)))


def normal(key: Value, shape: Sequence[Size], dtype: DType, mean: float, scale: float) -> Value:
    return astype(random.normal(key, tuple(shape), float32 if is_narrow(dtype) else dtype) * scale + mean, dtype)


def gumbel(key: Value, shape: Sequence[Size]) -> Value:
    """In float64. Added to logits, it makes their order a draw without replacement."""
    return -log(-log(random.uniform(key, tuple(shape), float64)))


def categorical(key: Value, logits: Value, count: Size) -> Value:
    """Independent draws of a position along the last axis, which they replace."""
    noise = gumbel(key, (*logits.shape[:-1], count, logits.shape[-1]))
    return views.squeeze(argmax(views.expand_dims(astype(logits, float64), [-2]) + noise, axis=-1), [-1])


def permutation(key: Value, count: Size) -> Value:
    return argsort(random.uniform(key, (count,), float64))

"""What this domain's models share: rows of features going in, and labels and scores coming out."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from tensorweld.frontends.common.operands import choose
from tensorweld.frontends.onnx.containers import Coded, strings
from tensorweld.frontends.onnx.table import operator
from tensorweld.ir.dtypes import Array, DType, float32, int64
from tensorweld.ir.graph.nodes import Value
from tensorweld.library.special.normal import normal_quantile
from tensorweld.ops import indexing, nn, views
from tensorweld.ops.creation import from_array
from tensorweld.ops.elementwise import astype, select
from tensorweld.ops.reductions import argmax
from tensorweld.support.errors import FileFormatError, ShapeError

learning = partial(operator, domain="ai.onnx.ml")


def as_rows(x: Value, dtype: DType = float32) -> Value:
    """A vector is one row."""
    if x.rank not in (1, 2):
        raise ShapeError(f"expected a row of features, or a matrix of them, got {x.type}")
    return astype(views.expand_dims(x, range(2 - x.rank)), dtype)


def table(name: str, numbers: Sequence[float], *shape: int) -> Array:
    """An attribute as float32. One size may be -1."""
    try:
        return np.array(numbers, float32).reshape(shape)
    except ValueError:
        raise FileFormatError(f"expected {name} to fill the shape {shape}, got {len(numbers)} numbers") from None


def labels_of(integers: Sequence[int], words: Sequence[str]) -> Sequence[Any]:
    if bool(integers) == bool(words):
        raise FileFormatError("expected labels that are either integers or strings")
    return integers or words


def labelled(numbers: Value, labels: Sequence[Any]) -> Value | Coded:
    """The label of each class number."""
    if isinstance(labels[0], str):
        return Coded(indexing.take((known := strings(labels)).codes, numbers, 0), known.dtype)
    return numbers if list(labels) == [*range(len(labels))] else indexing.take(from_array(np.array(labels)), numbers, 0)


def best(scores: Value) -> Value:
    return views.squeeze(argmax(scores, axis=1), [1])


def exceeds(column: Value, threshold: float) -> Value:
    return astype(views.squeeze(column, [1]) > threshold, int64)


def _softmax_of_nonzeros(scores: Value) -> Value:
    is_zero = abs(scores) <= 1e-7
    return select(is_zero, 0, nn.softmax(select(is_zero, -np.inf, scores), axes=(1,)))


TRANSFORMS: dict[str, Callable[[Value], Value]] = {
    "NONE": lambda scores: scores,
    "SOFTMAX": lambda scores: nn.softmax(scores, axes=(1,)),
    "LOGISTIC": nn.sigmoid,
    "SOFTMAX_ZERO": _softmax_of_nonzeros,
    "PROBIT": normal_quantile,
}


def transformed(scores: Value, transform: str) -> Value:
    """As in ONNX Runtime, a single score has no softmax."""
    function = choose("post_transform", transform, TRANSFORMS)
    return scores if scores.shape[1] == 1 and transform.startswith("SOFTMAX") else function(scores)


def for_two_classes(column: Value, transform: str, *, is_probability: bool) -> Value:
    """From the score of the second."""
    other = 1 - column if is_probability and transform != "LOGISTIC" else -column
    return views.concat(*(transformed(each, transform) for each in (other, column)), axis=1)

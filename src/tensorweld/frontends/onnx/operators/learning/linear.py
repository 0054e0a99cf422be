"""Linear models and support vector machines."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import combinations

import numpy as np

from tensorweld.frontends.common.operands import choose
from tensorweld.frontends.onnx.containers import Coded
from tensorweld.frontends.onnx.operators.learning.domain import (
    as_rows,
    best,
    exceeds,
    for_two_classes,
    labelled,
    labels_of,
    learning,
    table,
    transformed,
)
from tensorweld.ir.dtypes import Array, bool_, float32
from tensorweld.ir.graph.nodes import Value
from tensorweld.ir.shapes.symbolic import Size
from tensorweld.library.elementwise.extremes import clip
from tensorweld.ops import control, indexing, logic, nn, views
from tensorweld.ops.contractions import matmul
from tensorweld.ops.creation import from_array, full, full_like, number, positions
from tensorweld.ops.elementwise import astype, select
from tensorweld.ops.reductions import reduce_max, reduce_sum
from tensorweld.ops.transcendental import exp, power, tanh
from tensorweld.support.errors import FileFormatError

Floats = Sequence[float]
_MOST_COUPLING_STEPS = 100


def _rows_like(x: Value, vectors: Array) -> Value:
    x, count = as_rows(x), vectors.shape[1]
    return views.conform(x, (x.shape[0], count), f"expected rows of {count} features, got ", x.shape[1])


def _products(x: Value, vectors: Array) -> Value:
    return matmul(_rows_like(x, vectors), from_array(np.ascontiguousarray(vectors.T)))


def _affine(x: Value, coefficients: Floats, intercepts: Floats, count: int) -> Value:
    scores = _products(x, table("coefficients", coefficients, count, -1))
    return scores + from_array(table("intercepts", intercepts, count)) if intercepts else scores


@learning("LinearRegressor")
def linear_regressor(
    x: Value, *, coefficients: Floats, intercepts: Floats = (), targets: int, post_transform: str
) -> Value:
    return transformed(_affine(x, coefficients, intercepts, targets), post_transform)


@learning("LinearClassifier")
def linear_classifier(
    x: Value,
    *,
    coefficients: Floats,
    intercepts: Floats = (),
    classlabels_ints: Sequence[int] = (),
    classlabels_strings: Sequence[str] = (),
    multi_class: int,
    post_transform: str,
) -> list[Value | Coded]:
    labels = labels_of(classlabels_ints, classlabels_strings)
    scores = _affine(x, coefficients, intercepts, count := len(intercepts) or len(labels))
    if (count, len(labels)) == (1, 2):
        return [labelled(exceeds(scores, 0), labels), for_two_classes(scores, post_transform, is_probability=True)]
    if count != len(labels):
        raise FileFormatError(f"expected a score for each of {len(labels)} labels, got {count}")
    return [labelled(best(scores), labels), transformed(scores, post_transform)]


def _similarities(x: Value, vectors: Array, kernel: str, parameters: Floats) -> Value:
    gamma, offset, degree = map(float, table("kernel_params", parameters or (0, 0, 0), 3))

    def radial() -> Value:
        gaps = views.expand_dims(_rows_like(x, vectors), [1]) - from_array(vectors)
        return exp(views.squeeze(reduce_sum(gaps * gaps, axes=[2]), [2]) * -gamma)

    def polynomial() -> Value:
        base = _products(x, vectors) * gamma + offset
        return base * base if degree == 2 else base * base * base if degree == 3 else power(base, degree)

    kernels: dict[str, Callable[[], Value]] = {
        "LINEAR": lambda: _products(x, vectors),
        "POLY": polynomial,
        "RBF": radial,
        "SIGMOID": lambda: tanh(_products(x, vectors) * gamma + offset),
    }
    return choose("kernel_type", kernel, kernels)()


@learning("SVMRegressor")
def vector_regressor(
    x: Value,
    *,
    coefficients: Floats = (),
    rho: Floats = (),
    support_vectors: Floats = (),
    n_supports: int,
    kernel_type: str,
    kernel_params: Floats = (),
    one_class: int,
    post_transform: str,
) -> Value:
    if n_supports:
        x = _similarities(x, table("support_vectors", support_vectors, n_supports, -1), kernel_type, kernel_params)
    scores = _affine(x, coefficients, rho[:1], 1)
    return select(scores > 0, 1, full_like(scores, -1)) if one_class else transformed(scores, post_transform)


@learning("SVMClassifier")
def vector_classifier(
    x: Value,
    *,
    coefficients: Floats = (),
    rho: Floats = (),
    support_vectors: Floats = (),
    vectors_per_class: Sequence[int] = (),
    kernel_type: str,
    kernel_params: Floats = (),
    prob_a: Floats = (),
    prob_b: Floats = (),
    classlabels_ints: Sequence[int] = (),
    classlabels_strings: Sequence[str] = (),
    post_transform: str,
) -> list[Value | Coded]:
    """Each pair of classes has a score, which votes for the first if it is positive."""
    labels, total = labels_of(classlabels_ints, classlabels_strings), sum(vectors_per_class)
    count = len(labels)
    if not total:
        scores = _affine(x, coefficients, list(rho[:1]) * count, count)
        return [labelled(best(scores), labels), transformed(scores, post_transform)]
    if len(vectors_per_class) != count or count < 2 or min(vectors_per_class) < 0:
        raise FileFormatError(f"expected a number of vectors for each of {count} classes, got {vectors_per_class}")
    vectors, duals = (
        table("support_vectors", support_vectors, total, -1),
        table("coefficients", coefficients, count - 1, total),
    )
    owners, (first, second) = np.repeat(range(count), vectors_per_class), np.array([*combinations(range(count), 2)]).T
    weights = np.where(
        owners == first[:, None], duals[second - 1], np.where(owners == second[:, None], duals[first], 0)
    )
    scores = _affine(_similarities(x, vectors, kernel_type, kernel_params), weights.ravel().tolist(), rho, len(first))
    as_first, as_second = (np.eye(count, dtype=float32)[each] for each in (first, second))
    votes = matmul(astype(scores > 0, float32), from_array(as_first - as_second)) + from_array(as_second.sum(0))
    if prob_a:
        slopes, offsets = (from_array(table("prob_a and prob_b", each, len(first))) for each in (prob_a, prob_b))
        scores = _coupled(clip(nn.sigmoid(-(scores * slopes + offsets)), 1e-7, 1 - 1e-7), first, second)
    elif count == 2:
        pair = for_two_classes(scores, post_transform, is_probability=post_transform != "NONE")
        return [labelled(best(votes), labels), pair]
    return [labelled(best(votes), labels), transformed(scores, post_transform)]


def _coupled(chances: Value, first: Array, second: Array) -> Value:
    """Each class's probability, from each pair's chance that its first class wins.

    This is the second method of Wu, Lin and Weng (2004). It stops where LIBSVM does, which shows in the third digit.
    """
    count, rows = int(second[-1]) + 1, chances.shape[0]
    pairs = np.zeros((count, count), int)
    pairs[first, second] = pairs[second, first] = range(len(first))
    height = positions((count, count), 1) - positions((count, count), 0)
    spread = indexing.take(chances, from_array(pairs), 1)
    wins = select(height > 0, spread, select(height < 0, 1 - spread, 0))
    losses = views.move_axis(wins, 1, 2)
    form = select(logic.equal(height, 0), reduce_sum(losses * losses, axes=[2]), -wins * losses)

    def slopes_and_level(shares: Value) -> tuple[Value, Value]:
        slopes = views.squeeze(reduce_sum(form * views.expand_dims(shares, [1]), axes=[2]), [2])
        return slopes, reduce_sum(shares * slopes, axes=[1])

    def improve(which: Size, go: Value, shares: Value) -> list[Value]:
        (slopes, level), own = slopes_and_level(shares), views.narrow(indexing.element_at(form, 1, which), 1, which, 1)
        step = (level - views.narrow(slopes, 1, which, 1)) / own
        return [go, (shares + select(logic.equal(positions([count], 0, -which), 0), step, 0)) / (1 + step)]

    def sweep(counter: Size, go: Value, shares: Value) -> list[Value]:
        slopes, level = slopes_and_level(shares)
        is_far = reduce_max(abs(slopes - level), axes=[1]) >= 0.005 / count
        _, better = control.repeat([number(True, bool_), shares], improve, count)
        return [views.reshape(reduce_max(is_far, axes=[0]), shape=()), select(is_far, better, shares)]

    return control.repeat([number(True, bool_), full((rows, count), 1 / count, float32)], sweep, _MOST_COUPLING_STEPS)[
        1
    ]

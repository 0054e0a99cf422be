"""Ensembles of decision trees."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorweld.frontends.common.operands import choose
from tensorweld.frontends.onnx.containers import Coded
from tensorweld.frontends.onnx.operators.learning.domain import (
    TRANSFORMS,
    as_rows,
    best,
    exceeds,
    for_two_classes,
    labelled,
    labels_of,
    learning,
    transformed,
)
from tensorweld.ir.dtypes import Array, float32, float64, int64
from tensorweld.ir.graph.builder import current_builder
from tensorweld.ir.graph.constant import Constant
from tensorweld.ir.graph.nodes import Value
from tensorweld.ir.shapes.conditions import at_least
from tensorweld.library.forests import Forest, Test, forest_totals
from tensorweld.ops import logic, views
from tensorweld.ops.creation import from_array
from tensorweld.ops.elementwise import astype, select
from tensorweld.support.errors import FileFormatError, ShapeError

Integers = Sequence[int]
Floats = Sequence[float]

_TESTS = dict(zip("BRANCH_LEQ BRANCH_LT BRANCH_GTE BRANCH_GT BRANCH_EQ BRANCH_NEQ LEAF".split(), Test))
_MEMBERSHIP = 6  # `TreeEnsemble` numbers the other tests as `Test` does.
_COMBINERS: dict[str, Any] = {"AVERAGE": "add", "SUM": "add", "MIN": "minimum", "MAX": "maximum"}


def _numbers(listed: Floats, tensor: Constant | None) -> Array:
    return np.array(listed, float64) if tensor is None else tensor.array.astype(float64).ravel()


def _require_within(name: str, positions: Array, count: int) -> None:
    if ((positions < 0) | (positions >= count)).any():
        raise FileFormatError(f"expected each of the {name} to be from 0 to {count - 1}")


def _require_alike(*columns: Any) -> None:
    if len(lengths := set(map(len, columns))) > 1:
        raise FileFormatError(
            f"expected the attributes that describe nodes or leaves to be equally long, got {lengths}"
        )


def _totals(x: Value, forest: Forest, target_count: int, aggregate: str, base: Array) -> Value:
    if target_count < 1 or len(base) not in (0, 1, target_count):
        raise FileFormatError(f"expected a base value for each of {target_count} targets, got {len(base)}")
    _require_within("targets", forest.targets, target_count)
    used = forest.features[forest.tests != Test.LEAF]
    _require_within("features", used, 2**30)
    x, count = as_rows(x, float64 if x.dtype == float64 else float32), int(used.max(initial=0)) + 1
    message = f"expected rows of at least {count} features, got ", x.shape[1]
    current_builder().require(at_least(x.shape[1], count), ShapeError, *message)
    combiner = choose("aggregate_function", aggregate, _COMBINERS)
    totals = forest_totals(views.narrow(x, 1, 0, count), forest, target_count, combiner)
    if combiner != "add":
        totals = select(logic.equal(totals, np.inf if combiner == "minimum" else -np.inf), 0, totals)
    totals = totals / len(forest.roots) if aggregate == "AVERAGE" else totals
    return totals + from_array(base.astype(x.dtype)) if len(base) else totals


def _numbered_forest(
    nodes: tuple[Integers, Integers],
    children: tuple[Integers, Integers],
    splits: tuple[Any, ...],
    leaves: tuple[Any, ...],
) -> Forest:
    """From nodes that go by their tree's number and their own. The first of each tree is its root.

    `splits` are modes, features, thresholds and ways for NaN. `leaves` are trees, nodes, targets and weights.
    """
    (modes, features, thresholds, nan_passes), trees = splits, np.array(nodes[0], int64)
    nan_passes = nan_passes or [0] * len(trees)
    _require_alike(*nodes, *children, modes, features, thresholds, nan_passes)
    _require_alike(*leaves)
    for mode in set(modes):
        choose("a node's mode", mode, _TESTS)
    tests = np.fromiter(map(_TESTS.__getitem__, modes), int64)
    order = np.argsort(names := (trees << 32) + np.array(nodes[1], int64), kind="stable")

    def found(trees: Any, numbers: Integers, is_needed: Any = True) -> Array:
        wanted = (np.array(trees, int64) << 32) + np.array(numbers, int64)
        places = order[np.searchsorted(names[order], wanted).clip(max=len(names) - 1)] if len(names) else wanted
        if not len(names) or ((names[places] != wanted) & is_needed).any():
            raise FileFormatError("a tree refers to a node that it does not have")
        return places  # type: ignore[no-any-return]

    holders = found(*leaves[:2])
    counts = tests[holders] == Test.LEAF  # Some exporters give inner nodes weights too.
    if_true, if_false = (found(trees, each, tests != Test.LEAF) for each in children)
    roots = np.sort(np.unique(trees, return_index=True)[1])
    weighted = holders[counts], np.array(leaves[2], int64)[counts], leaves[3][counts]
    return Forest(
        tests, np.array(features, int64), thresholds, np.array(nan_passes, bool), if_true, if_false, roots, *weighted
    )


@learning("TreeEnsembleRegressor")
def regressor(
    x: Value, *, aggregate_function: str, post_transform: str, n_targets: int = 1, **attributes: Any
) -> Value:
    forest, base = _read_forest("target", attributes)
    return astype(transformed(_totals(x, forest, n_targets, aggregate_function, base), post_transform), float32)


@learning("TreeEnsembleClassifier")
def classifier(
    x: Value,
    *,
    post_transform: str,
    classlabels_int64s: Integers = (),
    classlabels_strings: Sequence[str] = (),
    **attributes: Any,
) -> list[Value | Coded]:
    """For two classes, exporters give only the second's score, under the first's number. ONNX Runtime set the rules."""
    labels, (forest, base) = labels_of(classlabels_int64s, classlabels_strings), _read_forest("class", attributes)
    if len(labels) == 2 and len(base) < 2 and not forest.targets.any():
        column, is_probability = _totals(x, forest, 1, "SUM", base), bool((forest.weights >= 0).all())
        scores = for_two_classes(column, post_transform, is_probability=is_probability)
        return [labelled(exceeds(column, 0.5 * is_probability), labels), astype(scores, float32)]
    scores = _totals(x, forest, len(labels), "SUM", base)
    return [labelled(best(scores), labels), astype(transformed(scores, post_transform), float32)]


def _read_forest(prefix: str, attributes: dict[str, Any]) -> tuple[Forest, Array]:
    """With the base values. The names of the leaves' attributes start with `prefix`."""

    def listed(*names: str) -> Any:
        return tuple(attributes.get(name, ()) for name in names)

    def numbers(name: str) -> Array:
        return _numbers(attributes.get(name, ()), attributes.get(f"{name}_as_tensor"))

    forest = _numbered_forest(
        listed("nodes_treeids", "nodes_nodeids"),
        listed("nodes_truenodeids", "nodes_falsenodeids"),
        (
            *listed("nodes_modes", "nodes_featureids"),
            numbers("nodes_values"),
            *listed("nodes_missing_value_tracks_true"),
        ),
        (*listed(f"{prefix}_treeids", f"{prefix}_nodeids", f"{prefix}_ids"), numbers(f"{prefix}_weights")),
    )
    return forest, numbers("base_values")


@learning("TreeEnsemble")
def ensemble(
    x: Value,
    *,
    aggregate_function: int,
    post_transform: int,
    n_targets: int = 1,
    tree_roots: Integers,
    nodes_modes: Constant,
    nodes_featureids: Integers,
    nodes_splits: Constant,
    nodes_truenodeids: Integers,
    nodes_trueleafs: Integers,
    nodes_falsenodeids: Integers,
    nodes_falseleafs: Integers,
    nodes_missing_value_tracks_true: Integers = (),
    nodes_hitrates: Constant | None = None,
    membership_values: Constant | None = None,
    leaf_targetids: Integers,
    leaf_weights: Constant,
) -> Value:
    """The leaves are numbered apart, and here come first. A test for membership is a chain of tests for equality."""
    modes, weights = nodes_modes.array.ravel(), _numbers((), leaf_weights)
    count, sides = len(weights), ((nodes_truenodeids, nodes_trueleafs), (nodes_falsenodeids, nodes_falseleafs))
    described = [
        modes,
        nodes_featureids,
        _numbers((), nodes_splits),
        nodes_missing_value_tracks_true or [0] * len(modes),
    ]
    _require_alike(*described, *sides[0], *sides[1])
    _require_alike(weights, leaf_targetids)
    _require_within("modes", modes, _MEMBERSHIP + 1)
    _require_within("roots", np.array(tree_roots), len(modes))
    for numbers, are_leaves in (map(np.array, each) for each in sides):
        _require_within("leaves", numbers[are_leaves != 0], count)
        _require_within("nodes", numbers[are_leaves == 0], len(modes))
        described.append(numbers + count * (are_leaves == 0))
    rows: list[Any] = [[Test.LEAF, 0, 0, 0, 0, 0]] * count + [list(each) for each in zip(*described)]
    members = iter(_numbers((), membership_values))
    for position in np.flatnonzero(modes == _MEMBERSHIP) + count:
        row = rows[position]
        row[0], row[2] = Test.EQUAL, next(members, np.nan)
        while not np.isnan(row[2]):  # A NaN ends each set, and is equal to nothing.
            rows.append(following := [*row[:2], next(members, np.nan), *row[3:]])
            row[5], row = len(rows) - 1, following
    columns = (np.array(each, np.dtype(dtype)) for each, dtype in zip(zip(*rows), "qqd?qq"))
    forest = Forest(*columns, np.array(tree_roots) + count, np.arange(count), np.array(leaf_targetids), weights)  # type: ignore[call-arg]
    aggregate = choose("aggregate_function", aggregate_function, dict(enumerate(_COMBINERS)))
    transform = choose("post_transform", post_transform, dict(enumerate(TRANSFORMS)))
    return astype(transformed(_totals(x, forest, n_targets, aggregate, np.zeros(0)), transform), x.dtype)

"""Decision trees, from arrays that describe their nodes to the tables that `tree_totals` walks."""

from __future__ import annotations

from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import numpy as np

from tensorweld.ir import limits
from tensorweld.ir.dtypes import Array, DType, int64
from tensorweld.ir.graph.constant import Constant
from tensorweld.ir.graph.nodes import Value
from tensorweld.ir.kernel.loops import Combiner, identity_of
from tensorweld.ops import logic, views
from tensorweld.ops.bits import float_bits
from tensorweld.ops.creation import constant
from tensorweld.ops.elementwise import astype, select
from tensorweld.ops.reductions import reduce_max, reduce_min, reduce_sum
from tensorweld.ops.trees import TREES_AT_ONCE, Field, Group, tree_totals

_MOST_BLIND_STEPS = 10  # Few paths of a deeper tree are nearly as long as its longest.
_GROUPS_IN_A_PART, _MOST_PARTS = 30, 4  # Threads share the parts, which matters for a single row.
_REDUCTIONS = {"add": reduce_sum, "minimum": reduce_min, "maximum": reduce_max}


class Test(IntEnum):
    """How a node compares a feature with its threshold."""

    AT_MOST = 0
    BELOW = 1
    AT_LEAST = 2
    ABOVE = 3
    EQUAL = 4
    UNEQUAL = 5
    LEAF = 6


@dataclass
class Forest:
    """The first arrays have an element for each node. Nodes may share children. `nan_passes` overrules a test."""

    tests: Array
    features: Array
    thresholds: Array
    nan_passes: Array
    if_true: Array
    if_false: Array
    roots: Array
    # Each entry gives the leaf in `holders` a weight for a target.
    holders: Array
    targets: Array
    weights: Array


def ordered_keys(x: Value, at_nan: int) -> Value:
    """Integers that compare as these floats do."""
    whole = np.dtype(f"i{x.dtype.itemsize}")
    bits = astype(float_bits(x), whole)
    return select(logic.isnan(x), at_nan, select(bits < 0, -(bits & np.iinfo(whole).max), bits))


def keys_of(floats: Array) -> Array:
    """`ordered_keys` of an array without NaN."""
    bits = floats.view(f"i{floats.itemsize}")
    return np.where(bits < 0, -(bits & np.iinfo(bits.dtype).max), bits)


@dataclass
class _Splits:
    """Nodes that only ask whether a key exceeds a threshold. A leaf's is the greatest integer."""

    thresholds: Array
    features: Array
    nan_is_above: Array
    below: Array
    above: Array

    @classmethod
    def of(cls, forest: Forest, dtype: DType) -> _Splits:
        """A test for equality takes two: whether the key is at least the threshold, and then whether it is more."""
        tests, keys = forest.tests, keys_of(forest.thresholds.astype(dtype))
        bounds, is_upward = np.iinfo(keys.dtype), np.isin(tests, (Test.AT_LEAST, Test.ABOVE, Test.UNEQUAL))
        keys = np.where(
            np.isnan(forest.thresholds), np.where(tests < Test.AT_LEAST, bounds.min + 1, bounds.max - 1), keys
        )
        keys = keys.astype(bounds.dtype)
        below, above = (np.where(is_upward == up, forest.if_true, forest.if_false) for up in (False, True))
        nan_is_above = (forest.nan_passes | (tests == Test.UNEQUAL)) == is_upward
        firsts = keys - np.isin(tests, (Test.BELOW, Test.AT_LEAST, Test.EQUAL, Test.UNEQUAL))
        twice = np.flatnonzero(np.isin(tests, (Test.EQUAL, Test.UNEQUAL)))
        same, other = below[twice], above[twice]
        below[twice], above[twice] = other, len(tests) + np.arange(len(twice))
        nan_is_above[twice] = ~nan_is_above[twice]
        return cls(
            np.append(np.where(tests == Test.LEAF, bounds.max, firsts), keys[twice]),
            np.append(np.where(tests == Test.LEAF, 0, forest.features), forest.features[twice]),
            np.append(nan_is_above & (tests != Test.LEAF), np.zeros(len(twice), bool)),
            np.append(below, same),
            np.append(above, other),
        )

    @property
    def is_leaf(self) -> Array:
        return self.thresholds == np.iinfo(self.thresholds.dtype).max  # type: ignore[no-any-return]

    def survey(self, roots: Array, leaf_targets: Array) -> tuple[Array, Array]:
        """Each tree's depth, and the target of all its leaves. That is -1 if they differ."""
        depths, is_leaf = np.zeros(len(roots), int64), self.is_leaf
        lowest, highest = np.full(len(roots), np.iinfo(int64).max), np.full(len(roots), -1)
        trees, nodes, depth = np.arange(len(roots)), roots, 0
        while len(nodes):
            limits.TREE_DEPTH.enforce(depth)  # A cycle ends here too.
            depths[trees], ends = depth, is_leaf[nodes]
            np.minimum.at(lowest, trees[ends], leaf_targets[nodes[ends]])
            np.maximum.at(highest, trees[ends], leaf_targets[nodes[ends]])
            following = [trees[~ends] * len(is_leaf) + side[nodes[~ends]] for side in (self.below, self.above)]
            (trees, nodes), depth = np.divmod(np.unique(np.concatenate(following)), len(is_leaf)), depth + 1
        return depths, np.where(lowest == highest, lowest, -1)


def forest_totals(x: Value, forest: Forest, target_count: int, combiner: Combiner) -> Value:
    """For rows of floats, in their dtype. A target that no leaf mentions has the combiner's identity."""
    splits, (_, feature_count) = _Splits.of(forest, x.dtype), x.shape
    is_leaf, whole = splits.is_leaf, splits.thresholds.dtype
    leaf_numbers = np.where(is_leaf, np.cumsum(is_leaf), -1)  # The first row is for the trees that fill up a group.

    # In a boosted classifier each tree has one target, and its leaves need no column for the others.
    leaf_targets = np.full(len(is_leaf), -1)
    leaf_targets[forest.holders] = forest.targets
    depths, firsts = splits.survey(forest.roots, leaf_targets)
    is_narrow = (firsts >= 0).all() and (leaf_targets[forest.holders] == forest.targets).all()
    shape = is_leaf.sum() + 1, 1 if is_narrow else target_count
    limits.EXPANDED_BYTES.enforce(int(shape[0]) * shape[1] * x.dtype.itemsize)
    leaves = np.full(shape, identity_of(combiner, x.dtype), x.dtype)
    getattr(np, combiner).at(leaves, (leaf_numbers[forest.holders], 0 if is_narrow else forest.targets), forest.weights)

    # A NaN is below all keys in one copy of the features, and above them in another.
    sides = np.unique(splits.nan_is_above[~is_leaf]).tolist() or [False]
    keys = views.concat(*(ordered_keys(x, np.iinfo(whole).max if it else np.iinfo(whole).min) for it in sides), axis=1)

    # Each inner node has a copy of its two children's records, side by side. The roots follow, and a spare leaf.
    sources = np.append(np.stack([splits.below[~is_leaf], splits.above[~is_leaf]], 1), forest.roots)
    nodes = np.zeros((len(sources) + 1, len(Field)), whole)
    nodes[:, Field.THRESHOLD] = np.append(splits.thresholds[sources], np.iinfo(whole).max)
    nodes[:-1, Field.FEATURE] = (splits.features + splits.nan_is_above * (len(sides) - 1) * feature_count)[sources]
    nodes[:, Field.CHILD] = np.arange(len(nodes))
    nodes[:-1, Field.CHILD] = np.where(is_leaf[sources], nodes[:-1, Field.CHILD], 2 * np.cumsum(~is_leaf)[sources] - 2)
    nodes[:-1, Field.LEAF] = leaf_numbers[sources]

    groups = _groups(firsts * is_narrow, depths, len(sources) - len(forest.roots), len(sources))
    tables = (constant(data=Constant(each)) for each in (nodes, groups, leaves))
    totals = tree_totals(keys, *tables, targets=target_count, combiner=combiner)
    return astype(views.squeeze(_REDUCTIONS[combiner](totals, axes=[0]), [0]), x.dtype)


def _groups(first_targets: Array, depths: Array, first_root: int, spare: int) -> Array:
    rows: list[Any] = []
    for target in np.unique(first_targets):
        trees = np.flatnonzero(first_targets == target)
        trees = trees[np.argsort(depths[trees], kind="stable")]  # A group takes as long as its deepest.
        for own in np.split(trees, range(TREES_AT_ONCE, len(trees), TREES_AT_ONCE)):
            roots, depth = np.append(first_root + own, [spare] * (TREES_AT_ONCE - len(own))), depths[own].max()
            rows.append([*roots, target, min(depth, _MOST_BLIND_STEPS), depth])
    parts = int(np.clip(len(rows) // _GROUPS_IN_A_PART, 1, _MOST_PARTS))
    rows += [[*[spare] * TREES_AT_ONCE, 0, 0, 0]] * (-len(rows) % parts)
    return np.array(rows, int64).reshape(-1, parts, Group.WIDTH).swapaxes(0, 1).copy()

"""Nested parameters, gradients and state as leaves with paths, so that errors can say where."""

from __future__ import annotations

from collections.abc import Collection, Hashable
from typing import Any, TypeAlias

import optree

from tensorweld.support.errors import ArgumentError

TreePath: TypeAlias = tuple[Hashable, ...]


def flatten(tree: Any) -> tuple[dict[TreePath, Any], optree.PyTreeSpec]:
    """The leaves by path, and the nesting. A `RowSparse` is one leaf, and the order of a dict's keys is ignored."""
    paths, leaves, nesting = optree.tree_flatten_with_path(tree)
    return dict(zip(paths, leaves)), nesting


def spell(root: str, path: TreePath) -> str:
    """As the user would index it: `params['layers'][0]`."""
    return root + "".join(f"[{key!r}]" for key in path)


def matching_leaves(root: str, tree: Any, parameter_paths: Collection[TreePath]) -> dict[TreePath, Any]:
    """The leaves of a tree that must have one for each parameter, and no others."""
    leaves, _ = flatten(tree)
    for path in parameter_paths:
        if path not in leaves:
            raise ArgumentError(f"{root} must be nested like params, but has no array for {spell('params', path)}")
    for path in leaves:
        if path not in parameter_paths:
            raise ArgumentError(f"{root} must be nested like params, but {spell(root, path)} has no parameter")
    return leaves

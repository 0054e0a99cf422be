"""Exchanges of nested arrays between the ranks of a job."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tensorweld.frontends.numpy.row_sparse import RowSparse
from tensorweld.frontends.numpy.trace import current_trace
from tensorweld.ir.dtypes import Array, Category, DType, as_dtype, float32, int64, is_a, is_narrow
from tensorweld.runtime.arguments import as_argument, as_array, is_array
from tensorweld.support.errors import ArgumentError, DTypeError, TracingError
from tensorweld.training import trees
from tensorweld.training.job import communicator, meet, size


def broadcast(tree: Any, root: int = 0) -> Any:
    """A new copy of the root's arrays and numbers, on every rank. All ranks pass the same nesting and types."""
    if root not in range(size()):
        raise ArgumentError(f"root must be a rank from 0 to {size() - 1}, got {root!r}")
    leaves, nesting = _agreed_leaves(f"broadcast from rank {root}", "tree", tree)
    received = []
    for name, leaf in leaves.items():
        if isinstance(leaf, RowSparse):
            raise DTypeError(f"broadcast takes dense arrays, but {name} is row-sparse")
        array = np.array(as_array(leaf), _dtype_of(leaf), order="C")
        communicator().Bcast(array.reshape(-1).view(np.uint8), root)
        received.append(_in_the_form_of(leaf, array))
    return nesting.unflatten(received)


def average(grads: Any) -> Any:
    """The mean over the ranks of each leaf, the same to the bit on all of them.

    A `RowSparse` stays one, and only its rows are sent. Rows that several ranks touched appear several times.
    """
    leaves, nesting = _agreed_leaves("average", "grads", grads)
    means: dict[str, Any] = {}
    dense: dict[DType, dict[str, Any]] = {}
    for name, leaf in leaves.items():
        if not is_a(dtype := _dtype_of(leaf), Category.INEXACT):
            raise DTypeError(f"{name} must be floating-point or complex to be averaged, got {dtype}")
        if isinstance(leaf, RowSparse):
            means[name] = _average_rows(leaf)
        else:
            dense.setdefault(dtype, {})[name] = leaf
    for dtype, group in dense.items():
        means.update(zip(group, _average_dense(list(group.values()), dtype)))
    return nesting.unflatten(means[name] for name in leaves)


def _average_dense(leaves: Sequence[Any], dtype: DType) -> list[Any]:
    """Arrays of one dtype travel as one message, because most gradients are too small to be worth their own."""
    arrays = [as_array(leaf) for leaf in leaves]
    own = np.concatenate([array.ravel() for array in arrays], dtype=float32 if is_narrow(dtype) else dtype)
    total = np.empty_like(own)
    # MPI does not promise that Allreduce rounds alike on every rank, and replicas that differ drift apart.
    communicator().Reduce(own, total, root=0)
    communicator().Bcast(total, root=0)
    total /= size()
    pieces = np.split(total.astype(dtype, copy=False), np.cumsum([array.size for array in arrays[:-1]], dtype=int64))
    return [_in_the_form_of(leaf, piece.reshape(array.shape)) for leaf, array, piece in zip(leaves, arrays, pieces)]


def _average_rows(gradient: RowSparse) -> RowSparse:
    counts = communicator().allgather(len(gradient.rows))
    rows = _concatenate_ranks(np.asarray(gradient.rows, int64), counts)
    values = _concatenate_ranks(np.asarray(gradient.values, _dtype_of(gradient)), counts)
    values /= size()
    return RowSparse.unchecked(rows, values, gradient.height)


def _concatenate_ranks(own: Array, counts: Sequence[int]) -> Array:
    whole = np.empty((sum(counts), *own.shape[1:]), own.dtype)
    row_bytes = whole[:1].nbytes
    communicator().Allgatherv(
        own.ravel().view(np.uint8), (whole.reshape(-1).view(np.uint8), [count * row_bytes for count in counts])
    )
    return whole


def _agreed_leaves(purpose: str, root: str, tree: Any) -> tuple[dict[str, Any], Any]:
    """The leaves by name, and the nesting. If any two ranks' differ, every rank raises."""
    if current_trace() is not None:
        raise TracingError(f"{purpose} cannot be compiled; call it between two compiled functions")
    by_path, nesting = trees.flatten(tree)
    leaves = {trees.spell(root, path): leaf for path, leaf in by_path.items()}
    first, *others = meet(purpose, {name: _describe(leaf) for name, leaf in leaves.items()})
    for other, description in enumerate(others, start=1):
        _require_equal(first, description, other)
    for name, leaf in leaves.items():
        if not _is_numeric(leaf):
            raise DTypeError(f"{name} must be an array or a number, got {type(leaf).__name__}")
    return {name: leaves[name] for name in first}, nesting


def _require_equal(first: Mapping[str, str], other: Mapping[str, str], other_rank: int) -> None:
    for name in (*first, *other):
        if first.get(name) != other.get(name):
            here, there = first.get(name, "missing"), other.get(name, "missing")
            raise ArgumentError(f"the ranks disagree: {name} is {here} on rank 0, but {there} on rank {other_rank}")


def _is_numeric(leaf: Any) -> bool:
    return isinstance(leaf, RowSparse | int | float | complex) or is_array(leaf)


def _describe(leaf: Any) -> str:
    if isinstance(leaf, RowSparse):
        return f"row-sparse {leaf.dtype}{list(leaf.shape)}"
    if not _is_numeric(leaf):
        return f"a {type(leaf).__name__}"
    array = as_argument(leaf)
    return f"{array.dtype}{list(array.shape)}"


def _dtype_of(leaf: Any) -> DType:
    return as_dtype((leaf if isinstance(leaf, RowSparse) else as_argument(leaf)).dtype)


def _in_the_form_of(leaf: Any, array: Array) -> Any:
    if isinstance(leaf, np.generic):
        return array[()]
    return array if is_array(leaf) else array.item()

"""Enough of a call to trace it again for saving, without keeping its arrays or objects alive."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import optree

from tensorweld.frontends.numpy.flow.parts import is_plain
from tensorweld.frontends.numpy.outside.constants import is_constant
from tensorweld.frontends.numpy.outside.reading import ARGS, KWARGS, Reading, Weakly
from tensorweld.frontends.numpy.row_sparse import FIELDS
from tensorweld.runtime.arguments import ArrayOutline, as_input
from tensorweld.support.errors import ArgumentError


@dataclass(frozen=True)
class _Remembered:
    """An object, which the reader has from the latest call."""

    position: int


@dataclass(frozen=True)
class CallOutline:
    tree: optree.PyTreeSpec
    leaves: Sequence[Any]

    @property
    def kind(self) -> Any:
        """What the calls in one saved program have in common."""
        return self.tree, list(map(_kind, self.leaves))

    def like(self, latest: CallOutline, objects: Sequence[Any]) -> Any:
        """Its `(args, kwargs)`, with the objects of the latest call, which is of the same kind."""
        pairs = zip(self.leaves, latest.leaves)
        return self.tree.unflatten(
            _alive(objects[new.position]) if type(new) is _Remembered else own for own, new in pairs
        )


def _kind(leaf: Any) -> Any:
    if type(leaf) is ArrayOutline:
        return leaf.dtype, leaf.ndim
    if type(leaf) in (int, float, _Remembered) or isinstance(leaf, np.generic):
        return type(leaf)
    return id(leaf) if type(leaf) is np.ndarray else repr(leaf)


def _alive(item: Any) -> Any:
    if type(item) is Weakly and (item := item()) is None:
        raise ArgumentError("an object that was an argument no longer exists; call the function again, then save it")
    return item


def outline_of(reading: Reading) -> CallOutline:
    def outlined(leaf: Any) -> Any:
        if id(leaf) in reading.remembered_positions:
            return _Remembered(reading.remembered_positions[id(leaf)])
        array = as_input(leaf)
        if array is None or (type(array) is np.ndarray and is_constant(array)):
            return None if is_plain(leaf) else leaf  # The function never looked at that object.
        return ArrayOutline(array.dtype, array.shape, array.strides, array.ndim, array.itemsize)

    call: Any = reading.value(ARGS), reading.value(KWARGS)
    leaves, tree = optree.tree_flatten(call, lambda it: id(it) in reading.remembered_positions, namespace=FIELDS)
    return CallOutline(tree, list(map(outlined, leaves)))

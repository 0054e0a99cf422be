"""Nested values that reach one place by two ways: from both branches, or from a loop's start and its body.

A Python number stays one if it meets another, and otherwise takes the dtype that NumPy would give it next to
the array that it meets. A loop's body has seen the number by then, so it is traced again.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import optree

from tensorweld.frontends.numpy.lifting import active_trace, as_value
from tensorweld.frontends.numpy.nested import drawn, is_numeric
from tensorweld.frontends.numpy.promotion import convert
from tensorweld.frontends.numpy.row_sparse import RowSparse, refusal
from tensorweld.frontends.numpy.tracer import Tracer, traced_int
from tensorweld.ir.dtypes import DType, int64
from tensorweld.ir.graph.nodes import Value
from tensorweld.library.contents import as_sizes
from tensorweld.support.errors import ArgumentError, DTypeError, ShapeError


class _Widened(Exception):
    """A value that has been built already needs another dtype."""


def retraced_until_settled(build: Callable[[], Sequence[Value]]) -> Sequence[Value]:
    while True:
        try:
            return build()
        except _Widened:
            continue


@dataclass(frozen=True)
class _Kind:
    dtype: DType
    rank: int
    is_weak: bool
    is_scalar: bool

    @staticmethod
    def of(name: str, leaf: Any) -> _Kind:
        if isinstance(leaf, RowSparse):
            raise refusal("a branch or a loop")
        if not is_numeric(leaf):
            raise DTypeError(f"expected {name} to be an array or a number, got {type(leaf).__name__}")
        value, is_array = as_value(leaf), isinstance(leaf, np.ndarray)
        is_weak = isinstance(leaf, int | float | complex) and not isinstance(leaf, np.generic)
        return _Kind(value.dtype, value.rank, is_weak, is_scalar=value.rank == 0 and not is_array)

    def yields_to(self, other: _Kind) -> bool:
        return self.is_weak and np.result_type(self.dtype.type().item(), other.dtype) == other.dtype

    def stand_in(self, value: Value) -> Any:
        trace = active_trace()
        if self.is_weak and self.dtype == int64:
            return traced_int(trace, as_sizes(value, "number")[0])
        return Tracer(trace, value, is_weak=self.is_weak, is_scalar=self.is_scalar)


class Carried:
    """The first values that it is given set the nesting. `duty` is for errors: "the body to keep"."""

    def __init__(self, name: str, duty: str) -> None:
        self._name, self._duty = name, duty
        self._tree: optree.PyTreeSpec | None = None
        self._kinds: list[_Kind] = []

    def values_of(self, nested: Any) -> list[Value]:
        accessors, leaves, tree = optree.tree_flatten_with_accessor(nested)
        names = [each.codify(self._name) for each in accessors]
        kinds = list(map(_Kind.of, names, leaves))
        if self._tree is None:
            self._tree, self._kinds = tree, kinds
        if tree != self._tree:
            raise ArgumentError(f"expected {self._duty} one nesting, got {drawn(self._tree)} and {drawn(tree)}")
        met = list(map(self._meet, names, self._kinds, kinds))
        if met != self._kinds:
            self._kinds = met
            raise _Widened
        return [convert(leaf, kind.dtype) for leaf, kind in zip(leaves, met)]

    def _meet(self, name: str, old: _Kind, new: _Kind) -> _Kind:
        if old.rank != new.rank:
            raise ShapeError(f"expected {self._duty} one rank for {name}, got {old.rank} and {new.rank}")
        if old.yields_to(new) and not new.is_weak:
            return new
        if new.yields_to(old) or old.dtype == new.dtype:
            return old
        if old.yields_to(new):
            return new
        raise DTypeError(
            f"expected {self._duty} one dtype for {name}, got {old.dtype} and {new.dtype}; cast one with astype"
        )

    def stand_ins(self, values: Sequence[Value]) -> Any:
        """Each has its own storage, so a write to it reaches nothing else."""
        assert self._tree is not None
        return self._tree.unflatten(map(_Kind.stand_in, self._kinds, values))

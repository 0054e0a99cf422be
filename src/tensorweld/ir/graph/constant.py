"""The contents of constant tensors, which never change and are named by what they hold.

A pass or a back end that wants weights in another form does not compute them. It describes the form:

    packed = weights.derived(Scaled(...)).derived(Reordered(...)).derived(Panels(...))

The runtime's weight store computes the forms that a program ends up using, once for all programs.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import wraps
from typing import Any, TypeAlias, TypeVar

import numpy as np

from tensorweld.ir.dtypes import Array, DType
from tensorweld.support.hashing import bytes_of, digest_of
from tensorweld.support.memo import cached_property

_Fact = TypeVar("_Fact")
Undoing: TypeAlias = Callable[[Array], Array]
_MOST_FACTS = 4096


@dataclass(frozen=True)
class Derivation:
    """How an array of this dtype and shape is made from another. It is plain data, and its `repr` tells all of it."""

    dtype: DType
    shape: tuple[int, ...]

    def fill(self, result: Array, source: Array) -> None:
        """Writes a zeroed array."""
        raise NotImplementedError

    def undoing(self, source: Constant) -> Undoing | None:
        """What gives the source's exact contents back from the result, if anything can."""
        return None


class Constant:
    """Nobody may write to an array that one was made from."""

    source: Constant | None = None
    derivation: Derivation | None = None

    def __init__(self, array: Array) -> None:
        self.dtype: DType = array.dtype
        self.shape: tuple[int, ...] = array.shape
        self._contents: Array | Callable[[], Array] = array

    def derived(self, derivation: Derivation) -> Constant:
        return _Derived(self, derivation)

    @property
    def array(self) -> Array:
        contents = self._contents
        return contents() if callable(contents) else contents

    @cached_property
    def digest(self) -> str:
        return digest_of(f"{self.dtype.name} {self.shape} {digest_of(bytes_of(self.array))}".encode())

    @property
    def is_in_store(self) -> bool:
        return callable(self._contents)

    def move_to_store(self, read: Callable[[], Array]) -> None:
        """For the weight store, once it has these contents in a form of its own. They are then held only there."""
        self._contents = read


class _Derived(Constant):
    source: Constant
    derivation: Derivation

    def __init__(self, source: Constant, derivation: Derivation) -> None:
        self.dtype, self.shape = derivation.dtype, derivation.shape
        self.source, self.derivation = source, derivation

    @property
    def array(self) -> Array:
        self.derivation.fill(result := np.zeros(self.shape, self.dtype), self.source.array)
        return result

    @cached_property
    def digest(self) -> str:
        return digest_of(f"{self.source.digest} {self.derivation!r}".encode())


def by_contents(find: Callable[..., _Fact]) -> Callable[..., _Fact]:
    """Remembers a small fact about a constant, whose plain contents may be slow to get a second time."""
    facts: dict[Hashable, _Fact] = {}

    @wraps(find)
    def remembered(constant: Constant, *details: Any) -> _Fact:
        if (key := (constant.digest, *details)) not in facts:
            if len(facts) >= _MOST_FACTS:
                facts.clear()
            facts[key] = find(constant, *details)
        return facts[key]

    return remembered

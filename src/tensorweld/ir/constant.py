"""The data of a constant tensor, held once."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tensorweld.ir.dtypes import Array


class Constant:
    """An array that nobody writes.

    A back end that keeps weights in a layout of its own tells the constant how to get the plain array
    back, and the constant then lets go of its copy.
    """

    def __init__(self, array: Array) -> None:
        self.dtype = array.dtype
        self.shape: tuple[int, ...] = array.shape
        self._fetch: Callable[[], Array] = lambda: array
        self.layouts: dict[object, Any] = {}  # Rearranged or uploaded copies, shared by the programs that use them.

    @property
    def array(self) -> Array:
        return self._fetch()

    def recover_with(self, fetch: Callable[[], Array]) -> None:
        self._fetch = fetch

"""The data of a constant tensor, held once."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from blake3 import blake3

from tensorweld.ir.dtypes import Array
from tensorweld.support.memo import cached_property


class Constant:
    """An array that nobody writes.

    A back end that keeps weights in a layout of its own tells the constant how to get the plain array
    back, and the constant then lets go of its copy. The disk cache stores that recipe, so it is never a lambda.
    """

    def __init__(self, array: Array) -> None:
        self.dtype = array.dtype
        self.shape: tuple[int, ...] = array.shape
        self.fetch: Callable[[], Array] = partial(np.asarray, array)
        self.layouts: dict[object, Any] = {}  # Rearranged or uploaded copies, shared by the programs that use them.

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"layouts": {}}

    @property
    def array(self) -> Array:
        return self.fetch()

    @cached_property
    def digest(self) -> str:
        return digest_of(bytes_of(self.array))

    def recover_with(self, fetch: Callable[[], Array]) -> None:
        self.fetch = fetch


def bytes_of(array: Array) -> Array:
    """In row-major order, and without a copy if that is how they lie."""
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)


def digest_of(data: bytes | Array) -> str:
    """BLAKE3, in hexadecimal. Weights are hashed at every start, and it is several times as fast as SHA-256."""
    return blake3(data if isinstance(data, bytes) else data.data).hexdigest()

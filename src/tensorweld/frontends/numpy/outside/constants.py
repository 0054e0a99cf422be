"""`tw.constant`."""

from __future__ import annotations

from typing import Any

import numpy as np
import optree

from tensorweld.frontends.numpy.tracer import Tracer
from tensorweld.ir.dtypes import Array, as_dtype
from tensorweld.runtime.arguments import as_array, is_array


class _Immutable(bytes):
    """NumPy lets nobody make an array over this writable."""


def is_constant(array: Array) -> bool:
    """Also true of its views."""
    base: Any = array
    while type(base) is np.ndarray:
        base = base.base
    return type(base) is _Immutable


def constant(arrays: Any) -> Any:
    """An immutable copy of an array, or of each one in nested tuples, lists and dicts.

    A compiled function reads any other array anew in each call. This one is compiled in, so it may be folded and
    packed, as a model's weights are.
    """

    def frozen(leaf: Any) -> Any:
        if isinstance(leaf, type | str | np.generic) or not is_array(leaf):
            return leaf
        array = np.asarray(leaf) if type(leaf) is Tracer else as_array(leaf)
        if is_constant(array):
            return array
        dense = np.asarray(array, as_dtype(array.dtype), order="C")
        return np.ndarray(dense.shape, dense.dtype, _Immutable(dense.reshape(-1).view(np.uint8).data))

    return optree.tree_map(frozen, arrays)

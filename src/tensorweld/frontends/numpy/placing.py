"""`tw.to_device`."""

from __future__ import annotations

from typing import Any

import numpy as np
import optree

from tensorweld.backends.arrays.borrowing import holder_of
from tensorweld.backends.arrays.device_array import uploaded
from tensorweld.backends.table import backend_named
from tensorweld.frontends.numpy.row_sparse import FIELDS
from tensorweld.runtime.arguments import addressable, as_argument, is_array


def to_device(arrays: Any, device: str = "cuda") -> Any:
    """Copies an array, or each one in nested tuples, lists and dicts, to a device. Those already there are kept."""
    memory = backend_named(device).memory()

    def moved(leaf: Any) -> Any:
        if isinstance(leaf, type | str) or not is_array(leaf):
            return leaf
        if holder_of(leaf) is memory:
            return leaf
        on_host = np.asarray(addressable(np.asarray(as_argument(leaf))), order="C")
        return on_host if memory is None else uploaded(on_host, memory)

    return optree.tree_map(moved, arrays, namespace=FIELDS)

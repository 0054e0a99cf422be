"""Describes arrays that share memory as views of one vector. A reading function calls these in each such call."""

from __future__ import annotations

from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from tensorweld.ir.dtypes import Array


def are_alike(*arrays: Any) -> bool:
    """Whether they are the same elements in the same order, as when one array is passed twice."""
    return len(arrays) > 1 and all(each.__array_interface__ == arrays[0].__array_interface__ for each in arrays)


def span(*arrays: Any) -> Array | None:
    """The memory from their first element to their last, unless it has gaps between the arrays."""
    first = arrays[0]
    if any(type(each) is not np.ndarray or each.dtype != first.dtype for each in arrays):
        return None
    bounds = sorted(map(byte_bounds, arrays))
    start, end = bounds[0]
    for low, high in bounds:
        if low > end or (low - start) % first.itemsize:
            return None
        end = max(end, high)
    if any(stride % first.itemsize for each in arrays for stride in each.strides):
        return None
    is_read_only = not any(each.flags.writeable for each in arrays)
    interface = {"data": (start, is_read_only), "shape": (end - start,), "typestr": "|u1", "version": 3}
    memory: Array = np.asarray(SimpleNamespace(__array_interface__=interface, arrays=arrays)).view(first.dtype)
    return memory


def placing(array: Array, memory: Array) -> tuple[int, ...]:
    """Where the array starts in the memory, then its sizes, then its steps, all in elements."""
    start = (array.ctypes.data - memory.ctypes.data) // array.itemsize
    return start, *array.shape, *(stride // array.itemsize for stride in array.strides)

"""`tw.to_device`."""

from __future__ import annotations

from typing import Any

import numpy as np
import optree

from tensorweld.backends.arrays.device_array import DeviceArray, is_on_gpu, uploaded
from tensorweld.backends.cuda.runtime import GPU_DEVICES, open_device
from tensorweld.frontends.numpy.row_sparse import FIELDS
from tensorweld.runtime.arguments import addressable, as_argument, is_array
from tensorweld.support.errors import ArgumentError


def to_device(arrays: Any, device: str = "cuda") -> Any:
    """Copies an array, or each one in nested tuples, lists and dicts, to a device. Those already there are kept."""
    if device not in ("cpu", *GPU_DEVICES):
        raise ArgumentError(f"expected a device among {('cpu', *GPU_DEVICES)}, got {device!r}")

    def moved(leaf: Any) -> Any:
        if isinstance(leaf, type | str) or not is_array(leaf):
            return leaf
        if device == (leaf.device if type(leaf) is DeviceArray else "cuda" if is_on_gpu(leaf) else "cpu"):
            return leaf
        on_host = np.asarray(addressable(np.asarray(as_argument(leaf))), order="C")
        return on_host if device == "cpu" else uploaded(on_host, open_device(device))

    return optree.tree_map(moved, arrays, namespace=FIELDS)

"""Writing into an array that is on a GPU already."""

from __future__ import annotations

from math import prod

import numpy as np
from numpy.lib.array_utils import byte_bounds

from tensorweld.backends.arrays.device_array import DeviceArray, in_turn, outline
from tensorweld.ir.dtypes import Array

_LONGEST_PITCH = 2**31 - 1


def overwrite(target: DeviceArray, contents: Array | DeviceArray) -> None:
    """With contents of the same type. Whatever lies between the elements stays as it is."""
    if not target.size:
        return
    device, own = target._device, outline(target)
    if isinstance(contents, DeviceArray) and contents._device is device and (rows := _as_rows(own, outline(contents))):
        sides = [(each.ctypes.data, each.strides[0]) for each in rows]
        with in_turn(device, [target._stream, contents._stream]):
            device.copy(sides[0], sides[1], rows[0].shape[1] * target.itemsize, len(rows[0]))
        return
    mirror = np.empty(target.shape, target.dtype) if own.flags.c_contiguous else np.asarray(target)
    mirror[...] = contents
    low, high = byte_bounds(own)
    with in_turn(device, [target._stream]):
        device.upload(low, byte_bounds(mirror)[0], high - low)


def _as_rows(target: Array, source: Array) -> list[Array] | None:
    """Both outlines as matrices of the longest rows that they have in common, if a device can copy between those."""
    for axis in () if np.may_share_memory(target, source) else range(target.ndim + 1):
        try:
            rows = [np.reshape(each, (prod(each.shape[:axis]), -1), copy=False) for each in (target, source)]
        except ValueError:
            continue
        fits = (len(each) == 1 or each[0].nbytes <= each.strides[0] <= _LONGEST_PITCH for each in rows)
        if all(fits) and all(each[0].flags.c_contiguous for each in rows):
            return rows
    return None

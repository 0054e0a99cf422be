"""A program's calls to Python: the operands are downloaded, and the results uploaded."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import islice

import numpy as np

from tensorweld.backends.arrays.device_array import DeviceArray, view
from tensorweld.backends.cuda.runtime.device import Device
from tensorweld.backends.cuda.script import Script
from tensorweld.ir.dtypes import Array, DType
from tensorweld.ir.host import call_host
from tensorweld.plan.sites import Site
from tensorweld.plan.steps import CallHost


def call_back(step: CallHost, site: Site, script: Script, addresses: Sequence[int], device: Device) -> None:
    views = [
        _view(device, type.dtype, address, map(script.value, type.shape), map(script.value, strides))
        for address, type, strides in zip(addresses, step.types, step.strides)
    ]
    targets = views[step.operand_count :]
    for target, result in zip(targets, _call(site, views[: step.operand_count], targets, device)):
        if (dense := np.ascontiguousarray(result, target.dtype)).size:
            device.upload(target._address, dense.ctypes.data, dense.nbytes)


def call_before_failing(site: Site, record: Sequence[int], device: Device) -> None:
    """The call that a nest left to be made. The record has each operand's address, shape and strides."""
    assert site.call is not None
    words = iter(record)
    operands = [
        _view(device, dtype, next(words), islice(words, rank), islice(words, rank))
        for dtype, rank in site.call.operands
    ]
    _call(site, operands, (), device)


def _view(device: Device, dtype: DType, address: int, shape: Iterable[int], strides: Iterable[int]) -> DeviceArray:
    return view(device, None, address, dtype, tuple(shape), tuple(each * dtype.itemsize for each in strides))


def _call(site: Site, operands: Sequence[DeviceArray], targets: Sequence[DeviceArray], device: Device) -> list[Array]:
    assert site.call is not None
    arrays, shapes = [np.asarray(each) for each in operands], [each.shape for each in targets]
    with device.released():  # Python may wait for another thread that needs the device.
        return call_host(site.call.number, site.call.label, arrays, shapes, site.location)

"""A program's calls to Python: the operands are downloaded, and the results uploaded."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tensorweld.backends.arrays import device_array
from tensorweld.backends.cuda.runtime.device import Device
from tensorweld.backends.cuda.script import Script
from tensorweld.ir.host import call_host
from tensorweld.plan.sites import Site
from tensorweld.plan.steps import CallHost


def call_back(step: CallHost, site: Site, script: Script, addresses: Sequence[int], device: Device) -> None:
    assert site.call is not None
    views = []
    for address, type, strides in zip(addresses, step.types, step.strides):
        byte_strides = tuple(script.value(each) * type.dtype.itemsize for each in strides)
        shape = tuple(map(script.value, type.shape))
        views.append(device_array.view(device, None, address, type.dtype, shape, byte_strides))
    operands, targets = [np.asarray(each) for each in views[: step.operand_count]], views[step.operand_count :]
    shapes = [each.shape for each in targets]
    with device.released():  # Python may wait for another thread that needs the device.
        results = call_host(site.call.number, site.call.label, operands, shapes, site.location)
    for address, target, result in zip(addresses[step.operand_count :], targets, results):
        if (dense := np.ascontiguousarray(result, target.dtype)).size:
            device.upload(address, dense.ctypes.data, dense.nbytes)

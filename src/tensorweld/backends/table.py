"""The devices that users can name. This is the only place where a name is looked up."""

from __future__ import annotations

import importlib
from functools import cache
from typing import NamedTuple

from tensorweld.backends.protocol import Backend
from tensorweld.support.errors import ArgumentError


class Entry(NamedTuple):
    module: str  # It is imported on first use.
    class_name: str
    dlpack_type: int | None = None  # Other libraries' arrays of this device type are in its memory.


DEVICES = {
    "cpu": Entry("tensorweld.backends.cpu.backend", "CpuBackend"),
    "cuda": Entry("tensorweld.backends.cuda.backend", "GpuBackend", dlpack_type=2),
    "cuda-sim": Entry("tensorweld.backends.cuda.backend", "SimulatorBackend"),
    "reference": Entry("tensorweld.backends.reference.backend", "ReferenceBackend"),
}


def backend_named(device: str) -> Backend:
    if not isinstance(device, str) or device not in DEVICES:
        raise ArgumentError(f"expected a device among {tuple(DEVICES)}, got {device!r}")
    return _opened(device, DEVICES[device])


def backend_holding(dlpack_type: int) -> Backend | None:
    return next((backend_named(name) for name, entry in DEVICES.items() if entry.dlpack_type == dlpack_type), None)


@cache
def _opened(device: str, entry: Entry) -> Backend:
    backend: Backend = getattr(importlib.import_module(entry.module), entry.class_name)(device)
    return backend

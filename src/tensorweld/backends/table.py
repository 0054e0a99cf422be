"""The devices that users can name. This is the only place where a name is looked up."""

from __future__ import annotations

import importlib
import re
from functools import cache
from typing import NamedTuple

from tensorweld.backends.protocol import Backend
from tensorweld.support.errors import ArgumentError


class Entry(NamedTuple):
    module: str  # It is imported on first use.
    class_name: str
    is_numbered: bool = False  # A machine may have several, as in "cuda:1".
    dlpack_type: int | None = None  # Other libraries' arrays of this device type are in its memory.


DEVICES = {
    "cpu": Entry("tensorweld.backends.cpu.backend", "CpuBackend"),
    "cuda": Entry("tensorweld.backends.cuda.backend", "GpuBackend", is_numbered=True, dlpack_type=2),
    "cuda-sim": Entry("tensorweld.backends.cuda.backend", "SimulatorBackend", is_numbered=True),
    "reference": Entry("tensorweld.backends.reference.backend", "ReferenceBackend"),
}


def backend_named(device: str) -> Backend:
    parts = re.fullmatch(r"([^:]+)(:0|:[1-9][0-9]{0,3})?", device) if isinstance(device, str) else None
    if parts is None or (entry := DEVICES.get(parts[1])) is None or (parts[2] and not entry.is_numbered):
        raise ArgumentError(f"expected a device among {tuple(DEVICES)}, or one such as 'cuda:1', got {device!r}")
    return _opened(device, entry)


def backend_holding(dlpack_type: int, ordinal: int) -> Backend | None:
    kinds = (kind for kind, entry in DEVICES.items() if entry.dlpack_type == dlpack_type)
    return next((backend_named(f"{kind}:{ordinal}") for kind in kinds), None)


@cache
def _opened(device: str, entry: Entry) -> Backend:
    backend: Backend = getattr(importlib.import_module(entry.module), entry.class_name)(device)
    return backend

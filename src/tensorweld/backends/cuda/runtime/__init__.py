"""Devices, their memory and their arrays. Nothing heavy is imported until a device is opened."""

from __future__ import annotations

import threading
from typing import TYPE_CHECKING

from tensorweld.support.errors import DeviceError

if TYPE_CHECKING:
    from tensorweld.backends.cuda.runtime.device import Device

GPU_DEVICES = ("cuda", "cuda-sim")
INSTALL_ADVICE = 'install the cuda extra: pip install ".[cuda]" in tensorweld\'s folder'

_opened: dict[str, Device] = {}
_opening = threading.Lock()


def open_device(name: str) -> Device:
    with _opening:
        if name not in _opened:
            _opened[name] = _new_device(name)
        return _opened[name]


def _new_device(name: str) -> Device:
    if name == "cuda-sim":
        from tensorweld.backends.cuda.runtime.simulator import Simulator

        return Simulator()
    try:
        from tensorweld.backends.cuda.runtime.gpu import Gpu
    except ImportError as error:
        raise DeviceError(f"the cuda device needs the package {error.name}; {INSTALL_ADVICE}") from error
    return Gpu()

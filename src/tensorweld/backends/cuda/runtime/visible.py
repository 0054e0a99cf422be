"""Which GPUs there are, asked of NVIDIA's management library. Starting CUDA would break a later `fork`."""

from __future__ import annotations

import os
from ctypes import byref, c_int, c_uint, c_void_p
from functools import cache
from typing import Any

from tensorweld.support.errors import DeviceError
from tensorweld.system.libraries import load_library

OLDEST_CAPABILITY = 75
_OLDEST_DRIVER = 13_000
NO_DRIVER = "the cuda device needs an NVIDIA GPU and its driver"


def require_capability(capability: int) -> None:
    if capability < OLDEST_CAPABILITY:
        oldest, found = OLDEST_CAPABILITY / 10, capability / 10
        raise DeviceError(f"the cuda device needs compute capability {oldest} or later, and this GPU has {found}")


@cache
def best_capability() -> int:
    """90 for compute capability 9.0. It raises unless a GPU could be used."""
    try:
        library = load_library("libnvidia-ml.so.1")
    except OSError as error:
        raise DeviceError(f"{NO_DRIVER}: {error}") from error

    def call(name: str, *arguments: Any) -> None:
        if status := getattr(library, f"nvml{name}")(*arguments):
            raise DeviceError(f"{NO_DRIVER}: nvml{name} reports error {status}")

    version, count, handle, major, minor, found = c_int(), c_uint(), c_void_p(), c_int(), c_int(), []
    call("Init_v2")
    try:
        call("SystemGetCudaDriverVersion_v2", byref(version))
        call("DeviceGetCount_v2", byref(count))
        for index in range(count.value):
            if not library.nvmlDeviceGetHandleByIndex_v2(index, byref(handle)):  # A scheduler may forbid some.
                call("DeviceGetCudaComputeCapability", handle, byref(major), byref(minor))
                found.append(10 * major.value + minor.value)
    finally:
        call("Shutdown")
    if version.value < _OLDEST_DRIVER:
        raise DeviceError(f"the cuda device needs a driver for CUDA 13, and this one is for {version.value // 1000}")
    if not found or _are_hidden(count.value):
        raise DeviceError(f"{NO_DRIVER}: no GPU is visible")
    require_capability(max(found))
    return max(found)


def _are_hidden(count: int) -> bool:
    """CUDA reads the list up to its first entry that names no GPU."""
    first = os.environ.get("CUDA_VISIBLE_DEVICES", "0").partition(",")[0].strip()
    return not (first.startswith(("GPU-", "MIG-")) or (first.isdecimal() and int(first) < count))

"""NVIDIA's driver API, with its statuses as errors."""

from __future__ import annotations

from typing import Any

from cuda.bindings import driver

from tensorweld.backends.arrays.dlpack import LEGACY_STREAM
from tensorweld.support.errors import AllocationError, DeviceError

STREAM = driver.CUstream(LEGACY_STREAM)
FORKED = 'a process that was forked after CUDA had started cannot use a GPU; start it with the method "spawn"'


def checked(outcome: tuple[Any, ...]) -> Any:
    if not (status := outcome[0]):
        return outcome[-1]
    if status == driver.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
        raise AllocationError("the GPU's memory is exhausted")
    if status == driver.CUresult.CUDA_ERROR_NOT_INITIALIZED:
        raise DeviceError(FORKED)
    raise DeviceError(f"the NVIDIA driver reports {status.name}")

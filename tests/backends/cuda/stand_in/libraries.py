"""The calls that the runtime makes to NVML and cuBLASLt through `ctypes`. The numbers are those of their headers."""

import ctypes
from functools import partial
from types import SimpleNamespace

import ml_dtypes
import numpy as np
from backends.cuda.stand_in.driver import Refusal

_DTYPES = {0: np.float32, 1: np.float64, 2: np.float16, 14: ml_dtypes.bfloat16}
_TRANSA, _TRANSB, _EPILOGUE, _BIAS_POINTER = 3, 4, 7, 8
_BATCH_COUNT, _BATCH_OFFSET = 5, 6
_MAX_WORKSPACE, _MIN_ALIGNMENT_A = 1, 5
_EXECUTION_FAILED, _FAST_TF32 = 13, 77


class Management:
    def __init__(self, driver):
        self._capabilities = driver.capabilities

    def nvmlInit_v2(self):
        return 0

    nvmlShutdown = nvmlInit_v2

    def nvmlSystemGetCudaDriverVersion_v2(self, version):
        version._obj.value = 13_000

    def nvmlDeviceGetCount_v2(self, count):
        count._obj.value = len(self._capabilities)

    def nvmlDeviceGetHandleByIndex_v2(self, index, handle):
        handle._obj.value = index + 1

    def nvmlDeviceGetCudaComputeCapability(self, handle, major, minor):
        major._obj.value, minor._obj.value = divmod(self._capabilities[handle.value - 1], 10)


def _plain(item):
    return getattr(getattr(item, "_obj", item), "value", item)


class Blas:
    def __init__(self, driver):
        self._driver, self._objects = driver, {}

    def __getattr__(self, name):
        for action in ("Create", "Destroy", "SetAttribute"):
            if name.endswith(action):
                return getattr(self, f"_{action.lower()}")
        raise AttributeError(name)

    def _create(self, handle, *arguments):
        made = SimpleNamespace(context=self._driver.current, arguments=list(map(_plain, arguments)), attributes={})
        handle._obj.value = id(made)
        self._objects[id(made)] = made

    def _destroy(self, handle):
        del self._objects[handle.value]

    def _setattribute(self, handle, attribute, value, size):
        self._objects[handle.value].attributes[attribute] = _plain(value)

    def cublasLtGetStatusName(self, status):
        return b"CUBLAS_STATUS_EXECUTION_FAILED"

    def cublasLtMatmulAlgoGetHeuristic(self, handle, description, *rest):
        *_, preference, _, result, found = rest
        wishes = self._objects[preference.value].attributes
        result[:5] = [*(wishes[_MIN_ALIGNMENT_A + each] for each in range(4)), wishes[_MAX_WORKSPACE]]
        found._obj.value = 1

    def cublasLtMatmul(self, handle, description, alpha, a, a_is, b, b_is, beta, c, c_is, d, d_is, *rest):
        (algorithm, workspace, workspace_bytes, stream), order = rest, self._driver.order
        order.require(self._objects[handle.value].context is self._driver.current, "cuBLASLt's handle is another GPU's")
        is_aligned = all(
            address % wanted == 0 for address, wanted in zip((a, b, c, d, workspace), [*algorithm[:4], 256])
        )
        order.require(is_aligned and workspace_bytes >= algorithm[4], "the algorithm was chosen for other operands")
        told = self._objects[description.value]
        layouts = (self._objects[each.value] for each in (a_is, b_is, c_is, d_is))
        a, b, c, d = map(_matrices, (a, b, c, d), layouts)
        a, b = (each.mT if told.attributes[flag] else each for each, flag in ((a, _TRANSA), (b, _TRANSB)))
        addends = [c] * bool(_plain(beta))
        if told.attributes.get(_EPILOGUE):
            addends.append(_array(told.attributes[_BIAS_POINTER], d.dtype, (d.shape[1], 1), (1, 0)))
        action = partial(_multiply, told.arguments[0], _DTYPES[told.arguments[1]], _plain(alpha), a, b, addends, d)
        reads, writes = ([_span(each) for each in side] for side in ([a, b, *addends], [d]))
        try:
            with self._driver.lock:
                stream = self._driver.stream(stream, may_capture=True)
                order.queue("a product", stream, action, reads, [*writes, (workspace, workspace_bytes)])
        except Refusal:
            return _EXECUTION_FAILED
        return 0


def _array(address, dtype, shape, strides):
    itemsize = np.dtype(dtype).itemsize
    reach = 1 + sum((size - 1) * stride for size, stride in zip(shape, strides))
    memory = memoryview((ctypes.c_char * (reach * itemsize)).from_address(address))
    return np.ndarray(shape, dtype, memory, 0, [itemsize * each for each in strides])


def _matrices(address, layout):
    (type, rows, columns, leading), batch = layout.arguments, layout.attributes
    assert leading >= rows
    return _array(address, _DTYPES[type], (batch[_BATCH_COUNT], rows, columns), (batch[_BATCH_OFFSET], 1, leading))


def _span(array):
    low, high = np.lib.array_utils.byte_bounds(array)
    return low, high - low


def _multiply(compute, dtype, alpha, a, b, addends, d):
    if compute == _FAST_TF32:
        a, b = ((each.view(np.uint32) + 0x1000 & 0xFFFFE000).view(np.float32) for each in (a, b))
    with np.errstate(all="ignore"):
        d[...] = sum(addends, a.astype(dtype) @ b.astype(dtype) * alpha)

"""Matrix products through cuBLASLt. The numbers are those of its header, `cublasLt.h`."""

from __future__ import annotations

import ctypes
import weakref
from ctypes import byref, c_double, c_float, c_int, c_int64, c_size_t, c_uint64, c_void_p
from functools import lru_cache
from typing import Any

from cuda.pathfinder import DynamicLibNotFoundError, load_nvidia_dynamic_lib

from tensorweld.backends.cuda.facts import BLOCK_ALIGNMENT
from tensorweld.backends.cuda.operations import Gemm, Matrix
from tensorweld.backends.cuda.runtime import INSTALL_ADVICE
from tensorweld.backends.cuda.runtime.device import Command
from tensorweld.backends.protocol import Allocation
from tensorweld.ir.dtypes import Array, bfloat16, float16, float32, float64
from tensorweld.support.errors import AllocationError, DeviceError
from tensorweld.system.libraries import load_library

WORKSPACE_BYTES = 32 << 20  # What NVIDIA recommends for Hopper.

_DATA_TYPES = {float32: 0, float64: 1, float16: 2, bfloat16: 14}
_COMPUTE_32F, _COMPUTE_64F, _COMPUTE_32F_FAST_TF32 = 68, 70, 77
_DESC_TRANSA, _DESC_TRANSB, _DESC_EPILOGUE, _DESC_BIAS_POINTER = 3, 4, 7, 8
_EPILOGUE_BIAS = 4
_LAYOUT_BATCH_COUNT, _LAYOUT_STRIDED_BATCH_OFFSET = 5, 6
_PREF_MAX_WORKSPACE_BYTES, _PREF_REDUCTION_SCHEME_MASK, _PREF_MIN_ALIGNMENT_A_BYTES = 1, 3, 5  # B, C and D follow.
_REDUCTION_SCHEME_COMPUTE_TYPE = 2
_STATUS_ALLOC_FAILED = 3
_HEURISTIC_RESULT_WORDS = 12  # It starts with the algorithm.


def _library() -> Any:
    try:
        library = load_library(load_nvidia_dynamic_lib("cublasLt").abs_path)
    except DynamicLibNotFoundError as error:
        raise DeviceError(f"matrix products on the cuda device need cuBLASLt; {INSTALL_ADVICE}") from error
    library.cublasLtGetStatusName.restype = ctypes.c_char_p
    library.cublasLtMatmul.argtypes = [*[c_void_p] * 14, c_size_t, c_void_p]
    return library


def _alignment(address: int) -> int:
    bits = address | BLOCK_ALIGNMENT
    return bits & -bits


class Blas:
    """For the GPU whose context is current."""

    def __init__(self, workspace: Allocation) -> None:
        self._library = _library()
        self._workspace = workspace
        self._prepared = lru_cache(maxsize=1024)(self._prepare)  # A model's layers repeat their products.
        self._handle = c_void_p()
        self._call("Create", byref(self._handle))

    def _call(self, name: str, *arguments: Any) -> None:
        if status := getattr(self._library, f"cublasLt{name}")(*arguments):
            error = AllocationError if status == _STATUS_ALLOC_FAILED else DeviceError
            raise error(f"cublasLt{name} reports {self._library.cublasLtGetStatusName(status).decode()}")

    def _new(self, kind: str, arguments: tuple[Any, ...], attributes: dict[int, Any]) -> c_void_p:
        """A descriptor, which lives as long as the returned object."""
        handle = c_void_p()
        self._call(f"{kind}Create", byref(handle), *arguments)
        weakref.finalize(handle, getattr(self._library, f"cublasLt{kind}Destroy"), c_void_p(handle.value))
        for attribute, value in attributes.items():
            self._set(kind, handle, attribute, value)
        return handle

    def _set(self, kind: str, handle: c_void_p, attribute: int, value: Any) -> None:
        self._call(f"{kind}SetAttribute", handle, attribute, byref(value), c_size_t(ctypes.sizeof(value)))

    def _layout(self, matrix: Matrix, rows: int, columns: int, batch: int) -> c_void_p:
        stored = (columns, rows) if matrix.is_transposed else (rows, columns)
        arguments = _DATA_TYPES[matrix.buffer.dtype], *map(c_uint64, stored), c_int64(matrix.leading)
        batching = {_LAYOUT_BATCH_COUNT: c_int(batch), _LAYOUT_STRIDED_BATCH_OFFSET: c_int64(matrix.batch_stride)}
        return self._new("MatrixLayout", arguments, batching)

    def _prepare(self, gemm: Gemm, alignments: tuple[int, ...], tf32: bool) -> tuple[c_void_p, list[c_void_p], Any]:
        """The description, the layouts and the algorithm, for operands that are at least so aligned."""
        is_double, is_single = gemm.dtype == float64, gemm.a.buffer.dtype == float32
        compute = _COMPUTE_64F if is_double else _COMPUTE_32F_FAST_TF32 if tf32 and is_single else _COMPUTE_32F
        attributes: dict[int, Any] = {
            _DESC_TRANSA: c_int(gemm.a.is_transposed),
            _DESC_TRANSB: c_int(gemm.b.is_transposed),
        }
        if gemm.bias:  # The heuristic looks only at the pointer's alignment.
            attributes |= {_DESC_EPILOGUE: c_int(_EPILOGUE_BIAS), _DESC_BIAS_POINTER: c_void_p(alignments[4])}
        description = self._new("MatmulDesc", (compute, _DATA_TYPES[gemm.dtype]), attributes)
        layouts = [self._layout(matrix, *shape, gemm.batch) for matrix, shape in zip(gemm.matrices, gemm.shapes)]
        return description, layouts, self._algorithm(gemm, description, layouts, alignments)

    def product(self, gemm: Gemm, words: Array, *, tf32: bool) -> Command:
        alignments = tuple(_alignment(each) for each in words.tolist())
        description, layouts, algorithm = self._prepared(gemm, alignments, tf32)
        scalar = c_double if gemm.dtype == float64 else c_float
        alpha, beta = scalar(gemm.alpha), scalar(gemm.c is not None)
        tail = algorithm, self._workspace.address, WORKSPACE_BYTES

        def multiply(stream: Any) -> None:
            a, b, c, d, bias = words.tolist()
            if gemm.bias:
                self._set("MatmulDesc", description, _DESC_BIAS_POINTER, c_void_p(bias))
            inputs, outputs = (a, layouts[0], b, layouts[1]), (c, layouts[2], d, layouts[3])
            self._call(
                "Matmul", self._handle, description, byref(alpha), *inputs, byref(beta), *outputs, *tail, int(stream)
            )

        return multiply

    def _algorithm(
        self, gemm: Gemm, description: c_void_p, layouts: list[c_void_p], alignments: tuple[int, ...]
    ) -> Any:
        wishes: dict[int, Any] = {
            _PREF_MAX_WORKSPACE_BYTES: c_uint64(WORKSPACE_BYTES),
            # Partial sums of narrow floats must not be rounded.
            _PREF_REDUCTION_SCHEME_MASK: c_int(_REDUCTION_SCHEME_COMPUTE_TYPE),
        }
        for number, (matrix, alignment) in enumerate(zip(gemm.matrices, alignments[:4])):
            step = matrix.batch_stride * matrix.buffer.dtype.itemsize
            wishes[_PREF_MIN_ALIGNMENT_A_BYTES + number] = c_int(_alignment(alignment | step))
        preference = self._new("MatmulPreference", (), wishes)
        result, found = (c_uint64 * _HEURISTIC_RESULT_WORDS)(), c_int()
        self._call("MatmulAlgoGetHeuristic", self._handle, description, *layouts, preference, 1, result, byref(found))
        if not found.value:
            raise DeviceError(f"cuBLASLt has no algorithm for {gemm}")
        return result

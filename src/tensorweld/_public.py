"""All that `tensorweld` exports."""

import tensorweld.distributed as distributed
import tensorweld.fft as fft
import tensorweld.linalg as linalg
import tensorweld.nn as nn
import tensorweld.optim as optim
import tensorweld.random as random
from tensorweld._loading import load
from tensorweld.backends.arrays.device_array import DeviceArray
from tensorweld.frontends.numpy import namespace as _namespace
from tensorweld.frontends.numpy.control import cond, scan, while_loop
from tensorweld.frontends.numpy.custom_derivatives import checkpoint, custom_vjp
from tensorweld.frontends.numpy.derivatives import grad, jvp, stop_gradient, value_and_grad, vjp
from tensorweld.frontends.numpy.functions.einsum import einsum
from tensorweld.frontends.numpy.jit import jit
from tensorweld.frontends.numpy.mapping import vmap
from tensorweld.frontends.numpy.namespace import *  # noqa: F403
from tensorweld.frontends.numpy.outside.constants import constant
from tensorweld.frontends.numpy.outside.effects import callback
from tensorweld.frontends.numpy.placing import to_device
from tensorweld.frontends.numpy.retracing import RetraceWarning
from tensorweld.frontends.numpy.row_sparse import RowSparse
from tensorweld.runtime.function import CompiledFunction
from tensorweld.runtime.models.model import Model
from tensorweld.support.errors import (
    AllocationError,
    ArgumentError,
    AxisError,
    DeviceError,
    DivisionByZeroError,
    DTypeError,
    FallbackWarning,
    FileFormatError,
    IndexingError,
    IntegerOverflowError,
    InternalError,
    LinAlgError,
    ShapeError,
    TensorweldError,
    TracingError,
    UnsupportedError,
)
from tensorweld.training.array_files import load_arrays, save_arrays

__all__ = [
    "AllocationError",
    "ArgumentError",
    "AxisError",
    "CompiledFunction",
    "DTypeError",
    "DeviceArray",
    "DeviceError",
    "DivisionByZeroError",
    "FallbackWarning",
    "FileFormatError",
    "IndexingError",
    "IntegerOverflowError",
    "InternalError",
    "LinAlgError",
    "Model",
    "RetraceWarning",
    "RowSparse",
    "ShapeError",
    "TensorweldError",
    "TracingError",
    "UnsupportedError",
    "callback",
    "checkpoint",
    "cond",
    "constant",
    "custom_vjp",
    "distributed",
    "einsum",
    "fft",
    "grad",
    "jit",
    "jvp",
    "linalg",
    "load",
    "load_arrays",
    "nn",
    "optim",
    "random",
    "save_arrays",
    "scan",
    "stop_gradient",
    "to_device",
    "value_and_grad",
    "vjp",
    "vmap",
    "while_loop",
]
__all__ += _namespace.__all__

"""All that `tensorweld` exports."""

import tensorweld.distributed as distributed
import tensorweld.nn as nn
import tensorweld.optim as optim
import tensorweld.random as random
from tensorweld.backends.cuda.runtime.arrays import DeviceArray
from tensorweld.frontends.loading import load
from tensorweld.frontends.model import Model
from tensorweld.frontends.python import namespace as _namespace
from tensorweld.frontends.python.control import cond, scan, while_loop
from tensorweld.frontends.python.derivatives import grad, jvp, stop_gradient, value_and_grad, vjp
from tensorweld.frontends.python.functions.einsum import einsum
from tensorweld.frontends.python.jit import CompiledFunction, RetraceWarning, jit
from tensorweld.frontends.python.namespace import *  # noqa: F403
from tensorweld.frontends.python.placing import to_device
from tensorweld.frontends.python.row_sparse import RowSparse
from tensorweld.ir.errors import (
    AllocationError,
    ArgumentError,
    DeviceError,
    DTypeError,
    FallbackWarning,
    FileFormatError,
    IndexingError,
    IntegerOverflowError,
    InternalError,
    ShapeError,
    TensorweldError,
    TracingError,
    UnsupportedError,
)
from tensorweld.training.array_files import load_arrays, save_arrays

__all__ = [
    "AllocationError",
    "ArgumentError",
    "CompiledFunction",
    "DTypeError",
    "DeviceArray",
    "DeviceError",
    "FallbackWarning",
    "FileFormatError",
    "IndexingError",
    "IntegerOverflowError",
    "InternalError",
    "Model",
    "RetraceWarning",
    "RowSparse",
    "ShapeError",
    "TensorweldError",
    "TracingError",
    "UnsupportedError",
    "cond",
    "distributed",
    "einsum",
    "grad",
    "jit",
    "jvp",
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
    "while_loop",
]
__all__ += _namespace.__all__

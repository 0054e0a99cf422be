"""The translations of ONNX operators, one module per family. Importing this package fills the table."""

from tensorweld.frontends.onnx.operators import (
    convolution,
    creation,
    elementwise,
    indexing,
    nn,
    pooling,
    reductions,
    shapes,
)
from tensorweld.frontends.onnx.table import OPERATORS

__all__ = [
    "OPERATORS",
    "convolution",
    "creation",
    "elementwise",
    "indexing",
    "nn",
    "pooling",
    "reductions",
    "shapes",
]

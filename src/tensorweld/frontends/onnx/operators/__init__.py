"""The translations of ONNX operators, one module per family. Importing this package fills the table."""

from tensorweld.frontends.onnx.operators import creation, elementwise, indexing, nn, reductions, shapes
from tensorweld.frontends.onnx.table import OPERATORS

__all__ = ["OPERATORS", "creation", "elementwise", "indexing", "nn", "reductions", "shapes"]

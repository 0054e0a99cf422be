"""The translations of ONNX operators, one module per family. Importing this package fills the table."""

import importlib
import pkgutil

from tensorweld.frontends.onnx.table import OPERATORS

__all__ = ["OPERATORS"]

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")

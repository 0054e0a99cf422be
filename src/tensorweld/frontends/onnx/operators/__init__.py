"""The translations of ONNX operators, one module per family. Importing this package fills the table."""

import importlib
import pkgutil

from tensorweld.frontends.onnx.table import OPERATORS

__all__ = ["OPERATORS"]

for _module in pkgutil.walk_packages(__path__, f"{__name__}."):
    importlib.import_module(_module.name)

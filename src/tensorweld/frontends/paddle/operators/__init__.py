"""The translations of Paddle's ops, one module per family. Importing this package fills the tables."""

import importlib
import pkgutil

from tensorweld.frontends.paddle.table import OPERATORS

__all__ = ["OPERATORS"]

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")

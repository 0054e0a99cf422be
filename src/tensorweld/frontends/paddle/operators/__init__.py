"""The translations of Paddle's ops, one module per family. Importing this package fills the tables."""

import importlib
import pkgutil

from tensorweld.frontends.paddle.table import OPERATORS

__all__ = ["OPERATORS"]

for _module in pkgutil.walk_packages(__path__, f"{__name__}."):
    importlib.import_module(_module.name)

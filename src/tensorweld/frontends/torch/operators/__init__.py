"""The translations of PyTorch's ops, one module per family. Importing this package fills the table."""

import importlib
import pkgutil

from tensorweld.frontends.torch.table import OPERATORS, translation_of

__all__ = ["OPERATORS", "translation_of"]

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")

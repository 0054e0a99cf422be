"""tensorweld: a tensor compiler.

Names are imported on first use, so that running a cached model loads neither the tracer nor the compiler.
"""

import importlib as _importlib
import os as _os
import typing as _typing

import ml_dtypes as _ml_dtypes  # noqa: F401  (Programs count on NumPy knowing bfloat16 from here on.)

__array_api_version__ = "2025.12"

if _typing.TYPE_CHECKING:
    from tensorweld._public import *  # noqa: F403
else:

    def __getattr__(name):
        if name in ("load", "Model"):
            module = _importlib.import_module("tensorweld._loading")
        elif name == "__array_namespace_info__":
            return _importlib.import_module("tensorweld.frontends.numpy.inspection").NamespaceInfo
        elif name != "__all__" and (
            name.startswith("_") or _os.path.isdir(_os.path.join(_os.path.dirname(__file__), name))
        ):
            module = None
        else:
            module = _importlib.import_module("tensorweld._public")
            globals().update({each: getattr(module, each) for each in ("__all__", *module.__all__)})
        if module is None or not hasattr(module, name):
            raise AttributeError(f"module 'tensorweld' has no attribute {name!r}")
        return getattr(module, name)

    def __dir__():
        return __getattr__("__all__")

"""What the array API standard lets a program ask about dtypes and devices, and NumPy does not answer."""

from __future__ import annotations

from typing import Any

import ml_dtypes
import numpy as np


class finfo:
    """`np.finfo` of a dtype or an array, bfloat16 included. The limits that the standard names are Python's floats."""

    def __init__(self, dtype: Any, /) -> None:
        found = ml_dtypes.finfo(dtype if isinstance(dtype, type) else getattr(dtype, "dtype", dtype))  # type: ignore[no-untyped-call]
        vars(self).update({name: getattr(found, name) for name in dir(found) if not name.startswith("_")})
        vars(self).update({name: float(vars(self)[name]) for name in ("eps", "max", "min", "smallest_normal")})

    def __repr__(self) -> str:
        return f"tensorweld.finfo({vars(self)['dtype']})"


def iinfo(dtype: Any, /) -> Any:
    """`np.iinfo` of a dtype or an array."""
    return np.iinfo(dtype.dtype if isinstance(dtype, np.ndarray | np.generic) else dtype)


class NamespaceInfo:
    """Results are NumPy's arrays, so they have its dtypes and its one device."""

    def __getattr__(self, name: str) -> Any:
        return getattr(np.__array_namespace_info__(), name)

    def devices(self) -> tuple[str, ...]:
        return tuple(np.__array_namespace_info__().devices())

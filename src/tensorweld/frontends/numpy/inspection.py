"""What the array API standard lets a program ask about dtypes and devices, and NumPy does not answer."""

from __future__ import annotations

from typing import Any

import numpy as np


def iinfo(dtype: Any, /) -> Any:
    """`np.iinfo` of a dtype or an array."""
    return np.iinfo(dtype.dtype if isinstance(dtype, np.ndarray | np.generic) else dtype)


class NamespaceInfo:
    """Results are NumPy's arrays, so they have its dtypes and its one device."""

    def __getattr__(self, name: str) -> Any:
        return getattr(np.__array_namespace_info__(), name)

    def devices(self) -> tuple[str, ...]:
        return tuple(np.__array_namespace_info__().devices())

"""What the array API standard lets a program ask about dtypes and devices, and NumPy does not answer."""

from __future__ import annotations

from typing import Any

import numpy as np


def iinfo(dtype: Any, /) -> Any:
    """`np.iinfo` of a dtype or an array."""
    return np.iinfo(dtype.dtype if isinstance(dtype, np.ndarray | np.generic) else dtype)


class NamespaceInfo(np.__array_namespace_info__):
    """Results are NumPy's arrays, so they have its dtypes and its one device."""

    def devices(self) -> Any:
        return tuple(super().devices())

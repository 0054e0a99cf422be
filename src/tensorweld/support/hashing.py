"""Names for contents."""

from __future__ import annotations

from typing import Any

import numpy as np
from blake3 import blake3
from numpy.typing import NDArray


def bytes_of(array: NDArray[Any]) -> NDArray[Any]:
    """In row-major order, and without a copy if that is how they lie."""
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)


def digest_of(data: bytes | NDArray[Any]) -> str:
    """BLAKE3, in hexadecimal. Weights are hashed at every start, and it is several times as fast as SHA-256."""
    return blake3(data if isinstance(data, bytes) else data.data).hexdigest()

"""Read-only mappings of files."""

from __future__ import annotations

import ctypes
import mmap
import os
from typing import BinaryIO, Self

import numpy as np

_MAP_FIXED = 0x10
_map = ctypes.CDLL(None, use_errno=True).mmap
_map.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_int64]
_map.restype = ctypes.c_void_p


class MappedFile(mmap.mmap):
    """Python's own holds a descriptor, of which a server with many models would run out. This one holds none."""

    @classmethod
    def of(cls, file: BinaryIO) -> Self:
        if not (size := os.fstat(file.fileno()).st_size):
            raise ValueError("an empty file cannot be mapped")
        mapped = cls(-1, size, flags=mmap.MAP_PRIVATE, prot=mmap.PROT_READ)
        address = np.frombuffer(mapped, np.uint8).ctypes.data
        if _map(address, len(mapped), mmap.PROT_READ, mmap.MAP_SHARED | _MAP_FIXED, file.fileno(), 0) != address:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        return mapped

"""Finds the C library's functions, which stand in for a specialist's."""

import ctypes
import sys


def address_of(name):
    return ctypes.cast(
        getattr(ctypes.CDLL("ucrtbase" if sys.platform == "win32" else None), name), ctypes.c_void_p
    ).value

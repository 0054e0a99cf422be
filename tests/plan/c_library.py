"""Finds the C library's functions, which stand in for a specialist's."""

import ctypes


def address_of(name):
    return ctypes.cast(getattr(ctypes.CDLL(None), name), ctypes.c_void_p).value

"""The table of what generated code calls, and loading other libraries."""

import ctypes.util

from tensorweld.system.c_library import CFunction
from tensorweld.system.libraries import function_addresses

C_LIBRARY = ctypes.util.find_library("c")


def test_the_process_has_every_function_of_the_table():
    assert [each.symbol for each in CFunction if not hasattr(ctypes.CDLL(None), each.symbol)] == []


def test_a_library_gives_all_the_addresses_or_none():
    (address,) = function_addresses(C_LIBRARY, ["abs"])
    assert ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_int)(address)(-3) == 3
    assert function_addresses(C_LIBRARY, ["abs", "no_such_function"]) is None

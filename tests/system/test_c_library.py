"""The table of what generated code calls, and loading other libraries."""

import ctypes.util
import sys

from tensorweld.system.c_library import SPELLINGS
from tensorweld.system.libraries import function_addresses

SYSTEM = {"win32": "windows", "darwin": "macos"}.get(sys.platform, "linux")
C_LIBRARY = "ucrtbase" if SYSTEM == "windows" else ctypes.util.find_library("c") or "libc.so.6"


def test_the_process_has_every_function_of_the_table():
    libraries = [ctypes.CDLL(each) for each in ((C_LIBRARY, "kernel32") if SYSTEM == "windows" else (None,))]
    symbols = [each.symbol for each in SPELLINGS[SYSTEM].values()]
    assert [each for each in symbols if not any(hasattr(library, each) for library in libraries)] == []


def test_a_library_gives_all_the_addresses_or_none():
    (address,) = function_addresses(C_LIBRARY, ["abs"])
    assert ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_int)(address)(-3) == 3
    assert function_addresses(C_LIBRARY, ["abs", "no_such_function"]) is None

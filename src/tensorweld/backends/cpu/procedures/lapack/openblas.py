"""Loads our own copy of OpenBLAS, with 64-bit integers, when a program first links to it."""

from __future__ import annotations

import ctypes
import importlib.util
from pathlib import Path
from typing import Any

from tensorweld.backends.llvm.compiling import once
from tensorweld.support.errors import DeviceError
from tensorweld.system.libraries import load_library

_PACKAGE = "scipy_openblas64"


@once
def _library() -> Any:
    # Importing the package would make its symbols global, and NumPy's copy has the same ones.
    spec = importlib.util.find_spec(_PACKAGE)
    files = sorted(Path(spec.origin).parent.glob(f"lib/lib{_PACKAGE}*")) if spec and spec.origin else []
    files = [each for each in files if each.suffix in (".so", ".dll", ".dylib")]
    if not files:
        raise DeviceError("this factorisation needs LAPACK; run `pip install scipy-openblas64`")
    library = load_library(str(files[0]))
    # Its own threads would round differently for each number of them, and would compete with our pool.
    library.scipy_openblas_set_num_threads64_(1)
    if hasattr(library, "blas_thread_shutdown_"):
        library.blas_thread_shutdown_()
    return library


def address_of(name: str) -> int:
    return ctypes.cast(_library()[f"scipy_{name}_64_"], ctypes.c_void_p).value or 0

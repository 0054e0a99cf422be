"""From object code to callable addresses."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Mapping
from functools import cache
from typing import Any

import llvmlite.binding as llvm

from tensorweld.backends.llvm.compiling import lock

_library_numbers = itertools.count()


@cache
def _jit() -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm.create_lljit_compiler()


class Library:
    """Object code loaded into this process. It is unloaded when this object is dropped."""

    def __init__(self, code: bytes, exports: Iterable[str], imports: Mapping[str, int] | None = None) -> None:
        builder = llvm.JITLibraryBuilder().add_object_img(code).add_current_process()
        for name, address in (imports or {}).items():
            builder.import_symbol(name, address)
        for name in exports:
            builder.export_symbol(name)
        with lock:
            self._tracker = builder.link(_jit(), f"tensorweld{next(_library_numbers)}")

    def __getitem__(self, name: str) -> int:
        return int(self._tracker[name])

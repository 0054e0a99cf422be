"""From object code to callable addresses."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

import llvmlite.binding as llvm

from tensorweld.backends.llvm.compiling import lock
from tensorweld.ir.interning import Interned, by_fields
from tensorweld.ir.kernel.libraries import LibraryFunction
from tensorweld.support.memo import cached_property

_library_numbers = itertools.count()


@cache
def _jit() -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    # JITLink gives an object's sections one block. The older linker maps each apart, perhaps beyond the 2 GB that the
    # small code model reaches.
    return llvm.create_lljit_compiler(use_jit_link=True)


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


@dataclass(frozen=True, eq=False)
class ObjectCode(metaclass=Interned):
    """With all the other code that it calls, so that it can be stored. Equal code is loaded once."""

    data: bytes
    exports: tuple[str, ...]
    imports: tuple[tuple[str, Export | LibraryFunction], ...]

    __reduce__ = by_fields

    @cached_property
    def library(self) -> Library:
        return Library(self.data, self.exports, {name: each.address for name, each in self.imports})


@dataclass(frozen=True)
class Export:
    code: ObjectCode
    name: str

    @property
    def address(self) -> int:
        return self.code.library[self.name]

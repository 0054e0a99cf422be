"""From object code to callable addresses."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple, TypeAlias
from weakref import WeakKeyDictionary

import llvmlite.binding as llvm

from tensorweld.backends.llvm.compiling import lock
from tensorweld.ir.interning import Interned, by_fields
from tensorweld.ir.kernel.libraries import LibraryFunction
from tensorweld.system.c_library import system_of

Imports: TypeAlias = "tuple[tuple[str, Export | LibraryFunction], ...]"

_library_numbers = itertools.count()


@cache
def _jit() -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    # JITLink gives an object's sections one block. The older linker maps each apart, perhaps beyond the 2 GB that the
    # small code model reaches. Windows has only the older one, so its code is compiled for the large model.
    return llvm.create_lljit_compiler(use_jit_link=system_of(llvm.get_process_triple()) != "windows")


class Library:
    """Object code loaded into this process. It is unloaded when this object is dropped."""

    def __init__(
        self, code: bytes | list[bytes], exports: Iterable[str], imports: Mapping[str, int] | None = None
    ) -> None:
        builder = llvm.JITLibraryBuilder()
        for each in code if isinstance(code, list) else [code]:
            builder.add_object_img(each)
        builder.add_current_process()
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
    imports: Imports

    __reduce__ = by_fields


@dataclass(frozen=True)
class Export:
    code: ObjectCode
    name: str

    @property
    def address(self) -> int:
        if self.code not in _loaded:
            _load_together([self.code])
        return _loaded[self.code].library[self.name]


class _Loaded(NamedTuple):
    library: Library
    callees: list[Export | LibraryFunction]  # They must stay loaded for as long as it does.


_loaded: WeakKeyDictionary[ObjectCode, _Loaded] = WeakKeyDictionary()


def _load_together(codes: Iterable[ObjectCode]) -> None:
    """Those that are not loaded yet become one library, which stays until the last of them is dropped.

    A library for each would take about three times as long, and LLVM keeps some kilobytes of each for ever. What they
    call goes into another library, so a kernel that outlives its program does not hold on to all that the program used.
    """
    with lock:
        if not (new := [code for code in dict.fromkeys(codes) if code not in _loaded]):
            return
        callees = {name: each for code in new for name, each in code.imports}
        _load_together(each.code for each in callees.values() if isinstance(each, Export))
        new = [code for code in new if code not in _loaded]  # One of them may be another's callee.
        exports = [name for code in new for name in code.exports]
        library = Library([code.data for code in new], exports, {name: each.address for name, each in callees.items()})
        _loaded.update(dict.fromkeys(new, _Loaded(library, list(callees.values()))))

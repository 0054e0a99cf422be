"""Each kernel is an object of its own. It is found in this process or on the disk by its name, or else compiled."""

from __future__ import annotations

import pickle
from collections.abc import Iterator, Mapping
from weakref import WeakValueDictionary

from tensorweld.backends.cpu.codegen.kernel import generate_kernel
from tensorweld.backends.cpu.codegen.schedule import Schedule
from tensorweld.backends.cpu.link import routines
from tensorweld.backends.cpu.link.linker import Export, ObjectCode
from tensorweld.backends.cpu.target import Target
from tensorweld.backends.llvm.builder import Module
from tensorweld.backends.llvm.compiling import compile_objects
from tensorweld.ir.kernel.libraries import LibraryFunction
from tensorweld.system import cache_shelves

_in_use: WeakValueDictionary[str, ObjectCode] = WeakValueDictionary()  # For as long as some program holds them.


def compiled(kernels: Mapping[str, Schedule], target: Target) -> dict[str, Export]:
    found = {name: code for name in kernels if (code := _find(name))}
    new = _compile({name: chosen for name, chosen in kernels.items() if name not in found}, target)
    cache_shelves.write({name: pickle.dumps(code) for name, code in new.items()})
    _in_use.update(codes := found | new)
    return {name: Export(codes[name], name) for name in kernels}


def as_one_module(kernels: Mapping[str, Schedule], target: Target) -> Module:
    module = target.new_module()
    for name, chosen in kernels.items():
        generate_kernel(module, name, chosen, target)
    return module


def _find(name: str) -> ObjectCode | None:
    if code := _in_use.get(name):
        return code
    stored = cache_shelves.read(name)
    return None if stored is None else pickle.loads(stored)


def _compile(kernels: Mapping[str, Schedule], target: Target) -> dict[str, ObjectCode]:
    called: dict[str, dict[str, routines.Routine | LibraryFunction]] = {}

    def texts() -> Iterator[str]:
        for name, chosen in kernels.items():
            module = as_one_module({name: chosen}, target)
            called[name] = module.libraries
            yield str(module)

    objects = compile_objects(texts(), target)
    return {name: ObjectCode(data, (name,), routines.imports_of(called[name])) for name, data in zip(kernels, objects)}

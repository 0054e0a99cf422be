"""From LLVM IR text to object code, and from object code to callable addresses."""

from __future__ import annotations

import itertools
import threading
from collections.abc import Iterable, Mapping
from functools import cache
from typing import Any

import llvmlite.binding as llvm

from tensorweld.backends.cpu.target import Target

_library_numbers = itertools.count()
# LLVM's global context, target machines and linker are not safe to share between threads.
_lock = threading.RLock()


@cache
def _machine(target: Target) -> Any:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    return llvm.Target.from_triple(target.triple).create_target_machine(
        cpu=target.cpu, features=target.features, opt=2, reloc="pic", codemodel="small"
    )


def _optimised(text: str, target: Target) -> Any:
    """The generator already vectorises, unrolls and hoists, so a few clean-up passes are enough."""
    machine = _machine(target)
    module = llvm.parse_assembly(text, llvm.create_context())
    module.triple = target.triple
    module.data_layout = str(machine.target_data)
    module.verify()
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_simplify_cfg_pass()
    passes.add_instruction_combine_pass()
    passes.add_loop_rotate_pass()
    passes.add_simplify_cfg_pass()
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(speed_level=1)))
    return module


def compile_object(text: str, target: Target) -> bytes:
    with _lock:
        return bytes(_machine(target).emit_object(_optimised(text, target)))


def compile_assembly(text: str, target: Target) -> str:
    with _lock:
        return str(_machine(target).emit_assembly(_optimised(text, target)))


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
        with _lock:
            self._tracker = builder.link(_jit(), f"tensorweld{next(_library_numbers)}")

    def __getitem__(self, name: str) -> int:
        return int(self._tracker[name])

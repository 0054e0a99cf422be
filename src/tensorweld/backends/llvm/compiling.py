"""From LLVM IR text to object code or assembly."""

from __future__ import annotations

import ctypes
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cache, partial, wraps
from typing import Any, TypeVar

import llvmlite.binding as llvm
from llvmlite.binding import ffi

from tensorweld.backends.llvm.builder import SCALAR_LOOPS
from tensorweld.support.errors import InternalError
from tensorweld.system.cores import default_thread_count
from tensorweld.system.threads import map_as_they_come

_Result = TypeVar("_Result")
_HASTY, _THOROUGH = 0, 2  # Levels of optimisation.

# LLVM's global context, target machines and linker are not safe to share between threads.
lock = threading.RLock()
_idle_machines: defaultdict[Machine, list[Any]] = defaultdict(list)
_MOST_THREADS = 4  # One thread makes the texts, and keeps no more than these busy.


def once(function: Callable[..., _Result]) -> Callable[..., _Result]:
    """`cache`, where a thread waits for the result that another is working on."""
    cached = cache(function)

    @wraps(function)
    def call(*arguments: Any) -> _Result:
        with lock:
            return cached(*arguments)

    return call


@dataclass(frozen=True)
class Machine:
    triple: str
    cpu: str
    features: str

    @property
    def has_scattered_sections(self) -> bool:
        """Code that is loaded into a process on Windows may lie any distance from its constants."""
        return self.triple.endswith("windows-msvc-elf")


@cache
def _machine(target: Machine, level: int) -> Any:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    reloc, model = ("static", "large") if target.has_scattered_sections else ("pic", "small")
    return llvm.Target.from_triple(target.triple).create_target_machine(
        cpu=target.cpu, features=target.features, opt=level, reloc=reloc, codemodel=model
    )


@cache  # llvmlite never frees a pass manager.
def _passes() -> Any:
    """The generator already vectorises, unrolls and hoists, so a few clean-up passes are enough."""
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_simplify_cfg_pass()
    passes.add_instruction_combine_pass()
    passes.add_loop_rotate_pass()
    passes.add_simplify_cfg_pass()
    return passes


def set_up(target: Machine) -> None:
    """Makes the many short calls that come before a first compile. Another thread would wait for the GIL after each."""
    with lock:
        _machine(target, _THOROUGH)
        _passes()


def _optimised(text: str, target: Machine) -> Any:
    machine = _machine(target, _THOROUGH)
    module = llvm.parse_assembly(text, llvm.create_context())
    module.triple = target.triple
    module.data_layout = str(machine.target_data)
    module.verify()
    options = llvm.create_pipeline_tuning_options(speed_level=2 if (is_scalar := text.startswith(SCALAR_LOOPS)) else 1)
    options.loop_vectorization = options.slp_vectorization = options.loop_interleaving = False
    builder = llvm.create_pass_builder(machine, options)
    (builder.getModulePassManager() if is_scalar else _passes()).run(module, builder)
    return module


def compile_object(text: str, target: Machine, *, hastily: bool = False) -> bytes:
    """`hastily` gives slower code, with a register allocator that takes linear time."""
    with lock:
        return bytes(_machine(target, _HASTY if hastily else _THOROUGH).emit_object(_optimised(text, target)))


def compile_objects(texts: Iterable[str], target: Machine) -> list[bytes]:
    """Other threads emit objects while this one produces and optimises the texts."""

    def modules() -> Iterator[Any]:
        for text in texts:
            with lock:
                module = _optimised(text, target)
            yield module

    threads = min(default_thread_count(), _MOST_THREADS)
    return [_bytes_of(buffer) for buffer in map_as_they_come(partial(_emitted, target), modules(), threads)]


def _emitted(target: Machine, module: Any) -> Any:
    """llvmlite has one lock around all its calls. This one needs none, as its context and its machine are its own."""
    try:
        machine = _idle_machines[target].pop()
    except IndexError:
        machine = _machine.__wrapped__(target, _THOROUGH)
    with ffi.OutputString() as error:
        buffer = ffi.lib.LLVMPY_TargetMachineEmitToMemory._cfn(machine, module, True, error)
        if not buffer:
            raise InternalError(f"LLVM could not emit a kernel: {error}")
    _idle_machines[target].append(machine)
    return buffer


def _bytes_of(buffer: Any) -> bytes:
    try:
        return ctypes.string_at(ffi.lib.LLVMPY_GetBufferStart(buffer), ffi.lib.LLVMPY_GetBufferSize(buffer))
    finally:
        ffi.lib.LLVMPY_DisposeMemoryBuffer(buffer)


def compile_assembly(text: str, target: Machine) -> str:
    with lock:
        return str(_machine(target, _THOROUGH).emit_assembly(_optimised(text, target)))

"""Descriptions of processors. Vector code, register tiles and cache blocks are all derived from these."""

from __future__ import annotations

import os
from dataclasses import dataclass, replace
from functools import cache

import llvmlite.binding as llvm

from tensorweld.backends.llvm.builder import Module, Type
from tensorweld.backends.llvm.compiling import Machine
from tensorweld.support.errors import ArgumentError
from tensorweld.system.c_library import System, system_of
from tensorweld.system.cores import l2_cache_bytes, processor_features

CACHE_LINE = 64
_ASSUMED_L2_BYTES = 512 * 1024


@dataclass(frozen=True)
class Target(Machine):
    name: str
    vector_bits: int
    vector_registers: int
    has_fma: bool
    l2_bytes: int = _ASSUMED_L2_BYTES
    has_vnni: bool = False
    has_arm_dot: bool = False

    @property
    def system(self) -> System:
        return system_of(self.triple)

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    @property
    def multiplies_by_lane(self) -> bool:
        """Whether a multiply-add can take one lane of a register as a factor for all."""
        return self.name == "neon"

    def masks(self, element: Type) -> bool:
        """Whether the processor has masked loads and stores of this type."""
        return self.name == "avx512" or (self.name == "avx2" and element.bits >= 32)

    def integer_dot_bits(self, group: int) -> int:
        """The widest vector whose groups of this many integers one instruction multiplies and adds, or 0."""
        if group == 4:
            return 512 if "+avx512vnni" in self.features else 256 if "+avxvnni," in f"{self.features}," else 0
        has_avx512 = "+avx512bw" in self.features or self.cpu == "x86-64-v4"
        return 0 if not self.is_x86 else 512 if has_avx512 else 256 if self.has_fma else 128

    def lanes(self, element: Type) -> int:
        return self.vector_bits // element.bits

    def new_module(self) -> Module:
        # Every processor that we target has both of these or neither.
        return Module(has_fma=self.has_fma, has_f16_conversion=self.has_fma, system=self.system)


_AVX2 = ("avx2", "fma", "f16c", "bmi", "bmi2")
_AVX512 = (*_AVX2, "avx512f", "avx512vl", "avx512bw", "avx512dq")

# Name: architecture, LLVM's generic processor, required features, vector bits, registers, FMA. Best first.
_INSTRUCTION_SETS = {
    "avx512": ("x86_64", "x86-64-v4", _AVX512, 512, 32, True),
    "avx2": ("x86_64", "x86-64-v3", _AVX2, 256, 16, True),
    "baseline": ("x86_64", "x86-64-v2", (), 128, 16, False),
    "neon": ("aarch64", "generic", (), 128, 32, True),
}


def _host_architecture() -> str:
    return str(llvm.get_process_triple()).split("-")[0].replace("arm64", "aarch64")


@cache
def runnable_targets() -> tuple[str, ...]:
    """The instruction sets that this machine can run, best first."""
    present = processor_features()
    return tuple(
        name
        for name, (architecture, _, required, *_) in _INSTRUCTION_SETS.items()
        if architecture == _host_architecture() and present.issuperset(required)
    )


def generic(name: str, triple: str) -> Target:
    """For every processor with that instruction set."""
    _, cpu, _, vector_bits, registers, has_fma = _INSTRUCTION_SETS[name]
    return Target(triple, cpu, "", name, vector_bits, registers, has_fma)


@cache
def describe(name: str) -> Target:
    """Any instruction set, runnable or not. The host's best one is tuned for the host's processor."""
    architecture = _INSTRUCTION_SETS[name][0]
    triple = llvm.get_process_triple() if architecture == _host_architecture() else f"{architecture}-unknown-linux-gnu"
    if system_of(triple) == "windows":  # Its calling convention, in the format of objects that LLVM loads best.
        triple = f"{architecture}-pc-windows-msvc-elf"
    target = replace(generic(name, triple), l2_bytes=l2_cache_bytes() or _ASSUMED_L2_BYTES)
    if runnable_targets()[:1] != (name,):
        return target
    cpu, present = llvm.get_host_cpu_name(), processor_features()
    return replace(
        target,
        cpu=cpu,
        features=llvm.get_host_cpu_features().flatten() if present else "",
        has_vnni=not present.isdisjoint(("avx512vnni", "avxvnni")),
        has_arm_dot="dotprod" in present or cpu.startswith("apple-m"),
    )


def host_target() -> Target:
    """The target named by `TENSORWELD_CPU`, or the best that this machine has."""
    runnable = runnable_targets()
    if not runnable:
        raise ArgumentError(f"the cpu device needs x86-64 or AArch64, and this is {_host_architecture()}")
    name = os.environ.get("TENSORWELD_CPU") or runnable[0]
    if name not in runnable:
        raise ArgumentError(f"TENSORWELD_CPU is {name!r}, but this machine runs only {', '.join(runnable)}")
    return describe(name)

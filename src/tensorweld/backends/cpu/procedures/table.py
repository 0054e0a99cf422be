"""Finds the code for a procedure that a kernel calls."""

from __future__ import annotations

import importlib
from collections.abc import Sequence

from tensorweld.backends.cpu.codegen.scope import CONTEXT, Scope
from tensorweld.backends.cpu.link.routines import call_routine
from tensorweld.backends.cpu.target import Target
from tensorweld.backends.llvm.builder import Function, Reg
from tensorweld.ir.kernel.libraries import Procedure

# Each has `write(fn, target, procedure)`. Few programs need them, so they are imported late.
_MODULES = {"tensorweld.fft": "fourier.transform", "tensorweld.block_matmul": "blocks.product"}


def _write(fn: Function, target: Target, procedure: Procedure) -> None:
    importlib.import_module(f"{__package__}.{_MODULES.get(str(procedure), 'lapack.table')}").write(
        fn, target, procedure
    )


def call_procedure(scope: Scope, procedure: Procedure, arguments: Sequence[Reg]) -> None:
    name = "_".join(map(str, (procedure.name, procedure.dtype, *procedure.options)))
    call_routine(name, _write, scope.target, (procedure,), scope.values[CONTEXT], *arguments)

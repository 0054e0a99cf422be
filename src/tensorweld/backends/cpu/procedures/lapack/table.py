"""The procedures, by the name of the LAPACK routine whose work each does."""

from __future__ import annotations

from collections.abc import Callable

from tensorweld.backends.cpu.procedures.lapack.calls import Lapack
from tensorweld.backends.cpu.procedures.lapack.elimination import getrf, potrf, trsm
from tensorweld.backends.cpu.procedures.lapack.reflections import geqrf, orgqr
from tensorweld.backends.cpu.procedures.lapack.spectral import geev, gelsd, gesdd, syevd
from tensorweld.backends.cpu.target import Target
from tensorweld.backends.llvm.builder import Function
from tensorweld.ir.kernel.libraries import Procedure

_WRITERS: tuple[Callable[..., None], ...] = (geev, gelsd, geqrf, gesdd, getrf, orgqr, potrf, syevd, trsm)


def write(fn: Function, target: Target, procedure: Procedure) -> None:
    context, *arguments = fn.params
    (writer,) = (each for each in _WRITERS if each.__name__ == procedure.name)
    writer(Lapack(fn, target, context, procedure.dtype), *arguments, *procedure.options)

"""Fortran's calling convention, and loops over a batch of matrices."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from tensorweld.backends.cpu.procedures.lapack import openblas
from tensorweld.backends.cpu.procedures.writer import Writer
from tensorweld.backends.llvm.builder import F64, I8, I64, PTR, VOID, Reg, Type
from tensorweld.ir.dtypes import complex64, complex128, float32, float64
from tensorweld.ir.kernel.libraries import LibraryFunction

_PREFIXES = {float32: "s", float64: "d", complex64: "c", complex128: "z"}
_COMPLEX_STEMS = {"sy": "he", "or": "un"}
WORD = I64.bytes
Arrays = Sequence[tuple[Reg, Reg | int]]  # Each address, with the bytes that belong to one matrix.


class Matrix(NamedTuple):
    """In column-major order. It is passed as two arguments."""

    address: Reg
    stride: Reg


class Lapack(Writer):
    @property
    def is_complex(self) -> bool:
        return self.dtype.kind == "c"

    @property
    def adjoint(self) -> str:
        return "C" if self.is_complex else "T"

    def if_complex(self, *arguments: Any) -> tuple[Any, ...]:
        return arguments if self.is_complex else ()

    def matrix(self, address: Reg, rows: Reg) -> Matrix:
        return Matrix(address, self.fn.max(rows, 1))

    def corner(self, matrix: Matrix, row: Reg | int, column: Reg | int) -> Matrix:
        """The part that starts at this element."""
        return Matrix(self.at(matrix.address, matrix.stride * column + row), matrix.stride)

    def slot(self, value: Reg | int = 0) -> Reg:
        """The address of a copy."""
        held = self.fn.coerce(value, I64)
        self.fn.store(held, address := self.fn.stack(held.type))
        return address

    def number(self, value: Reg | float) -> Reg:
        """The address of a real number, which also reads as a complex one."""
        address = self.fn.stack(self.part, 2)
        for half, part in enumerate((value, 0.0)):
            self.fn.store(self.fn.coerce(part, self.part), address.offset(half, self.part))
        return address

    def call(self, name: str, *arguments: Matrix | Reg | str | float, result: Type = VOID, real: bool = False) -> Reg:
        """`name` is the real routine's, without its prefix. With `real`, it is called for the dtype's parts."""
        fn, passed = self.fn, []
        if self.is_complex and not real:
            name = _PREFIXES[self.dtype] + _COMPLEX_STEMS.get(name[:2], name[:2]) + name[2:]
        else:
            name = ("d" if self.part == F64 else "s") + name
        for each in arguments:
            if isinstance(each, Matrix):
                passed += [each.address, self.slot(each.stride)]
            elif isinstance(each, str):
                passed.append(self.slot(fn.const(ord(each), I8)))
            elif isinstance(each, float):
                passed.append(self.number(each))
            else:
                passed.append(each if isinstance(each, Reg) and each.type == PTR else self.slot(each))
        lengths = [fn.const(1, I64) for each in arguments if isinstance(each, str)]
        fn.module.libraries[symbol := f"library_{name}"] = LibraryFunction("LAPACK", name, openblas.__name__)
        return fn.call(symbol, result, *passed, *lengths)

    @contextmanager
    def workspace(self, call: Callable[..., object], *byte_counts: Reg) -> Iterator[list[Reg]]:
        """Asks `call(work, length, *others)` how long its work array must be, and gives those arguments."""
        call(answer := self.number(0.0), self.fn.const(-1, I64), *(self.slot() for _ in byte_counts))
        # A float32 may have rounded the length down.
        length = (self.fn.load(self.part, answer).to(F64) * (1 + 2.0**-22)).to(I64) + 1
        with self.scratch(length * self.dtype.itemsize, *byte_counts) as (work, *others):
            yield [work, length, *others]

    def conjugate(self, length: Reg, vector: Reg) -> None:
        if self.is_complex:
            self.call("lacgv", length, vector, 1)

    def largest_magnitude(self, matrix: Matrix, rows: Reg, columns: Reg) -> Reg:
        """NaN if any element is."""
        return self.call("lange", "M", rows, columns, matrix, self.slot(), result=self.part)

    def for_each_matrix(
        self,
        count: Reg,
        work: Reg,
        body: Callable[..., None],
        arrays: Arrays,
        *sizes: Reg,
        forks: Reg | None = None,
    ) -> None:
        """Runs `body(writer, *addresses, *sizes)`. `work` and `forks` are as for `share`."""

        def run(inner: Lapack, start: Reg, stop: Reg, arrays: Sequence[tuple[Reg, Reg]], *sizes: Reg) -> None:
            with inner.fn.loop(start, stop) as number:
                body(inner, *(address.offset(number * step, I8) for address, step in arrays), *sizes)

        steps = [(address, self.fn.coerce(step, I64)) for address, step in arrays]
        self.share(count, work + 500, run, steps, *sizes, forks=forks)  # A call alone is worth so much.

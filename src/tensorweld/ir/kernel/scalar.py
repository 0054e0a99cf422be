"""Scalar expressions: what one element of a tensor is, in terms of loop variables and loads.

Expressions are interned, so equal subexpressions are one object and are generated once. They are pure,
except that `Checked` reports bad data. Complex numbers never get here, and float16 and bfloat16 values
are only moved, selected and cast.
"""

from __future__ import annotations

import math
import zlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from tensorweld.ir.dtypes import SHORT_NAMES, DType, bool_, int64, uint32
from tensorweld.ir.interning import Interned, by_fields
from tensorweld.ir.shapes import symbolic
from tensorweld.ir.shapes.symbolic import Atom, Interval, Size, Sym
from tensorweld.support.memo import cached_property


@dataclass(frozen=True, eq=False)
class Buffer(metaclass=Interned):
    """A kernel's argument or scratch memory, addressed in elements."""

    name: str
    dtype: DType

    __reduce__ = by_fields

    def __str__(self) -> str:
        return self.name


def _operator(function: str, *, swap: bool = False) -> Callable[[Expr, Expr | float], Expr]:
    return lambda self, other: apply(function, other, self) if swap else apply(function, self, other)


class Expr(metaclass=Interned):
    dtype: DType

    __reduce__ = by_fields

    @cached_property
    def parts(self) -> tuple[Any, ...]:
        return tuple(getattr(self, field.name) for field in fields(self))  # type: ignore[arg-type]

    @cached_property
    def children(self) -> tuple[Expr | Sym, ...]:
        flat = (item for part in self.parts for item in (part if isinstance(part, tuple) else (part,)))
        return tuple(item for item in flat if isinstance(item, Expr | Sym))

    @cached_property
    def free(self) -> frozenset[Any]:
        """The symbols, locals and buffers that the value depends on."""
        own = [part for part in self.parts if isinstance(part, Buffer)]
        return frozenset(own).union(*(child.free for child in self.children))

    @cached_property
    def digest(self) -> int:
        own = " ".join(str(part) for part in self.parts if not isinstance(part, Expr | Sym | tuple))
        return hash((zlib.crc32(own.encode()), *(child.digest for child in self.children)))

    def __bool__(self) -> bool:
        raise TypeError("a scalar expression is neither true nor false; compare it with None")

    __add__, __radd__ = _operator("add"), _operator("add", swap=True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", swap=True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", swap=True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", swap=True)
    __lt__, __gt__ = _operator("less"), _operator("less", swap=True)
    __le__, __ge__ = _operator("less_equal"), _operator("less_equal", swap=True)
    __and__, __or__ = _operator("bitwise_and"), _operator("bitwise_or")

    def __invert__(self) -> Expr:
        return apply("bitwise_not", self)


@dataclass(frozen=True, eq=False)
class Literal(Expr):
    dtype: DType
    data: bytes

    @property
    def value(self) -> Any:
        return np.frombuffer(self.data, self.dtype)[0]


@dataclass(frozen=True, eq=False)
class Local(Expr):
    """A variable that statements assign to."""

    name: str
    dtype: DType

    @cached_property
    def free(self) -> frozenset[Any]:
        return frozenset([self])


@dataclass(frozen=True, eq=False)
class SizeValue(Expr):
    size: Size
    dtype = int64


@dataclass(frozen=True, eq=False)
class Load(Expr):
    buffer: Buffer
    offset: Size

    @property
    def dtype(self) -> DType:  # type: ignore[override]
        return self.buffer.dtype


@dataclass(frozen=True, eq=False)
class Apply(Expr):
    """A scalar function that every back end provides, such as `add`, `exp` or `cast`."""

    function: str
    arguments: tuple[Expr, ...]
    dtype: DType


@dataclass(frozen=True, eq=False)
class Branch(Expr):
    """`below` where `boundary < 0` and `above` elsewhere. The other side is not evaluated."""

    boundary: Size
    below: Expr
    above: Expr

    @property
    def dtype(self) -> DType:  # type: ignore[override]
        return self.below.dtype


@dataclass(frozen=True, eq=False)
class Checked(Expr):
    """An index in `range(extent)`; one that `wraps` may count from the end. Any other reports `site`, and is 0."""

    index: Expr
    extent: Size
    wraps: bool
    site: Size
    dtype = int64


@dataclass(frozen=True, eq=False)
class RandomWord(Expr):
    """Word `position % 4` of Philox 4x32-10 for the counter `(position // 4, stream, 0)` under a key."""

    key: tuple[Expr, Expr]
    position: Size
    stream: int
    dtype = uint32


@dataclass(frozen=True, eq=False, repr=False)
class Indirect(Atom):
    """A non-negative int64 expression, used in an index."""

    expr: Expr

    def __str__(self) -> str:
        return "{" + show(self.expr) + "}"

    @cached_property
    def free(self) -> frozenset[Any]:
        return self.expr.free

    @cached_property
    def interval(self) -> Interval:
        return 0, math.inf

    @cached_property
    def digest(self) -> int:
        return self.expr.digest


_COMPARISONS = ("less", "less_equal", "equal", "not_equal")


def literal(value: Any, dtype: DType) -> Expr:
    return Literal(dtype, np.array(value, dtype).tobytes())


def apply(function: str, *arguments: Expr | float) -> Expr:
    """Applies a function to operands of one dtype, which numbers take on."""
    dtype = next(argument.dtype for argument in arguments if isinstance(argument, Expr))
    operands = tuple(item if isinstance(item, Expr) else literal(item, dtype) for item in arguments)
    return Apply(function, operands, bool_ if function in _COMPARISONS else dtype)


def select(condition: Expr, if_true: Expr, if_false: Expr) -> Expr:
    return Apply("select", (condition, if_true, if_false), if_true.dtype)


def cast(operand: Expr, dtype: DType) -> Expr:
    return operand if operand.dtype == dtype else Apply("cast", (operand,), dtype)


def uncast(expr: Expr) -> Expr:
    """What the expression is cast from, if anything. Padding with zeros is the same in any dtype."""
    if isinstance(expr, Branch) and expr.below is literal(0, expr.dtype):
        return Branch(expr.boundary, literal(0, (inner := uncast(expr.above)).dtype), inner)
    return expr.arguments[0] if isinstance(expr, Apply) and expr.function == "cast" else expr


def is_direct(index: Size) -> bool:
    """Whether the index comes from loop variables and sizes alone, and from no value that a kernel computes."""
    return not any(isinstance(each, Indirect) for each in symbolic.atoms_in(index))


def as_index(expr: Expr) -> Size:
    if isinstance(expr, Literal):
        return int(expr.value)
    return expr.size if isinstance(expr, SizeValue) else Indirect(expr)


def subexpressions(*roots: Expr | Size) -> Iterator[Expr]:
    """Every distinct expression under the roots, those inside indices included, parents first."""
    pending = list(reversed(roots))
    seen = set()
    while pending:
        item = pending.pop()
        if isinstance(item, int) or item in seen:
            continue
        seen.add(item)
        if isinstance(item, Expr):
            yield item
            pending += reversed(item.children)
        else:
            pending += [atom.expr for atom in symbolic.atoms_in(item) if isinstance(atom, Indirect)]


class Substitution:
    """Replaces symbols, buffers and whole expressions inside expressions and sizes, and simplifies."""

    def __init__(self, replacements: Mapping[Any, Any]) -> None:
        self._replacements = replacements
        self._memo: dict[Any, Any] = {}

    def __call__(self, item: Any) -> Any:
        if isinstance(item, Sym):
            return symbolic.recombine(symbolic.rebuild(item, self._replace_atom, self._memo))
        if isinstance(item, tuple):
            return tuple(map(self, item))
        if not isinstance(item, Expr | Buffer):
            return item
        if item in self._replacements:
            return self._replacements[item]
        if isinstance(item, Buffer):
            return item
        if item not in self._memo:
            self._memo[item] = self._rebuild(item)
        return self._memo[item]

    def _replace_atom(self, atom: Atom) -> Size | None:
        return as_index(self(atom.expr)) if isinstance(atom, Indirect) else self._replacements.get(atom)

    def _rebuild(self, expr: Expr) -> Any:
        if isinstance(expr, Branch) and (side := known_side(self(expr.boundary))) is not None:
            return self(getattr(expr, side))
        return type(expr)(*self(expr.parts))


def known_side(boundary: Size) -> str | None:
    """The side that a branch on this boundary always takes, if there is one."""
    if symbolic.is_nonnegative(boundary):
        return "above"
    return "below" if symbolic.is_nonnegative(-boundary - 1) else None


def show(expr: Expr, names: Mapping[Expr, str] | None = None) -> str:
    """The expression as text, with the subexpressions in `names` abbreviated."""

    def inner(child: Expr) -> str:
        return names[child] if names and child in names else show(child, names)

    match expr:
        case Literal():
            return f"{expr.value}"
        case Local():
            return expr.name
        case SizeValue():
            return f"i64({expr.size})"
        case Load():
            return f"{expr.buffer}[{expr.offset}]"
        case Apply():
            function = SHORT_NAMES[expr.dtype] if expr.function == "cast" else expr.function
            return f"{function}({', '.join(map(inner, expr.arguments))})"
        case Branch():
            return f"({inner(expr.below)} if {expr.boundary} < 0 else {inner(expr.above)})"
        case Checked():
            return f"checked({inner(expr.index)}, {expr.extent})"
        case RandomWord():
            return f"philox({', '.join(map(inner, expr.key))}, {expr.position}, {expr.stream})"
    raise AssertionError(expr)

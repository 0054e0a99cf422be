"""The kernel IR: statements over scalar expressions. It says what is computed, and nothing of how fast.

RMS norm, as `Kernel.__str__` prints it:

    parallel i0 < n0:
      reduce i1 < n1:
        t0 add= multiply(b0[i0*n1 + i1], b0[i0*n1 + i1])
      parallel i2 < n1:
        b1[i0*n1 + i2] = divide(b0[i0*n1 + i2], sqrt(divide(t0, f32(i64(n1)))))

A back end evaluates each expression in the outermost loop that defines all that it reads.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, fields
from enum import Enum
from typing import Any, Literal, TypeAlias

from tensorweld.ir.dtypes import SHORT_NAMES, DType, limits
from tensorweld.ir.kernel.libraries import LibraryFunction, Procedure
from tensorweld.ir.kernel.scalar import Apply, Branch, Buffer, Expr, Load, Local, apply, show, subexpressions
from tensorweld.ir.shapes.symbolic import Size, Sym, Symbol, free
from tensorweld.support.memo import cached_property

# Each is also the scalar function that combines two values. `fmax` passes over NaN.
Combiner: TypeAlias = Literal["add", "multiply", "maximum", "minimum", "fmax"]
Body: TypeAlias = "tuple[Statement, ...]"


def identity_of(combiner: Combiner, dtype: DType) -> float:
    if combiner in ("add", "multiply"):
        return int(combiner == "multiply")
    return limits(dtype)[combiner == "minimum"]


class Order(Enum):
    PARALLEL = "parallel"  # Iterations are independent.
    REDUCE = "reduce"  # They are independent, but for what they accumulate.
    SERIAL = "serial"  # They run one after another.
    # These two may always be run like SERIAL. They say what a target with many threads can do instead.
    SCAN = "scan"  # They share only the running total that the first statement updates, which ends with the loop.
    COLLIDING = "colliding"  # Their stores may meet. Each sets its place, where the last wins, or combines into it.

    @property
    def is_sequential(self) -> bool:
        return self not in (Order.PARALLEL, Order.REDUCE)


@dataclass(frozen=True)
class Statement:
    def heading(self) -> str:
        """Its first line, for those that `_lines` does not know."""
        return type(self).__name__.lower()


@dataclass(frozen=True)
class Assign(Statement):
    local: Local
    value: Expr


@dataclass(frozen=True)
class Store(Statement):
    buffer: Buffer
    offset: Size
    value: Expr


@dataclass(frozen=True)
class Accumulate(Statement):
    """Stands directly in a reducing loop. After the loop, `local` is all the values combined, in any order."""

    local: Local
    combiner: Combiner
    value: Expr


@dataclass(frozen=True)
class Loop(Statement):
    """A perfect nest. Each axis is a loop variable, which carries its own extent."""

    order: Order
    axes: tuple[Symbol, ...]
    body: Body


@dataclass(frozen=True)
class If(Statement):
    condition: Expr
    body: Body
    otherwise: Body


@dataclass(frozen=True)
class While(Statement):
    condition: Expr
    body: Body


@dataclass(frozen=True)
class Product:
    """`local` is the sum over `depth` of `left * right`."""

    depth: Symbol
    left: Expr
    right: Expr
    local: Local


@dataclass(frozen=True)
class Contraction(Statement):
    """Runs `body` for each batch, row and column. `left` ignores the column and `right` the row."""

    batch: tuple[Symbol, ...]
    row: Symbol
    column: Symbol
    product: Product
    body: Body

    def as_reduction(self) -> Loop:
        terms = self.product
        term = apply("term_of_dot", terms.left, terms.right)
        total = Loop(Order.REDUCE, (terms.depth,), (Accumulate(terms.local, "add", term),))
        return Loop(Order.PARALLEL, (*self.batch, self.row, self.column), (total, *self.body))


@dataclass(frozen=True)
class Taps:
    """A window along one axis. A stride splits the image into phases, of which each tap reads one without a stride."""

    count: int
    stride: int
    dilation: int

    @property
    def phases(self) -> int:
        """Tap `t` reads phase `t % phases`."""
        return min(self.count, self.stride // math.gcd(self.stride, self.dilation))

    @property
    def gap(self) -> int:
        """How far apart the taps of one phase lie in it."""
        return self.dilation // math.gcd(self.stride, self.dilation)

    @property
    def reach(self) -> int:
        """How far the last tap lies in its phase."""
        return (self.count - 1) * self.dilation // self.stride


@dataclass(frozen=True)
class Convolution(Statement):
    """Runs `body` for each batch, filter (`row`) and pixel (`axes`), with `local` the sum over its window.

    `image` depends on `channel` and `places`, and is zero outside them. `weight` depends on `row` and `depth`, which
    counts the channels of a group and, within each, the taps. A pool has a combiner in its place, whose identity pads.
    """

    batch: tuple[Symbol, ...]
    row: Symbol
    axes: tuple[Symbol, ...]
    channel: Symbol
    places: tuple[Symbol, ...]
    depth: Symbol
    image: Expr
    weight: Expr | Combiner
    groups: int
    window: tuple[Taps, ...]
    padding: tuple[Size, ...]
    local: Local
    body: Body


@dataclass(frozen=True)
class Attention(Statement):
    """Runs `body` for each batch, row and column, with `local` the softmax(score)-weighted sum of `value`.

    The sum is over `key`. `score` depends on the row and the key, and may use a `product` of the two.
    A row whose scores are all minus infinity gives NaN, or 0 with `zero_if_masked`.
    """

    batch: tuple[Symbol, ...]
    row: Symbol
    column: Symbol
    key: Symbol
    product: Product | None
    score: Expr
    value: Expr
    zero_if_masked: bool
    local: Local
    body: Body


@dataclass(frozen=True)
class Sort(Statement):
    """Runs `body` for each batch and column, with `local` the column that a stable sort by `value` puts there.

    `value` is a uint64.
    """

    batch: tuple[Symbol, ...]
    column: Symbol
    value: Expr
    local: Local
    body: Body


@dataclass(frozen=True)
class Address(Statement):
    """An argument of a library's function: a pointer into a buffer."""

    buffer: Buffer
    offset: Size
    is_written: bool


@dataclass(frozen=True)
class CallLibrary(Statement):
    """Stands outside all loops, or in serial ones. An argument that is an expression is an int64."""

    function: LibraryFunction | Procedure
    arguments: tuple[Address | Expr, ...]


@dataclass(frozen=True)
class Kernel:
    """Equal kernels compare equal. `scratch` is private to each iteration of the outermost loop."""

    buffers: tuple[Buffer, ...]
    sizes: tuple[Symbol, ...]
    scratch: tuple[tuple[Buffer, Size], ...]
    body: Body

    @cached_property
    def written(self) -> frozenset[Buffer]:
        stores = (leaf for leaf in leaves(self.body) if isinstance(leaf, Store | Address))
        return frozenset(each.buffer for each in stores if isinstance(each, Store) or each.is_written)

    @cached_property
    def library_functions(self) -> tuple[LibraryFunction | Procedure, ...]:
        return tuple(dict.fromkeys(leaf.function for leaf in leaves(self.body) if isinstance(leaf, CallLibrary)))

    def __str__(self) -> str:
        params = [f"{buffer}: {SHORT_NAMES[buffer.dtype]}" for buffer in self.buffers] + list(map(str, self.sizes))
        scratch = [f"  scratch {buffer}: {SHORT_NAMES[buffer.dtype]}[{size}]" for buffer, size in self.scratch]
        return "\n".join([f"kernel({', '.join(params)}):", *scratch, *_lines(self.body, "  ")])


def extent(axis: Symbol) -> Size:
    assert axis.extent is not None, f"{axis} is not a loop variable"
    return axis.extent


def scan_step(loop: Loop) -> tuple[Local, Any, Expr]:
    """A scan's running total, its combiner, and the term that each iteration brings."""
    first = loop.body[0]
    assert isinstance(first, Assign) and isinstance(first.value, Apply) and first.value.arguments[0] is first.local
    return first.local, first.value.function, first.value.arguments[1]


def leaves(item: Any) -> Iterator[Any]:
    """The fields of statements, with nested statements and tuples opened, in order."""
    pending = [item]
    while pending:
        if isinstance(item := pending.pop(), tuple):
            pending += reversed(item)
            continue
        yield item
        if isinstance(item, (Statement, Product)):
            pending += [getattr(item, field.name) for field in reversed(fields(item))]


def transform(item: Any, change: Callable[[Any], Any]) -> Any:
    """Statements with `change` applied to each expression, size and buffer in them."""
    if isinstance(item, tuple):
        return tuple(transform(part, change) for part in item)
    if isinstance(item, Statement | Product):
        return type(item)(*(transform(getattr(item, field.name), change) for field in fields(item)))
    return change(item)


def expressions(item: Any) -> Iterator[Expr]:
    return subexpressions(*(leaf for leaf in leaves(item) if isinstance(leaf, Expr | Sym)))


def accesses(item: Any) -> list[Load | Store]:
    loads = [expr for expr in expressions(item) if isinstance(expr, Load)]
    return [*loads, *(leaf for leaf in leaves(item) if isinstance(leaf, Store))]


def defined_in(item: Any) -> frozenset[Any]:
    """The loop variables, locals and buffers whose values change inside these statements."""
    found: set[Any] = set()
    for leaf in leaves(item):
        if isinstance(leaf, Statement | Product):
            found.update(
                getattr(leaf, name, None) for name in ("local", "buffer", "symbol", "row", "column", "key", "depth")
            )
            found.update(getattr(leaf, "axes", ()), getattr(leaf, "batch", ()))
    return frozenset(found - {None})


def mentioned_in(item: Any) -> frozenset[Any]:
    """Every symbol, local and buffer in these statements, and in the extents of their loops."""
    found: set[Any] = set()
    for leaf in leaves(item):
        found.update(leaf.free if isinstance(leaf, Expr | Sym) else [leaf] if isinstance(leaf, Buffer) else ())
    extents = [axis.extent for axis in found if isinstance(axis, Symbol) and axis.extent is not None]
    return free(*extents) | found


def _ranges(axes: Iterable[Symbol]) -> str:
    return ", ".join(f"{axis} < {axis.extent}" for axis in axes)


def _with_shared_parts(indent: str, template: str, *exprs: Expr) -> Iterator[str]:
    """Names the computations that are used twice, since spelling them out can take exponential space."""
    uses = Counter(child for expr in subexpressions(*exprs) for child in expr.children)
    names: dict[Expr, str] = {}

    def name_shared(expr: Expr | Sym) -> Iterator[str]:
        if isinstance(expr, Apply | Branch) and expr not in names:
            for child in expr.children:
                yield from name_shared(child)
            if uses[expr] > 1:
                yield f"{indent}let v{len(names)} = {show(expr, names)}"
                names[expr] = f"v{len(names)}"

    for expr in exprs:
        yield from name_shared(expr)
    yield indent + template % tuple(names.get(expr) or show(expr, names) for expr in exprs)


def _product_lines(product: Product, indent: str) -> Iterator[str]:
    head = f"{product.local.name} = sum({_ranges([product.depth])}: ".replace("%", "%%")
    return _with_shared_parts(indent, head + "%s * %s)", product.left, product.right)


def _lines(body: Body, indent: str) -> Iterator[str]:
    deeper = indent + "  "
    for statement in body:
        match statement:
            case Assign(local, value):
                yield from _with_shared_parts(indent, f"{local.name} = %s", value)
            case Store(buffer, offset, value):
                yield from _with_shared_parts(indent, f"{buffer}[{offset}] = ".replace("%", "%%") + "%s", value)
            case Accumulate(local, combiner, value):
                yield from _with_shared_parts(indent, f"{local.name} {combiner}= %s", value)
            case Loop(order, axes):
                yield f"{indent}{order.value} {_ranges(axes)}:"
            case If(condition) | While(condition):
                yield from _with_shared_parts(indent, f"{type(statement).__name__.lower()} %s:", condition)
            case Contraction(batch, row, column, product):
                yield f"{indent}contraction {_ranges([*batch, row, column])}:"
                yield from _product_lines(product, deeper)
            case Convolution(batch, row, axes, channel, places, depth, image, weight):
                yield f"{indent}convolution {_ranges([*batch, row, *axes])}, from {_ranges([channel, *places, depth])}:"
                term, factors = (
                    ("%s * %s", (image, weight)) if isinstance(weight, Expr) else (f"{weight}: %s", (image,))
                )
                yield from _with_shared_parts(deeper, f"{statement.local.name} = window({term})", *factors)
            case Attention(batch, row, column, key, product, score, value):
                yield f"{indent}attention {_ranges([*batch, row, column])}, key {_ranges([key])}:"
                yield from _product_lines(product, deeper) if product else ()
                yield from _with_shared_parts(deeper, f"{statement.local.name} = softmax(%s) @ %s", score, value)
            case CallLibrary(function, arguments):
                shown = (
                    f"&{each.buffer}[{each.offset}]" if isinstance(each, Address) else show(each) for each in arguments
                )
                yield f"{indent}call {function}({', '.join(shown)})"
            case Sort(batch, column, value, local):
                yield f"{indent}sort {_ranges([*batch, column])}:"
                yield from _with_shared_parts(deeper, f"{local.name} = argsort(%s)", value)
            case _:
                yield indent + statement.heading()
        yield from _lines(getattr(statement, "body", ()), deeper)
        if isinstance(statement, If) and statement.otherwise:
            yield f"{indent}else:"
            yield from _lines(statement.otherwise, deeper)

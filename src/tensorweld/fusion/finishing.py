"""Tidies the loops of a kernel that has just been lowered, and names what is in it so that equal kernels are equal."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from tensorweld.fusion.axes import indices_in, merge_axes, normalise, substituted
from tensorweld.ir.kernel.loops import (
    Attention,
    Body,
    Contraction,
    Convolution,
    Kernel,
    Loop,
    Order,
    Product,
    Store,
    accesses,
    defined_in,
    extent,
    mentioned_in,
)
from tensorweld.ir.kernel.scalar import Buffer, Local, Substitution, is_direct
from tensorweld.ir.lowering import Names
from tensorweld.ir.shapes import symbolic
from tensorweld.ir.shapes.symbolic import Size, SizeFunction, Symbol, atoms_in, free, stride, substitute
from tensorweld.ir.shapes.types import unravel

_FEWEST_OPEN_ROWS = 32  # Code for fewer gains from knowing how many.


class DraftContraction(NamedTuple):
    """One whose axes have not been sorted yet. With `may_swap`, its operands may change places."""

    axes: tuple[Symbol, ...]
    product: Product
    body: Body
    may_swap: bool
    is_convolution: bool


@dataclass(frozen=True)
class Draft:
    """A kernel as it was lowered. Repeated layers give equal ones, so they are finished only once.

    `passed` are symbols that stand for sizes which the plan computes.
    """

    body: Body | DraftContraction | Attention | Convolution
    buffers: tuple[Buffer, ...]
    scratch: tuple[tuple[Buffer, Size], ...]
    passed: tuple[Symbol, ...]


class Finished(NamedTuple):
    """A kernel, with what the draft calls its buffers and its sizes."""

    kernel: Kernel
    buffers: tuple[Buffer, ...]
    sizes: tuple[Size, ...]


def finish(draft: Draft, names: Names) -> Finished:
    return _Finisher(draft, names).run()


class _Finisher:
    def __init__(self, draft: Draft, names: Names) -> None:
        self._draft = draft
        self._names = names
        self._scratch = dict(draft.scratch)
        self._divisions: dict[Size, Symbol] = {}
        self._open_length: dict[Symbol, Size] = {}

    def run(self) -> Finished:
        body = self._draft.body
        if isinstance(body, DraftContraction):
            return self._bind((self._contraction(body),))
        if isinstance(body, Convolution):
            return self._bind((self._with_long_lines(body),))
        return self._bind((body,) if isinstance(body, Attention) else normalise(body, self._names))

    # Contractions

    def _contraction(self, draft: DraftContraction) -> Contraction:
        """Sorts the axes by the operands that depend on them, and leaves one row axis and one column axis."""
        names, (axes, product, body, may_swap, is_convolution) = self._names, draft
        written = next(access.offset for access in accesses(body) if isinstance(access, Store))
        along_rows = [axis for axis in axes if axis not in product.right.free]
        if may_swap and any(stride(written, axis) in (1, 2) for axis in along_rows):
            # Vectors lie along columns, so the result's contiguous axis should be one.
            product = Product(product.depth, product.right, product.left, product.local)
        rows = [axis for axis in axes if axis not in product.right.free]
        columns = [axis for axis in axes if axis not in product.left.free and axis not in rows]
        batch = tuple(axis for axis in axes if axis not in (*rows, *columns))
        merged_rows, (product, body) = merge_axes(rows, (product, body), names)
        merged_columns, (product, body) = merge_axes(columns, (product, body), names)
        *spare_columns, column = merged_columns or (names.axis(1),)
        *spare_rows, row = merged_rows or (names.axis(1),)
        is_row_major = all(stride(load.offset, product.depth) == 1 for load in accesses(product.left))
        if spare_rows and (is_row_major or is_convolution):
            row = names.axis(symbolic.product(map(extent, merged_rows)))
            digits = dict(zip(merged_rows, unravel(row, list(map(extent, merged_rows)))))
            (product, body), spare_rows = substituted((product, body), digits), []
        return Contraction((*batch, *spare_rows, *spare_columns), row, column, product, body)

    def _with_long_lines(self, convolution: Convolution) -> Convolution:
        """If each pixel meets only its own place, the image's axes may be one."""
        axes, places, window = convolution.axes, convolution.places, convolution.window
        is_pointwise = all(each.count == each.stride == 1 for each in window) and set(convolution.padding) == {0}
        if not is_pointwise or list(map(extent, axes)) != list(map(extent, places)):
            return convolution
        image = substituted(convolution.image, dict(zip(places, axes)))
        axes, (image, body) = merge_axes(axes, (image, convolution.body), self._names)
        places, rank = tuple(self._names.axis(extent(axis)) for axis in axes), len(axes)
        image = substituted(image, dict(zip(axes, places)))
        return replace(
            convolution, axes=axes, places=places, image=image, window=window[:rank], padding=(0,) * rank, body=body
        )

    # Naming

    def _with_plain_sizes(self, body: Body) -> Body:
        """Leaves divisions of sizes to the plan. The layers of a network at different scales then share their code."""
        symbols = sorted((each for each in mentioned_in(body) if isinstance(each, Symbol)), key=lambda each: each.name)
        axes = [each for each in symbols if each.extent is not None]
        sizes = [*map(extent, axes), *indices_in(body)]
        own = set(symbols) - set(axes) - set(self._draft.passed)
        plain: dict[Any, Any] = {}
        for atom in (each for size in sizes for each in atoms_in(size)):
            is_division = isinstance(atom, SizeFunction) and atom.function == "floordiv" and atom.interval[0] >= 0
            if is_division and atom.free <= own and is_direct(atom):
                plain.setdefault(atom, self._divisions.setdefault(atom, symbolic.symbol(self._names.fresh())))
        if not plain:
            return body
        for axis in axes:
            plain[axis] = symbolic.loop_variable(axis.name, Substitution(plain)(extent(axis)))
        self._scratch = {buffer: Substitution(plain)(size) for buffer, size in self._scratch.items()}
        return substituted(body, plain)

    def _with_open_length(self, body: Body) -> Body:
        """Passes the number of rows at run time even where it is fixed, so that the code serves any other too."""
        match body:
            case (Contraction(row=axis),) | (Loop(order=Order.PARALLEL, axes=(axis, *_)),):
                if isinstance(length := extent(axis), int) and length >= _FEWEST_OPEN_ROWS:
                    self._open_length = {symbolic.symbol(self._names.fresh(), _FEWEST_OPEN_ROWS): length}
                    return substituted(body, {axis: symbolic.loop_variable(axis.name, *self._open_length)})
        return body

    def _bind(self, body: Body) -> Finished:
        body = self._with_plain_sizes(self._with_open_length(body))
        used = mentioned_in(body) | free(*self._scratch.values()) | defined_in(body)
        used |= free(*(axis.extent for axis in used if isinstance(axis, Symbol) and axis.extent is not None))
        by_age = sorted(used, key=lambda item: item.name)
        sizes = [item for item in by_age if isinstance(item, Symbol) and item.extent is None]
        renamed: dict[Any, Any] = {size: symbolic.symbol(f"n{at}", size.lower) for at, size in enumerate(sizes)}
        for at, axis in enumerate(item for item in by_age if isinstance(item, Symbol) and item.extent is not None):
            renamed[axis] = symbolic.loop_variable(f"i{at}", substitute(extent(axis), renamed))
        for kind, prefix in ((Local, "t"), (Buffer, "b")):
            items = (item for item in by_age if isinstance(item, kind))
            renamed |= {item: kind(f"{prefix}{at}", item.dtype) for at, item in enumerate(items)}
        rename = Substitution(renamed)
        arguments = tuple(buffer for buffer in self._draft.buffers if buffer in used)
        scratch = tuple(item for item in self._scratch.items() if item[0] in used)
        kernel = Kernel(
            rename(arguments),
            rename(tuple(sizes)),
            rename(scratch),
            substituted(body, renamed),
        )
        meanings = {symbol: size for size, symbol in self._divisions.items()} | self._open_length
        return Finished(kernel, arguments, tuple(meanings.get(size, size) for size in sizes))

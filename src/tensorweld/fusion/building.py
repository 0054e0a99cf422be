"""Turns a fused group into a kernel."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from tensorweld.fusion.axes import join_neighbours
from tensorweld.fusion.finishing import Draft, DraftContraction, Finished, finish
from tensorweld.fusion.groups import Group, Output
from tensorweld.ir.dtypes import Category, is_a, part_dtype
from tensorweld.ir.graph.nodes import Node, Value
from tensorweld.ir.graph.op import Kind
from tensorweld.ir.kernel.loops import (
    Accumulate,
    Assign,
    Attention,
    Body,
    Combiner,
    Convolution,
    Kernel,
    Loop,
    Order,
    Product,
    Statement,
    Store,
    Taps,
    extent,
)
from tensorweld.ir.kernel.scalar import (
    Apply,
    Branch,
    Buffer,
    Checked,
    Expr,
    Indirect,
    Literal,
    Load,
    Local,
    SizeValue,
    Substitution,
    as_index,
    known_side,
    literal,
)
from tensorweld.ir.lowering import KernelWriter, Names, axes_of
from tensorweld.ir.shapes import symbolic
from tensorweld.ir.shapes.symbolic import Size, Symbol, atoms_in, free
from tensorweld.ir.shapes.types import Index, Shape, offset_of, row_major_strides
from tensorweld.ops.creation import constant
from tensorweld.ops.images.convolution import patch_product


@dataclass
class BoundKernel:
    """A kernel, and the values and sizes of the graph that it is called with."""

    kernel: Kernel
    values: tuple[Value, ...]
    sizes: tuple[Size, ...]
    places: Callable[[], list[tuple[Value, Index]]]  # The elements that it reads and writes, in the graph's sizes.


def build_kernel(
    group: Group, strides: Mapping[Value, Shape], site_of: Callable[[Node], int], finished: dict[Draft, Finished]
) -> BoundKernel:
    """`strides` are those of the values that are not contiguous. `site_of` numbers the nodes that can fail."""
    names = Names()
    lowering = _GroupLowering(group.renamed(names), names, strides, site_of)
    draft = lowering.draft()
    kernel, buffers, sizes = finished.get(draft) or finished.setdefault(draft, finish(draft, names))
    values = {buffer: value for value, buffer in lowering.buffers.items()}
    meanings: dict[Size, Size] = {symbol: size for size, symbol in lowering.passed_sizes.items()}
    return BoundKernel(
        kernel,
        tuple(values[each] for each in buffers),
        tuple(meanings.get(each, each) for each in sizes),
        lambda: [(value, Substitution(meanings)(index)) for value, index in lowering.places],
    )


def _merged_padding(branch: Branch) -> Branch:
    """One test for all the sides on which a window can leave its image, and meet the same filler."""

    def as_padding(expr: Expr) -> Branch | None:
        if (
            not isinstance(expr, Branch)
            or sum(isinstance(each, Symbol) and each.extent is not None for each in free(expr.boundary)) < 2
        ):
            return None
        is_flipped = isinstance(expr.above, Literal)
        return Branch(-expr.boundary - 1, expr.above, expr.below) if is_flipped else expr

    outer = as_padding(branch)
    inner = as_padding(outer.above) if outer is not None else None
    if outer is None or inner is None or not isinstance(outer.below, Literal) or inner.below is not outer.below:
        return branch
    if any(isinstance(atom, Indirect) for atom in atoms_in(inner.boundary)):  # Only the outer test makes it readable.
        return branch
    return Branch(symbolic.minimum(outer.boundary, inner.boundary), outer.below, inner.above)


class _GroupLowering:
    def __init__(
        self, group: Group, names: Names, strides: Mapping[Value, Shape], site_of: Callable[[Node], int]
    ) -> None:
        self._group = group
        self._names = names
        self._strides = strides
        self._site_of = site_of
        self.buffers: dict[Value, Buffer] = {}
        self.places: dict[tuple[Value, Index], None] = {}
        self._scratch: dict[Buffer, Size] = {}
        self.passed_sizes: dict[Size, Symbol] = {}
        self._elements: dict[tuple[Value, Index], Expr] = {}
        self._rows: dict[Value, Callable[[Index], Expr]] = {}
        self._row_statements: list[Statement] = []
        self._product: Product | None = None
        self._around: Callable[..., Attention | Convolution] | None = None  # It takes the stores as its body.

    def draft(self) -> Draft:
        body = self._body()
        return Draft(
            body, tuple(self.buffers.values()), tuple(self._scratch.items()), tuple(self.passed_sizes.values())
        )

    def _body(self) -> Body | DraftContraction | Attention | Convolution:
        group = self._group
        if group.anchor and group.anchor.op.kind is Kind.OPAQUE:
            writer = KernelWriter(self._names, self.read, self._place)
            assert group.anchor.op.lower is not None
            group.anchor.op.lower(writer, group.anchor)
            self._scratch |= writer.scratch_sizes
            return tuple(writer.statements)
        stores = self._stores(
            [(each.target, self._target_index(each), self.read(each.source, each.index)) for each in group.outputs]
        )
        for value, row in group.rows.items():
            if row.home is value:
                self.read(value, row.index)
        if self._around is not None:
            return self._around(body=stores)
        if self._product is not None:
            weights = {buffer for value, buffer in self.buffers.items() if value.op is constant}
            is_convolution = group.anchor is not None and group.anchor.op is patch_product
            may_swap = weights.isdisjoint(self._product.right.free) and not is_convolution
            return DraftContraction(group.axes, self._product, stores, may_swap, is_convolution)
        rows = group.axes if group.row_axes is None else group.row_axes
        main = Loop(Order.PARALLEL, tuple(axis for axis in group.axes if axis not in rows), stores)
        body = (*join_neighbours(tuple(self._row_statements)), *((main,) if main.axes else stores))
        return (Loop(Order.PARALLEL, tuple(axis for axis in group.axes if axis in rows), body),)

    # Memory

    def _place(self, value: Value, index: Index) -> Load:
        """Where an element lives. A complex one is two neighbouring reals, and this is the first."""
        if value not in self.buffers:
            self.buffers[value] = self._names.buffer(part_dtype(value.dtype))
        self.places[value, index] = None
        offset = offset_of(index, self._strides.get(value) or row_major_strides(value.shape))
        return Load(self.buffers[value], offset * (2 if is_a(value.dtype, Category.COMPLEX) else 1))

    def _target_index(self, output: Output) -> Index:
        if output.places:
            return tuple(as_index(self.read(each, output.index)) for each in output.places)
        if output.corner is None:
            return output.index
        # A corner is passed at run time, so that the parts of a concatenation share their code.
        return tuple(at if start == 0 else at + self._passed(start) for at, start in zip(output.index, output.corner))

    def _load(self, value: Value, index: Index) -> Expr:
        first = self._place(value, index)
        if not is_a(value.dtype, Category.COMPLEX):
            return first
        return Apply("complex", (first, Load(first.buffer, first.offset + 1)), value.dtype)

    def _stores(self, writes: Sequence[tuple[Value, Index, Expr]]) -> Body:
        stores = []
        for value, index, element in writes:
            place = self._place(value, index)
            parts = element.arguments if isinstance(element, Apply) and element.function == "complex" else (element,)
            stores += [Store(place.buffer, place.offset + half, part) for half, part in enumerate(parts)]
        if len(stores) == 1:
            return tuple(stores)
        # An output may take an input's memory, so everything is read before anything is written.
        held = [Assign(self._names.local(store.value.dtype), store.value) for store in stores]
        return (*held, *(Store(store.buffer, store.offset, each.local) for store, each in zip(stores, held)))

    # What ops call

    def read(self, value: Value, index: Index) -> Expr:
        if 0 in value.shape:  # No loop comes here, but a load whose offset lacks the empty axis would be hoisted.
            return literal(0, value.dtype)
        if value in self._group.rows:
            if value not in self._rows:
                self._rows[value] = self._compute_row(value)
            return self._rows[value](index)
        if (value, index) not in self._elements:
            is_member = value.node in self._group.members and value.node is not None
            self._elements[value, index] = (self._lower if is_member else self._load)(value, index)
        return self._elements[value, index]

    def _lower(self, value: Value, index: Index) -> Expr:
        assert value.node is not None and value.node.op.lower is not None
        element = value.node.op.lower(self, value.node, index)
        assert element is not None
        return element

    def _compute_row(self, value: Value) -> Callable[[Index], Expr]:
        row = self._group.rows[value]
        element = self._lower(value, row.index)
        axes = tuple(axis for axis in axes_of(row.index) if axis not in self._group.axes)
        own = [row.index.index(axis) for axis in axes]
        if not axes and not isinstance(element, Local):  # It may read a row that the main loop overwrites.
            self._row_statements.append(Assign(held := self._names.local(element.dtype), element))
            element = held
        if row.home is not None:
            self._row_statements.append(Loop(Order.PARALLEL, axes, self._stores([(row.home, row.index, element)])))
        if not axes:
            return lambda _: element
        if row.home is not None:
            return partial(self._load, row.home)
        scratch, strides = self._names.buffer(value.dtype), row_major_strides(list(map(extent, axes)))
        self._scratch[scratch] = symbolic.product(map(extent, axes))
        self._row_statements.append(Loop(Order.PARALLEL, axes, (Store(scratch, offset_of(axes, strides), element),)))
        return lambda index: Load(scratch, offset_of([index[at] for at in own], strides))

    def size(self, size: Size) -> Expr:
        return SizeValue(size if isinstance(size, int | Symbol) else self._passed(size))

    def _passed(self, size: Size) -> Symbol:
        return self.passed_sizes.setdefault(size, symbolic.symbol(self._names.fresh(), None))

    def checked(self, node: Node, index: Expr, extent: Size, wraps: bool) -> Expr:
        return Checked(index, extent, wraps, self._passed(self._site_of(node)))

    def branch(self, boundary: Size, below: Callable[[], Expr], above: Callable[[], Expr]) -> Expr:
        if (side := known_side(boundary)) is not None:
            return below() if side == "below" else above()
        return _merged_padding(Branch(boundary, below(), above()))

    def reduce(self, combiner: Combiner, extents: Sequence[Size], term: Callable[[Index], Expr]) -> Expr:
        inner = self._names.index(extents)
        element = term(inner)
        if not axes_of(inner):
            return element
        total = self._names.local(element.dtype)
        self._row_statements.append(Loop(Order.REDUCE, axes_of(inner), (Accumulate(total, combiner, element),)))
        return total

    def contract(self, extent: Size, left: Callable[[Size], Expr], right: Callable[[Size], Expr]) -> Expr:
        depth = self._names.axis(extent)
        factors = left(depth), right(depth)
        self._product = Product(depth, *factors, self._names.local(factors[0].dtype))
        return self._product.local

    def convolve(
        self,
        index: Index,
        shape: Sequence[Size],
        image: Callable[[Index], Expr],
        weight: Callable[[Size], Expr] | Combiner,
        *,
        groups: int,
        window: tuple[Taps, ...],
        padding: tuple[Size, ...],
    ) -> Expr:
        channel, *places = map(self._names.axis, shape)
        depth = self._names.axis(shape[0] // groups * math.prod(each.count for each in window))
        row, *pixels = (each if isinstance(each, Symbol) else self._names.axis(1) for each in index[1:])
        operands = image((channel, *places)), weight if isinstance(weight, str) else weight(depth)
        result, axes = self._names.local(operands[0].dtype), (row, tuple(pixels), channel, tuple(places), depth)
        self._around = partial(Convolution, axes_of(index[:1]), *axes, *operands, groups, window, padding, result)
        return result

    def attend(
        self,
        index: Index,
        extent: Size,
        score: Callable[[Size], Expr],
        value: Callable[[Size], Expr],
        zero: bool,
    ) -> Expr:
        key = self._names.axis(extent)
        scores, values = score(key), value(key)
        result = self._names.local(scores.dtype)
        row, column = (each if isinstance(each, Symbol) else self._names.axis(1) for each in index[-2:])
        product = self._product
        if product and (key in product.left.free or row in product.right.free):
            product = Product(product.depth, product.right, product.left, product.local)
        self._around = partial(Attention, axes_of(index[:-2]), row, column, key, product, scores, values, zero, result)
        return result

"""Reading and writing at positions that come from data."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from typing import Any, Literal, get_args

import numpy as np

from tensorweld.ir.dtypes import Array, Category, bool_, float32, int64, is_a, is_narrow
from tensorweld.ir.graph.builder import current_builder
from tensorweld.ir.graph.contracts import FLAG, SIZE, Contract, Needs, one_of
from tensorweld.ir.graph.nodes import Node, Op, Value
from tensorweld.ir.graph.op import Effect, Kind
from tensorweld.ir.kernel import scalar
from tensorweld.ir.kernel.loops import Combiner, Order
from tensorweld.ir.lowering import KernelWriter, Lowering
from tensorweld.ir.shapes import symbolic
from tensorweld.ir.shapes.conditions import Condition, any_equal, at_least, less
from tensorweld.ir.shapes.symbolic import Size, product
from tensorweld.ir.shapes.types import Index, Shape, TensorType, row_major_strides
from tensorweld.ops.arithmetic import add, fmod, truncating_divide
from tensorweld.ops.creation import from_size, full_like, iota, positions
from tensorweld.ops.elementwise import astype, select, shared_dtype
from tensorweld.ops.logic import equal, not_equal
from tensorweld.ops.parts import Parts, each_part
from tensorweld.ops.reductions import reduce_sum
from tensorweld.ops.sequences import segmented_recurrence, shifted
from tensorweld.ops.sorting import argsort
from tensorweld.ops.views import (
    assume,
    broadcast,
    broadcast_shapes,
    broadcast_to,
    broadcast_together,
    concat,
    conform,
    distinct,
    expand_dims,
    flatten,
    flip,
    from_either_end,
    narrow,
    normalize_axis,
    reshape,
    squeeze,
    strided_slice,
    transpose,
)
from tensorweld.support.errors import DTypeError, IndexingError, ShapeError, TensorweldError

# Checking indices


def _out_of_range(index: int, extent: int) -> TensorweldError:
    return IndexingError(f"index {index} is out of range: expected one for an axis of size {extent}")


def _reference_check_index(index: Array, *, extent: int, wraps: bool) -> Array:
    is_bad = (index >= extent) | (index < (-extent if wraps else 0))
    if np.any(is_bad):
        raise _out_of_range(index[is_bad][0], extent)
    return np.where(index < 0, index + extent, index)


def _known_indices(index: Array, *, extent: Size, wraps: bool) -> Array | None:
    wrapped = [from_either_end(position, extent) if wraps else position for position in index.flat]
    is_safe = all(symbolic.is_within(position, extent) for position in wrapped)
    return np.array(wrapped, object).reshape(index.shape) if is_safe else None


def _has_room(shape: Shape, extent: Size) -> Condition:
    """A bad index is replaced by 0 until its kernel ends, so there must be an element 0."""
    return any_equal((product(shape), 0), (symbolic.minimum(extent, 1), 1))


def _check_index_needs(index: TensorType, *, extent: Size, wraps: bool) -> Needs:
    yield index.dtype == int64, "int64 indices"
    yield _has_room(index.shape, extent), "an axis that is not empty"


def _build_check_index(op: Op, index: Value, *, extent: Size, wraps: bool = True) -> Value:
    if not is_a(index.dtype, Category.INTEGER):
        raise DTypeError(f"expected integer indices, got {index.dtype}")
    current_builder().require(_has_room(index.shape, extent), IndexingError, "cannot index an axis of size 0")
    return current_builder().emit(op, [astype(index, int64)], extent=extent, wraps=wraps)


# Indices brought into `range(extent)`. With `wraps`, negative ones count from the end.
check_index = Op(
    name="check_index",
    kind=Kind.ELEMENTWISE,
    contract=Contract(1, {"extent": SIZE, "wraps": FLAG}, _check_index_needs),
    infer=lambda index, extent, wraps: TensorType(int64, index.shape),
    reference=_reference_check_index,
    on_sizes=_known_indices,
    lower=lambda lowering, node, index: lowering.checked(
        node, lowering.read(node.operands[0], index), **node.attributes
    ),
    build=_build_check_index,
    failure=_out_of_range,
    cost=3,
)


# Every element of its operand is computed, and so checked, however few of them anything reads.
complete = Op(
    name="complete",
    kind=Kind.OPAQUE,
    contract=Contract(1),
    infer=lambda _: (),
    reference=lambda _: (),
    effect=Effect.CHECK,
)


def check_every_index(index: Value, *, extent: Size, wraps: bool = True) -> Value:
    """Like `check_index`, but a bad index fails the call even if nothing needs what it picks."""
    checked = check_index(index, extent=extent, wraps=wraps)
    current_builder().emit_node(complete, [checked], {})
    return checked


def element_position(x: Value, axis: int, position: Size) -> Size:
    """A Python index along an axis, checked and counted from the front."""
    extent = x.shape[axis]
    message = ("index ", position, f" is out of range for axis {axis}, of size ", extent)
    current_builder().require(less(position, extent), IndexingError, *message)
    current_builder().require(at_least(position, -extent), IndexingError, *message)
    return from_either_end(position, extent)


def element_at(x: Value, axis: int, position: Size) -> Value:
    """`x[position]` along an axis, which is dropped."""
    return squeeze(narrow(x, axis, element_position(x, axis, position), 1), [axis])


# Gathering


def _indexed_shape(name: str, x: TensorType, indices: Sequence[TensorType]) -> Shape:
    if not 0 < len(indices) == x.rank or any(index != TensorType(int64, indices[0].shape) for index in indices):
        raise ShapeError(f"{name} needs equal int64 indices for each axis of {x}, got {tuple(map(str, indices))}")
    return indices[0].shape


def _gather_sizes(x: Array, *indices: Array) -> Any:
    is_symbolic = any(symbolic.free(*index.flat) for index in indices)
    return None if is_symbolic else x[tuple(index.astype(int64) for index in indices)]


def _lower_gather(lowering: Lowering, node: Node, index: Index) -> scalar.Expr:
    x, *indices = node.operands
    positions = [lowering.read(each, index) for each in indices]
    element = lowering.read(x, tuple(map(scalar.as_index, positions)))
    for position in positions:  # One must be computed, and so checked, even along an axis where `x` never changes.
        if not isinstance(position, scalar.SizeValue) and position not in scalar.subexpressions(element):
            element = scalar.select(scalar.apply("less", position, 0), element, element)
    return element


def _gather_derivative(gradient: Value, _: Value, x: Value, *indices: Value) -> Value:
    """A narrow sum would stop growing at an element that is read often."""
    dtype = float32 if is_narrow(x.dtype) else x.dtype
    return scatter(full_like(x, 0, dtype), astype(gradient, dtype), *indices, mode="add")


# `x[indices]`, with one index tensor for each axis. Each is in range: it comes from `check_index`, or counts
# along its axis, in which case it dissolves into the kernel's own loop variable.
gather: Op = Op(
    name="gather",
    kind=Kind.INJECTIVE,
    contract=Contract(2, indexes=lambda x, *_: dict(enumerate(x.shape, 1)), is_variadic=True),
    infer=lambda x, *indices: TensorType(x.dtype, _indexed_shape("gather", x, indices)),
    reference=lambda x, *indices: x[indices],
    on_sizes=_gather_sizes,
    lower=_lower_gather,
    derivative=_gather_derivative,
    on_parts=each_part,
    cost=2,
)


def coordinates(x: Value, checked: Mapping[int, Value], place: int) -> list[Value]:
    """An index for every axis of `x`, from in-range indices for some of them.

    The given indices broadcast together, and their shape stands at position `place` among the other axes,
    as in NumPy's advanced indexing.
    """
    inner = broadcast_shapes(*checked.values())
    others = [axis for axis in range(x.rank) if axis not in checked]
    sizes = tuple(x.shape[axis] for axis in others)
    shape = sizes[:place] + inner + sizes[place:]
    result = {}
    for axis, index in checked.items():
        padded = reshape(broadcast_to(index, inner), shape=inner + (1,) * (len(others) - place))
        result[axis] = broadcast_to(padded, shape)
    for position, axis in enumerate(others):
        result[axis] = positions(shape, position + len(inner) * (position >= place))
    return [result[axis] for axis in range(x.rank)]


def picked(x: Value, index: Value, axis: int) -> Value:
    """`take`, with indices that are known to be in range."""
    return gather(x, *coordinates(x, {axis: index}, axis))


def take(x: Value, index: Value, axis: int, *, wraps: bool = True, check: Callable[..., Value] = check_index) -> Value:
    axis = normalize_axis(axis, x.rank)
    return picked(x, check(index, extent=x.shape[axis], wraps=wraps), axis)


def along_axis(x: Value, checked: Value, axis: int) -> list[Value]:
    """An index for every axis of `x`: this in-range one for `axis`, and each element's own for the others."""
    if checked.rank != x.rank:
        raise ShapeError(f"expected indices of rank {x.rank}, like the array, got rank {checked.rank}")
    own = [
        checked if each == axis else positions([size if at == each else 1 for at in range(x.rank)], each)
        for each, size in enumerate(x.shape)
    ]
    shape = broadcast_shapes(*own)
    return [broadcast_to(index, shape) for index in own]


def take_along_axis(x: Value, index: Value, axis: int, *, check: Callable[..., Value] = check_index) -> Value:
    axis = normalize_axis(axis, x.rank)
    return gather(x, *along_axis(x, check(index, extent=x.shape[axis]), axis))


def element_coordinates(x: Value, indices: Value, axis: int) -> list[Value]:
    """Off the axis, the indices may cover only the first part of the data. They never broadcast."""
    axis = normalize_axis(axis, x.rank)
    if indices.rank != x.rank:
        raise ShapeError(f"expected indices of rank {x.rank}, like the data, got {indices.type}")
    message = (
        f"expected indices no larger than the data off axis {axis}, got ",
        indices.shape,
        " for ",
        x.shape,
    )
    result = []
    for each, (extent, size) in enumerate(zip(x.shape, indices.shape)):
        if each == axis:
            result.append(check_index(indices, extent=extent))
        else:
            current_builder().require(at_least(extent, size), ShapeError, *message)
            result.append(positions(indices.shape, each))
    return result


def gather_nd(x: Value, index: Value, batch_dims: int = 0) -> Value:
    """Each row along the last axis of `index` picks from the axes of `x` after the shared batch axes."""
    builder = current_builder()
    if not 0 <= batch_dims < index.rank or batch_dims > x.rank:
        raise ShapeError(f"batch_dims is {batch_dims}, but x has rank {x.rank} and the index rank {index.rank}")
    if not is_a(index.dtype, Category.INTEGER):
        raise DTypeError(f"expected integer indices, got {index.dtype}")
    depth = builder.pin(index.shape[-1])  # It decides the result's rank.
    if batch_dims + depth > x.rank:
        raise ShapeError(f"the index has depth {depth}, but x has only {x.rank - batch_dims} axes to index")
    message = ("gather_nd needs equal batch sizes, got shapes ", x.shape, " and ", index.shape)
    index = conform(index, (*x.shape[:batch_dims], *index.shape[batch_dims:-1], depth), *message)
    outer = index.shape[:-1]
    if depth == 0:
        spread = x.shape[:batch_dims] + (1,) * (len(outer) - batch_dims) + x.shape[batch_dims:]
        return broadcast_to(reshape(x, shape=spread), outer + x.shape[batch_dims:])
    checked = {axis: positions(outer, axis) for axis in range(batch_dims)}
    for axis in range(batch_dims, batch_dims + depth):
        checked[axis] = check_index(element_at(index, index.rank - 1, axis - batch_dims), extent=x.shape[axis])
    return gather(x, *coordinates(x, checked, 0))


# Scattering

UpdateMode = Combiner | Literal["set"]


def _infer_scatter(x: TensorType, updates: TensorType, *indices: TensorType, mode: UpdateMode) -> TensorType:
    if updates.shape != _indexed_shape("scatter", x, indices):
        raise ShapeError(f"scatter needs updates shaped like its indices, got {updates} and {indices[0]}")
    return TensorType(shared_dtype("scatter", (x, updates)), x.shape)


def _reference_scatter(x: Array, updates: Array, *indices: Array, mode: UpdateMode) -> Array:
    result = x.copy()
    if mode == "set":
        result[tuple(index.ravel() for index in indices)] = updates.ravel()
    else:
        getattr(np, mode).at(result, indices, updates)
    return result


def _lower_scatter(writer: KernelWriter, node: Node) -> None:
    _, updates, *indices = node.operands

    def target(index: Index) -> Index:
        return tuple(scalar.as_index(writer.read(each, index)) for each in indices)

    # An axis that has a target axis to itself cannot collide. The others go in order, so the last write wins.
    trial = writer.index(updates.shape)
    never_collide, places = cannot_collide(indices), target(trial)
    is_own = [never_collide or any(_steps(position, axis, trial) for position in places) for axis in trial]
    first = is_own.index(False) if False in is_own else 0
    last = len(is_own) - is_own[::-1].index(False) if False in is_own else 0
    with (
        writer.loop(Order.PARALLEL, *updates.shape[:first]) as outer,
        writer.loop(Order.COLLIDING, *updates.shape[first:last]) as middle,
        writer.loop(Order.PARALLEL, *updates.shape[last:]) as inner,
    ):
        place, update = (
            writer.place(node.result, target(outer + middle + inner)),
            writer.read(updates, outer + middle + inner),
        )
        if not is_a(updates.dtype, Category.COMPLEX):
            writer.update(place, node.attributes["mode"], update)
            return
        for half, part in enumerate(update.arguments if isinstance(update, scalar.Apply) else ()):  # Else it is empty.
            writer.update(scalar.Load(place.buffer, place.offset + half), node.attributes["mode"], part)


def _steps(position: Size, axis: Any, index: Index) -> bool:
    """Whether the position moves steadily with this axis of the index, and with no other."""
    if symbolic.free(position) & symbolic.free(*index) != {axis}:
        return False
    slope = symbolic.stride(position, axis)
    return isinstance(slope, int) and slope != 0


def _scatter_parts(op: Op, *operands: Any, mode: UpdateMode) -> Parts:
    if mode not in ("set", "add"):
        raise DTypeError(f"an indexed {mode} does not take complex numbers; only set and add do")
    x, updates, *indices = operands
    return Parts(*(op(x[half], updates[half], *indices, mode=mode) for half in (0, 1)))


def is_distinct(index: Value) -> bool:
    """Whether the index is row numbers from `distinct`, perhaps checked or reshaped since."""
    while index.node and index.op in (check_index, reshape, assume):
        index = index.node.operands[0]
    return index.op is distinct


def _counted_axis(index: Value) -> int | None:
    """The axis along which the index never repeats, if it is the same along all others."""
    node = index.node
    if node is None:
        return None
    if node.op is iota:
        return 0 if isinstance(step := node.attributes["step"], int) and step != 0 else None
    long_axes = [axis for axis, size in enumerate(index.shape) if size != 1]
    if len(long_axes) == 1 and is_distinct(index):
        return long_axes[0]
    if node.op not in (assume, broadcast, gather, reshape, strided_slice, transpose):
        return None
    source = node.operands[0]
    if (axis := _counted_axis(source)) is None:
        return None
    if node.op is gather:
        return _counted_axis(node.operands[1 + axis])
    if node.op is transpose:
        return int(node.attributes["order"].index(axis))
    if node.op is reshape:
        before = [each for each, size in enumerate(source.shape) if size != 1]
        keeps_axes = [source.shape[each] for each in before] == [index.shape[each] for each in long_axes]
        return long_axes[before.index(axis)] if keeps_axes and axis in before else None
    return None if node.op is broadcast and source.shape[axis] != index.shape[axis] else axis


def cannot_collide(indices: Sequence[Value]) -> bool:
    """Whether some index never repeats along each axis of the updates, as in a write to a slice."""
    counted = set(map(_counted_axis, indices))
    return all(size == 1 or axis in counted for axis, size in enumerate(indices[0].shape))


def _product_of_rivals(updates: Value, indices: Sequence[Value], shape: Shape) -> Value:
    """For each update, the product of the others at its place, found without dividing, since one may be zero."""
    offsets = [index * from_size(stride) for index, stride in zip(indices, row_major_strides(shape))]
    places = flatten(reduce(add, offsets))
    order = argsort(places)
    places, factors = gather(places, order), gather(flatten(updates), order)

    def before(places: Value, factors: Value) -> Value:
        is_first = not_equal(places, shifted(places, 0, -1))
        return segmented_recurrence(select(is_first, 0, shifted(factors, 0, 0)), astype(is_first, factors.dtype))

    others = before(places, factors) * flip(before(flip(places, 0), flip(factors, 0)), 0)
    return reshape(scatter(full_like(others, 0), others, order, mode="add"), shape=updates.shape)


def _scatter_derivative(
    gradient: Value, y: Value, x: Value, updates: Value, *indices: Value, mode: UpdateMode
) -> tuple[Value, Value]:
    picked = gather(gradient, *indices)
    if mode == "add":
        return gradient, picked
    if mode == "set":
        if not cannot_collide(indices):  # Only the last write to a place counts.
            turns = reshape(positions([product(updates.shape)], 0), shape=updates.shape)
            last_turns = scatter(full_like(x, 0, int64), turns, *indices, mode="set")
            picked = select(equal(gather(last_turns, *indices), turns), picked, 0)
        return scatter(gradient, full_like(updates, 0), *indices, mode="set"), picked
    if mode == "multiply":
        if not cannot_collide(indices):
            picked *= _product_of_rivals(updates, indices, x.shape)
        return scatter(gradient, updates, *indices, mode="multiply"), picked * gather(x, *indices)
    # Whatever ties for the extreme shares its gradient equally.
    stays, wins = equal(x, y), equal(updates, gather(y, *indices))
    share = gradient / scatter(astype(stays, x.dtype), astype(wins, x.dtype), *indices, mode="add")
    return select(stays, share, 0), select(wins, gather(share, *indices), 0)


def _build_scatter(op: Op, x: Value, updates: Value, *indices: Value, mode: UpdateMode) -> Value:
    return current_builder().emit(op, [x, broadcast_to(updates, indices[0].shape), *indices], mode=mode)


# `x` with `updates` set at, or combined into, `x[indices]`. The indices are in range, as for `gather`.
scatter: Op = Op(
    name="scatter",
    kind=Kind.OPAQUE,
    contract=Contract(
        3,
        {"mode": one_of("set", *get_args(Combiner))},
        indexes=lambda x, *_, mode: dict(enumerate(x.shape, 2)),
        is_variadic=True,
    ),
    infer=_infer_scatter,
    reference=_reference_scatter,
    lower=_lower_scatter,
    derivative=_scatter_derivative,
    on_parts=_scatter_parts,
    build=_build_scatter,
    promotes=slice(2),
    updates_first_operand=True,
)


# Sizes that depend on the data


def _lower_true_positions(writer: KernelWriter, node: Node) -> None:
    (mask,) = node.operands
    # Every entry is written and none past the end, even if another thread changes the mask meanwhile.
    with writer.loop(Order.PARALLEL, *node.result.shape) as index:
        writer.assign(writer.place(node.result, index), scalar.literal(0, int64))
    found = writer.variable(scalar.literal(0, int64))
    with writer.loop(Order.SCAN, *mask.shape) as index:
        is_true = writer.read(mask, index)
        writer.assign(found, found + scalar.cast(is_true, int64))
        with writer.when(is_true & (found <= scalar.SizeValue(node.result.shape[0]))):
            writer.assign(writer.place(node.result, (scalar.as_index(found - 1),)), scalar.SizeValue(index[0]))


def _true_positions_needs(mask: TensorType, *, count: Size) -> Needs:
    yield mask.dtype == bool_ and mask.rank == 1, "a vector of bools"


def _reference_true_positions(mask: Array, *, count: int) -> Array:
    found = np.flatnonzero(mask)[:count]
    return np.pad(found, (0, count - len(found)))


true_positions = Op(
    name="true_positions",
    kind=Kind.OPAQUE,
    contract=Contract(1, {"count": SIZE}, _true_positions_needs),
    infer=lambda mask, count: TensorType(int64, (count,)),
    reference=_reference_true_positions,
    lower=_lower_true_positions,
)


def nonzero(x: Value) -> list[Value]:
    """The indices of the non-zero elements, one tensor per axis. Their length is a new symbol."""
    mask = astype(x, bool_) if x.rank else flatten(astype(x, bool_))
    while mask.node and mask.op is assume:  # A mask that picks from several arrays is still searched once.
        mask = mask.node.operands[0]
    count = current_builder().define_size(true_count(mask), "found")
    return unravelled(true_positions(flatten(mask), count=count), x.shape)


def true_count(mask: Value) -> Value:
    """It names no size, so a mask keeps one count even if its sizes turn out to equal others."""
    return reshape(reduce_sum(astype(mask, int64), axes=range(mask.rank)), shape=())


def unravelled(offsets: Value, shape: Shape) -> list[Value]:
    """The index along each axis, for these row-major offsets."""
    indices = []
    for size in reversed(shape[1:]):
        indices.append(fmod(offsets, from_size(size)))
        offsets = truncating_divide(offsets, from_size(size))
    return [offsets, *reversed(indices)]


def nonzero_rows(x: Value) -> Value:
    """A row of indices for each non-zero element."""
    return narrow(concat(*(expand_dims(each, [1]) for each in nonzero(x)), axis=1), 1, 0, x.rank)


def masked(x: Value, mask: Value) -> Value:
    """The elements where the mask is true, after broadcasting both."""
    x, mask = map(flatten, broadcast_together(x, mask))
    return gather(x, *nonzero(mask))

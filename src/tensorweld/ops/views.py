"""Ops that only move elements. Inside a kernel they are index arithmetic."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import lru_cache, partial
from itertools import accumulate
from typing import Any

import numpy as np

from tensorweld import ops  # Derivatives use ops that are defined on top of these.
from tensorweld.ir.dtypes import Array, Category
from tensorweld.ir.graph.builder import current_builder
from tensorweld.ir.graph.contracts import INTEGER, NATURAL, SIZES, Contract, Needs, tuple_of
from tensorweld.ir.graph.nodes import Node, Op, Value
from tensorweld.ir.graph.op import Kind
from tensorweld.ir.kernel.scalar import Expr
from tensorweld.ir.lowering import Lowering
from tensorweld.ir.shapes import symbolic
from tensorweld.ir.shapes.conditions import Condition, any_equal, at_least, equal, unless_empty
from tensorweld.ir.shapes.symbolic import Size, product
from tensorweld.ir.shapes.types import Index, Shape, TensorType, offset_of, row_major_strides, unravel, with_entry
from tensorweld.ops.parts import each_part
from tensorweld.support.errors import AxisError, DTypeError, ShapeError


def _view(name: str, kind: Kind = Kind.INJECTIVE, *, reference: Any, **rest: Any) -> Op:
    return Op(name=name, kind=kind, reference=reference, on_parts=each_part, **({"on_sizes": reference} | rest))


def normalize_axis(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise AxisError(f"axis {axis} is out of range for rank {rank}")
    return axis % rank


def normalize_axes(axes: Iterable[int], rank: int) -> tuple[int, ...]:
    given = tuple(axes)
    normal = tuple(normalize_axis(axis, rank) for axis in given)
    if len(set(normal)) != len(normal):
        raise ShapeError(f"an axis is repeated in {given} for rank {rank}")
    return normal


def _infer_same_rank(x: TensorType, *, shape: Shape, **_: Any) -> TensorType:
    if len(shape) != x.rank:
        raise ShapeError(f"expected a shape of rank {x.rank} for {x}, got {shape}")
    return TensorType(x.dtype, shape)


def _lower_identity(lowering: Lowering, node: Node, index: Index) -> Expr:
    return lowering.read(node.operands[0], index)


def _assume_needs(x: TensorType, *, shape: Shape) -> Needs:
    return ((equal(*pair), "its operand's sizes") for pair in zip(x.shape, shape))


# The same elements, with sizes spelled another way. An earlier check has made sure that they are equal.
assume: Op = _view(
    "assume",
    contract=Contract(1, {"shape": SIZES}, _assume_needs),
    infer=_infer_same_rank,
    reference=lambda x, shape: x,
    lower=_lower_identity,
    derivative=lambda gradient, _, x, shape: respell(gradient, x.shape),
)


# Row numbers that are known to be ascending, and each there once. Writes at them cannot collide.
distinct = _view(
    "distinct",
    contract=Contract(1, is_claim=True),
    infer=lambda x: x,
    reference=lambda x: x,
    lower=_lower_identity,
    accepts=Category.INTEGER,
)


# Its operand, under a name that no pass sees through. So what is computed from it is not merged with an earlier result.
afresh = _view(
    "afresh",
    contract=Contract(1),
    derivative=lambda gradient, *_: gradient,
    lower=_lower_identity,
    infer=lambda x: x,
    reference=lambda x: x,
)


def conform(x: Value, shape: Sequence[Size], *message: Any) -> Value:
    """`x` with exactly this shape. `message` is for when the sizes differ."""
    if x.rank != len(shape):
        raise ShapeError("".join(map(str, current_builder().with_hints(message))))
    for size, wanted in zip(x.shape, shape):
        current_builder().require(equal(size, wanted), ShapeError, *message)
    return respell(x, shape)


def respell(x: Value, shape: Sequence[Size]) -> Value:
    """`x` with this shape, which the caller knows to be its own."""
    resolved = current_builder().resolve(tuple(shape))
    return x if x.shape == resolved else assume(x, shape=resolved)


# Broadcasting


def _lower_broadcast(lowering: Lowering, node: Node, index: Index) -> Expr:
    (x,) = node.operands
    # A size that is only known mid-run may be either 1 or the result's.
    source = (
        position if size == full else position * symbolic.minimum(size - 1, 1)
        for position, size, full in zip(index, x.shape, node.result.shape)
    )
    return lowering.read(x, tuple(source))


def _add_at_steps(gradient: Value, shape: Shape, starts: Sequence[Size], steps: Sequence[Size]) -> Value:
    """Zeros of this shape, with element `i` of the gradient added at `starts + steps * i`."""
    indices = (ops.creation.positions(gradient.shape, axis, *move) for axis, move in enumerate(zip(starts, steps)))
    return ops.indexing.scatter(ops.creation.full(shape, 0, gradient.dtype), gradient, *indices, mode="add")


def _broadcast_derivative(gradient: Value, _: Value, x: Value, *, shape: Shape) -> Value:
    axes = [axis for axis, size in enumerate(x.shape) if size == 1 != shape[axis]]
    total = ops.reductions.reduce_sum(gradient, axes=axes) if axes else gradient
    if total.shape == x.shape:
        return total
    return _add_at_steps(total, x.shape, [0] * x.rank, [symbolic.minimum(size - 1, 1) for size in x.shape])


def _broadcast_needs(x: TensorType, *, shape: Shape) -> Needs:
    changed = ((size, full) for size, full in zip(x.shape, shape) if size not in (1, full))
    return ((any_equal((size, full), (size, 1)), "each size to be 1 or the result's") for size, full in changed)


broadcast = _view(
    "broadcast",
    Kind.BROADCAST,
    contract=Contract(1, {"shape": SIZES}, _broadcast_needs),
    infer=_infer_same_rank,
    reference=np.broadcast_to,
    lower=_lower_broadcast,
    derivative=_broadcast_derivative,
)


def _stretch(x: Value, shape: Shape) -> Value:
    """Broadcasts to a shape that `Builder.broadcast_sizes` has already accepted."""
    message = ("cannot broadcast shape ", x.shape, " to ", shape)
    if x.rank < len(shape):
        x = reshape(x, shape=(1,) * (len(shape) - x.rank) + x.shape)
    x = respell(x, [current_builder().stretched_size(size, full, *message) for size, full in zip(x.shape, shape)])
    shape = current_builder().resolve(shape)
    return x if x.shape == shape else broadcast(x, shape=shape)


def broadcast_shapes(*values: Value, leading: slice = slice(None)) -> Shape:
    """The shape that the values' `leading` axes broadcast to."""
    builder = current_builder()
    shapes = [value.shape[leading] for value in values]
    rank = max(map(len, shapes))
    result: Shape = (1,) * rank
    listed = [piece for value in values for piece in (" and ", value.shape)][1:]
    for shape in shapes:
        padded = (1,) * (rank - len(shape)) + shape
        result = tuple(
            builder.broadcast_sizes(left, right, "cannot broadcast shapes ", *listed, " together")
            for left, right in zip(result, padded)
        )
    return builder.resolve(result)  # type: ignore[no-any-return]


def broadcast_together(*values: Value) -> list[Value]:
    if all(value.shape == values[0].shape for value in values):
        return list(values)
    shape = broadcast_shapes(*values)
    return [_stretch(value, shape) for value in values]


def broadcast_to(x: Value, shape: Sequence[Size]) -> Value:
    target = tuple(shape)
    message = ("cannot broadcast shape ", x.shape, " to ", target)
    if x.rank > len(target):
        raise ShapeError("".join(map(str, current_builder().with_hints(message))))
    for size, full in zip(reversed(x.shape), reversed(target)):
        current_builder().require(
            equal(current_builder().broadcast_sizes(size, full, *message), full), ShapeError, *message
        )
    return _stretch(x, target)


# Reshaping


@lru_cache(maxsize=1024)
def _matching_runs(source: Shape, target: Shape) -> list[tuple[list[int], list[int]]]:
    """Splits the axes of two shapes with equal element counts into runs whose counts are equal too."""
    left, right = ([axis for axis, size in enumerate(shape) if size != 1] for shape in (source, target))
    runs = []
    for _ in ("from the front", "from the back"):
        while True:
            ends = dict(zip(accumulate((target[axis] for axis in right), lambda a, b: a * b), range(len(right))))
            counts = enumerate(accumulate((source[axis] for axis in left), lambda a, b: a * b))
            cut = next(((end + 1, ends[count] + 1) for end, count in counts if count in ends), None)
            if cut is None:
                break
            runs.append((sorted(left[: cut[0]]), sorted(right[: cut[1]])))
            left, right = left[cut[0] :], right[cut[1] :]
        left, right = left[::-1], right[::-1]
    return [*runs, (left, right)]


def _lower_reshape(lowering: Lowering, node: Node, index: Index) -> Expr:
    (x,) = node.operands
    source: list[Size] = [0] * x.rank
    for source_axes, target_axes in _matching_runs(x.shape, node.result.shape):
        strides = row_major_strides([node.result.shape[axis] for axis in target_axes])
        offset = offset_of([index[axis] for axis in target_axes], strides)
        for axis, position in zip(source_axes, unravel(offset, [x.shape[axis] for axis in source_axes])):
            source[axis] = position
    return lowering.read(x, tuple(source))


def _reshape_needs(x: TensorType, *, shape: Shape) -> Needs:
    yield equal(x.element_count, product(shape)), "as many elements as its operand has"


# `reshape_to` is for callers that do not know that the element counts are equal.
reshape: Op = _view(
    "reshape",
    contract=Contract(1, {"shape": SIZES}, _reshape_needs),
    infer=lambda x, shape: TensorType(x.dtype, shape),
    reference=lambda x, shape: np.reshape(x, shape),
    lower=_lower_reshape,
    derivative=lambda gradient, _, x, shape: reshape(gradient, shape=x.shape),
)


def reshape_to(x: Value, shape: Sequence[Size]) -> Value:
    """NumPy's reshape: one size may be -1."""
    builder = current_builder()
    wanted: Shape = builder.resolve(tuple(shape))
    count = product(x.shape)
    message = ("cannot reshape ", x.shape, " to ", wanted)
    unknown = [
        axis
        for axis, size in enumerate(wanted)
        if builder.is_known_on_entry(size) and not builder.decide(at_least(size, 0), likely=True)
    ]
    for axis, size in enumerate(wanted):
        builder.require(equal(size, -1) if [axis] == unknown else at_least(size, 0), ShapeError, *message)
    if unknown:
        rest = product(with_entry(wanted, unknown[0], 1))
        builder.require(Condition(rest, "!="), ShapeError, *message)
        builder.require(equal(count % rest, 0), ShapeError, *message)
        return reshape(x, shape=with_entry(wanted, unknown[0], count // rest))
    builder.require(equal(count, product(wanted)), ShapeError, *message)
    return reshape(x, shape=wanted)


def flatten(x: Value) -> Value:
    return reshape(x, shape=(product(x.shape),))


def expand_dims(x: Value, axes: Sequence[int]) -> Value:
    """The axes are positions in the result, as in NumPy and ONNX."""
    rank = x.rank + len(axes)
    new = normalize_axes(axes, rank)
    sizes = iter(x.shape)
    return reshape(x, shape=tuple(1 if axis in new else next(sizes) for axis in range(rank)))


def squeeze(x: Value, axes: Sequence[int]) -> Value:
    dropped = normalize_axes(axes, x.rank)
    for axis in dropped:
        message = (f"cannot squeeze axis {axis} of shape ", x.shape, ": expected size 1, got ", x.shape[axis])
        current_builder().require(equal(x.shape[axis], 1), ShapeError, *message)
    return reshape(x, shape=tuple(size for axis, size in enumerate(x.shape) if axis not in dropped))


# Transposing


def _infer_transpose(x: TensorType, *, order: tuple[int, ...]) -> TensorType:
    if sorted(order) != list(range(x.rank)):
        raise ShapeError(f"expected an order of the {x.rank} axes of {x}, got {order}")
    return TensorType(x.dtype, tuple(x.shape[axis] for axis in order))


def _lower_transpose(lowering: Lowering, node: Node, index: Index) -> Expr:
    order = node.attributes["order"]
    return lowering.read(node.operands[0], tuple(index[order.index(axis)] for axis in range(len(order))))


transpose: Op = _view(
    "transpose",
    contract=Contract(1, {"order": tuple_of(NATURAL)}),
    infer=_infer_transpose,
    reference=lambda x, order: x.transpose(order),
    lower=_lower_transpose,
    derivative=lambda gradient, _, x, order: transpose(gradient, order=tuple(map(order.index, range(x.rank)))),
)


def move_axis(x: Value, source: int, destination: int) -> Value:
    order = list(range(x.rank))
    order.insert(normalize_axis(destination, x.rank), order.pop(normalize_axis(source, x.rank)))
    return transpose(x, order=tuple(order))


# Slicing


def _reference_slice(x: Array, *, starts: tuple[int, ...], steps: tuple[int, ...], shape: tuple[int, ...]) -> Array:
    for axis, (start, step, size) in enumerate(zip(starts, steps, shape)):
        x = x[(slice(None),) * axis + (slice(start, None, step),)][(slice(None),) * axis + (slice(size),)]
    return x


def _lower_slice(lowering: Lowering, node: Node, index: Index) -> Expr:
    moves = zip(node.attributes["starts"], node.attributes["steps"], index)
    return lowering.read(node.operands[0], tuple(start + step * position for start, step, position in moves))


def _slice_derivative(
    gradient: Value, _: Value, x: Value, *, starts: Shape, steps: Sequence[int], shape: Shape
) -> Value:
    """Between neighbours it is a concatenation with zeros, which fuses."""
    if not set(steps) <= {1, -1}:
        return _add_at_steps(gradient, x.shape, starts, steps)
    for axis, (start, step, size, extent) in enumerate(zip(starts, steps, shape, x.shape)):
        if step < 0:
            gradient, start = narrow(gradient, axis, size - 1, size, -1), start - size + 1
        before = symbolic.maximum(symbolic.minimum(start, extent - size), 0)  # An empty slice may start anywhere.
        zero = ops.creation.number(0, gradient.dtype)
        front, back = (
            _stretch(zero, with_entry(gradient.shape, axis, each)) for each in (before, extent - size - before)
        )
        pieces = [each for each in (front, gradient, back) if each is gradient or each.shape[axis] != 0]
        gradient = respell(current_builder().emit(concat, pieces, axis=axis), with_entry(gradient.shape, axis, extent))
    return gradient


def _slice_needs(x: TensorType, *, starts: Shape, steps: tuple[int, ...], shape: Shape) -> Needs:
    yield len(starts) == len(steps) == x.rank and 0 not in steps, "a start, and a step other than 0, for each axis"
    for start, step, size, extent in zip(starts, steps, shape, x.shape):
        low, high = (start, start + step * (size - 1))[:: 1 if step > 0 else -1]
        for margin in (low, extent - 1 - high):
            yield unless_empty(size, margin), "to stay inside its operand"


# `slice_axis` is for callers that do not know that every element is in range.
strided_slice = _view(
    "slice",
    contract=Contract(1, {"starts": SIZES, "steps": tuple_of(INTEGER), "shape": SIZES}, _slice_needs),
    infer=_infer_same_rank,
    reference=_reference_slice,
    lower=_lower_slice,
    derivative=_slice_derivative,
    on_sizes=lambda x, starts, **rest: None if symbolic.free(*starts) else _reference_slice(x, starts=starts, **rest),
)


def narrow(x: Value, axis: int, start: Size, size: Size, step: int = 1) -> Value:
    """`size` elements along an axis, which the caller knows to exist."""
    starts, steps = with_entry((0,) * x.rank, axis, start), with_entry((1,) * x.rank, axis, step)
    return strided_slice(x, starts=starts, steps=steps, shape=with_entry(x.shape, axis, size))


def from_either_end(position: Size, extent: Size) -> Size:
    """Adds the extent to a negative position, without a guard on its sign."""
    return position + extent * symbolic.minimum(symbolic.maximum(-position, 0), 1)


def slice_range(extent: Size, start: Size | None, stop: Size | None, step: Size) -> tuple[Size, Size]:
    """The first position and the length of a Python slice. An empty slice's position means nothing.

    The sign of a symbolic step must be provable.
    """
    if step == 0:
        raise ShapeError("a slice's step must not be zero")
    sign = 1 if symbolic.is_nonnegative(step) else -1
    low: Size = 0 if sign > 0 else -1
    high = low + extent
    from_low, from_high = (None if end is None else from_either_end(end, extent) for end in (start, stop)[::sign])
    low = low if from_low is None else symbolic.maximum(from_low, low)
    high = high if from_high is None else symbolic.minimum(from_high, high)
    return (low if sign > 0 else high), symbolic.maximum(symbolic.ceil_div(high - low, sign * step), 0)


def slice_axis(x: Value, axis: int, start: Size | None, stop: Size | None, step: int = 1) -> Value:
    """`x[start:stop:step]` along an axis, by Python's rules."""
    start, stop = current_builder().resolve((start, stop))
    return narrow(x, axis, *slice_range(current_builder().tamed(x.shape[axis]), start, stop, step), step)


def flip(x: Value, axis: int) -> Value:
    return slice_axis(x, axis, None, None, -1)


# Joining


def _infer_concat(*parts: TensorType, axis: int) -> TensorType:
    first = parts[0]
    if any(part.dtype != first.dtype for part in parts):
        raise DTypeError(f"concat needs one dtype, got {', '.join(map(str, parts))}")
    if len({with_entry(part.shape, axis, 0) for part in parts}) > 1:
        raise ShapeError(f"concat needs equal sizes off axis {axis}, got {', '.join(map(str, parts))}")
    total = symbolic.unclamped(symbolic.total(part.shape[axis] for part in parts))
    return TensorType(first.dtype, with_entry(first.shape, axis, total))


def _lower_concat(lowering: Lowering, node: Node, index: Index) -> Expr:
    axis = node.attributes["axis"]

    def pick(parts: Sequence[Value], position: Size) -> Expr:
        if len(parts) == 1:
            return lowering.read(parts[0], with_entry(index, axis, 0 if parts[0].shape[axis] == 1 else position))
        front, back = parts[: len(parts) // 2], parts[len(parts) // 2 :]
        beyond = position - sum(part.shape[axis] for part in front)
        return lowering.branch(beyond, partial(pick, front, position), partial(pick, back, beyond))

    return pick(node.operands, index[axis])


def _build_concat(op: Op, *parts: Value, axis: int) -> Value:
    first = parts[0]
    axis = normalize_axis(axis, first.rank)
    conformed = []
    for part in parts:
        message = (f"concat needs equal sizes off axis {axis}, got shapes ", first.shape, " and ", part.shape)
        wanted = first.shape
        if part.rank == first.rank:
            wanted = with_entry(wanted, axis, current_builder().tamed(part.shape[axis]))
        conformed.append(conform(part, wanted, *message))
    return current_builder().emit(op, conformed, axis=axis)


def _concat_derivative(gradient: Value, _: Value, *parts: Value, axis: int) -> list[Value]:
    starts = accumulate((part.shape[axis] for part in parts), initial=0)
    return [narrow(gradient, axis, start, part.shape[axis]) for start, part in zip(starts, parts)]


def _concat_needs(*parts: TensorType, axis: int) -> Needs:
    yield all(axis < part.rank for part in parts), "an axis that its operands have"


concat: Op = _view(
    "concat",
    contract=Contract(1, {"axis": NATURAL}, _concat_needs, is_variadic=True),
    infer=_infer_concat,
    reference=lambda *parts, axis: np.concatenate(parts, axis),
    lower=_lower_concat,
    derivative=_concat_derivative,
    build=_build_concat,
    promotes=slice(None),
)

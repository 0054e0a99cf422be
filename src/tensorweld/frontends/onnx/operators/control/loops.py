"""`Loop` and `Scan`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count

from tensorweld.frontends.common.known import decided_by_sizes, known_array
from tensorweld.frontends.common.operands import as_scalar, choose, known_integer, size_of
from tensorweld.frontends.onnx.containers import Item, kind_of
from tensorweld.frontends.onnx.table import Subgraph, operator
from tensorweld.ir import limits
from tensorweld.ir.dtypes import bool_
from tensorweld.ir.graph.builder import current_builder
from tensorweld.ir.graph.nodes import Value
from tensorweld.ir.shapes.conditions import any_equal
from tensorweld.ir.shapes.symbolic import Size, Symbol, free, maximum, minimum
from tensorweld.ir.shapes.types import TensorType
from tensorweld.ops import views
from tensorweld.ops.control import inner_symbols, repeat, require_row_shape, scan_along, with_row
from tensorweld.ops.creation import from_size, full, number, positions, uniform_value
from tensorweld.support.errors import FileFormatError, ShapeError, UnsupportedError

_FIRST_BATCH_OF_ROWS = 16


def _tensors(items: Sequence[Item]) -> list[Value]:
    for item in items:
        if not isinstance(item, Value):
            raise UnsupportedError(f"expected a tensor to carry or stack in a loop, got {kind_of(item)}")
    return [item for item in items if isinstance(item, Value)]


def _require_outputs(body: Subgraph, carried: int, extra: int, output_count: int) -> None:
    if body.output_count < extra + max(carried, output_count):
        wanted = extra + max(carried, output_count)
        raise FileFormatError(f"expected a body with {wanted} outputs, got one with {body.output_count}")


@operator("Loop")
def loop(
    trips: Value | None = None,
    condition: Value | None = None,
    *initials: Item,
    body: Subgraph,
    output_count: int,
) -> Sequence[Item]:
    """As in ONNX Runtime, the body's condition ends the loop even where the node has none."""
    _require_outputs(body, len(initials), 1, output_count)
    flag = number(True, bool_) if condition is None else as_scalar(condition)
    if not all(isinstance(each, Value) for each in initials):
        return _unrolled(body, trips, flag, initials)
    limit = None if trips is None else size_of(trips, "trips")
    return _Loop(body, limit, [flag, *_tensors(initials)]).results()


def _unrolled(body: Subgraph, trips: Value | None, flag: Value, carried: Sequence[Item]) -> list[Item]:
    """A sequence exists only during the import, so every iteration has to be built."""
    subject = "of a loop that carries a sequence or an optional"
    limit = None if trips is None else known_integer(trips, f"trip counts {subject}")
    rows: list[list[Value]] = []
    for done in count():
        if limit is not None and done >= limit:
            break
        answer = decided_by_sizes(flag)
        if not (known_array(flag, f"conditions {subject}") if answer is None else answer):
            break
        limits.UNROLLED_ITERATIONS.enforce(done + 1)
        condition, *results = body(from_size(done), number(True, bool_), *carried)
        flag, carried = as_scalar(*_tensors([condition])), results[: len(carried)]
        rows.append([views.expand_dims(each, [0]) for each in _tensors(results[len(carried) :])])
    if not rows and body.output_count > 1 + len(carried):
        raise UnsupportedError(f"scan outputs {subject} are not supported when it has no iterations")
    return [*carried, *(views.concat(*column, axis=0) for column in zip(*rows))]


@dataclass
class _Loop:
    """A state is the condition, and then the carried values."""

    body: Subgraph
    limit: Size | None
    start: Sequence[Value]

    def results(self) -> Sequence[Value]:
        builder, width = current_builder(), len(self.start)
        if self.body.output_count == width:
            return repeat(self.start, lambda done, *state: self._step(done, state)[0], self.limit)[1:]
        # Only the body knows what it stacks, so it is built once to be looked at.
        seen: list[Value] = []

        def observed(done: Size, *state: Value) -> list[Value]:
            following, rows = self._step(done, state)
            seen[:] = following[0], *rows
            return following

        with builder.region() as trial:
            repeat(self.start, observed, self.limit)
        flag, *rows = seen
        types, changing = [each.type for each in rows], inner_symbols(trial)
        require_row_shape([size for each in types for size in each.shape if changing.isdisjoint(free(size))])
        if any(not changing.isdisjoint(free(*each.shape)) for each in types):
            return self._row_by_row(types, changing)
        if self.limit is not None and uniform_value(self.start[0]) and uniform_value(flag):
            state, stacks, _ = self._batch(self.start, types, 0, maximum(self.limit, 0))
            return [*state[1:], *stacks]
        return self._in_growing_batches(types)

    def _step(self, done: Size, state: Sequence[Value]) -> tuple[list[Value], list[Value]]:
        """The next state, and the rows to stack."""
        iteration, is_running = from_size(done), number(True, bool_)
        flag, *results = _tensors(self.body(iteration, is_running, *state[1:], iteration=iteration))
        return [as_scalar(flag), *results[: len(state) - 1]], results[len(state) - 1 :]

    def _batch(
        self, start: Sequence[Value], types: Sequence[TensorType], before: Size, room: Size
    ) -> tuple[Sequence[Value], Sequence[Value], Value]:
        """Up to `room` iterations: the state after them, stacks with that much room, and how many there were."""
        width = len(start)

        def step(done: Size, *carried: Value) -> list[Value]:
            state, rows = self._step(before + done, carried[:width])
            stacks = (with_row(stack, done, row) for stack, row in zip(carried[width:-1], rows))
            return [*state, *stacks, from_size(done + 1)]

        empty = (full((room, *each.shape), 0, each.dtype) for each in types)
        results = repeat([*start, *empty, from_size(0)], step, room)
        return results[:width], results[width:-1], results[-1]

    def _in_growing_batches(self, types: Sequence[TensorType]) -> Sequence[Value]:
        """Each batch is as long as all before it, so that copying the stacks takes linear time."""
        builder, width = current_builder(), len(self.start)

        def step(_: Size, *carried: Value) -> list[Value]:
            before = carried[-1].shape[0]
            room = maximum(before, _FIRST_BATCH_OF_ROWS)
            room = room if self.limit is None else maximum(minimum(room, self.limit - before), 0)
            (flag, *values), batches, done = self._batch(carried[:width], types, before, room)
            length = builder.define_size(done, "rows")
            if self.limit is not None:
                flag &= from_size(before + length) < from_size(self.limit)
            pairs = zip(carried[width:], batches)
            return [flag, *values, *(views.concat(old, views.narrow(new, 0, 0, length), axis=0) for old, new in pairs)]

        return repeat([*self.start, *(full((0, *each.shape), 0, each.dtype) for each in types)], step)[1:]

    def _row_by_row(self, types: Sequence[TensorType], changing: set[Symbol]) -> Sequence[Value]:
        """For rows whose shape only an iteration can tell. Each iteration copies the stacks."""
        builder, width = current_builder(), len(self.start)

        def appended(stack: Value, row: Value, done: Size) -> Value:
            message = ("expected scan outputs of one shape, got ", stack.shape[1:], " and then ", row.shape)
            for old, new in zip(stack.shape[1:], row.shape):
                builder.require(any_equal((done, 0), (old, new)), ShapeError, *message)
            return views.concat(views.reshape(stack, shape=(done, *row.shape)), views.expand_dims(row, [0]), axis=0)

        def step(done: Size, *carried: Value) -> list[Value]:
            state, rows = self._step(done, carried[:width])
            return [*state, *(appended(stack, row, done) for stack, row in zip(carried[width:], rows))]

        shapes = ([size if changing.isdisjoint(free(size)) else 0 for size in each.shape] for each in types)
        empty = (full((0, *shape), 0, each.dtype) for each, shape in zip(types, shapes))
        return repeat([*self.start, *empty], step, self.limit)[1:]


def _for_each(name: str, given: Sequence[int], wanted: int) -> Sequence[int]:
    if given and len(given) != wanted:
        raise FileFormatError(f"expected {wanted} entries in {name}, got {list(given)}")
    return given or [0] * wanted


def _directed(x: Value, direction: int) -> Value:
    return views.flip(x, 0) if choose("a direction", direction, {0: False, 1: True}) else x


def _length_of(x: Value) -> Size:
    return x.shape[views.normalize_axis(0, x.rank)]


def _scanned(body: Subgraph, states: Sequence[Value], rows: Sequence[Value]) -> Sequence[Value]:
    builder, length = current_builder(), _length_of(rows[0])

    def step(*inputs: Value) -> list[Value]:
        results = _tensors(body(*inputs[:-1], iteration=inputs[-1]))
        kept = [
            views.conform(new, old.shape, "expected a state of shape ", old.shape, ", got ", new.shape)
            for old, new in zip(inputs[: len(states)], results)
        ]
        return kept + results[len(states) :]

    return scan_along(builder, states, [*rows, positions([length], 0)], step, length)


@operator("Scan")
def scan(
    *inputs: Value,
    body: Subgraph,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
    directions: Sequence[int] = (),
    opset: int,
    output_count: int,
) -> Sequence[Item]:
    if opset < 9:
        if inputs[0] is not None:
            raise UnsupportedError("the input sequence_lens is not supported")
        inputs = inputs[1:]
    if not 0 < num_scan_inputs <= len(inputs):
        raise FileFormatError(f"expected num_scan_inputs to be from 1 to {len(inputs)}, got {num_scan_inputs}")
    carried = len(inputs) - num_scan_inputs
    _require_outputs(body, carried, 0, output_count)
    input_axes = _for_each("scan_input_axes", scan_input_axes, num_scan_inputs)
    input_directions = _for_each("the input directions", scan_input_directions or directions, num_scan_inputs)
    output_axes = _for_each("scan_output_axes", scan_output_axes, body.output_count - carried)
    output_directions = _for_each("scan_output_directions", scan_output_directions, body.output_count - carried)

    def one_sequence(*values: Value) -> list[Value]:
        moved = (views.move_axis(each, axis, 0) for each, axis in zip(values[carried:], input_axes))
        results = _scanned(body, values[:carried], list(map(_directed, moved, input_directions)))
        stacks = map(_directed, results[carried:], output_directions)
        return [*results[:carried], *(views.move_axis(each, 0, axis) for each, axis in zip(stacks, output_axes))]

    if opset < 9:  # Everything has a batch axis in front.
        return scan_along(current_builder(), [], inputs, one_sequence, _length_of(inputs[0]))
    return one_sequence(*inputs)

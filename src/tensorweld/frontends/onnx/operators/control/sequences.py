"""Sequences and optionals, whose structure is settled while the model is imported."""

from __future__ import annotations

from collections.abc import Sequence

from tensorweld.frontends.common.operands import as_scalar, known_integer, with_fixed_shape
from tensorweld.frontends.onnx.containers import Item, Maybe, TensorSequence
from tensorweld.frontends.onnx.operators.shapes import split
from tensorweld.frontends.onnx.table import Subgraph, operator
from tensorweld.frontends.onnx.tensors import dtype_of
from tensorweld.ir import limits
from tensorweld.ir.dtypes import bool_, int64
from tensorweld.ir.graph.builder import current_builder
from tensorweld.ir.graph.nodes import Value
from tensorweld.ir.shapes.symbolic import ceil_div, minimum
from tensorweld.library.contents import contents
from tensorweld.library.splitting import stack
from tensorweld.ops import indexing, views
from tensorweld.ops.creation import number
from tensorweld.support.errors import DTypeError, IndexingError, ShapeError, UnsupportedError


def _position(sequence: TensorSequence, position: Value | None, *, room: int = 0) -> int:
    """Counted from the front, and by default the last. An insertion has room for one more."""
    count = len(sequence.tensors)
    wanted = count - 1 + room if position is None else known_integer(position, "positions in a sequence")
    if not -count <= wanted < count + room:
        raise IndexingError(f"position {wanted} is out of range for a sequence of {count} tensors")
    return wanted + count if wanted < 0 else wanted


@operator("SequenceEmpty")
def empty(*, dtype: int = 1) -> TensorSequence:
    return TensorSequence(dtype_of(dtype, "the sequence"), ())


@operator("SequenceConstruct")
def construct(*tensors: Value) -> TensorSequence:
    return TensorSequence(tensors[0].dtype, tensors)


@operator("SequenceLength")
def length(sequence: TensorSequence) -> Value:
    return number(len(sequence.tensors), int64)


@operator("SequenceAt")
def element(sequence: TensorSequence, position: Value) -> Value:
    if contents(position) is None and len({tensor.shape for tensor in sequence.tensors}) == 1:
        return indexing.take(join(sequence, axis=0, new_axis=1), as_scalar(position), 0)
    return sequence.tensors[_position(sequence, position)]


@operator("SequenceInsert")
def insert(sequence: TensorSequence, tensor: Value, position: Value | None = None) -> TensorSequence:
    if tensor.dtype != sequence.dtype:
        raise DTypeError(f"expected a tensor of {sequence.dtype}, like the sequence's, got {tensor.dtype}")
    place = _position(sequence, position, room=1)
    return TensorSequence(sequence.dtype, (*sequence.tensors[:place], tensor, *sequence.tensors[place:]))


@operator("SequenceErase")
def erase(sequence: TensorSequence, position: Value | None = None) -> TensorSequence:
    place = _position(sequence, position)
    return TensorSequence(sequence.dtype, sequence.tensors[:place] + sequence.tensors[place + 1 :])


@operator("ConcatFromSequence")
def join(sequence: TensorSequence, *, axis: int, new_axis: int) -> Value:
    if not sequence.tensors:
        raise ShapeError("expected tensors to concatenate, got an empty sequence")
    return stack(sequence.tensors, axis) if new_axis else views.concat(*sequence.tensors, axis=axis)


@operator("SplitToSequence")
def split_to_sequence(x: Value, sizes: Value | None = None, *, axis: int, keepdims: int) -> TensorSequence:
    builder, axis = current_builder(), views.normalize_axis(axis, x.rank)
    if sizes is not None and sizes.rank:
        count = builder.pin(views.flatten(with_fixed_shape(sizes)).shape[0])
        return TensorSequence(x.dtype, tuple(split(x, sizes, axis=axis, output_count=count)))
    extent, step = x.shape[axis], 1 if sizes is None else known_integer(sizes, "sizes of parts")
    if step < 1:
        raise ShapeError(f"expected a positive size for the parts, got {step}")
    if not builder.is_known_on_entry(extent):
        raise UnsupportedError("a sequence whose length depends on the model's input data is not supported")
    starts = range(0, builder.pin(ceil_div(extent, step)) * step, step)
    limits.NODES.enforce(len(starts))
    sizes_of_parts = [step] * (len(starts) - 1) + [
        1 if step == 1 else minimum(extent - each, step) for each in starts[-1:]
    ]
    parts = [views.narrow(x, axis, start, size) for start, size in zip(starts, sizes_of_parts)]
    drops_axis = sizes is None and not keepdims
    return TensorSequence(x.dtype, tuple(views.squeeze(part, [axis]) if drops_axis else part for part in parts))


@operator("SequenceMap")
def map_sequences(first: TensorSequence, *others: Value | TensorSequence, body: Subgraph) -> Sequence[Item]:
    count = len(first.tensors)
    columns = [(each,) * count if isinstance(each, Value) else each.tensors for each in (first, *others)]
    if any(len(column) != count for column in columns):
        raise ShapeError(f"expected sequences of one length, got {[len(column) for column in columns]}")
    if count == 0:
        raise UnsupportedError("a map over an empty sequence is not supported")
    rows = [[item for item in body(*inputs) if isinstance(item, Value)] for inputs in zip(*columns)]
    if len(rows[0]) != body.output_count:
        raise DTypeError("expected a body that gives only tensors")
    return [construct(*tensors) for tensors in zip(*rows)]


@operator("Optional")
def optional(content: Value | TensorSequence | None = None, *, type: bytes | None = None) -> Maybe:
    return Maybe(content)


def _content(item: Item | None) -> Item | None:
    return item.content if isinstance(item, Maybe) else item


@operator("OptionalHasElement")
def has_element(item: Item | None = None) -> Value:
    return number(_content(item) is not None, bool_)


@operator("OptionalGetElement")
def get_element(item: Item) -> Item:
    if (content := _content(item)) is None:
        raise IndexingError("expected an optional that holds a value, got an empty one")
    return content

"""From an ONNX file's bytes to its messages.

Protobuf copies a weight once to parse it and again to hand it over, and nearly all of a file is weights. So the large
ones are stepped over, and each is read straight into the memory that its array will use. Protobuf still parses all the
rest, in pieces: merging a message's fields one run after another gives what parsing them together would.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from google.protobuf.message import DecodeError, Message
from onnx import GraphProto, ModelProto, TensorProto

from tensorweld.runtime.models.files import ModelFiles, Span
from tensorweld.support.errors import FileFormatError
from tensorweld.system.threads import map_on_two_threads

_TOO_LARGE_FOR_PROTOBUF = 1 << 31
_LARGE = 1 << 16  # A smaller field is copied sooner than it is read apart.
_BYTES_PER_FIELD = 1 << 11  # Protobuf copies this many in the time that Python takes to step over one field.
_READ_AHEAD = 1 << 14

# Protobuf's wire format. A field starts with a tag, which holds its number and, in three bits, one of these types.
_VARINT, _DELIMITED, _FIXED_WIDTHS = 0, 2, {1: 8, 5: 4}
_MOST_TAG_BYTES, _MOST_LENGTH_BYTES, _MOST_VALUE_BYTES = 5, 5, 10


@dataclass(frozen=True)
class Parsed:
    """`raw_data` is what was left out of the main graph's initializers, by their positions."""

    model: ModelProto
    raw_data: Mapping[int, memoryview] = field(default_factory=dict)


def parse(source: ModelFiles | bytes | ModelProto) -> Parsed:
    try:
        if isinstance(source, ModelFiles):
            parsed = _parse_file(source.span(source.path.name))
        elif isinstance(source, ModelProto):
            parsed = Parsed(source)
        else:
            _check_size(len(source))
            parsed = Parsed(ModelProto.FromString(source))
    except (DecodeError, UnicodeDecodeError) as error:  # The second, where protobuf is pure Python.
        raise FileFormatError("the file is truncated, damaged, or not an ONNX model") from error
    if not parsed.model.graph.output:
        raise FileFormatError("expected a graph with outputs: the file is damaged, or not an ONNX model")
    return parsed


def _check_size(size: int) -> None:
    if not size:
        raise FileFormatError("expected an ONNX model, got an empty file")
    if size >= _TOO_LARGE_FOR_PROTOBUF:
        raise FileFormatError(f"expected an ONNX model, which has under 2 GiB, got a file of {size:,} bytes")


def _parse_file(file: Span) -> Parsed:
    _check_size(len(file))
    wire, model, spans = _Wire(file), ModelProto(), {}
    for graph in wire.merge_around(ModelProto.GRAPH_FIELD_NUMBER, model, range(len(file))):
        for initializer in wire.merge_around(GraphProto.INITIALIZER_FIELD_NUMBER, model.graph, graph):
            tensor = model.graph.initializer.add()
            for data in wire.merge_around(TensorProto.RAW_DATA_FIELD_NUMBER, tensor, initializer):
                tensor.ClearField("raw_data")  # If the field comes twice, the last one counts.
                spans[len(model.graph.initializer) - 1] = file[data.start : data.stop]
    return Parsed(model, dict(zip(spans, map_on_two_threads(Span.read, [*spans.values()]))))


class _Wire:
    """Finds where fields lie in a file, and reads little more than their tags to do so."""

    def __init__(self, file: Span) -> None:
        self._file = file
        self._window, self._window_start = memoryview(b""), 0

    def merge_around(self, number: int, message: Message, offsets: range) -> Iterator[range]:
        """Merges these bytes into the message, except for large fields of this number, whose contents it yields."""
        merged = offsets.start
        for tag, start, contents in self._fields(offsets):
            if tag == number << 3 | _DELIMITED and len(contents) >= _LARGE:
                message.MergeFromString(self._read(merged, start))
                yield contents
                merged = contents.stop
        message.MergeFromString(self._read(merged, offsets.stop))

    def _fields(self, offsets: range) -> Iterator[tuple[int, int, range]]:
        """Each one's tag, start and contents. It stops at anything unusual, which leaves that for protobuf to judge."""
        start, end = offsets.start, offsets.stop
        for _ in range(len(offsets) // _BYTES_PER_FIELD):
            if (found := self._field(start, end)) is None or found[1].stop > end:
                return
            tag, contents = found
            yield tag, start, contents
            start = contents.stop

    def _field(self, start: int, end: int) -> tuple[int, range] | None:
        if (header := self._varint(start, min(start + _MOST_TAG_BYTES, end))) is None:
            return None
        tag, at = header
        if (wire_type := tag & 7) in _FIXED_WIDTHS:
            return tag, range(at, at + _FIXED_WIDTHS[wire_type])
        if wire_type == _VARINT and (value := self._varint(at, min(at + _MOST_VALUE_BYTES, end))):
            return tag, range(at, value[1])
        if wire_type == _DELIMITED and (prefix := self._varint(at, min(at + _MOST_LENGTH_BYTES, end))):
            length, at = prefix
            return tag, range(at, at + length)
        return None

    def _varint(self, start: int, end: int) -> tuple[int, int] | None:
        """Its value and the offset after it, if it is complete by `end`."""
        value = 0
        for index, byte in enumerate(self._read(start, end)):
            value |= (byte & 0x7F) << 7 * index
            if byte < 0x80:
                return value, start + index + 1
        return None

    def _read(self, start: int, end: int) -> memoryview:
        if start < self._window_start or end > self._window_start + len(self._window):
            self._window, self._window_start = self._file[start : end + _READ_AHEAD].read(), start
        return self._window[start - self._window_start : end - self._window_start]

"""Makes the caller's arrays and numbers into parameters of the graph."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from tensorweld.frontends.numpy.flow.python_trace import PythonTrace
from tensorweld.frontends.numpy.outside import overlaps
from tensorweld.frontends.numpy.outside.constants import is_constant
from tensorweld.frontends.numpy.outside.reading import Reading, Source, source
from tensorweld.frontends.numpy.storage import Storage
from tensorweld.frontends.numpy.trace import Reconsider, same_bits
from tensorweld.frontends.numpy.tracer import TracedInt, Tracer
from tensorweld.ir.dtypes import Array, as_dtype, float64, int64
from tensorweld.ir.graph.nodes import Value
from tensorweld.ir.graph.signature import is_row_major, layout_of
from tensorweld.ir.shapes.symbolic import Size
from tensorweld.ir.shapes.types import TensorType
from tensorweld.ops.creation import from_array, from_size, full, positions
from tensorweld.ops.indexing import gather
from tensorweld.runtime.arguments import ArrayOutline, as_input, can_overwrite, check_donations, overlapping
from tensorweld.runtime.shape_pins import ShapePins
from tensorweld.support.errors import ArgumentError


class Label(NamedTuple):
    """What the user calls something. A `port` is an argument, or a part of one that is nested in containers."""

    name: str
    port: tuple[tuple[str, Any], ...] | None = None  # Sorts as the arguments do, with dicts in the order of their keys.
    is_donated: bool = False
    is_own: bool = False  # The reading function makes it.

    def item(self, key: Any) -> Label:
        order = (type(key).__name__, key if type(key) in (int, str) else repr(key))
        return Label(f"{self.name}.{key}", self.port and (*self.port, order), self.is_donated)

    def attribute(self, name: str) -> Label:
        return Label(f"{self.name}.{name}" if self.name else name, None, self.is_donated)


@dataclass(frozen=True, eq=False)
class Input:
    """`members` are the arrays that share this one's memory, if it stands for several."""

    param: Value
    argument: Source
    label: Label
    members: tuple[Source, ...] = ()
    is_captured_number: bool = False


def _converted(given: Source) -> Source:
    return given.then("{0} if type({0}) is ndarray else {1}({0})", as_input)


class Inputs:
    """With `is_saving`, whatever is not a port is a constant."""

    def __init__(self, trace: PythonTrace, reading: Reading, pins: ShapePins, *, is_saving: bool) -> None:
        self._trace, self._reading, self._pins, self.is_saving = trace, reading, pins, is_saving
        self.all: list[Input] = []
        self.arrays: dict[Storage, Input] = {}
        self.givens: dict[int, tuple[Tracer, Source]] = {}  # The stand-ins for the caller's very arrays.
        self._shared: dict[tuple[Source, ...], Storage] = {}

    def _parameter(self, argument: Source, label: Label, type: TensorType, members: tuple[Source, ...] = ()) -> Input:
        is_number = label.port is None and isinstance(self._reading.value(argument), int | float) and not label.is_own
        self.all.append(Input(self._trace.builder.parameter(label.name, type), argument, label, members, is_number))
        return self.all[-1]

    def _size(self, argument: Source, name: str, label: Label | None = None, lower: int | None = None) -> Size:
        param = self._parameter(argument, label or Label(name, is_own=True), TensorType(int64, ())).param
        return self._trace.builder.define_size(param, name, hint=self._reading.value(argument), lower=lower)

    def number(self, given: Source, label: Label) -> Any:
        trace, value = self._trace, self._reading.value(given)
        if self.is_saving and label.port is None:
            return value
        if type(value) is int:
            self._reading.guard(f"the type of {label.name}", "type({0}) is int and {0}.bit_length() < 64", given)
            return TracedInt(trace, self._size(given, label.name, label))
        self._reading.guard(f"the type of {label.name}", "type({0}) is {1}", given, type(value))
        if type(value) is float:
            param = self._parameter(given, label, TensorType(float64, ())).param
            trace.float_arguments[param] = value
            return Tracer(trace, param, is_weak=True)
        argument = given.then("asarray({0})")
        param = self._parameter(argument, label, TensorType(as_dtype(np.asarray(value).dtype), ())).param
        trace.captured_arrays[param] = partial(self.pinned, argument, label)
        return Tracer(trace, param, is_scalar=True, is_weak=type(value) is complex)

    def pinned(self, argument: Source, label: Label) -> Array:
        snapshot = np.array(self._reading.value(argument), order="C")
        self._reading.guard(f"the contents of {label.name}", "{1}(asarray({0}), {2})", argument, same_bits, snapshot)
        snapshot.flags.writeable = False
        return snapshot

    def column(self, argument: Source, label: Label) -> Value:
        """A vector that the reading function makes."""
        array = self._reading.value(argument)
        shape = (self._trace.builder.new_symbol(f"{label.name}.0", len(array)),)
        param = self._parameter(argument, label, TensorType(as_dtype(array.dtype), shape)).param
        self._trace.captured_arrays[param] = partial(self.pinned, argument, label)
        return param

    def array(self, given: Source, label: Label) -> Tracer:
        trace, reading, argument = self._trace, self._reading, _converted(given)
        array = reading.value(argument)
        dtype = as_dtype(array.dtype)
        if type(array) is np.ndarray and (is_constant(array) or (self.is_saving and label.port is None)):
            reading.guard(f"the constant {label.name}", "{0} is {1}", given, reading.value(given))
            value = from_array(array) if is_constant(array) and array.flags.c_contiguous else trace.constant(array)
            reason = "a constant" if is_constant(array) else "not an argument, so a saved program holds a copy of it"
            storage = Storage(trace, value, f"{label.name} is {reason}, and cannot be written", is_callers=True)
            made = Tracer(trace, storage, is_row_major=is_row_major(array))
        else:
            reading.guard(f"the type of {label.name}", "{0} is not None", argument)
            groups = [each[1] for each in trace.lessons if each[0] == "overlap" and argument in each[1]]  # type: ignore[index]
            if groups:
                made = self._overlapping(argument, label, max(groups, key=len))
            else:
                shape = self._pins.shape(label.name, (None,) * array.ndim, array.shape)
                storage = self._storage(self._parameter(argument, label, TensorType(dtype, shape)))
                made = Tracer(trace, storage, is_row_major=is_row_major(array))
                if label.port is None and type(array) is np.ndarray:
                    trace.captured_arrays[storage.contents] = partial(self.pinned, argument, label)
        self.givens[id(made)] = made, given
        return made

    def _storage(self, input: Input) -> Storage:
        layout = layout_of(self._reading.value(input.argument))  # A trace serves only calls with the same layouts.
        storage = Storage(self._trace, input.param, is_callers=True, order=layout)
        self.arrays[storage] = input
        return storage

    def _overlapping(self, argument: Source, label: Label, group: tuple[Source, ...]) -> Tracer:
        """Arrays that share memory, and of which one is written, are views of one parameter."""
        reading, cause = self._reading, f"which memory {label.name} shares"
        listed = ", ".join(f"{{{at}}}" for at in range(1, len(group) + 1))
        alike = source(f"{{0}}({listed})", overlaps.are_alike, *group)
        reading.guard(cause, "{0} is {1}", alike, is_alike := reading.value(alike))
        whole = group[0] if is_alike else source(f"{{0}}({listed})", overlaps.span, *group)
        reading.guard(cause, "{0} is not None", whole)
        if (memory := reading.value(whole)) is None:
            raise ArgumentError(
                f"{label.name} shares memory with an array of another dtype or device, and one is written"
            )
        if group not in self._shared:
            shape = tuple(self._trace.builder.new_symbol(f"{label.name}.{at}", n) for at, n in enumerate(memory.shape))
            type = TensorType(as_dtype(memory.dtype), shape)
            self._shared[group] = self._storage(self._parameter(whole, Label(label.name), type, group))
        self._pins.shape(label.name, (None,) * (array := reading.value(argument)).ndim, array.shape)
        if is_alike:
            return Tracer(self._trace, self._shared[group], is_row_major=is_row_major(array))
        placing = argument.then("{2}({0}, {1})", whole, overlaps.placing)
        reading.guard(
            cause, "{0}.ndim == {1} and {0}.flags.c_contiguous is {2}", argument, array.ndim, array.flags.c_contiguous
        )
        names = ["start", *(f"{word}{axis}" for word in ("size", "step") for axis in range(array.ndim))]
        start, *rest = (
            self._size(placing.then("{0}[{1}]", at), f"{label.name}.{name}", lower=None if "step" in name else 0)
            for at, name in enumerate(names)
        )
        lens = partial(_strided, start, rest[: array.ndim], rest[array.ndim :])
        return Tracer(self._trace, self._shared[group], lens=lens, is_row_major=array.flags.c_contiguous)

    def require_overwritable(self, written: Sequence[Storage], reused: Sequence[Storage]) -> None:
        """Guards that the program can write these arrays as its own. Where they overlap, the trace starts again."""
        if self.is_saving or not (targets := [*written, *reused]):
            return
        inputs = [self.arrays[each] for each in (*targets, *(each for each in self.arrays if each not in targets))]
        arrays = [self._reading.value(each.argument) for each in inputs]
        for position in range(len(written)):
            if sharing := overlapping(arrays, position):
                found = (inputs[at].members or (inputs[at].argument,) for at in sorted({position, *sharing}))
                group = tuple(member for members in found for member in members)
                if type(arrays[position]) is np.ndarray and ("overlap", group) not in self._trace.lessons:
                    raise Reconsider(("overlap", group))
        check_donations(arrays, range(len(targets)), [each.label.name for each in inputs])
        listed = "".join(f"{{{at}}}, " for at in range(2, len(inputs) + 2))
        arguments = (each.argument for each in inputs)
        self._reading.guard(
            "which arrays share memory", f"{{0}}({{1}}, {listed})", can_overwrite, len(targets), *arguments
        )

    def is_on_host(self, storage: Storage) -> bool:
        """Whether NumPy can make views of it."""
        input = self.arrays[storage]
        is_plain = type(self._reading.value(input.argument)) in (np.ndarray, ArrayOutline)
        self._reading.guard(
            f"the device of {input.label.name}", "(type({0}) is ndarray) is {1}", input.argument, is_plain
        )
        return is_plain


def _strided(start: Size, shape: Sequence[Size], steps: Sequence[Size], memory: Value) -> Value:
    index = full(shape, from_size(start), int64)
    for axis, step in enumerate(steps):
        index += positions(shape, axis, 0, step)
    return gather(memory, index)

"""`IOBinding`: inputs that are read where they lie, and outputs that are written where the caller wants them."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from tensorweld.backends.arrays.borrowing import holder_of
from tensorweld.backends.arrays.device_array import DeviceArray
from tensorweld.backends.arrays.dlpack import LEGACY_STREAM
from tensorweld.backends.protocol import Caller, DeviceMemory, called_by
from tensorweld.ir.graph.signature import is_row_major
from tensorweld.onnx.parts import Wanted, buffer_name
from tensorweld.onnx.providers import device_for
from tensorweld.onnx.values import OrtValue, address_of, array_at, dtype_named, moved, write
from tensorweld.runtime.arguments import can_overwrite
from tensorweld.runtime.models.ports import Port
from tensorweld.support.errors import ArgumentError


class IOBinding:
    def __init__(self, session: Any) -> None:
        self.session = session
        self._inputs: dict[str, Any] = {}
        self._outputs: dict[str, Any] = {}  # A buffer, or the name of the device on which to make one.
        self._results: dict[str, Any] = {}

    def bind_cpu_input(self, name: str, arr_on_cpu: Any) -> None:
        self._inputs[name] = arr_on_cpu

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self._inputs[name] = ortvalue.contents

    def bind_input(
        self, name: str, device_type: str, device_id: int, element_type: Any, shape: Sequence[int], buffer_ptr: int
    ) -> None:
        self._inputs[name] = array_at(buffer_ptr, device_for(device_type, device_id), dtype_named(element_type), shape)

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self._outputs[name] = self._results[name] = ortvalue.contents

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        device = device_for(device_type, device_id)
        if buffer_ptr is None:
            self._outputs[name], self._results[name] = device, None
        elif element_type is None or shape is None:
            raise ArgumentError("expected an element_type and a shape together with a buffer_ptr")
        else:
            self._outputs[name] = self._results[name] = array_at(buffer_ptr, device, dtype_named(element_type), shape)

    def clear_binding_inputs(self) -> None:
        self._inputs = {}

    def clear_binding_outputs(self) -> None:
        self._outputs, self._results = {}, {}

    def get_outputs(self) -> list[OrtValue]:
        """In the order in which they were bound."""
        return list(map(OrtValue, self._results.values()))

    def copy_outputs_to_cpu(self) -> list[Any]:
        return [np.array(it) if isinstance(it, np.ndarray | DeviceArray) else it for it in self._results.values()]

    def synchronize_inputs(self) -> None:
        """Waits for whatever writes the inputs, on any stream."""
        for memory in {each._device for each in self._inputs.values() if isinstance(each, DeviceArray)}:
            with memory:
                memory.follow(None)

    def synchronize_outputs(self) -> None:
        for each in self._results.values():
            if isinstance(each, DeviceArray):
                each.synchronize()

    def run(
        self,
        inputs: Sequence[Port],
        memory: DeviceMemory | None,
        run: Callable[[tuple[Wanted, ...], Mapping[str, Any]], list[Any]],
    ) -> None:
        """`inputs` are those that outputs may overwrite. If there are none, every buffer is filled by a copy."""
        if not self._outputs:
            raise ArgumentError("expected at least one bound output")
        feed = dict(self._inputs)
        request = self._in_place(inputs, memory, feed) if inputs else None
        places = self._outputs.values()
        stays = inputs and any(each != "cpu" if isinstance(each, str) else holder_of(each) for each in places)
        with called_by(Caller(memory.allocate, LEGACY_STREAM) if memory and stays else None):
            results = run(request or tuple(map(Wanted, self._outputs)), feed if request else self._inputs)
        for (name, place), result in zip(self._outputs.items(), results):
            if isinstance(place, str):
                self._results[name] = moved(result, place)
            elif not isinstance(result, type(place)) or address_of(result) != address_of(place):
                write(place, result)

    def _in_place(
        self, inputs: Sequence[Port], memory: DeviceMemory | None, feed: dict[str, Any]
    ) -> tuple[Wanted, ...] | None:
        """Adds the buffers to the feed. None if they overlap in any way but that one is exactly an input."""

        def place_of(array: Any) -> Any:
            is_dense = (
                isinstance(array, np.ndarray | DeviceArray) and holder_of(array) is memory and is_row_major(array)
            )
            return (address_of(array), array.dtype, array.shape) if is_dense else None

        owners = {place: it.name for it in inputs if (place := place_of(feed.get(it.name))) and 0 not in place[2]}
        request = []
        for name, buffer in self._outputs.items():
            if (place := place_of(buffer)) is None:
                request.append(Wanted(name))
            elif place in owners:
                request.append(Wanted(name, owners.pop(place)))
            else:
                request.append(Wanted(name, buffer_name(name), buffer.dtype, buffer.ndim))
                feed[buffer_name(name)] = buffer
        written = {each.buffer: feed[each.buffer] for each in request if each.buffer}
        others = (item for name, item in feed.items() if name not in written)
        return tuple(request) if can_overwrite(len(written), *written.values(), *others) else None

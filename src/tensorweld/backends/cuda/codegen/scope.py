"""How expressions reach memory on a GPU: by aligned vectors where the schedule allows, and else lane by lane."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from tensorweld.backends.cuda.codegen import intrinsics
from tensorweld.backends.cuda.operations import RANDOM, VECTOR_BYTES, Atomic
from tensorweld.backends.llvm.builder import F32, I32, Function, Reg, Type, interleaved, packed
from tensorweld.backends.llvm.evaluator import Evaluator
from tensorweld.backends.llvm.scalar_functions import memory_type, random_words, register_type, scattered_words
from tensorweld.ir.kernel.scalar import Apply, Buffer, Load, RandomWord
from tensorweld.ir.shapes.symbolic import Size

ERRORS = "errors"  # The key of the error record among a scope's values.
# The hardware's float32 addition flushes subnormal numbers, which terms above this neither make nor notice.
_SMALLEST_NATIVE_TERM = 2.0**-100


class Scope(Evaluator):
    """A thread past the end of a loop repeats its last element, and is not `active`: it must leave no trace."""

    def __init__(self, fn: Function, values: dict[Any, Reg], aligned: frozenset[tuple[Buffer, Size]]) -> None:
        super().__init__(fn, values)
        self.active: Reg | None = None
        self._aligned = aligned
        self.on_bad_index: Callable[..., None] = partial(intrinsics.report, values[ERRORS])

    def _report(self, site: Reg, index: Reg, extent: Reg) -> None:
        with self.fn.only_if(self.active):
            self.on_bad_index(site, index, extent)

    def _random_word(self, word: RandomWord) -> Reg:
        fn, lanes = self.fn, self.lanes
        key, stream = [self.value(each) for each in word.key], fn.const(word.stream, I32)
        is_aligned = lanes and lanes.count >= 4 and (RANDOM, word.position) in self._aligned
        if not lanes or not is_aligned or lanes.stride(word.position) != 1 or max(each.lanes for each in key) > 1:
            return scattered_words(key, stream, self.index(word.position))
        blocks = ((self.first_index(word.position) >> 2) + number for number in range(lanes.count // 4))
        return packed([each for block in blocks for each in random_words(key, stream, block)])

    def _vector_address(self, buffer: Buffer, offset: Size, fields: int) -> Reg | None:
        """Where the lanes' records of `fields` elements start, if they can move as one."""
        lanes = self.lanes
        if not lanes or lanes.mask is not None or (buffer, offset) not in self._aligned:
            return None
        if lanes.stride(offset) != fields:
            return None
        return self.address(buffer, offset)

    def address(self, buffer: Buffer, offset: Size) -> Reg:
        """In the first lane."""
        return self.values[buffer].offset(self.first_index(offset), memory_type(buffer.dtype))

    def _lane_addresses(self, buffer: Buffer, offset: Size) -> list[Reg]:
        index = self.index(offset)
        return [self.values[buffer].offset(index.lane(at), memory_type(buffer.dtype)) for at in range(index.lanes)]

    def _load(self, load: Load) -> Reg:
        fn, element, lanes = self.fn, memory_type(load.dtype), self.lanes
        if not lanes or not lanes.moves(load.offset):
            return fn.load(element, self._lane_addresses(load.buffer, load.offset)[0])
        first = lanes.records.get(load, load)
        fields = 2 if load in lanes.records else 1
        if (address := self._vector_address(load.buffer, first.offset, fields)) is not None:
            vector = element.vector(lanes.count * fields)
            whole = fn.load(vector, address, alignment=min(vector.bytes, VECTOR_BYTES))
            return whole if fields == 1 else whole.shuffle(range(load is not first, vector.lanes, fields))
        loads = [partial(fn.load, element, address) for address in self._lane_addresses(load.buffer, load.offset)]
        if lanes.mask is None:
            return packed([each() for each in loads])
        absent = partial(fn.const, 0, element)
        return packed([fn.choose(lanes.mask.lane(at), element, each, absent) for at, each in enumerate(loads)])

    def store(self, buffer: Buffer, offset: Size, fields: Sequence[Reg]) -> None:
        """Stores field `k` at `offset + k`."""
        count = self.lanes.count if self.lanes else 1
        values = [each.to(memory_type(buffer.dtype)).splat(count) for each in fields]
        if (address := self._vector_address(buffer, offset, len(values))) is not None:
            whole = values[0] if len(values) == 1 else interleaved(values)
            with self.fn.only_if(self.active):
                self.fn.store(whole, address, alignment=min(whole.type.bytes, VECTOR_BYTES))
        else:
            addresses = self._lane_addresses(buffer, offset)
            with self.fn.only_if(self.active):
                for lane, first in enumerate(addresses):
                    for field, value in enumerate(values):
                        self.fn.store(value.lane(lane), first.offset(field, value.type.element))
        self.forget([buffer])

    def update(self, atomic: Atomic) -> None:
        """For one lane, in a thread that is active."""
        fn, place, value = self.fn, Load(atomic.buffer, atomic.offset), atomic.value
        (address,), type = self._lane_addresses(atomic.buffer, atomic.offset), memory_type(place.dtype)

        def updated(old: Reg) -> Reg:
            return self.child({place: old.to(register_type(place.dtype))}).value(value).to(type)

        self.forget([atomic.buffer])
        self.hoist([value], frozenset([atomic.buffer]))
        retry = partial(intrinsics.atomic_update, address, type, updated)
        is_simple = isinstance(value, Apply) and value.arguments[0] is place
        operation = _native_operation(value.function, type) if isinstance(value, Apply) and is_simple else None
        if operation is None or not isinstance(value, Apply):
            retry()
            return
        term = self.value(value.arguments[1])
        native = partial(intrinsics.atomic, operation, address, term)
        if type == F32:
            fn.either(abs(term) < _SMALLEST_NATIVE_TERM, retry, native)
        else:
            native()


def _native_operation(function: str, type: Type) -> Any:
    names = {
        "float": {"add": "fadd"},
        "int": {"add": "add", "maximum": "max", "minimum": "min"},
        "uint": {"add": "add", "maximum": "umax", "minimum": "umin"},
    }
    return names[type.kind].get(function) if type.bits >= 32 else None

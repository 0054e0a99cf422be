"""How expressions reach memory on a CPU: each access is uniform, contiguous, strided or gathered."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tensorweld.backends.cpu.codegen.random import consecutive_words
from tensorweld.backends.cpu.runtime import abi
from tensorweld.backends.cpu.target import Target
from tensorweld.backends.llvm.builder import I32, I64, Function, Reg, interleaved, joined
from tensorweld.backends.llvm.evaluator import Evaluator, Lanes
from tensorweld.backends.llvm.scalar_functions import memory_type, scattered_words
from tensorweld.ir.kernel.loops import Address
from tensorweld.ir.kernel.scalar import Buffer, Expr, Load, RandomWord
from tensorweld.ir.shapes.symbolic import Size

CONTEXT = "context"  # The key of the run's context among a scope's values.
MOST_SHUFFLED_STRIDE = 8  # Beyond this, whole vectors hold too few wanted elements to be worth loading.


class Scope(Evaluator):
    def __init__(self, fn: Function, target: Target, values: dict[Any, Reg], lanes: Lanes | None = None) -> None:
        super().__init__(fn, values, lanes)
        self.target = target

    def _report(self, site: Reg, index: Reg, extent: Reg) -> None:
        abi.report(self.values[CONTEXT], abi.Status.CHECK_FAILED, site, index, extent)

    def _random_word(self, word: RandomWord) -> Reg:
        key, stream = [self.value(each) for each in word.key], self.fn.const(word.stream, I32)
        lanes = self.lanes
        if lanes and lanes.stride(word.position) == 1 and key[0].lanes == key[1].lanes == 1:
            return consecutive_words(key, stream, self.first_index(word.position), lanes.count)
        return scattered_words(key, stream, self.index(word.position))

    # Memory

    def _access(self, buffer: Buffer, offset: Size) -> tuple[Reg, int | None]:
        """The first lane's address and a small stride, or every lane's address and None."""
        base, element, lanes = self.values[buffer], memory_type(buffer.dtype), self.lanes
        if lanes is None:
            return base.offset(self.first_index(offset), element), 0
        if buffer in lanes.moving:  # Scratch that each lane has its own copy of, side by side.
            first = self.index(offset) * lanes.count
            if first.lanes == 1:
                return base.offset(first, element), 1
            return base.offset(first + self.fn.vector(range(lanes.count), I64), element), None
        stride = lanes.stride(offset)
        if isinstance(stride, int) and -1 <= stride <= (MOST_SHUFFLED_STRIDE if lanes.mask is None else 1):
            return base.offset(self.first_index(offset), element), stride
        return base.offset(self.index(offset), element), None

    def _load(self, load: Load) -> Reg:
        fn, element = self.fn, memory_type(load.dtype)
        address, stride = self._access(load.buffer, load.offset)
        if self.lanes is None or stride == 0:
            return fn.load(element, address)
        count, mask = self.lanes.count, self.lanes.mask
        vector = element.vector(count)
        if stride is None or stride == 1:
            return fn.load(vector, address, mask)
        if stride == -1:
            return _reversed(
                fn.load(vector, address.offset(1 - count, element), None if mask is None else _reversed(mask))
            )
        if (first := self.lanes.records.get(load)) is not None:
            skipped = load.offset - first.offset
            assert isinstance(skipped, int)
            if (key := ("records", first)) not in self.values:
                self.values[key] = fn.load(element.vector(count * stride), address.offset(-skipped, element))
            return self.values[key].shuffle(range(skipped, count * stride, stride))
        # The last vector overlaps the one before it, so that nothing past the last element is read.
        last = (count - 1) * (stride - 1)
        starts = [*range(0, last, count), last]
        pieces = joined([fn.load(vector, address.offset(start, element)) for start in starts])
        wanted = (lane * stride for lane in range(count))
        return pieces.shuffle([at if at < last else at - last + count * (len(starts) - 1) for at in wanted])

    def store(self, buffer: Buffer, offset: Size, value: Reg) -> None:
        fn, element = self.fn, memory_type(buffer.dtype)
        address, stride = self._access(buffer, offset)
        value = value.to(element)
        if self.lanes is None or (stride == 0 and value.lanes == 1):
            fn.store(value, address)
        elif stride == 1 and self.lanes.mask is not None:
            # A masked store is slow on some processors, and most vectors of a tail are whole.
            vector, mask = value.splat(self.lanes.count), self.lanes.mask
            fn.either((~mask).any(), lambda: fn.store(vector, address, mask), lambda: fn.store(vector, address))
        else:
            addresses = address if stride in (1, None) else address.offset(self._steps(stride or 0), element)
            fn.store(value.splat(self.lanes.count), addresses, self.lanes.mask)
        self.forget([buffer])

    def store_neighbours(self, buffer: Buffer, offset: Size, values: Sequence[Reg]) -> None:
        """Stores value `k` at `offset + k`, where the offset's stride is their count and no lane is masked."""
        assert self.lanes is not None
        element = memory_type(buffer.dtype)
        address = self.values[buffer].offset(self.first_index(offset), element)
        self.fn.store(interleaved([value.to(element).splat(self.lanes.count) for value in values]), address)
        self.forget([buffer])

    def argument(self, argument: Address | Expr) -> Reg:
        """What a library's function is passed."""
        return (
            self._access(argument.buffer, argument.offset)[0] if isinstance(argument, Address) else self.value(argument)
        )

    def _steps(self, stride: int) -> Reg:
        assert self.lanes is not None
        return self.fn.vector([lane * stride for lane in range(self.lanes.count)], I64)


def _reversed(vector: Reg) -> Reg:
    return vector.shuffle(range(vector.lanes - 1, -1, -1))

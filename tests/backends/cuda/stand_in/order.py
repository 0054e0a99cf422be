"""Streams that finish as late as they may, and memory that knows whether each use is ordered after the last.

A *clock* says how many of each stream's operations are sure to have finished. Nothing runs until the host waits for
it. Uses are judged as they are queued, block by block, so a race is found whichever way it would have gone.
"""

from bisect import bisect_right, insort
from dataclasses import dataclass, field

import numpy as np

ALIGNMENT, POISON, GUARD = 256, 0xFF, 0x5A


def joined(*clocks):
    return {stream: max(each.get(stream, 0) for each in clocks) for clock in clocks for stream in clock}


@dataclass(eq=False)
class Stream:
    gpu: int
    clock: dict = field(default_factory=dict)
    captured: list | None = None  # The operations so far, during a capture.
    is_spoilt: bool = False


@dataclass(eq=False)
class Operation:
    name: str
    stream: Stream
    clock: dict
    action: object

    def precedes(self, clock):
        return self.clock[self.stream] <= clock.get(self.stream, 0)


class Block:
    def __init__(self, gpu, size, memory=None):
        if memory is None:
            whole = np.full(size + 2 * ALIGNMENT, GUARD, np.uint8)
            start = -whole.ctypes.data % ALIGNMENT
            memory, self.guard = whole[start : start + size], whole[start + size :]
            memory[:] = POISON
        else:
            self.guard = np.empty(0, np.uint8)
        self.gpu, self.size, self.memory, self.address = gpu, size, memory, memory.ctypes.data
        self.writer, self.readers, self.is_free = None, {}, False


class Order:
    def __init__(self):
        self.violations, self.streams, self.blocks = [], [], []
        self.seen = {}  # The host's clock.
        self.waits = 0
        self._pending = []

    def require(self, condition, message):
        """The message is kept, since an exception in a finaliser is lost."""
        if not condition:
            self.violations.append(message)
            raise AssertionError(message)

    def new_stream(self, gpu):
        self.streams.append(stream := Stream(gpu))
        return stream

    def add(self, block):
        insort(self.blocks, block, key=lambda each: each.address)
        return block

    def block_at(self, address, size, gpu, name):
        block = (
            self.blocks[bisect_right(self.blocks, address, key=lambda each: each.address) - 1] if self.blocks else None
        )
        is_inside = block and block.address <= address <= address + size <= block.address + block.size
        self.require(is_inside, f"{name} reaches outside every block")
        self.require(not block.is_free, f"{name} uses a block that has been freed")
        self.require(block.gpu == gpu, f"{name} on GPU {gpu} uses memory of GPU {block.gpu}")
        return block

    def queue(self, name, stream, action=lambda: None, reads=(), writes=()):
        """`reads` and `writes` are pairs of an address and a size."""
        if stream.captured is not None:
            return stream.captured.append((name, action, reads, writes))
        stream.clock = joined(stream.clock, self.seen, {stream: stream.clock.get(stream, 0) + 1})
        operation = Operation(name, stream, stream.clock, action)
        for is_write, spans in enumerate((reads, writes)):
            for block in (self.block_at(*span, stream.gpu, name) for span in spans):
                for earlier in filter(None, [block.writer, *(block.readers.values() if is_write else ())]):
                    self.require(earlier.precedes(stream.clock), f"{name} is not ordered after {earlier.name}")
                if is_write:
                    block.writer, block.readers = operation, {}
                else:
                    block.readers[stream] = operation
        return self._pending.append(operation)

    def is_finished(self, clock):
        return not any(each.precedes(clock) for each in self._pending)

    def finish(self, clock):
        self.waits += 1
        self.seen = joined(self.seen, clock)
        for operation in [each for each in self._pending if each.precedes(clock)]:
            self._pending.remove(operation)
            operation.action()

    def finish_everything(self):
        self.finish(joined(*(each.clock for each in self.streams)))
        self.require(all((each.guard == GUARD).all() for each in self.blocks), "a block was written past its end")

"""The threads that share a row, and how they exchange values. All of them must reach each exchange."""

from __future__ import annotations

from dataclasses import dataclass

from tensorweld.backends.cuda.codegen import intrinsics
from tensorweld.backends.cuda.operations import WARP
from tensorweld.backends.llvm.builder import I64, U8, U32, Function, Reg, Variable
from tensorweld.backends.llvm.scalar_functions import apply


@dataclass(frozen=True)
class Team:
    """`size` threads, `spacing` apart in their block. This thread is number `rank` among them."""

    fn: Function
    size: int
    spacing: int
    thread: Reg

    @classmethod
    def alone(cls, fn: Function) -> Team:
        return cls(fn, 1, 1, fn.const(0, U32))

    @property
    def rank(self) -> Reg:
        return (self.thread // self.spacing % self.size).to(I64) if self.size > 1 else self.fn.const(0, I64)

    @property
    def _fits_a_warp(self) -> bool:
        return self.size <= WARP and self.spacing == 1

    @property
    def _members(self) -> Reg:
        """The team's lanes in this thread's warp."""
        if self.size >= WARP:
            return self.fn.const(-1, U32)
        return self.fn.const((1 << self.size) - 1, U32) << (self.thread & (WARP - self.size))

    def barrier(self) -> None:
        if not self._fits_a_warp:
            intrinsics.block_barrier(self.fn)
        elif self.size > 1:
            intrinsics.warp_barrier(self._members)

    def _butterfly(self, combiner: str, value: Reg, width: int) -> Reg:
        while (width := width // 2) > 0:
            value = apply(combiner, value, intrinsics.shuffle("bfly", value, width, self._members, WARP))
        return value

    def combine(self, combiner: str, value: Reg) -> Reg:
        """Gives every thread the combination of all their values."""
        if self._fits_a_warp:
            return self._butterfly(combiner, value, self.size)
        fn, room = self.fn, intrinsics.shared_memory(self.fn)
        stored = U8.vector(value.lanes) if value.type.kind == "bool" else value.type

        def slot(number: Reg) -> Reg:
            return room.offset(number.to(I64), stored)

        def read(number: Reg) -> Reg:
            return fn.load(stored, slot(number), alignment=min(stored.bytes, 16)).to(value.type.element)

        self.barrier()  # The last exchange may still be being read.
        if self.spacing == 1 and value.lanes == 1:  # A shuffle moves no vectors.
            warps = self.size // WARP
            value = self._butterfly(combiner, value, WARP)
            with fn.when((self.thread % WARP).eq(0)):
                fn.store(value.to(stored.element), slot(self.thread // WARP))
            self.barrier()
            return self._butterfly(combiner, read(self.thread % warps), warps)
        fn.store(value.to(stored.element), slot(self.thread), alignment=min(stored.bytes, 16))
        self.barrier()
        first = (self.thread % self.spacing).to(I64)
        total = Variable(read(first))
        with fn.loop(self.spacing, self.size * self.spacing, self.spacing) as other:
            total.set(apply(combiner, total.get(), read(first + other)))
        return total.get()

    def scan(self, combiner: str, value: Reg, identity: Reg) -> tuple[Reg, Reg]:
        """The combination of the values of the threads before this one, and that of all. For part of a warp."""
        assert self._fits_a_warp
        members, rank = self._members, self.rank
        distance = 1
        while distance < self.size:
            earlier = intrinsics.shuffle("up", value, distance, members, self.size)
            value = self.fn.select(rank >= distance, apply(combiner, earlier, value), value)
            distance *= 2
        before = self.fn.select(rank > 0, intrinsics.shuffle("up", value, 1, members, self.size), identity)
        return before, intrinsics.shuffle("idx", value, self.size - 1, members, self.size)

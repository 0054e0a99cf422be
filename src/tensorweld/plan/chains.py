"""Joins the kernels around a batch of tiny matrices into one, which takes each matrix through all of them.

An op such as `lu` has loops of its own, so fusion stores its operands and results. If the matrices are tiny, its kernel
is straight code for each one. So is any other kernel that treats the batch's items apart, once its short loops are
spelled out. Those are written one after another, and what only they read stays in locals.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

from tensorweld.fusion.axes import substituted
from tensorweld.fusion.finishing import Draft, finish
from tensorweld.ir.dtypes import Category, is_a
from tensorweld.ir.graph.nodes import Value
from tensorweld.ir.kernel.loops import (
    Assign,
    Body,
    Contraction,
    Loop,
    Order,
    Statement,
    Store,
    accesses,
    defined_in,
    expressions,
    extent,
)
from tensorweld.ir.kernel.scalar import Buffer, Load, Local, SizeValue, Substitution
from tensorweld.ir.lowering import Names
from tensorweld.ir.shapes.hints import Hints, Sizes
from tensorweld.ir.shapes.symbolic import Size, Symbol, exact_quotient, free, substitute
from tensorweld.ops.linalg.kernels import STANDING_IN_FOR_LAPACK
from tensorweld.ops.linalg.matrices import matrix_count
from tensorweld.ops.linalg.scalars import is_tiny
from tensorweld.plan.memory import touched_by
from tensorweld.plan.nests.unrolling import unrolled
from tensorweld.plan.ordering import is_seen, symbols_of
from tensorweld.plan.steps import Check, Launch, ReadSize, Step, Storage

_MOST_STATEMENTS = 1200  # Bounds the time that one kernel takes to compile.


def _batch_of(step: Step) -> Size | None:
    """How many tiny matrices the step factorises or solves."""
    for node in step.nodes if type(step) is Launch else ():
        if node.op.lower in STANDING_IN_FOR_LAPACK and is_tiny(node.operands[0].shape[-2:]):
            return matrix_count(node.operands[0])
    return None


def join_chains(steps: list[Step], kept: Collection[Storage], harmless: Collection[Step], hints: Hints) -> list[Step]:
    """Something else needs what is `kept`. A kernel may run ahead of the `harmless` checks, which guard no memory."""
    for count in dict.fromkeys(each for each in map(_batch_of, steps) if each not in (None, 0, 1)):
        assert count is not None
        position, pinned = 0, hints.pinned
        while position < len(steps):
            chain = _Chain(substitute(count, pinned), pinned)
            chain.gather(steps[position:], harmless)
            if len(chain.members) > 1 and count in map(_batch_of, chain.members):
                steps = [each for each in steps if each not in chain.members]
                needed = {storage for each in steps for side in touched_by(each) for storage in side}
                steps.insert(position, chain.launch({*kept, *needed}))
            position += 1
    return steps


@dataclass
class _Chain:
    count: Size
    pinned: Sizes
    members: list[Launch] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._names = Names("c")
        self._item = self._names.axis(self.count)
        self._buffers: dict[Storage, Buffer] = {}
        self._values: dict[Storage, Value] = {}
        self._statements: Body = ()
        self._held: dict[Load, Local] = {}  # What has been stored at each place.
        self._read: set[Buffer] = set()

    def gather(self, steps: Sequence[Step], harmless: Collection[Step]) -> None:
        """Takes the first step, and those after it that can run right then."""
        read: set[Storage] = set()
        changed: set[Any] = set()  # By the steps that are passed over: storages and symbols.
        for step in steps:
            reads, writes = touched_by(step)
            can_move = changed.isdisjoint((*reads, *writes, *symbols_of(step))) and read.isdisjoint(writes)
            if type(step) is Launch and can_move and self._admit(step):
                continue
            if not self.members or not (isinstance(step, Launch | ReadSize) or step in harmless):
                return
            read.update(reads)
            changed.update(writes, [step.symbol] if isinstance(step, ReadSize) else ())
            changed.update(symbols_of(step) if isinstance(step, Check) else ())

    def _admit(self, launch: Launch) -> bool:
        if is_seen(launch) or launch.fragile or (body := self._for_one_item(launch)) is None:
            return False
        widths = {self._buffers[each]: self._width(each) for each in launch.storages}
        held, read, statements = dict(self._held), set(self._read), list(self._statements)
        for statement in body:
            assert isinstance(statement, Assign | Store)
            value = Substitution(held)(statement.value)
            read.update(each.buffer for each in accesses(value))
            if isinstance(statement, Assign):
                statements.append(Assign(statement.local, value))
                continue
            place = Load(statement.buffer, statement.offset)
            if place.buffer in widths and not self._is_the_items(place.offset, widths[place.buffer]):
                return False
            held[place] = self._names.local(place.dtype)
            statements.append(Assign(held[place], value))
        if len(statements) > _MOST_STATEMENTS or not read.isdisjoint(place.buffer for place in held):
            return False
        self._held, self._read, self._statements = held, read, tuple(statements)
        self.members.append(launch)
        return True

    def _width(self, storage: Storage) -> Size | None:
        parts = 1 + is_a(storage.type.dtype, Category.COMPLEX)
        return exact_quotient(substitute(storage.type.element_count * parts, self.pinned), self.count)

    def _is_the_items(self, offset: Size, width: Size | None) -> bool:
        return isinstance(width, int) and isinstance(rest := offset - width * self._item, int) and 0 <= rest < width

    def _for_one_item(self, launch: Launch) -> Body | None:
        """The kernel as straight code, in which each local is assigned once."""
        kernel, known = launch.kernel, dict[Any, Any](zip(launch.kernel.sizes, Substitution(self.pinned)(launch.sizes)))
        loops = [each.as_reduction() if isinstance(each, Contraction) else each for each in kernel.body]
        if not all(isinstance(each, Loop) and each.order is Order.PARALLEL for each in loops):
            return None
        numbers = free(*(each.size for each in expressions(kernel.body) if isinstance(each, SizeValue)))
        if not all(isinstance(known[each], int | Symbol) for each in kernel.sizes if each in numbers):
            return None  # Only the plan checks such a size for overflow.
        for buffer, storage, value in zip(kernel.buffers, launch.storages, launch.values):
            known[buffer] = self._buffers.setdefault(storage, self._names.buffer(buffer.dtype))
            self._values.setdefault(storage, value)
        known |= {buffer: self._names.buffer(buffer.dtype) for buffer, _ in kernel.scratch}
        for axis in (each for each in defined_in(kernel.body) if isinstance(each, Symbol)):
            known[axis] = self._names.axis(substitute(extent(axis), known))
        parts = [self._part_of(each) for each in substituted(tuple(loops), known)]  # type: ignore[arg-type]
        body = unrolled(tuple(each for each in parts if each is not None))
        is_straight = None not in parts and all(isinstance(each, Assign | Store) for each in body)
        return self._assigned_once(body) if is_straight else None

    def _part_of(self, loop: Loop) -> Loop | None:
        """The iterations that belong to one item."""
        first, *rest = loop.axes or (self._names.axis(1),)
        if not isinstance(width := exact_quotient(extent(first), self.count), int):
            return None
        within = self._names.axis(width)
        body = substituted(loop.body, {first: self._item * width + within})
        return Loop(Order.PARALLEL, (within, *rest), body)

    def _assigned_once(self, body: Body) -> Body:
        latest: dict[Local, Local] = {}
        result: list[Statement] = []
        for statement in body:
            if isinstance(statement, Assign):
                value = Substitution(latest)(statement.value)
                latest[statement.local] = self._names.local(value.dtype)
                result.append(Assign(latest[statement.local], value))
            else:
                result.append(substituted(statement, latest))
        return tuple(result)

    def launch(self, needed: Collection[Storage]) -> Launch:
        storages = {buffer: storage for storage, buffer in self._buffers.items()}
        stores = [
            Store(at.buffer, at.offset, local) for at, local in self._held.items() if storages.get(at.buffer) in needed
        ]
        loop = Loop(Order.PARALLEL, (self._item,), (*self._statements, *stores))
        kernel, buffers, sizes = finish(Draft((loop,), tuple(storages), (), ()), self._names)
        used = tuple(map(storages.__getitem__, buffers))
        values = tuple(map(self._values.__getitem__, used))
        nodes = tuple(dict.fromkeys(node for each in self.members for node in each.nodes))
        return Launch(kernel, used, sizes, values, nodes, places=[(each, None) for each in values])

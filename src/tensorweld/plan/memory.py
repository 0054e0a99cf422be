"""Shares memory between values: in place where a kernel allows it, and through an arena where lives differ."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TypeGuard

from tensorweld.ir.kernel.loops import (
    Assign,
    Attention,
    Body,
    CallLibrary,
    Contraction,
    Convolution,
    If,
    Loop,
    Sort,
    Statement,
    Store,
    While,
    accesses,
    extent,
    leaves,
    mentioned_in,
)
from tensorweld.ir.kernel.scalar import Buffer, Expr, Load
from tensorweld.ir.shapes import symbolic
from tensorweld.ir.shapes.hints import Hints
from tensorweld.ir.shapes.symbolic import Size, Symbol, free, substitute
from tensorweld.plan.steps import Allocate, CallHost, Check, Launch, Nested, ReadSize, Slot, Step, Storage

_TYPICAL_SIZE = 128  # For comparing slots when no call has said how large things are.


def touched_by(step: Step) -> tuple[list[Storage], list[Storage]]:
    """What a step only reads, and what it writes."""
    if isinstance(step, Launch | CallHost | Nested):
        return step.accesses()
    return [step.storage] if isinstance(step, ReadSize) else [], []


def storages_of(steps: Iterable[Step]) -> Iterator[Storage]:
    return (storage for step in steps for touched in touched_by(step) for storage in touched)


# In place


def _simple_statements(body: Body, renamed: dict[Symbol, Size]) -> Iterator[tuple[Statement, dict[Symbol, Size]]]:
    """Each statement in order, with a renaming under which sibling loops of equal extents are alike."""
    for statement in body:
        if isinstance(statement, Loop):
            axes = enumerate(statement.axes, len(renamed))
            inner = renamed | {axis: symbolic.loop_variable(f"${at}", extent(axis)) for at, axis in axes}
            yield from _simple_statements(statement.body, inner)
        elif isinstance(statement, Contraction | Attention | Convolution):
            yield from _simple_statements(statement.body, renamed)
        else:
            yield statement, renamed


def _can_overwrite(launch: Launch, source: Buffer, target: Buffer) -> bool:
    """Whether each element of `source` is read only by the iteration that then writes it in `target`."""
    kernel, meanings = launch.kernel, dict(zip(launch.kernel.sizes, launch.sizes))
    for leaf in leaves(kernel.body):
        if isinstance(leaf, If | While | Sort | CallLibrary) or (isinstance(leaf, Loop) and leaf.order.is_sequential):
            return False
        if isinstance(leaf, Contraction | Attention | Convolution) and source in mentioned_in(replace(leaf, body=())):
            return False
    read, written = set[Size](), set[Size]()
    for statement, renamed in _simple_statements(kernel.body, {}):
        loads = [each.offset for each in accesses(statement) if isinstance(each, Load) and each.buffer is source]
        if loads and written:
            return False
        read.update(substitute(offset, meanings | renamed) for offset in loads)
        if isinstance(statement, Store) and statement.buffer is target:
            written.add(substitute(statement.offset, meanings | renamed))
    return source.dtype == target.dtype and read <= written


def take_over(steps: Sequence[Step], old: Storage, new: Storage) -> bool:
    """Puts `new` in the memory of `old`, unless something would then read what has been overwritten."""
    writes = [at for at, step in enumerate(steps) if new in touched_by(step)[1]]
    if len(writes) > 1 and _is_plain_copy(first := steps[writes[0]]) and first.storages == (old, new):
        # The two are equal until the next write, as long as `old` stays as it is.
        is_whole = old.type.byte_count == new.type.byte_count
        if is_whole and not any(old in touched_by(step)[1] for step in steps[writes[0] : writes[1] + 1]):
            del writes[0]
    first_write = writes[0] if writes else len(steps)
    if any(old in touched for step in steps[first_write + 1 :] for touched in touched_by(step)):
        return False
    for launch in steps[first_write : first_write + 1]:
        if isinstance(launch, Nested):
            if old in launch.storages or new in launch.adopted.values():
                return False
            continue
        if not isinstance(launch, Launch):  # The host's results may be views of anything.
            return False
        sources, targets = (
            [buffer for buffer, storage in zip(launch.kernel.buffers, launch.storages) if storage is wanted]
            for wanted in (old, new)
        )
        if not all(_can_overwrite(launch, source, target) for source in sources for target in targets):
            return False
    for step in steps:
        if isinstance(step, Launch | CallHost | Nested):
            step.storages = tuple(old if storage is new else storage for storage in step.storages)
        elif isinstance(step, ReadSize) and step.storage is new:
            step.storage = old
    return True


def _is_plain_copy(step: Step) -> TypeGuard[Launch]:
    if not isinstance(step, Launch) or step.nodes or len(step.storages) != 2:
        return False
    statements = [statement for statement, _ in _simple_statements(step.kernel.body, {})]
    held: dict[Expr, Expr] = {each.local: each.value for each in statements if isinstance(each, Assign)}
    stores = (each for each in statements if isinstance(each, Store))
    return all(held.get(each.value, each.value) is Load(step.kernel.buffers[0], each.offset) for each in stores)


def elide_copies(steps: list[Step], results: list[Storage]) -> list[Step]:
    """Drops the copy that an indexed update starts from, if nothing needs the original afterwards."""
    for step in filter(_is_plain_copy, steps):
        source, target = step.storages
        is_whole = source.type.byte_count == target.type.byte_count
        if is_whole and source.is_temporary and target.param is None and take_over(steps, source, target):
            source.is_result, source.is_apart = target.is_result, target.is_apart
            results[:] = [source if storage is target else storage for storage in results]
    return without_self_copies(steps)


def without_self_copies(steps: list[Step]) -> list[Step]:
    return [step for step in steps if not (_is_plain_copy(step) and step.storages[0] is step.storages[1])]


# The arena


def allocate(steps: Sequence[Step], results: Sequence[Storage], share_memory: bool, hints: Hints) -> list[Step]:
    """Adds the allocations. A stage starts at the first launch, and after each size that is read or checked.

    Stages share no memory, so a model's go on past a check where they can. A function's check may be meant to refuse
    what would not fit in memory.
    """
    lives: dict[Storage, range] = {}
    for position, step in enumerate(steps):
        for storage in storages_of([step]):
            lives[storage] = range(lives[storage].start if storage in lives else position, position + 1)
    tenants: dict[Allocate, list[Storage]] = defaultdict(list)
    placed: set[Storage] = set()
    planned: list[Step] = []
    stage: Allocate | None = None
    is_past_check = False  # Which may be what makes the next sizes valid.
    for step in steps:
        if isinstance(step, ReadSize):
            stage = None
        elif isinstance(step, Check):
            stage, is_past_check = stage if hints.is_served else None, True
        elif isinstance(step, Launch | CallHost | Nested):
            for storage in step.storages:
                if storage in placed or not (storage.is_temporary or storage.is_result):
                    continue
                placed.add(storage)
                if stage is None or (is_past_check and not _is_like_one_of(storage, tenants[stage])):
                    planned.append(stage := Allocate())
                    is_past_check = False
                if storage.is_result or storage.is_apart or not share_memory:
                    stage.separate.append(storage)
                else:
                    tenants[stage].append(storage)
        if isinstance(step, Nested):
            placed.update(step.adopted.values())
            stage = None if step.defines else stage
        planned.append(step)
    for stage, storages in tenants.items():
        stage.slots = _slots(storages, lives, hints)
    # A result that is empty by its very shape has no kernel, but still needs an address.
    unwritten = [storage for storage in results if storage.is_result and storage not in placed]
    return [*planned, Allocate(separate=unwritten)] if unwritten else planned


def _is_like_one_of(storage: Storage, others: Sequence[Storage]) -> bool:
    """Whether its size is only a sum of multiples of theirs and of lengths, and so is valid whenever they are."""
    terms = symbolic.terms(storage.type.byte_count)
    doubtful = {atoms for atoms, _ in terms if len(atoms) > 1 or not all(map(symbolic.is_nonnegative, atoms))}
    for other in reversed(others):
        match symbolic.terms(other.type.byte_count):
            case [(atoms, factor)] if factor > 0:
                doubtful.discard(atoms)
        if not doubtful:
            return all(factor > 0 for _, factor in terms)
    return False


def _slots(storages: Sequence[Storage], lives: Mapping[Storage, range], hints: Hints) -> list[Slot]:
    """The largest go first, each into the smallest slot that is idle for all of its life."""

    def estimate(storage: Storage) -> int:
        size = storage.type.byte_count
        return symbolic.evaluate(size, {each: hints.sizes.get(each, _TYPICAL_SIZE) for each in free(size)})

    slots: list[Slot] = []
    busy: dict[Slot, int] = {}  # A bit for each step.
    for storage in sorted(storages, key=estimate, reverse=True):
        life = (1 << lives[storage].stop) - (1 << lives[storage].start)
        slot = next((each for each in reversed(slots) if not busy[each] & life), None)
        if slot is None:
            slots.append(slot := Slot(0, []))
        busy[slot] = busy.get(slot, 0) | life
        slot.tenants.append(storage)
    for slot in slots:
        slot.byte_count = symbolic.maximum(*dict.fromkeys(each.type.byte_count for each in slot.tenants))
    return slots

"""Keeps scalars and tiny arrays in locals, if the nest only ever reaches them at fixed places."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace

from tensorweld.ir.kernel.loops import (
    Address,
    Assign,
    Body,
    CallLibrary,
    If,
    Loop,
    Statement,
    Store,
    While,
    accesses,
    defined_in,
    leaves,
    transform,
)
from tensorweld.ir.kernel.nests import AskHost, Iterate, Rarely, Reserve, walk
from tensorweld.ir.kernel.scalar import Buffer, Load, Local, Substitution, literal
from tensorweld.ir.lowering import Names
from tensorweld.ir.shapes.symbolic import Size, free
from tensorweld.plan.nests.unrolling import MOST_ELEMENTS


def in_registers(body: Body, counts: Mapping[Buffer, Size], names: Names) -> Body:
    """`counts` has the number of elements of each buffer. Those that the nest does not reserve are its arguments."""
    offsets: dict[Buffer, dict[Size, None]] = defaultdict(dict)
    for access in accesses(body):
        offsets[access.buffer][access.offset] = None
    pinned = {each for it in walk(body) if isinstance(it, Loop | While | CallLibrary) for each in defined_in(it)}
    held = {
        buffer: {Load(buffer, offset): names.local(buffer.dtype) for offset in offsets[buffer]}
        for buffer, count in counts.items()
        if isinstance(count, int) and count <= 2 * MOST_ELEMENTS and buffer not in pinned
        if all(isinstance(each, int) and 0 <= each < count for each in offsets[buffer])
    }
    reserved = {each.buffer for each in walk(body) if isinstance(each, Reserve)}
    arguments = [pair for buffer, own in held.items() if buffer not in reserved for pair in own.items()]
    handed = {each.buffer for each in leaves(body) if isinstance(each, Address)}
    stored = {
        each.buffer
        for each in leaves(body)
        if isinstance(each, Store) or (isinstance(each, Address) and each.is_written)
    }
    return (
        *(Assign(local, place) for place, local in arguments),
        *_Promotion(held, handed, stored, names).body(body),
        *(Store(place.buffer, place.offset, local) for place, local in arguments if place.buffer in stored),
    )


class _Promotion:
    def __init__(
        self, held: Mapping[Buffer, Mapping[Load, Local]], handed: set[Buffer], stored: set[Buffer], names: Names
    ) -> None:
        self._held, self._handed, self._stored, self._names = held, handed, stored, names
        self._locals = Substitution({place: local for own in held.values() for place, local in own.items()})

    def body(self, body: Body) -> Body:
        return tuple(each for statement in body for each in self._statement(statement))

    def _statement(self, statement: Statement) -> Iterator[Statement]:
        match statement:
            case Store(buffer, offset, value) if buffer in self._held:
                yield Assign(self._held[buffer][Load(buffer, offset)], self._locals(value))
            case Reserve(buffer) if buffer in self._held:
                yield from [statement] * (buffer in self._handed)
                yield from (Assign(local, literal(0, buffer.dtype)) for local in self._held[buffer].values())
            case AskHost(record):
                addresses = [each for each in record if isinstance(each, Address) and each.buffer in self._stored]
                places = [(each, *pair) for each in addresses for pair in self._held.get(each.buffer, {}).items()]
                yield from (Store(at.buffer, at.offset, local) for each, at, local in places if not each.is_written)
                yield statement
                yield from (Assign(local, at) for each, at, local in places if each.is_written)
            case If(condition, body, otherwise):
                sides = self.body(body), self.body(otherwise)
                yield from self._with_one_store(type(statement)(self._locals(condition), *sides))
            case Iterate(_, go, body, totals):
                yield replace(statement, go=self._locals(go), body=self.body(body), totals=self._locals(totals))
            case _:
                yield transform(statement, self._locals)

    def _with_one_store(self, branch: If) -> Body:
        """Both sides may end in a store to one place. After the branch it needs no mask, and maybe no jump."""
        match branch:
            case If(_, (*body, Store() as first), (*otherwise, Store() as second)) if not isinstance(branch, Rarely):
                is_same = (first.buffer, first.offset) == (second.buffer, second.offset)
                if is_same and free(first.offset).isdisjoint(defined_in(branch)):
                    local = self._names.local(first.value.dtype)
                    sides = (*body, Assign(local, first.value)), (*otherwise, Assign(local, second.value))
                    return (
                        Assign(local, literal(0, local.dtype)),
                        If(branch.condition, *sides),
                        replace(first, value=local),
                    )
        return (branch,)

"""Decides where a team needs a barrier: between statements whose threads touch each other's places."""

from __future__ import annotations

from collections.abc import Hashable

from tensorweld.backends.cuda.codegen.team import Team
from tensorweld.fusion.axes import is_innermost
from tensorweld.ir.kernel.loops import Loop, Statement, Store, accesses
from tensorweld.ir.kernel.scalar import Buffer, is_direct

# A buffer, whether it is written, and what decides the thread that touches each place, if anything does.
Touch = tuple[Buffer, bool, Hashable | None]


def _touches(statement: Statement) -> set[Touch]:
    """Loops with the same axes give an iteration to the same thread, so equal offsets in them never cross."""
    axes = statement.axes if isinstance(statement, Loop) and is_innermost(statement) else None
    found: set[Touch] = set()
    for access in accesses(statement):
        has_owner = axes is not None and is_direct(access.offset)
        found.add((access.buffer, isinstance(access, Store), (axes, access.offset) if has_owner else None))
    return found


class Hazards:
    def __init__(self, team: Team) -> None:
        self._team = team
        self._pending: set[Touch] = set()

    def before(self, statement: Statement) -> None:
        if self._team.size == 1:
            return
        touches = _touches(statement)
        if any(
            buffer is other and (writes or wrote) and (owner is None or owner != earlier_owner)
            for buffer, writes, owner in touches
            for other, wrote, earlier_owner in self._pending
        ):
            self.settle()
        self._pending |= touches

    def settle(self) -> None:
        self._team.barrier()
        self._pending = set()

"""Loops that swap their arrays, as in `old, new = new, old`.

Two iterations bring each name back to its array. So the loop of the graph does two at a time, and carries no copies.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from tensorweld.frontends.numpy.flow.branching import Flag, as_bool, both, fork, holds
from tensorweld.frontends.numpy.flow.places import Place, Variable, are_identical
from tensorweld.frontends.numpy.flow.python_trace import python_trace
from tensorweld.frontends.numpy.tracer import Tracer
from tensorweld.ir.shapes import symbolic
from tensorweld.ir.shapes.conditions import equal, less
from tensorweld.ir.shapes.symbolic import Size

_LONGEST_ROUND = 3


class Round:
    """`arrangements` has what the places hold at the start of each of its turns."""

    def __init__(self, places: Sequence[Place], arrangements: Sequence[Sequence[Any]]) -> None:
        self._places, self._arrangements = places, arrangements
        # The turn that was next when the loop ended. Each is an object of its own, so that a tag tells them apart.
        self._names = [f"turn {at}" for at in range(len(arrangements))]
        self.turn = Variable("the turn", self._names[0])
        self._count: Size | None = None  # Of the turns, if nothing ends the loop early. That tells the turn too.

    @staticmethod
    def of(ends: Mapping[Place, Any]) -> Round | None:
        """From what the places hold after one iteration."""
        holders = {
            id(place.get()): place for place in ends if type(place.get()) is Tracer and not place.get().is_scalar
        }
        places = [each for each in holders.values() if holders.get(id(ends[each]), each) is not each]
        sources = [holders[id(ends[each])] for each in places]
        if not places or set(sources) != set(places):
            return None
        arrangements = [[each.get() for each in places]]
        while len(arrangements) <= _LONGEST_ROUND:
            following = [arrangements[-1][places.index(each)] for each in sources]
            if are_identical(following, arrangements[0]):
                return Round(places, arrangements)
            arrangements.append(following)
        return None

    def count(self, limit: Size | None) -> Size | None:
        return None if limit is None else symbolic.ceil_div(limit, len(self._arrangements))

    def _arrange(self, turn: int) -> None:
        for place, item in zip(self._places, self._arrangements[turn]):
            place.set(item)

    def iterate(self, iterate: Callable[[Size], Flag], limit: Size | None, lesson: Any, counter: Size) -> Flag:
        trace, length = python_trace(), len(self._arrangements)

        def stop(turn: int) -> bool:
            self._arrange(0)
            if self._count is None:
                self.turn.set(self._names[turn])
            return self._count is not None

        def from_turn(turn: int) -> Any:
            goes_on, turn = iterate(length * counter + turn), turn + 1
            if turn == 1:
                self._count = limit if goes_on is True else None
            is_in_order = are_identical([each.get() for each in self._places], self._arrangements[turn % length])
            if not is_in_order or (self._count is not None and goes_on is not True):
                trace.reconsider(lesson)
            if turn == length:
                return as_bool(goes_on)
            has_more = limit is None or trace.flag_of(less(length * counter + turn, limit))
            return fork(both(goes_on, has_more), partial(from_turn, turn), partial(stop, turn))

        flag = from_turn(0)
        return flag.value if type(flag) is Tracer else flag is True

    def finish(self, site: Any) -> None:
        for turn, name in list(enumerate(self._names))[1:]:
            if self._count is None:
                is_next = holds(self.turn.get(), name.__eq__)
            else:
                is_next = python_trace().flag_of(equal(symbolic.maximum(self._count, 0) % len(self._names), turn))
            fork(is_next, partial(self._arrange, turn), lambda: None, (site, "swapped"))

"""Whether a loop's iterations are independent: none writes an element that another reads or writes."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from tensorweld.ir.kernel.scalar import Buffer, is_direct
from tensorweld.ir.shapes import symbolic
from tensorweld.ir.shapes.conditions import Condition
from tensorweld.ir.shapes.symbolic import Size, Symbol, free
from tensorweld.ir.shapes.types import Index, Shape
from tensorweld.plan.nests.ranges import Ranges
from tensorweld.support.errors import Location


@dataclass(frozen=True)
class Access:
    """To an element of a buffer that is seen as an array of this shape. An index of None is any element."""

    buffer: Buffer
    shape: Shape
    index: Index | None
    is_write: bool
    location: Location | None


class Dependence:
    """`outer` are the symbols that stay the same throughout the loop."""

    def __init__(self, counter: Symbol, outer: Collection[Any], ranges: Ranges) -> None:
        self._counter, self._outer, self._ranges = counter, frozenset(outer), ranges

    def conflict(self, accesses: Sequence[Access]) -> Access | None:
        """A write that may meet another iteration's access."""
        distinct = list({(each.buffer, each.shape, each.index, each.is_write): each for each in accesses}.values())
        for write in (each for each in distinct if each.is_write):
            if any(other.buffer is write.buffer and not self._are_apart(write, other) for other in distinct):
                return write
        return None

    def _are_apart(self, first: Access, second: Access) -> bool:
        if first.index is None or second.index is None or first.shape != second.shape:
            return False
        pairs = [pair for pair in zip(first.index, second.index) if all(map(is_direct, pair))]
        return any(self._take_turns(*pair) for pair in pairs) or any(
            self._is_below(*pair) or self._is_below(*reversed(pair)) for pair in pairs
        )

    def _span(self, position: Size) -> tuple[Size, Size] | None:
        """Its lowest and highest value in one iteration."""
        kept = {*self._outer, self._counter}
        low, high = (self._ranges.least(each, kept) for each in (position, -position))
        return None if low is None or high is None or not free(low, high) <= kept else (low, -high)

    def _take_turns(self, first: Size, second: Size) -> bool:
        """Whether both move along the axis by a step that is wider than what one iteration covers."""
        spans = self._span(first), self._span(second)
        if spans[0] is None or spans[1] is None:
            return False
        steps = {symbolic.stride(end, self._counter) for span in spans for end in span or ()}
        if len(steps) > 1 or (step := steps.pop()) is None:
            return False
        widths = [a[1] - b[0] for a in (spans[0], spans[1]) for b in (spans[0], spans[1])]
        return any(
            all(self._ranges.holds(Condition(sign * step - width - 1, ">=")) for width in widths) for sign in (1, -1)
        )

    def _is_below(self, first: Size, second: Size) -> bool:
        """In any two iterations."""
        highest, lowest = (self._ranges.least(each, self._outer) for each in (-first, second))
        if highest is None or lowest is None or not free(highest, lowest) <= self._outer:
            return False
        return self._ranges.is_nonnegative(lowest + highest - 1)

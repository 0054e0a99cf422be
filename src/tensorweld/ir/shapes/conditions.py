"""Comparisons of sizes. Each is true, false or unknown; what stays unknown is checked at run time."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from tensorweld.ir.shapes import symbolic
from tensorweld.ir.shapes.symbolic import Size, Symbol, is_nonnegative


@dataclass(frozen=True)
class Condition:
    """`size <relation> 0`."""

    size: Size
    relation: Literal["==", "!=", ">="]

    def __str__(self) -> str:
        return f"{self.size} {self.relation} 0"

    def __bool__(self) -> bool:
        raise TypeError(f"{self} has three answers; ask for its truth()")

    def __invert__(self) -> Condition:
        if self.relation == ">=":
            return Condition(-self.size - 1, ">=")
        return Condition(self.size, "!=" if self.relation == "==" else "==")

    def truth(self) -> bool | None:
        """True or False if that holds whatever the symbols are, and None otherwise."""
        if isinstance(self.size, int):
            return self.holds_at(self.size)
        is_negative = is_nonnegative(-self.size - 1)
        if self.relation == ">=":
            return True if is_nonnegative(self.size) else False if is_negative else None
        if is_negative or is_nonnegative(self.size - 1):
            return self.relation == "!="
        if is_nonnegative(self.size) and is_nonnegative(-self.size):
            return self.relation == "=="
        return None

    def holds_at(self, value: int) -> bool:
        """Whether it holds when its size has this value."""
        return value >= 0 if self.relation == ">=" else (value == 0) == (self.relation == "==")

    def substitute(self, replacements: Mapping[Symbol, Size]) -> Condition:
        return Condition(symbolic.substitute(self.size, replacements), self.relation)


def equal(left: Size, right: Size) -> Condition:
    return Condition(left - right, "==")


def at_least(left: Size, right: Size) -> Condition:
    return Condition(left - right, ">=")


def less(left: Size, right: Size) -> Condition:
    return at_least(right, left + 1)


def any_equal(*pairs: tuple[Size, Size]) -> Condition:
    distances = (symbolic.maximum(left - right, right - left) for left, right in pairs)
    return Condition(symbolic.minimum(*distances), "==")


def broadcastable(left: Size, right: Size) -> Condition:
    return any_equal((left, right), (left, 1), (right, 1))


def unless_empty(length: Size, margin: Size) -> Condition:
    """`margin >= 0`, or else an axis of this length has no elements."""
    return at_least(margin if is_nonnegative(length - 1) else symbolic.maximum(margin, -length), 0)

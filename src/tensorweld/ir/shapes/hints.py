"""The sizes of the call that a program is built for. They guide cost, never meaning."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TypeAlias

from tensorweld.ir.shapes.conditions import Condition, equal
from tensorweld.ir.shapes.symbolic import Size, Sym, Symbol, free, substitute

Sizes: TypeAlias = Mapping[Symbol, int]
TYPICAL_SIZE = 256


def at_typical_sizes(size: Size, typical: int = TYPICAL_SIZE) -> int:
    """For choices that should not lean on any call."""
    value = substitute(size, dict.fromkeys(free(size), typical))
    return value if isinstance(value, int) else typical


class Hints:
    """Remembers each choice that leaned on the sizes, as a condition on them.

    A call that fails one of the `choices` gets another variant of the program, built on first need. This variant
    would still be right for it, only slower, unless the condition is also among the `assumptions`.
    `is_served` says that the sizes vary from request to request, and that none should wait long for a variant.
    """

    def __init__(self, sizes: Sizes | None = None, *, is_served: bool = False) -> None:
        self.is_served = is_served
        self.sizes = dict(sizes or {})
        self.choices: list[Condition] = []
        self.assumptions: list[Condition] = []
        self._answers: dict[Condition, bool] = {}

    def value(self, size: Size) -> int | None:
        known = substitute(size, self.sizes)
        return None if isinstance(known, Sym) else known

    def choose(self, condition: Condition, default: bool = False) -> bool:
        """Whether the condition holds for these sizes, or `default` if they do not say."""
        if condition not in self._answers:
            answer = condition.substitute(self.sizes).truth()
            self._answers[condition] = chosen = default if answer is None else answer
            if condition.truth() is None:
                self.choices.append(condition if chosen else ~condition)
        return self._answers[condition]

    def assume(self, condition: Condition) -> bool:
        """Like `choose`, for code that is right only where the answer is yes. The program guards on it."""
        if (holds := self.choose(condition)) and condition not in self.assumptions:
            self.assumptions.append(condition)
        return holds

    @property
    def pinned(self) -> dict[Symbol, int]:
        """The sizes whose very values are assumed."""
        return {size: value for size, value in self.sizes.items() if equal(size, value) in self.assumptions}

    def suit(self, sizes: Sizes) -> bool:
        return all(choice.substitute(sizes).truth() is not False for choice in self.choices)

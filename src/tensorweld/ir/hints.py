"""The sizes of the call that a program is built for. They guide cost, never meaning."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import TypeAlias

from tensorweld.ir.conditions import Condition
from tensorweld.ir.symbolic import Size, Sym, Symbol, substitute

Sizes: TypeAlias = Mapping[Symbol, int]


class Hints:
    """Remembers each choice that leaned on the sizes.

    A call whose sizes would have changed a choice gets another variant of the program, built on first need.
    """

    def __init__(self, sizes: Sizes | None = None) -> None:
        self.sizes = dict(sizes or {})
        self.assumptions: list[Condition] = []
        self._choices: list[Callable[[Sizes], bool]] = []
        self._answers: dict[Condition, bool] = {}

    def value(self, size: Size) -> int | None:
        known = substitute(size, self.sizes)
        return None if isinstance(known, Sym) else known

    def holds_while(self, still_good: Callable[[Sizes], bool]) -> None:
        """Records a choice that suits the sizes for which `still_good` is true. The disk cache pickles it."""
        self._choices.append(still_good)

    def choose(self, condition: Condition, default: bool = False) -> bool:
        """Whether the condition holds for these sizes, or `default` if they do not say."""
        if condition not in self._answers:
            answer = condition.substitute(self.sizes).truth()
            self._answers[condition] = chosen = default if answer is None else answer
            if condition.truth() is None:
                self.holds_while(partial(_agrees, condition, chosen))
        return self._answers[condition]

    def assume(self, condition: Condition) -> bool:
        """Like `choose`, for code that is right only where the answer is yes. The program guards on it."""
        if (holds := self.choose(condition)) and condition not in self.assumptions:
            self.assumptions.append(condition)
        return holds

    def suit(self, sizes: Sizes) -> bool:
        return all(still_good(sizes) for still_good in self._choices)


def _agrees(condition: Condition, chosen: bool, sizes: Sizes) -> bool:
    return condition.substitute(sizes).truth() in (chosen, None)

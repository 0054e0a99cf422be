"""Writes to arrays, on a graph whose values never change.

A `Storage` is what one allocation would hold under NumPy. A write gives it a new value, and a view is a
function of that value, applied again on each read:

    y = x * 2       # a storage, holding %1
    row = y[0]      # the same storage, seen through `lambda base: base[0]`
    y += 1          # the storage now holds %2, so `row` reads %2[0]

Whether NumPy's `reshape` gives a view or a copy depends on strides, which a trace seldom knows. Its result
then gets a storage that is a *possible alias*: after a write to either, the other can no longer be read.
"""

from __future__ import annotations

from dataclasses import dataclass, field

from tensorweld.ir.graph.builder import current_builder
from tensorweld.ir.graph.nodes import Value
from tensorweld.support.errors import Location, TracingError


@dataclass(eq=False)
class Storage:
    """`refusal` is the reason why it must not be written, if there is one."""

    contents: Value
    refusal: str | None = None
    is_callers: bool = False
    _possible_aliases: list[Storage] = field(default_factory=list)
    _clouded_at: list[Location | None] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._region = current_builder().open_regions[-1]

    def read(self) -> Value:
        if self._clouded_at:
            raise TracingError(
                f"this array may or may not share memory with the one written at {self._clouded_at[0]}, "
                "so its contents are unknown; to keep them apart, copy the reshaped one, and to have them "
                "share, reshape an array that came from .copy()"
            )
        return self.contents

    def write(self, value: Value) -> None:
        if self.refusal:
            raise TracingError(self.refusal)
        if self._region is not current_builder().open_regions[-1]:
            raise TracingError(
                "a function that is given to tw.cond, tw.while_loop or tw.scan cannot write to an array from "
                "outside it; return a new value, such as x + 1 or x.at[i].set(v), and carry it in a loop"
            )
        self.contents = value
        for other in self._possible_aliases:
            if other is not self:
                other._clouded_at.append(current_builder().location)

    def possible_alias(self, value: Value) -> Storage:
        if not self._possible_aliases:
            self._possible_aliases.append(self)
        alias = Storage(value, self.refusal, self.is_callers, self._possible_aliases)
        alias._region = self._region
        self._possible_aliases.append(alias)
        return alias

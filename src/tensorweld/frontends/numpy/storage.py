"""Writes to arrays, on a graph whose values never change.

A `Storage` is what one allocation would hold under NumPy. A write gives it a new value, and a view is a
function of that value, applied again on each read:

    y = x * 2       # a storage, holding %1
    row = y[0]      # the same storage, seen through `lambda base: base[0]`
    y += 1          # the storage now holds %2, so `row` reads %2[0]

Two storages are *linked* if they may be one allocation, as after `y = x if c else x * 2`. That costs nothing while
neither is written. A write *clouds* the other, and a read of that one then makes the trace start again, with the
lesson that tells them apart exactly.
"""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any

from tensorweld.frontends.numpy.trace import Trace
from tensorweld.ir.graph.nodes import Value
from tensorweld.runtime.locations import user_location
from tensorweld.support.errors import Location, TracingError


@dataclass(eq=False)
class Storage:
    """`refusal` is the reason why it must not be written. `order` has its axes from outermost to innermost."""

    trace: Trace
    contents: Value
    refusal: str | None = None
    is_callers: bool = False
    order: tuple[int, ...] | None = None
    links: dict[Storage, Hashable] = field(default_factory=dict)
    recipes: list[Any] = field(default_factory=list)  # Those of its views.
    is_copy: bool = False  # It may be a view of the caller's array, but is not that array itself.
    is_read: bool = False
    is_written: bool = False
    cloud: tuple[Location | None, Hashable] | None = None

    def __post_init__(self) -> None:
        self.region = self.trace.region

    def get(self) -> Value:
        return self.contents

    def put(self, value: Value) -> None:
        self.contents = value

    def read(self) -> Value:
        self.require_clear()
        self.trace.before_read(self)
        self.is_read = True
        return self.contents

    def require_clear(self) -> None:
        if self.cloud is None:
            return
        location, lesson = self.cloud
        self.trace.reconsider(lesson)
        raise TracingError(
            f"the array written at {location} may or may not share memory with another that is still in use; "
            "take a .copy() where it is reshaped, or put in a list",
            user_location(),
        )

    def write(self, value: Value) -> None:
        if self.refusal:
            raise TracingError(self.refusal)
        self.replace(value)
        self.cloud_links()

    def replace(self, value: Value) -> None:
        """For contents that a branch or loop has written already."""
        self.trace.before_read(self)
        self.trace.before_write(self)
        self.contents, self.is_written = value, True

    def cloud_links(self) -> None:
        for other, lesson in self.links.items():
            other.cloud = other.cloud or (user_location(), lesson)
            if other.is_callers and not other.is_copy:  # The caller reads it, sooner or later.
                other.require_clear()

    def link(self, other: Storage, lesson: Hashable) -> None:
        if other is not self:
            self.links.setdefault(other, lesson)
            other.links.setdefault(self, lesson)

    def possible_alias(self, value: Value, lesson: Hashable = None) -> Storage:
        alias = Storage(self.trace, value, self.refusal, self.is_callers, is_copy=True)
        for other, reason in {**self.links, self: lesson}.items():
            alias.link(other, reason)
        return alias

"""Makes sure that a callback changes nothing of what the run has read already, or is going to write."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from types import CellType
from typing import Any

import numpy as np

from tensorweld.frontends.numpy.flow.items import MISSING
from tensorweld.frontends.numpy.flow.parts import own_attributes
from tensorweld.frontends.numpy.flow.places import Contents, Entry, Item, Place, are_identical
from tensorweld.frontends.numpy.outside.inputs import Label
from tensorweld.frontends.numpy.outside.shadows import cell_value
from tensorweld.runtime.function import OBJECTS
from tensorweld.support.errors import Location, TracingError


def _entry(key: Any, real: Any) -> list[Any]:
    return [dict.get(real, key, MISSING)]


def _attribute(name: str, real: Any) -> list[Any]:
    if type(real) is CellType:
        return [cell_value(real)]
    return [(vars(real) if isinstance(real, type) else own_attributes(real)).get(name, MISSING)]


class Watch:
    def __init__(self) -> None:
        self._places: dict[tuple[int, Any], tuple[str, Callable[[Any], list[Any]]]] = {}
        self.arrays: Sequence[int] = ()  # The slots of the captured arrays.

    def add(self, slot: int, place: Place, label: Label) -> None:
        if isinstance(place, Contents):
            self._places[slot, None] = label.name, list
        elif isinstance(place, Entry) and type(key := place.key) in (str, int):
            self._places[slot, key] = (
                label.attribute(str(key)).name,
                partial(_entry if type(place) is Item else _attribute, key),
            )

    def look(self) -> list[list[Any]]:
        return [read(OBJECTS.get()[slot]) for (slot, _), (_, read) in self._places.items()]

    def run(self, label: str, location: Location | None, contents: Mapping[int, int], call: Any, operands: Any) -> Any:
        """`contents` has the operand that holds each written array's. The run may still need the older ones."""
        with ExitStack() as restoring:
            for slot in self.arrays:
                if type(array := OBJECTS.get()[slot]) is np.ndarray and array.flags.writeable:
                    if slot in contents:
                        restoring.callback(np.copyto, array, array.copy())
                        np.copyto(array, operands[contents[slot]])
                    restoring.callback(array.setflags, write=True)
                    array.setflags(write=False)
            before = self.look()
            result = call(operands)
        for (name, _), old, new in zip(self._places.values(), before, self.look()):
            if not are_identical(old, new):
                raise TracingError(
                    f"{label} has changed {name}, which the function uses too; return the new value", location
                )
        return result

"""How a running program calls back into Python. It knows each call only by a number, so its code can be cached."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextvars import ContextVar

import numpy as np

from tensorweld.ir.dtypes import Array
from tensorweld.support.errors import Location, ShapeError

# Takes a call's number and operands, and gives its results, with None for one that nothing will read.
# Whoever runs such a program sets it. The operands are read-only, and their memory may be gone once it has returned.
HOST: ContextVar[Callable[[int, list[Array]], Sequence[Array | None]]] = ContextVar("host")


def call_host(
    number: int, label: str, operands: list[Array], shapes: Sequence[tuple[int, ...]], location: Location | None
) -> list[Array]:
    """The host's results, which have these shapes. They may be views of the operands."""
    given = HOST.get()(number, operands)
    if len(given) != len(shapes):
        raise ShapeError(f"expected {len(shapes)} results from {label}, got {len(given)}", location)
    results = [np.zeros(shape, bool) if each is None else np.asarray(each) for each, shape in zip(given, shapes)]
    for result, shape in zip(results, shapes):
        if result.shape != shape:
            raise ShapeError(f"expected a result of shape {shape} from {label}, got {result.shape}", location)
    return results

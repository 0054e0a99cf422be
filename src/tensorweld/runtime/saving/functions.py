"""A function's traces as a saved program, whose inputs and outputs are its arrays, by name."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tensorweld.compiler.traced import Traced
from tensorweld.ir.graph.nodes import Value
from tensorweld.runtime.models.ports import Port
from tensorweld.runtime.models.sources import Description, SavedGraph
from tensorweld.runtime.shape_pins import dimensions
from tensorweld.support.errors import ArgumentError


def save_traces(path: str | os.PathLike[str], traces: Sequence[Traced], output_names: Sequence[str]) -> None:
    """The traces are for the same dtypes and ranks."""
    from tensorweld.runtime.saving.program import save_program

    first = traces[0]
    names = list(map(str, first.interface.names))
    if repeated := [name for name in names if names.count(name) > 1]:
        raise ArgumentError(f"cannot save {first.name}: two of its arrays would both be called {repeated[0]}")
    inputs = list(map(_port, names, zip(*(each.graph.params for each in traces))))
    outputs = list(map(_port, output_names, zip(*(each.graph.results for each in traces))))
    graphs = [SavedGraph(each.graph, _by_name(each.pinned_floats, names)) for each in traces]
    save_program(path, Description(first.name, inputs, outputs), graphs)


def _by_name(floats: Mapping[int, float], names: Sequence[str]) -> dict[str, Any]:
    return {names[position]: np.array(value) for position, value in floats.items()}


def _port(name: str, values: Sequence[Value]) -> Port:
    """A size is known if it is the same number in every trace. Else it has the first trace's name for it."""
    agreed = zip(dimensions(values[0].shape), zip(*(value.shape for value in values)))
    shape = tuple(size if isinstance(size, str) or len(set(sizes)) == 1 else None for size, sizes in agreed)
    return Port(name, values[0].dtype, shape)

"""From how a trace ended to the graph's results, and to what makes the caller's result of those."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import optree

from tensorweld.frontends.numpy.flow.branching import for_each_option, settled
from tensorweld.frontends.numpy.flow.items import NOTHING, Choice, Special, class_of, rows_in
from tensorweld.frontends.numpy.flow.lists import unpacked
from tensorweld.frontends.numpy.flow.parts import within
from tensorweld.frontends.numpy.functions.scalars.numbers import is_python_number
from tensorweld.frontends.numpy.lifting import as_value
from tensorweld.frontends.numpy.nested import is_numeric
from tensorweld.frontends.numpy.outside.exporting import Exporter
from tensorweld.frontends.numpy.outside.world import Outside
from tensorweld.frontends.numpy.row_sparse import FIELDS
from tensorweld.frontends.numpy.stand_in import OVERRIDES, StandIn
from tensorweld.frontends.numpy.storage import Storage
from tensorweld.frontends.numpy.trace import Undecided
from tensorweld.frontends.numpy.tracer import Tracer
from tensorweld.ir.graph.nodes import Value
from tensorweld.ops.views import conform
from tensorweld.support.errors import TracingError


class Ending:
    """`values` are the graph's results. `donated` maps some of them to the parameters that they overwrite."""

    def __init__(self, world: Outside, result: Any) -> None:
        self._world = world
        exporter = Exporter(world, keeps_identity=True)
        self.values = exporter.values
        self._targets: dict[int, Storage] = {}
        written = world.written_arrays()
        for storage in written:
            exporter.positions[storage] = position = exporter.position(storage.read())
            self._targets[position] = storage
        if changes := world.changes():
            both = exporter.getter((changes, result))
            self.finish: Callable[[Any], Any] = lambda outputs: both(outputs)[1]
        else:
            self.finish = exporter.getter(result)
        inputs = world.inputs.arrays
        unused = (each for each in inputs if each not in written and each not in exporter.kept)
        spare = sorted(
            (each for each in unused if inputs[each].label.is_donated), key=lambda it: inputs[it].label.port or ()
        )
        reused = [each for each in spare if self._reuse(each, exporter.new_arrays)]
        exporter.reused.update(self._targets)
        world.inputs.require_overwritable(written, reused)
        world.require_absences()
        world.complete_watch()
        world.require_distinct([place.owner for place in world.written_places()])

    @property
    def donated(self) -> dict[int, int]:
        params = self._world.trace.builder.graph.params
        return {at: params.index(self._world.inputs.arrays[each].param) for at, each in self._targets.items()}

    def _reuse(self, storage: Storage, results: dict[int, Tracer]) -> bool:
        """Gives a donated array the first result that fits it."""
        builder, param = self._world.trace.builder, self._world.inputs.arrays[storage].param
        for position in (each for each in results if each not in self._targets):
            value = self.values[position]
            # No guard could protect a pairing with a size that depends on the data.
            is_fixed = all(map(builder.is_known_on_entry, value.shape))
            if is_fixed and builder.with_hints(value.type) == builder.with_hints(param.type):
                self.values[position] = conform(value, param.shape, f"the result no longer fits {param.name}")
                self._targets[position] = storage
                return True
        return False


def _of_one_type(leaf: Any) -> Any:
    """An output of a file has one dtype, so numbers that differ between paths are promoted."""
    options = [each for each in leaf.options if each is not NOTHING] if type(leaf) is Choice else []
    if options and all(map(is_numeric, options)):
        dtype = np.result_type(*(class_of(each)() if is_python_number(each) else each.dtype for each in options))
        leaf = for_each_option(leaf, lambda each: OVERRIDES[np.array](each, dtype))
    try:
        return settled(leaf)
    except Undecided as question:
        raise TracingError(f"a result of a saved program must have one type, but {question.message}") from None


def named_results(world: Outside, result: Any) -> dict[str, Value]:
    """The outputs of a saved program: each array in the result, and then the arguments that were written."""
    if places := world.written_places():
        raise TracingError(f"a saved program cannot assign to {places[0].name}, which is a part of Python's state")
    for part in within(result):
        world.fill(part)
        if rows := rows_in(part):
            part[:] = unpacked(rows)
    paths, leaves, _ = optree.tree_flatten_with_path(result, namespace=FIELDS)
    named: dict[str, Value] = {}
    returned = set()
    for path, leaf in zip(paths, map(_of_one_type, leaves)):
        if isinstance(leaf, StandIn | np.ndarray):
            named[".".join(map(str, ("output", *path)))] = as_value(leaf)
            returned.add(leaf.storage if type(leaf) is Tracer and not leaf.lens else None)
        elif any(isinstance(each, StandIn | Special) for each in within(leaf)):
            raise TracingError("a saved program can return arrays only in tuples, named tuples, lists and dicts")
    written = (each for each in world.written_arrays() if each not in returned)
    return named | {world.inputs.arrays[each].label.name: each.read() for each in written}

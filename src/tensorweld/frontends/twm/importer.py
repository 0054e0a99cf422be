"""A saved program as a source of graph IR.

The function or model is gone, so no call can be traced again. A call gets the first of the saved graphs whose
guards it passes.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from tensorweld.ir.dtypes import Array
from tensorweld.ir.graph.builder import Builder
from tensorweld.ir.graph.checks import check, define_size, error_type
from tensorweld.ir.graph.copying import Copier
from tensorweld.ir.graph.nodes import Graph, Node, Value
from tensorweld.ir.graph.signature import Interface
from tensorweld.ir.shapes.conditions import equal
from tensorweld.ir.shapes.symbolic import Size, Symbol, substitute
from tensorweld.ops.views import conform
from tensorweld.runtime.models.demands import RANDOM_STATE, NeedsRandomState, NeedsValues
from tensorweld.runtime.models.files import ModelFiles
from tensorweld.runtime.models.sources import RANDOM_PORT, Description, ModelSource, SavedGraph
from tensorweld.runtime.saving.program import parse_program, read_contents
from tensorweld.support.errors import ArgumentError, FileFormatError, ShapeError

_ADVICE = "if such a call worked before saving, make it once and save again"


class SavedSource(ModelSource):
    def __init__(self, files: ModelFiles) -> None:
        self._contents = files.path.name, *read_contents(files.span(files.path.name))
        self.description, self._graphs = parse_program(*self._contents)
        _require_fitting(self.description, self._graphs)

    def __getstate__(self) -> dict[str, Any]:
        """Graphs are stored as their text."""
        return vars(self) | {"_graphs": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _graphs=parse_program(*state["_contents"])[1])

    def saved_graphs(self) -> Sequence[SavedGraph]:
        return self._graphs

    def build(self, builder: Builder, inputs: Mapping[str, Value], arrays: Mapping[str, Array]) -> list[Value]:
        named = [each for each in self._graphs if _names(each.graph) - {RANDOM_STATE} == inputs.keys() - {RANDOM_STATE}]
        if any(RANDOM_STATE in _names(each.graph) for each in named) and RANDOM_STATE not in inputs:
            raise NeedsRandomState
        if unknown := {name for each in named for name in each.pinned if inputs[name].node is None}:
            raise NeedsValues(unknown)
        if not named:
            raise ArgumentError(
                f"cannot take the inputs {[name for name in inputs if name != RANDOM_STATE]}; {_ADVICE}"
            )
        fitting = [each.graph for each in named if _has_values(each, arrays)]
        if not fitting:
            expected = {name: array.tolist() for name, array in named[0].pinned.items()}
            raise ArgumentError(f"expected the inputs {expected}; {_ADVICE}")
        # If none suits, the first one says why not.
        graph = next((each for each in fitting if _suits(each, builder, inputs, arrays)), fitting[0])
        return _Inliner(builder, graph, inputs, arrays).run()


def _names(graph: Graph) -> set[str | None]:
    return {param.name for param in graph.params}


def _require_fitting(description: Description, graphs: Sequence[SavedGraph]) -> None:
    inputs = [*description.inputs, *description.optional_inputs, RANDOM_PORT]
    dtypes = {port.name: port.stored_dtype for port in inputs}
    for each in graphs:
        params, results = each.graph.params, each.graph.results
        has_inputs = all(param.name in dtypes and dtypes[param.name] == param.dtype for param in params)
        has_outputs = len(results) == len(description.outputs) and all(
            value.dtype == port.stored_dtype for port, value in zip(description.outputs, results) if port.is_coded
        )
        is_named = len(_names(each.graph)) == len(params) and each.pinned.keys() <= _names(each.graph) - {RANDOM_STATE}
        if not (has_inputs and has_outputs and is_named):
            raise FileFormatError("expected each graph to have the inputs and outputs that the header lists")
    if not graphs or len(dtypes) < len(inputs):
        raise FileFormatError("expected at least one graph, and a name of its own for each input")


def _has_values(saved: SavedGraph, arrays: Mapping[str, Array]) -> bool:
    given = {name: np.asarray(arrays[name]) for name in saved.pinned}
    return all(
        (each.shape, each.tobytes()) == (given[at].shape, given[at].tobytes()) for at, each in saved.pinned.items()
    )


def _size_pairs(graph: Graph, inputs: Mapping[str, Value]) -> list[tuple[Size, Size]]:
    """Each size of a saved parameter, with the input's."""
    return [pair for param in graph.params for pair in zip(param.type.shape, inputs[str(param.name)].shape)]


def _meanings(graph: Graph, inputs: Mapping[str, Value]) -> dict[Symbol, Size]:
    return {saved: given for saved, given in reversed(_size_pairs(graph, inputs)) if isinstance(saved, Symbol)}


def _suits(graph: Graph, builder: Builder, inputs: Mapping[str, Value], arrays: Mapping[str, Array]) -> bool:
    """Whether nothing that is known of the call fails a guard."""
    if any(param.rank != inputs[str(param.name)].rank for param in graph.params):
        return False
    interface, meanings = Interface.of(graph), _meanings(graph, inputs)
    if arrays:
        meanings |= {symbol: int(arrays[str(interface.names[at])]) for at, symbol in interface.scalars.items()}
    conditions = [guard.substitute(meanings) for guard in interface.guards]
    conditions += [equal(substitute(saved, meanings), given) for saved, given in _size_pairs(graph, inputs)]
    return all(builder.with_hints(each).truth() is not False for each in conditions)


class _Inliner(Copier):
    """Copies a saved graph onto a model's inputs. A guard that the call fails raises its error now."""

    def __init__(
        self, builder: Builder, graph: Graph, inputs: Mapping[str, Value], arrays: Mapping[str, Array]
    ) -> None:
        super().__init__(builder)
        self._graph, self._inputs, self._arrays = graph, inputs, arrays
        self._guards = set(Interface.of(graph).guards)

    def run(self) -> list[Value]:
        self.symbols |= _meanings(self._graph, self._inputs)
        return self.inline(self._graph, list(map(self._argument, self._graph.params)))

    def _argument(self, param: Value) -> Value:
        given = self._inputs[str(param.name)]
        if given.rank != param.rank:
            raise ShapeError(f"expected {param.name} to have rank {param.rank}, got {given.rank}; {_ADVICE}")
        shape = self.respelled(param.type.shape)
        return conform(
            given, shape, f"expected {param.name} to have shape ", shape, ", got ", given.shape, f"; {_ADVICE}"
        )

    def copy_nodes(self, nodes: Iterable[Node]) -> dict[Value, Value]:
        builder, is_outermost = self.builder, nodes is self._graph.nodes
        for node in nodes:
            if is_outermost and node.op is check and node.attributes["condition"] in self._guards:
                condition, message = self.respelled((node.attributes["condition"], node.attributes["message"]))
                with builder.at(node.location):
                    builder.require(condition, error_type(node.attributes["error"]), *message, f"; {_ADVICE}")
            elif is_outermost and node.op is define_size and node.operands[0].node is None:
                (source,), symbol = node.operands, node.attributes["symbol"]
                hint = int(self._arrays[str(source.name)]) if self._arrays else None
                self.symbols[symbol] = builder.define_size(self.copies[source], symbol.name, hint, symbol.lower)
            else:
                super().copy_nodes([node])
        return self.copies

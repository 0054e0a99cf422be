"""From what a traced function returned to a graph's results, and from those back to the caller's."""

from __future__ import annotations

import dataclasses
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import optree

from tensorweld.frontends.numpy.lifting import as_value
from tensorweld.frontends.numpy.row_sparse import FIELDS
from tensorweld.frontends.numpy.stand_in import StandIn
from tensorweld.frontends.numpy.tracer import Tracer
from tensorweld.ir.dtypes import Array
from tensorweld.ir.graph.builder import current_builder
from tensorweld.ir.graph.nodes import Value
from tensorweld.ops.views import conform
from tensorweld.support.errors import TracingError

Converter = Callable[[tuple[Array, ...]], Any]


@dataclass(frozen=True, eq=False)
class Donation:
    tracer: Tracer
    param: Value


def _fields(item: Any) -> Any:
    if dataclasses.is_dataclass(item) and not isinstance(item, type):
        return [getattr(item, field.name, None) for field in dataclasses.fields(item)]
    return list(getattr(item, "__dict__", {}).values())


class Results:
    """`values` are the graph's results, with their `names`. `donated` maps some to the parameters they overwrite."""

    def __init__(self, returned: Any, donations: list[Donation]) -> None:
        paths, leaves, self._tree = optree.tree_flatten_with_path(returned, namespace=FIELDS)
        self.values: list[Value] = []
        self.donated: dict[int, int] = {}
        self._arrays: dict[int, Any] = {}  # The results that a donated array may pair with, and their leaves.
        positions = [self._add(leaf) for leaf in leaves]
        self.names = [".".join(map(str, ("output", *path))) for path, at in zip(paths, positions) if at is not None]
        # An array that the function wrote to must end up as NumPy would leave it, so those go first.
        for donation in sorted(donations, key=lambda each: each.tracer.value is each.param):
            self._pair(donation)
        self._converters = [self._converter(leaf, position) for leaf, position in zip(leaves, positions)]

    def _add(self, leaf: Any) -> int | None:
        if not isinstance(leaf, StandIn | np.ndarray):
            if any(isinstance(each, StandIn) for each in optree.tree_leaves(_fields(leaf), namespace=FIELDS)):
                raise TracingError(
                    f"a {type(leaf).__name__} that holds traced values was returned; "
                    "return them in a tuple, named tuple, list or dict"
                )
            return None
        if isinstance(leaf, np.ndarray) or (isinstance(leaf, Tracer) and not leaf.is_weak):
            self._arrays[len(self.values)] = leaf
        self.values.append(as_value(leaf))
        return len(self.values) - 1

    def _pair(self, donation: Donation) -> None:
        """Finds the result that overwrites a donated array, or adds one if it was only written."""
        tracer, param, values = donation.tracer, donation.param, self.values
        builder = current_builder()
        unpaired = [position for position in self._arrays if position not in self.donated]
        if tracer.value is not param:
            position = next((each for each in unpaired if self._arrays[each] is tracer), len(values))
            self.names += [str(param.name)] * (position == len(values))
            values[position : position + 1] = [tracer.value]
        else:
            wanted = builder.with_hints(param.type)
            # No guard could protect a pairing with a size that depends on the data.
            fixed = (each for each in unpaired if all(map(builder.is_known_on_entry, values[each].shape)))
            fitting = [each for each in fixed if builder.with_hints(values[each].type) == wanted]
            if not fitting:
                return
            position = fitting[0]
        values[position] = conform(values[position], param.shape, f"the result no longer fits {param.name}")
        self.donated[position] = builder.graph.params.index(param)

    def _converter(self, leaf: Any, position: int | None) -> Converter:
        if position is None:
            return lambda outputs: leaf
        if position not in self._arrays:
            return lambda outputs: outputs[position].item()
        if isinstance(leaf, np.ndarray) or position in self.donated:
            return operator.itemgetter(position)
        return lambda outputs: outputs[position][()] if type(outputs[position]) is np.ndarray else outputs[position]

    def finisher(self) -> Converter:
        """What turns the graph's results into the function's. It keeps nothing of the trace alive."""
        converters, unflatten = self._converters, self._tree.unflatten
        if self._tree.is_leaf():
            return converters[0]
        is_plain = all(isinstance(each, operator.itemgetter) for each in converters)
        if is_plain and len(converters) == len(self.values):
            return unflatten
        return lambda outputs: unflatten([convert(outputs) for convert in converters])

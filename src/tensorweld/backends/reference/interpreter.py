"""Walks a graph, calling each op's NumPy reference."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from tensorweld.backends.protocol import Executable
from tensorweld.ir.dtypes import Array
from tensorweld.ir.graph.checks import define_size
from tensorweld.ir.graph.evaluation import evaluate_node
from tensorweld.ir.graph.nodes import Graph, Node, Region, Value, map_sizes
from tensorweld.ir.graph.signature import Interface, Signature
from tensorweld.ir.shapes.symbolic import Symbol, evaluate
from tensorweld.ops.effects import HOST_OPS
from tensorweld.passes.decompose import expand_composites
from tensorweld.support.errors import AllocationError, InternalError, TensorweldError


class Interpreter:
    """The state of one run: the values and the symbols that are known so far."""

    def __init__(self, values: Mapping[Value, Array], sizes: Mapping[Symbol, int]) -> None:
        self.values = dict(values)
        self.sizes = dict(sizes)

    def run_region(self, region: Region) -> list[Array]:
        for node in region.nodes:
            self.run_node(node)
        return [self.values[result] for result in region.results]

    def run_node(self, node: Node) -> None:
        operands = [self.values[operand] for operand in node.operands]
        if node.op is define_size:
            self.sizes[node.attributes["symbol"]] = int(operands[0])
            return
        attributes: dict[str, Any]
        if node.regions:
            attributes = {"regions": [partial(self._call, node, region) for region in node.regions]}
            attributes |= {"limit": self.concrete(node.attributes["limit"])} if "limit" in node.attributes else {}
        else:
            attributes = {name: self.concrete(item) for name, item in node.attributes.items()}
            if any(self.concrete(result.type.byte_count) >= 2**63 for result in node.results):
                raise AllocationError.of_overflow(node.location)
            attributes |= {"location": node.location} if node.op in HOST_OPS else {}
        try:
            arrays = self.evaluate(node, operands, attributes)
        except (TensorweldError, MemoryError) as error:
            if any(each.op in HOST_OPS for each in Region(nodes=[node]).walk()):
                raise  # The host's own errors reach the caller unchanged.
            if isinstance(error, TensorweldError):
                error.location = error.location or node.location
                raise
            raise AllocationError(str(error), node.location) from error
        self._define_sizes(node, arrays)
        for result, array in zip(node.results, arrays):
            if array.shape != self.concrete(result.shape):
                raise InternalError(f"{node.op} gave shape {array.shape} for {result.type}", node.location)
            self.values[result] = array

    def evaluate(self, node: Node, operands: Sequence[Array], attributes: dict[str, Any]) -> list[Array]:
        return evaluate_node(node, operands, attributes)

    def _call(self, node: Node, region: Region, *arguments: Array, iteration: int | None = None) -> list[Array]:
        if iteration is not None:
            self.sizes[node.attributes["counter"]] = iteration
            self._define_sizes(node, arguments)
        self.values.update(zip(region.params, arguments))
        return self.run_region(region)

    def _define_sizes(self, node: Node, arrays: Sequence[Array]) -> None:
        self.sizes |= {symbol: arrays[at].shape[axis] for at, axis, symbol in node.attributes.get("defines", ())}

    def concrete(self, attribute: Any) -> Any:
        return map_sizes(attribute, lambda size: evaluate(size, self.sizes))


class ReferenceExecutable(Executable):
    def __init__(self, graph: Graph, signature: Signature) -> None:
        self.graph = expand_composites(graph)
        self._interface = Interface.of(self.graph)
        self._assumptions = graph.hints.assumptions
        self._donated = signature.donated

    def run(self, *arguments: Any) -> tuple[Array, ...] | None:
        """The results, or None if the arguments fail a guard."""
        arrays = [np.asarray(argument) for argument in arguments]
        sizes = self._interface.bind(arrays)
        if sizes is None or any(each.substitute(sizes).truth() is False for each in self._assumptions):
            return None
        computed = Interpreter(dict(zip(self.graph.params, arrays)), sizes).run_region(self.graph)
        results = [np.array(array, order="C") for array in computed]
        for position, param in self._donated.items():
            arrays[param][...] = results[position]
            results[position] = arrays[param]
        return tuple(results)

"""Builds the graph IR of one piece."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch.fx import Node

from tensorweld.compiler.traced import Traced
from tensorweld.frontends.common.operands import from_weight
from tensorweld.frontends.common.randomness import Keys
from tensorweld.frontends.torch.nodes import (
    calls_in,
    example_of,
    hint_of,
    is_mutation,
    is_number,
    location_of,
    memory_order,
    source_of,
)
from tensorweld.frontends.torch.operators import translation_of
from tensorweld.frontends.torch.stages import Cut
from tensorweld.frontends.torch.symbols import Symbols
from tensorweld.frontends.torch.table import as_value, number_dtype
from tensorweld.frontends.torch.tensors import dtype_of
from tensorweld.frontends.torch.translator import Translator, is_supported
from tensorweld.ir.dtypes import Category, int64, is_a
from tensorweld.ir.graph.builder import Builder
from tensorweld.ir.graph.constant import Constant
from tensorweld.ir.graph.nodes import Graph, Value
from tensorweld.ir.shapes.types import TensorType
from tensorweld.ops import sparse, views
from tensorweld.ops.creation import from_size
from tensorweld.ops.elementwise import conjugate
from tensorweld.passes.decompose import decompose
from tensorweld.support.errors import DTypeError, InternalError, TensorweldError


class CutGraph:
    """`hints` has the shape or the number of each input that is not frozen.

    A node that cannot be translated is noted in `refused`, and the rest are still tried, to find all such at once.
    """

    def __init__(self, cut: Cut, frozen: Mapping[Node, Constant], hints: Sequence[Any]) -> None:
        self.refused: dict[Node, str] = {}
        self._cut, self._builder = cut, Builder()
        self._symbols = Symbols(self._builder)
        self._passed = [node for node in cut.inputs if node not in frozen]
        with self._builder.active():
            self._items: dict[Node, Any] = {node: from_weight(data) for node, data in frozen.items()}
            self._translate_all(cut, hints)

    def _translate_all(self, cut: Cut, hints: Sequence[Any]) -> None:
        self._bind_inputs(dict(zip(self._passed, hints)))
        self.draws = any(each.draws for node in calls_in(cut.nodes) if (each := translation_of(node.target)))
        keys = Keys(self._builder.parameter("seed", TensorType(int64, (2,))) if self.draws else None)
        self._translator = Translator(keys, cut.inputs, self._items)
        for node in cut.nodes:
            with self._builder.at(location_of(node)):
                try:
                    self._items[node] = self._translator.translated(node)
                except InternalError:
                    raise
                except TensorweldError as error:  # PyTorch then runs the node, or raises its own error.
                    self.refused[node], self._items[node] = error.message, self._stand_in(example_of(node))

    def traced(self) -> Traced:
        """It is of no use if any node is refused, and this may refuse more."""
        results: list[Value] = []
        donated = {}
        for node in () if self.refused else self._cut.outputs:
            if is_mutation(node):
                donated[len(results)] = self._passed.index(source_of(node))
            with self._builder.active():
                results += self._results(node)
        graph = self._builder.finish(results)
        self._refuse_real_only_ops(graph)
        return Traced("torch", graph, donated=donated)

    def _refuse_real_only_ops(self, graph: Graph) -> None:
        """Whether an op takes complex numbers may show only when it is split into parts."""
        if not any(is_a(value.dtype, Category.COMPLEX) for node in graph.walk() for value in node.operands):
            return
        try:
            decompose(graph)
        except DTypeError as error:
            blamed = [node for node in self._cut.nodes if str(location_of(node)) == str(error.location)]
            if not blamed:
                raise
            self.refused.update(dict.fromkeys(blamed, error.message))

    def _bind_inputs(self, hints: Mapping[Node, Any]) -> None:
        builder = self._builder
        for node, shape in hints.items():  # Symbols that stand alone come first, so that others can be made of them.
            for size, hint in zip(example_of(node).shape, shape) if isinstance(example_of(node), torch.Tensor) else ():
                if isinstance(size, torch.SymInt) and size.node.expr.is_Symbol:
                    self._symbols.size(size, hint)
        for node, hint in hints.items():
            example = example_of(node)
            if isinstance(example, torch.SymInt | int) and not isinstance(example, bool):
                param = builder.parameter(node.name, TensorType(int64, ()))
                known = self._symbols.spelled(example.node.expr) if isinstance(example, torch.SymInt) else None
                self._items[node] = builder.define_size(param, node.name, hint, None) if known is None else known
            elif is_number(node):
                self._items[node] = builder.parameter(node.name, TensorType(number_dtype(example), ()))
            elif is_supported(example) and not example.is_sparse:
                shape = tuple(map(self._symbols.size, example.shape, hint))
                value = builder.parameter(node.name, TensorType(dtype_of(example.dtype), shape))
                self._items[node] = _with_flags_applied(value, example)

    def _stand_in(self, example: Any) -> Any:
        if isinstance(example, list | tuple):
            return list(map(self._stand_in, example))
        if isinstance(example, torch.SymInt):
            return self._symbols.size(example, hint_of(example))
        if isinstance(example, torch.SymFloat | torch.SymBool):
            return self._builder.parameter(None, TensorType(number_dtype(example), ()))
        if not is_supported(example):
            return None
        shape = tuple(self._symbols.size(size, hint_of(size)) for size in example.shape)
        return self._builder.parameter(None, TensorType(dtype_of(example.dtype), shape))

    def _results(self, node: Node) -> list[Value]:
        item, example = self._translator.item(node), example_of(node)
        if is_number(node):
            return [as_value(item, number_dtype(example))]
        if example.is_sparse:
            rows, values = sparse.parts(item)
            return [views.expand_dims(rows, [0]), values, from_size(item.shape[0])]
        if is_mutation(node):
            return [_with_flags_applied(item, example_of(source_of(node)))]
        return [views.transpose(item, order=memory_order(example))]


def _with_flags_applied(value: Value, example: torch.Tensor) -> Value:
    """From a tensor's memory to its values, or back."""
    value = conjugate(value) if example.is_conj() else value
    return -value if example.is_neg() else value

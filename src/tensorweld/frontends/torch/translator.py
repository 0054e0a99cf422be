"""Builds the graph IR of one piece."""

from __future__ import annotations

import operator
from collections.abc import Mapping, Sequence
from typing import Any

import sympy
import torch
from torch.fx import Node
from torch.fx.node import map_arg
from torch.utils._sympy.functions import FloorDiv

from tensorweld.compiler.traced import Traced
from tensorweld.frontends.common.operands import from_weight
from tensorweld.frontends.common.randomness import Keys
from tensorweld.frontends.torch.nodes import (
    base_of,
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
from tensorweld.frontends.torch.table import Context, as_value
from tensorweld.frontends.torch.tensors import DTYPES, dtype_of
from tensorweld.ir.dtypes import Category, DType, bool_, float64, int64, is_a
from tensorweld.ir.graph.builder import Builder
from tensorweld.ir.graph.constant import Constant
from tensorweld.ir.graph.nodes import Graph, Value
from tensorweld.ir.shapes.symbolic import Size, product
from tensorweld.ir.shapes.types import TensorType
from tensorweld.ops import sparse, views
from tensorweld.ops.creation import from_size, full
from tensorweld.ops.elementwise import astype, conjugate
from tensorweld.passes.decompose import decompose
from tensorweld.support.errors import DTypeError, InternalError, TensorweldError, UnsupportedError


class Translator:
    """`hints` has the shape or the number of each input that is not frozen.

    A node that cannot be translated is noted in `refused`, and the rest are still tried, to find all such at once.
    """

    def __init__(self, cut: Cut, frozen: Mapping[Node, Constant], hints: Sequence[Any]) -> None:
        self.refused: dict[Node, str] = {}
        self._cut, self._builder = cut, Builder()
        self._sizes: dict[sympy.Expr, Size] = {}
        self._passed = [node for node in cut.inputs if node not in frozen]
        with self._builder.active():
            self._items: dict[Node, Any] = {node: from_weight(data) for node, data in frozen.items()}
            self._translate_all(cut, hints)

    def _translate_all(self, cut: Cut, hints: Sequence[Any]) -> None:
        self._bind_inputs(dict(zip(self._passed, hints)))
        self.draws = any(each.draws for node in cut.nodes if (each := translation_of(node.target)))
        self._keys = Keys(self._builder.parameter("seed", TensorType(int64, (2,))) if self.draws else None)
        for node in cut.nodes:
            with self._builder.at(location_of(node)):
                try:
                    self._items[node] = self._translated(node)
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

    # Sizes and inputs

    def _size(self, size: Any, hint: int | None) -> Size:
        """Ours for one of PyTorch's. An expression that we cannot spell is a symbol of its own."""
        if not isinstance(size, torch.SymInt):
            return int(size)
        if (spelled := self._spelled(expression := size.node.expr)) is None:
            spelled = self._sizes[expression] = self._builder.new_symbol(str(expression)[:20], hint)
        return spelled

    def _spelled(self, expression: sympy.Expr) -> Size | None:
        if expression.is_Integer or expression in self._sizes:
            return int(expression) if expression.is_Integer else self._sizes[expression]
        parts = [part for each in expression.args if (part := self._spelled(each)) is not None]
        if not parts or len(parts) < len(expression.args):
            return None
        if expression.is_Add or expression.is_Mul:
            return sum(parts) if expression.is_Add else product(parts)
        if isinstance(parts[-1], int) and parts[-1] > 0 and (expression.is_Pow or isinstance(expression, FloorDiv)):
            return product([parts[0]] * parts[-1]) if expression.is_Pow else parts[0] // parts[-1]
        return None

    def _bind_inputs(self, hints: Mapping[Node, Any]) -> None:
        builder = self._builder
        for node, shape in hints.items():  # Symbols that stand alone come first, so that others can be made of them.
            for size, hint in zip(example_of(node).shape, shape) if isinstance(example_of(node), torch.Tensor) else ():
                if isinstance(size, torch.SymInt) and size.node.expr.is_Symbol:
                    self._size(size, hint)
        for node, hint in hints.items():
            example = example_of(node)
            if isinstance(example, torch.SymInt | int) and not isinstance(example, bool):
                param = builder.parameter(node.name, TensorType(int64, ()))
                known = self._spelled(example.node.expr) if isinstance(example, torch.SymInt) else None
                self._items[node] = builder.define_size(param, node.name, hint, None) if known is None else known
            elif is_number(node):
                self._items[node] = builder.parameter(node.name, TensorType(_number_dtype(example), ()))
            elif _is_supported(example) and not example.is_sparse:
                shape = tuple(map(self._size, example.shape, hint))
                value = builder.parameter(node.name, TensorType(dtype_of(example.dtype), shape))
                self._items[node] = _with_flags_applied(value, example)

    def _stand_in(self, example: Any) -> Any:
        if isinstance(example, list | tuple):
            return list(map(self._stand_in, example))
        if isinstance(example, torch.SymInt):
            return self._size(example, hint_of(example))
        if isinstance(example, torch.SymFloat | torch.SymBool):
            return self._builder.parameter(None, TensorType(_number_dtype(example), ()))
        if not _is_supported(example):
            return None
        shape = tuple(self._size(size, hint_of(size)) for size in example.shape)
        return self._builder.parameter(None, TensorType(dtype_of(example.dtype), shape))

    # Nodes

    def _item(self, node: Node) -> Any:
        if (item := self._items.get(node)) is None:
            raise UnsupportedError(f"its argument is {_described(example_of(node))}")
        return self._builder.resolve(item)

    def _translated(self, node: Node) -> Any:
        example, (arguments, keywords) = example_of(node), map_arg((node.args, node.kwargs), self._item)
        if node.target is operator.getitem:
            return arguments[0][arguments[1]]
        examples = example if isinstance(example, list | tuple) else [example]
        for each in examples:
            if isinstance(each, torch.Tensor) and not _is_supported(each):
                raise UnsupportedError(f"its result is {_described(each)}")
        if _is_empty(example) and not is_mutation(node):
            return self._checked(None, example)
        translation = translation_of(node.target)
        assert translation is not None
        if not translation.takes_sparse and any(map(_is_sparse, node.all_input_nodes)):
            raise UnsupportedError("its argument is sparse")
        context = Context(self._keys, node, lambda: self._memory_of(source_of(node)))
        result = translation(context, arguments, keywords)
        if isinstance(example, list | tuple):
            given = {
                at: self._checked(each, example[at])
                for at, each in enumerate(result[: len(example)])
                if each is not None
            }
            if any(user.args[1] not in given for user in node.users if user.users):
                raise UnsupportedError("one of its further results is used")
            return [given.get(at) for at in range(len(example))]
        return self._checked(result, example)

    def _checked(self, result: Any, example: Any) -> Any:
        """In the dtype that PyTorch gives it. A translation may compute in a wider one."""
        if _is_empty(example):  # Such as the statistics that a batch norm does not need to save.
            return full(tuple(example.shape), 0, dtype_of(example.dtype))
        if not isinstance(example, torch.Tensor):
            return result
        if result.rank != example.ndim or any(
            isinstance(ours, int) and isinstance(theirs, int) and ours != theirs
            for ours, theirs in zip(result.shape, example.shape)
        ):
            raise InternalError(f"the translation gives {result.type}, and PyTorch the shape {tuple(example.shape)}")
        return astype(result, dtype_of(example.dtype))

    def _memory_of(self, node: Node) -> Value:
        """The storage that a tensor lies in, as a vector. That of an input may reach further in any call."""
        example, view = example_of(base := base_of(node)), example_of(node)
        if (
            base not in self._items
            or base in self._cut.inputs
            or not torch._prims_common.is_non_overlapping_and_dense_or_false(example)
            or (example.dtype, example.is_conj(), example.is_neg()) != (view.dtype, view.is_conj(), view.is_neg())
            or example.storage_offset()
        ):
            raise UnsupportedError("it addresses memory beyond a tensor's own elements")
        return views.flatten(views.transpose(self._item(base), order=memory_order(example)))

    def _results(self, node: Node) -> list[Value]:
        item, example = self._item(node), example_of(node)
        if is_number(node):
            return [as_value(item, _number_dtype(example))]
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


def _number_dtype(example: Any) -> DType:
    return (
        bool_
        if isinstance(example, torch.SymBool | bool)
        else int64
        if isinstance(example, torch.SymInt | int)
        else float64
    )


def _is_sparse(node: Node) -> bool:
    return isinstance(example := example_of(node), torch.Tensor) and bool(example.is_sparse)


def _is_empty(example: Any) -> bool:
    is_fixed = isinstance(example, torch.Tensor) and all(isinstance(size, int) for size in example.shape)
    return is_fixed and not example.is_sparse and 0 in example.shape


def _is_supported(example: Any) -> bool:
    return (
        isinstance(example, torch.Tensor)
        and example.dtype in DTYPES
        and example.device.type in ("cpu", "cuda")
        and not example.device.index
        and example.layout in (torch.strided, torch.sparse_coo)
    )


def _described(example: Any) -> str:
    if not isinstance(example, torch.Tensor):
        return f"a {type(example).__name__}"
    return f"a {example.layout} tensor of {example.dtype} on {example.device}"

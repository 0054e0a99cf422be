"""Turns FX nodes into graph IR, with the graphs that `torch.cond` and `while_loop` hold."""

from __future__ import annotations

import operator
from collections.abc import Callable, Collection, Sequence
from typing import Any

import torch
from torch.fx import GraphModule, Node
from torch.fx.node import map_arg

from tensorweld.frontends.common.branching import require_value
from tensorweld.frontends.common.operands import as_scalar, from_weight
from tensorweld.frontends.common.randomness import Keys
from tensorweld.frontends.torch.nodes import (
    attribute_of,
    base_of,
    example_of,
    is_mutation,
    location_of,
    memory_order,
    name_of,
    source_of,
)
from tensorweld.frontends.torch.operators import translation_of
from tensorweld.frontends.torch.table import Context, as_value
from tensorweld.frontends.torch.tensors import DTYPES, as_constant, dtype_of
from tensorweld.ir.dtypes import bool_
from tensorweld.ir.graph.builder import current_builder
from tensorweld.ir.graph.nodes import Value
from tensorweld.library.guards import require_none
from tensorweld.ops import views
from tensorweld.ops.creation import full
from tensorweld.ops.elementwise import astype
from tensorweld.support.errors import ArgumentError, InternalError, LinAlgError, UnsupportedError


def _asserted(flag: Any, message: str = "an assertion failed", *_: Any) -> None:
    require_value(as_scalar(as_value(flag, bool_)), True, ArgumentError(message))


def _factored(info: Value, name: str) -> None:
    require_none(info, LinAlgError, f"{name}: a matrix is singular, or is not positive definite")


# A piece leaves these to PyTorch. Those that are None only repeat what tracing has established.
CHECKS: dict[str, Callable[..., None] | None] = {
    "aten._assert_scalar.default": _asserted,
    "aten._assert_async.default": _asserted,
    "aten._assert_async.msg": _asserted,
    "aten._linalg_check_errors.default": _factored,
    "aten._assert_tensor_metadata.default": None,
    "aten.sym_constrain_range.default": None,
    "aten.sym_constrain_range_for_size.default": None,
}


class Translator:
    """`items` has what each node is so far. The memory of `outsiders` may reach beyond their elements in any call."""

    def __init__(self, keys: Keys, outsiders: Collection[Node], items: dict[Node, Any] | None = None) -> None:
        self.items = {} if items is None else items
        self._keys, self._outsiders = keys, outsiders

    def item(self, node: Node) -> Any:
        if (item := self.items.get(node)) is None:
            raise UnsupportedError(f"its argument is {_described(example_of(node))}")
        return current_builder().resolve(item)

    def whole(self, module: GraphModule, arguments: Sequence[Any]) -> list[Any]:
        """The results of a graph, of which PyTorch runs nothing."""
        self.items.update(zip(module.graph.find_nodes(op="placeholder"), arguments, strict=True))
        for node in module.graph.nodes:
            if node.op in ("call_function", "get_attr"):
                with current_builder().at(location_of(node)):
                    self.items[node] = self.translated(node)
        results = map_arg(module.graph.output_node().args[0], self.item)
        return list(results) if isinstance(results, list | tuple) else [results]

    def translated(self, node: Node) -> Any:
        if node.op == "get_attr":
            held = attribute_of(node)
            return _Subgraph(held) if isinstance(held, GraphModule) else from_weight(as_constant(held))
        example, (arguments, keywords) = example_of(node), map_arg((node.args, node.kwargs), self.item)
        if node.target is operator.getitem:
            return arguments[0][arguments[1]]
        if name_of(node) in CHECKS:
            return (check := CHECKS[name_of(node)]) and check(*arguments)
        examples = example if isinstance(example, list | tuple) else [example]
        for each in examples:
            if isinstance(each, torch.Tensor) and not is_supported(each):
                raise UnsupportedError(f"its result is {_described(each)}")
        if _is_empty(example) and not is_mutation(node):
            return _checked(None, example)
        if (translation := translation_of(node.target)) is None:
            raise UnsupportedError(f"it uses {name_of(node)}")
        if not translation.takes_sparse and any(map(_is_sparse, node.all_input_nodes)):
            raise UnsupportedError("its argument is sparse")
        result = translation(Context(self._keys, node, lambda: self._memory_of(source_of(node))), arguments, keywords)
        if not isinstance(example, list | tuple):
            return _checked(result, example)
        given = {at: _checked(each, example[at]) for at, each in enumerate(result[: len(example)]) if each is not None}
        if any(user.args[1] not in given for user in node.users if user.users):
            raise UnsupportedError("one of its further results is used")
        return [given.get(at) for at in range(len(example))]

    def _memory_of(self, node: Node) -> Value:
        """The storage that a tensor lies in, as a vector."""
        example, view = example_of(base := base_of(node)), example_of(node)
        if (
            base not in self.items
            or base in self._outsiders
            or not torch._prims_common.is_non_overlapping_and_dense_or_false(example)
            or (example.dtype, example.is_conj(), example.is_neg()) != (view.dtype, view.is_conj(), view.is_neg())
            or example.storage_offset()
        ):
            raise UnsupportedError("it addresses memory beyond a tensor's own elements")
        return views.flatten(views.transpose(self.item(base), order=memory_order(example)))


class _Subgraph:
    """What a higher-order op's translation calls. Eager mode may lay its tensors out otherwise than tracing did."""

    def __init__(self, module: GraphModule) -> None:
        self._module = module

    def __call__(self, keys: Keys, *arguments: Any) -> list[Any]:
        if any(map(is_mutation, self._module.graph.nodes)):
            raise UnsupportedError("it writes to a tensor from outside")
        return Translator(keys, set(self._module.graph.nodes)).whole(self._module, arguments)


def _checked(result: Any, example: Any) -> Any:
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


def _is_sparse(node: Node) -> bool:
    return isinstance(example := example_of(node), torch.Tensor) and bool(example.is_sparse)


def _is_empty(example: Any) -> bool:
    is_fixed = isinstance(example, torch.Tensor) and all(isinstance(size, int) for size in example.shape)
    return is_fixed and not example.is_sparse and 0 in example.shape


def is_supported(example: Any) -> bool:
    return (
        isinstance(example, torch.Tensor)
        and example.dtype in DTYPES
        and example.device.type in ("cpu", "cuda")
        and example.layout in (torch.strided, torch.sparse_coo)
    )


def _described(example: Any) -> str:
    if not isinstance(example, torch.Tensor):
        return f"a {type(example).__name__}"
    return f"a {example.layout} tensor of {example.dtype} on {example.device}"

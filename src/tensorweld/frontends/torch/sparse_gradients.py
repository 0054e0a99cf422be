"""The sparse gradient of an embedding.

AOTAutograd cannot trace PyTorch's own where the number of rows is symbolic, or depends on the padding. So a sparse
lookup gets a backward op of ours, which the table translates.
"""

from __future__ import annotations

import inspect
from typing import Any

import torch
from torch.fx import GraphModule
from torch.nn import functional

_library = torch.library.Library("tensorweld", "DEF")
_library.define("sparse_embedding_gradient(Tensor gradient, Tensor ids, SymInt height, int padding) -> Tensor")
_SIGNATURE = inspect.signature(functional.embedding)


def _in_pytorch(gradient: torch.Tensor, ids: torch.Tensor, height: int, padding: int) -> Any:
    return torch.ops.aten.embedding_sparse_backward(gradient, ids, height, padding, False)


def _traced(gradient: torch.Tensor, ids: torch.Tensor, height: int, padding: int) -> Any:
    return _in_pytorch(gradient.new_empty(0, gradient.shape[-1]), ids.new_empty(0), height, -1)


_library.impl("sparse_embedding_gradient", _in_pytorch, "CompositeExplicitAutograd")
torch.library.register_fake("tensorweld::sparse_embedding_gradient", _traced, lib=_library)


class _Lookup(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(context: Any, table: torch.Tensor, ids: torch.Tensor, padding: int | None) -> torch.Tensor:
        context.save_for_backward(ids)
        context.height, context.padding = len(table), -1 if padding is None else padding % len(table)
        return functional.embedding(ids, table)

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> Any:
        op = torch.ops.tensorweld.sparse_embedding_gradient
        return op(gradient, *context.saved_tensors, context.height, context.padding), None, None


def _lookup(table: torch.Tensor, ids: torch.Tensor, padding: int | None) -> Any:
    return _Lookup.apply(table, ids, padding)


def make_sparse_lookups_traceable(module: GraphModule) -> None:
    """For a graph as Dynamo hands it over."""
    for node in module.graph.find_nodes(op="call_function", target=functional.embedding):
        given = _SIGNATURE.bind(*node.args, **node.kwargs).arguments
        is_plain = given.get("max_norm") is None and not given.get("scale_grad_by_freq")
        if is_plain and given.get("sparse"):
            node.target, node.args, node.kwargs = (
                _lookup,
                (given["weight"], given["input"], given.get("padding_idx")),
                {},
            )
            module.recompile()

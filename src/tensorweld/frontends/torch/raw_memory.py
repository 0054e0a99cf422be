"""`as_strided` and its relatives, which address a tensor's storage and so depend on how eager mode lays it out.

Tracing only predicts layouts, and decompositions change them. A prediction is trusted where the tensor is row-major
and is made of nothing but row-major tensors, or where the program asks for that layout.
"""

from __future__ import annotations

from typing import Any

import torch
from torch._prims_common import is_contiguous_or_false
from torch.fx import GraphModule, Node
from torch.utils._pytree import tree_leaves

_ALWAYS_ROW_MAJOR = ("contiguous", "reshape", "flatten")  # Where they make a new tensor.


def _name(node: Node) -> str:
    return str(getattr(node.target, "__name__", node.target))


def _tensors(node: Node) -> list[Any]:
    leaves = tree_leaves(node.meta.get("example_value"))
    return [each for each in leaves if isinstance(each, torch.Tensor) and each.layout == torch.strided]


def _storages(node: Node) -> set[int]:
    return {each.untyped_storage()._cdata for each in _tensors(node) if torch._C._has_storage(each)}


def storage_owners(module: GraphModule) -> set[Node]:
    """The nodes whose storage is addressed, in a graph as Dynamo hands it over."""
    users = [node for node in module.graph.nodes if node.op.startswith("call") and "as_strided" in _name(node)]
    addressed = {storage for node in users for storage in _storages(node.all_input_nodes[0])}
    owners = set()
    for node in module.graph.nodes if addressed else ():
        if own := _storages(node) & addressed:
            owners.add(node)
            addressed -= own
    return owners


def pin_layouts(module: GraphModule, owners: set[Node]) -> bool:
    """Keeps the intermediates among these row-major through decomposition, unless eager's layout is in doubt."""
    intermediates = [node for node in owners if node.op != "placeholder"]
    trusted: set[Node] = set()
    for node in module.graph.nodes if intermediates else ():
        is_asked_for = _name(node) in _ALWAYS_ROW_MAJOR and not _storages(node) & _storages(node.all_input_nodes[0])
        is_row_major = all(map(is_contiguous_or_false, _tensors(node)))
        if is_row_major and (is_asked_for or trusted.issuperset(node.all_input_nodes)):
            trusted.add(node)
    if not all(node in trusted and isinstance(node.meta["example_value"], torch.Tensor) for node in intermediates):
        return False
    for node in intermediates:
        with module.graph.inserting_after(node):
            pinned = module.graph.call_method("contiguous")
        node.replace_all_uses_with(pinned)
        pinned.args = (node,)
        module.recompile()
    return True

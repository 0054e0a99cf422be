"""Questions about the nodes of an FX graph."""

from __future__ import annotations

import operator
import re
from collections.abc import Iterable, Iterator
from typing import Any

import torch
import torch._higher_order_ops.effects
from torch._ops import OpOverload
from torch.fx import GraphModule, Node
from torch.types import py_sym_types

from tensorweld.support.errors import Location

_FRAME = re.compile(r'File "(.*)", line (\d+)')
_CHECKS = ("sym_", "_assert", "_linalg_check_errors")
_TORCH_FOLDER = torch.__path__[0]


def example_of(node: Node) -> Any:
    """The fake tensor, symbolic number or tuple of them that tracing gave for the node."""
    return node.meta.get("val")


def attribute_of(node: Node) -> Any:
    """The constant or the graph that a `get_attr` stands for."""
    return operator.attrgetter(str(node.target))(node.graph.owning_module)


def is_subgraph(node: Node) -> bool:
    return node.op == "get_attr" and isinstance(attribute_of(node), GraphModule)


def calls_in(nodes: Iterable[Node]) -> Iterator[Node]:
    """With those inside subgraphs."""
    for node in nodes:
        if is_subgraph(node):
            yield from calls_in(attribute_of(node).graph.nodes)
        elif node.op == "call_function":
            yield node


def name_of(node: Node) -> str:
    if node.target is torch.ops.higher_order.with_effects:  # It only orders the op that it wraps.
        return str(node.args[1])
    return (
        str(node.target) if isinstance(node.target, OpOverload) else getattr(node.target, "__name__", str(node.target))
    )


def location_of(node: Node) -> Location:
    """The innermost line outside PyTorch, and the op."""
    frames = [frame for frame in _FRAME.findall(node.stack_trace or "") if not frame[0].startswith(_TORCH_FOLDER)]
    line = f"{frames[-1][0].rpartition('/')[2]}:{frames[-1][1]} " if frames else ""
    return Location(f"{line}({name_of(node)})" if line else name_of(node))


def place_of(node: Node) -> str:
    """Its location without the op."""
    return str(location_of(node)).removesuffix(f" ({name_of(node)})")


def is_number(node: Node) -> bool:
    return isinstance(example_of(node), (*py_sym_types, int, float))


def is_view(node: Node) -> bool:
    """Whether it shares the memory of its first argument, and reads no elements."""
    if node.target is operator.getitem:
        return is_view(source_of(node))
    if not isinstance(op := node.target, OpOverload) or not (op.is_view or op is torch.ops.aten._unsafe_view.default):
        return False
    return isinstance(node.args[0], Node) and not is_number(node.args[0])  # Autograd conjugates Python's numbers too.


def source_of(node: Node) -> Node:
    source = node.args[0]
    assert isinstance(source, Node)
    return source


def base_of(node: Node) -> Node:
    """The node that owns the memory."""
    while is_view(node):
        node = source_of(node)
    return node


def is_mutation(node: Node) -> bool:
    return isinstance(node.target, OpOverload) and node.target._schema.is_mutable


def is_bookkeeping(node: Node) -> bool:
    """Whether it computes no tensor, so that running it in PyTorch is no fallback."""
    name = name_of(node).removeprefix("aten.")
    is_arithmetic = is_number(node) and all(map(is_number, node.all_input_nodes))
    return is_view(node) or is_arithmetic or node.target is operator.getitem or name.startswith(_CHECKS)


def memory_order(tensor: torch.Tensor) -> tuple[int, ...]:
    """The axes from outermost to innermost."""
    sizes, strides = ([hint_of(each) for each in numbers] for numbers in (tensor.shape, tensor.stride()))
    if None in strides or tensor.ndim < 2:
        return tuple(range(tensor.ndim))
    # Of two axes with one stride, the inner has size 1. Hints are never 1 for a size that is dynamic.
    return tuple(sorted(range(tensor.ndim), key=lambda axis: (-strides[axis], sizes[axis] == 1)))


def hint_of(number: Any) -> Any:
    """Its value in the call that was traced, or None if that depends on data."""
    return number.node.hint if isinstance(number, py_sym_types) else number

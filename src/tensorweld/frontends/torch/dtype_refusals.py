"""Finds calls whose dtypes eager mode refuses.

Tracing does not: many of those checks are in the kernels alone. So a call with anything but float32 is tried in eager
mode, on tensors of one element.
"""

from __future__ import annotations

import re
import warnings
from collections.abc import Callable
from types import BuiltinFunctionType
from typing import Any

import torch
from torch._subclasses.fake_tensor import unset_fake_temporarily
from torch.fx import GraphModule, Node
from torch.fx.node import map_arg
from torch.types import py_sym_types

from tensorweld.frontends.torch.nodes import hint_of

_ABOUT_DTYPES = re.compile(r"dtype|scalar type|not implemented for|\b(bool|complex|integ|long\b|half|bfloat16)", re.I)
_PYTHON_MODULES = ("torch.functional", "torch.nn.functional")


def first_dtype_refusal(module: GraphModule) -> str | None:
    """Eager's message, for a graph as Dynamo hands it over."""
    if any("autocast" in str(node.target) for node in module.graph.nodes):  # A call alone would lack its casts.
        return None
    if not (doubtful := list(filter(_is_doubtful, module.graph.nodes))):
        return None
    with unset_fake_temporarily(), torch.no_grad(), torch.random.fork_rng([]), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for node in doubtful:
            # The real sizes have the last word, since the small ones may be what it objects to.
            if _refusal(node, lambda size: min(size, 1)) and (message := _refusal(node, lambda size: size)):
                return message
    return None


def _is_doubtful(node: Node) -> bool:
    """Only PyTorch's public functions are tried, since others may have effects, or trust their arguments."""
    is_known = isinstance(node.target, BuiltinFunctionType) or getattr(node.target, "__module__", "") in _PYTHON_MODULES
    name = str(getattr(node.target, "__name__", node.target))
    if not (node.op == "call_method" or is_known) or re.match("_[^_]", name):
        return False
    examples = [each.meta.get("example_value") for each in node.all_input_nodes]
    tensors = [each for each in examples if isinstance(each, torch.Tensor)]
    return all(map(_can_be_made, examples)) and any(each.dtype != torch.float32 for each in tensors)


def _can_be_made(example: Any) -> bool:
    if not isinstance(example, torch.Tensor):
        return isinstance(example, py_sym_types) and hint_of(example) is not None
    is_plain = isinstance(example, torch._subclasses.FakeTensor) and example.layout == torch.strided
    return is_plain and example.device.type == "cpu" and None not in map(hint_of, example.shape)


def _refusal(node: Node, resize: Callable[[int], int]) -> str | None:
    def stand_in(argument: Node) -> Any:
        if not isinstance(example := argument.meta["example_value"], torch.Tensor):
            return hint_of(example)
        return torch.zeros([resize(hint_of(size)) for size in example.shape], dtype=example.dtype, device="cpu")

    try:
        arguments, keywords = map_arg((node.args, node.kwargs), stand_in)
        function = getattr(torch.Tensor, node.target) if isinstance(node.target, str) else node.target
        function(*arguments, **keywords)
    except Exception as error:
        message = str(error).partition("\n")[0]
        return message if _ABOUT_DTYPES.search(message) else None
    return None

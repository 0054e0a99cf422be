"""Calls the ops of an archive's graph in order, for PyTorch to trace. No text of the archive becomes code."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

import torch
from torch._export.serde import serialize
from torch.fx.traceback import set_stack_trace

from tensorweld.frontends.torch.archives.contents import variant
from tensorweld.support.errors import UnsupportedError

_HIGHER_ORDER = "cond while_loop wrap_with_set_grad_enabled wrap_with_autocast".split()
_ON_NUMBERS = {f"{each.__module__}.{each.__name__}": each for each in serialize._SYM_OPS if "aten" not in str(each)}
_NAMED = ("as_tensor", "as_sym_int", "as_sym_bool", "as_sym_float")
_KEYWORD = 2
_ENUMERATIONS: dict[str, Mapping[Any, Any]] = {
    "as_scalar_type": serialize._SERIALIZE_TO_TORCH_DTYPE,
    "as_layout": serialize._SERIALIZE_TO_TORCH_LAYOUT,
    "as_memory_format": serialize._SERIALIZE_TO_TORCH_MEMORY_FORMAT,
}


def function_named(target: str) -> Callable[..., Any] | None:
    """Only what computes on tensors or sizes. TorchScript's own ops, some of which write files, have no kernel."""
    match target.split("."):
        case ["torch", "ops", "higher_order", name] if name in _HIGHER_ORDER:
            higher: Callable[..., Any] = getattr(torch.ops.higher_order, name)
            return higher
        case ["torch", "ops", "aten" | "prims" as space, name, overload] if name not in ("from_file", "_print"):
            op = getattr(getattr(getattr(torch.ops, space), name, None), overload, None)
            is_op = isinstance(op, torch._ops.OpOverload) and (
                op in serialize._SYM_OPS or torch._C._dispatch_has_kernel(op.name())
            )
            return op if is_op else None
    return _ON_NUMBERS.get(target)


def nodes_in(graph: Any) -> Iterator[Any]:
    for node in graph["nodes"]:
        yield node
        for each in node["inputs"]:
            yield from nodes_in(each["arg"]["as_graph"]["graph"]) if "as_graph" in each["arg"] else ()


def name_in(argument: Mapping[str, Any]) -> str | None:
    """None for a constant."""
    kind, content = variant(argument)
    return content.get("name", content.get("as_name")) if kind in _NAMED else None


def replayed(graph: Any, *arguments: Any) -> Any:
    values = dict(zip(map(name_in, graph["inputs"]), arguments, strict=True))
    for node in graph["nodes"]:
        function = function_named(node["target"])
        assert function is not None
        given = [(each, decoded(each["arg"], values)) for each in node["inputs"]]
        keywords = {each["name"]: item for each, item in given if each["kind"] == _KEYWORD}
        set_stack_trace([node["metadata"].get("stack_trace", "")])
        result = function(*(item for each, item in given if each["kind"] != _KEYWORD), **keywords)
        outputs = node["outputs"]
        is_one = len(outputs) == 1 and not ("as_tensors" not in outputs[0] and isinstance(result, tuple | list))
        for output, item in zip(outputs, [result] if is_one else result or ()):
            named = output.get("as_tensors")
            values.update({name_in(output): item} if named is None else zip((each["name"] for each in named), item))
    results = tuple(decoded(each, values) for each in graph["outputs"])
    return results[0] if graph.get("is_single_tensor_return") else results


def decoded(argument: Mapping[str, Any], values: Mapping[Any, Any]) -> Any:
    kind, content = variant(argument)
    if kind in _ENUMERATIONS:
        return _ENUMERATIONS[kind][content]
    if kind in _NAMED:
        return decoded(content, values) if (name := name_in(argument)) is None else values[name]
    match kind:
        case "as_none":
            return None
        case "as_device":  # Where it runs is for `tw.load` to say.
            return torch.device("cpu")
        case "as_complex":
            return complex(float(content["real"]), float(content["imag"]))
        case "as_float":
            return float(content)  # Infinities are written as words.
        case "as_int" | "as_bool" | "as_string" | "as_int_lists":
            return content
        case "as_graph":
            return partial(replayed, content["graph"])
        case "as_optional_tensors":
            return [decoded(each, values) for each in content]
        case _ if kind.removesuffix("s") in (*_NAMED, "as_int", "as_float", "as_bool", "as_string"):
            return [decoded({kind.removesuffix("s"): each}, values) for each in content]
    raise UnsupportedError(f"an argument of the kind {kind!r} is not supported")

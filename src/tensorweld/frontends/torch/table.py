"""The table of PyTorch's ops.

A translation is a plain function whose parameters have the names of the op's schema, except that `self` and `input`
are `x`. It is listed under an op's name, for all its overloads, or under one overload:

    @operator("max.dim")
    def largest(x: Value, dim: int, keepdim: bool) -> tuple[Value, Value]: ...

A tensor arrives as a value, a `SymInt` as a size, and a symbolic float or bool as a value of rank 0. A parameter
`dtype` gets the dtype of the result, and `context` what else there is to know. The result is cast to that dtype.
Of several results, some may be None and the last left out, and a node whose graph uses those is refused.
A node with an argument that its translation does not name is refused, unless that only concerns memory.
"""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias, TypeVar

import numpy as np
import torch
from torch._ops import OpOverload
from torch.fx import Node

from tensorweld.frontends.common.axes import lenient_axis
from tensorweld.frontends.common.randomness import Keys
from tensorweld.frontends.torch.nodes import example_of
from tensorweld.frontends.torch.tensors import dtype_of
from tensorweld.ir.dtypes import DType, bool_, float64, int64
from tensorweld.ir.graph.builder import current_builder
from tensorweld.ir.graph.nodes import Value
from tensorweld.ir.shapes.symbolic import Size, Sym
from tensorweld.library.guards import require_between
from tensorweld.ops.creation import from_array, from_size
from tensorweld.ops.elementwise import astype, cast_array
from tensorweld.support.errors import UnsupportedError
from tensorweld.support.memo import cached_property

Number: TypeAlias = "Value | Size | complex"  # Whatever a schema calls a `Scalar`, or lets a tensor stand for.
_Function = TypeVar("_Function", bound=Callable[..., Any])

_RENAMED = {"self": "x", "input": "x", "from": "start"}
_ABOUT_MEMORY = frozenset("dtype layout device pin_memory memory_format non_blocking requires_grad implicit".split())
# Most kernels raise if one of these overflows the dtype, where an operand would wrap around.
_CHECKED_SCALARS = frozenset("alpha beta exponent fill_value max max_val min min_val s threshold value".split())


@dataclass(frozen=True)
class Context:
    """`memory()` is the storage that the first argument lies in, as a vector."""

    keys: Keys
    node: Node
    memory: Callable[[], Value]

    @property
    def example(self) -> Any:
        """What tracing gave as the first result."""
        example = example_of(self.node)
        return next(each for each in example if each is not None) if isinstance(example, list | tuple) else example


@dataclass(frozen=True)
class Translation:
    function: Callable[..., Any]
    ignored: frozenset[str]
    draws: bool
    takes_sparse: bool
    is_for_cpus: bool

    @cached_property
    def _parameters(self) -> Mapping[str, inspect.Parameter]:
        return inspect.signature(self.function).parameters

    def __call__(self, context: Context, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
        if not isinstance(op := context.node.target, OpOverload):
            return self.function(context, *arguments)
        if self.is_for_cpus and context.example.device.type != "cpu":
            raise UnsupportedError("PyTorch's own library serves a GPU better")
        given = {}
        for position, argument in enumerate(op._schema.arguments):
            name = _RENAMED.get(argument.name, argument.name)
            item = (
                arguments[position]
                if position < len(arguments)
                else keywords.get(argument.name, argument.default_value)
            )
            if name in self._parameters:
                given[name] = item
                if name in _CHECKED_SCALARS and "number" in str(argument.type):
                    _require_fit(context, name, item)
            elif item is not None and name not in _ABOUT_MEMORY and name not in self.ignored:
                raise UnsupportedError(f"its argument {argument.name} is given")
        if "dtype" in self._parameters:
            given["dtype"] = dtype_of(context.example.dtype)
        if "context" in self._parameters:
            given["context"] = context
        return self.function(**given)


def _require_fit(context: Context, name: str, number: Any) -> None:
    dtype = context.example.dtype
    message = f"its argument {name} does not fit {dtype}"
    if dtype == torch.bool or not isinstance(number, Sym | int | float | complex):
        return
    limits = (torch.finfo if dtype.is_floating_point or dtype.is_complex else torch.iinfo)(dtype)
    if isinstance(number, Sym):
        if limits.max < 2**62:
            require_between(number, int(limits.min), int(limits.max), UnsupportedError, message)
        return
    parts = [each for each in (number.real, number.imag) if isinstance(limits, torch.iinfo) or math.isfinite(each)]
    if (number.imag and not dtype.is_complex) or not all(limits.min <= each <= limits.max for each in parts):
        raise UnsupportedError(message)


OPERATORS: dict[Any, Translation] = {}  # By name, and Python's functions on sizes by themselves.


def operator(
    *names: Any, ignores: str = "", draws: bool = False, takes_sparse: bool = False, is_for_cpus: bool = False
) -> Callable[[_Function], _Function]:
    """Names outside ATen have their namespace in front. With `draws`, it takes random keys from its context."""

    def register(function: _Function) -> _Function:
        for name in names:
            assert name not in OPERATORS, f"{name} is translated twice"
            OPERATORS[name] = Translation(function, frozenset(ignores.split()), draws, takes_sparse, is_for_cpus)
        return function

    return register


cpu_operator = partial(operator, is_for_cpus=True)


def translation_of(target: Any) -> Translation | None:
    if not isinstance(target, OpOverload):
        return None if isinstance(target, str) else OPERATORS.get(target)
    name = str(target).removeprefix("aten.")
    is_out_variant = torch.Tag.out in target.tags or any(each.is_out for each in target._schema.arguments)
    return None if is_out_variant else OPERATORS.get(name) or OPERATORS.get(name.rpartition(".")[0])


def as_value(item: Number, dtype: DType) -> Value:
    """An integer that is too large for the dtype wraps around."""
    if isinstance(item, Value | Sym):
        return astype(item if isinstance(item, Value) else from_size(item), dtype)
    with np.errstate(all="ignore"):
        return from_array(cast_array(np.array(item), dtype=dtype))


def number_dtype(example: Any) -> DType:
    if isinstance(example, torch.SymBool | bool):
        return bool_
    return int64 if isinstance(example, torch.SymInt | int) else float64


def axis_of(x: Value, dim: Size) -> int:
    return lenient_axis(x, current_builder().pin(dim))


def axes_of(x: Value, dim: Size | Sequence[Size] | None) -> list[int]:
    """None, and an empty list, mean all of them."""
    listed = [] if dim is None else dim if isinstance(dim, Sequence) else [dim]
    return sorted(axis_of(x, each) for each in listed) if listed and x.rank else list(range(x.rank))

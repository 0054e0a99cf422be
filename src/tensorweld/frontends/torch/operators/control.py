"""`torch.cond` and `torch.while_loop`. Each of their graphs comes as a function of random keys and its arguments."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch

from tensorweld.frontends.common.operands import as_scalar
from tensorweld.frontends.torch.nodes import example_of
from tensorweld.frontends.torch.table import Context, as_value, number_dtype, operator
from tensorweld.ir.dtypes import bool_
from tensorweld.ir.graph.nodes import Value
from tensorweld.ir.shapes.symbolic import Size
from tensorweld.library.contents import as_sizes
from tensorweld.ops.control import branch, repeat
from tensorweld.ops.creation import from_size

_Subgraph = Callable[..., list[Any]]


def _flag(item: Any) -> Value:
    return as_scalar(as_value(item, bool_))


def _as_values(items: Sequence[Any], examples: Sequence[Any]) -> list[Value]:
    """What crosses the edge of a region is a tensor. A gradient that is None does not cross."""
    pairs = [(item, example) for item, example in zip(items, examples) if example is not None]
    return [item if isinstance(each, torch.Tensor) else as_value(item, number_dtype(each)) for item, each in pairs]


def _as_items(values: Sequence[Value], examples: Sequence[Any]) -> list[Any]:
    crossed = iter(values)
    items = [None if each is None else next(crossed) for each in examples]
    return [
        as_sizes(item)[0] if item is not None and isinstance(each, torch.SymInt | int) else item
        for item, each in zip(items, examples)
    ]


@operator(torch.ops.higher_order.cond)
def cond(context: Context, flag: Any, if_true: _Subgraph, if_false: _Subgraph, operands: Sequence[Any]) -> list[Any]:
    examples = example_of(context.node)

    def side(graph: _Subgraph) -> list[Value]:
        return _as_values(graph(context.keys, *operands), examples)

    return _as_items(branch(_flag(flag), partial(side, if_true), partial(side, if_false)), examples)


@operator(torch.ops.higher_order.while_loop)
def while_loop(
    context: Context, test: _Subgraph, body: _Subgraph, initials: Sequence[Any], captured: Sequence[Any]
) -> list[Any]:
    examples = example_of(context.node)

    def step(counter: Size, _: Value, *carried: Value) -> list[Value]:
        keys = context.keys.within(from_size(counter))
        items = body(keys, *_as_items(carried, examples), *captured)
        return [_flag(*test(keys, *items, *captured)), *_as_values(items, examples)]

    goes_on = _flag(*test(context.keys, *initials, *captured))
    return _as_items(repeat([goes_on, *_as_values(initials, examples)], step)[1:], examples)

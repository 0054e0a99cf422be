"""Keeps code for rare inputs out of line, so that it is compiled once per module."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tensorweld.backends.llvm.builder import I64, PTR, VOID, Module, Reg, Type, Variable
from tensorweld.backends.llvm.math.floats import format_of

ScalarUpdate = Callable[..., Sequence[Reg]]


def update_rare_lanes(name: str, mask: Reg, values: Sequence[Reg], update: ScalarUpdate) -> list[Reg]:
    """Replaces `values` by `update(*values)` in the lanes of `mask`, one lane at a time.

    All of `values` have the same type. `update` takes and returns scalars, and may branch and loop.
    """
    fn, type = mask.fn, values[0].type
    symbol = f"tensorweld.{name}.{type.element.suffix}"
    if symbol not in fn.module.functions:
        _define_lane_loop(fn.module, symbol, type.element, len(values), update)
    results = [Variable(value) for value in values]
    with fn.when(mask.any(), rarely=True):
        rows = [mask.to(format_of(values[0]).unsigned), *values]
        buffer = fn.stack(type.element, len(rows) * type.lanes)
        addresses = [buffer.offset(row * type.lanes, type.element) for row in range(len(rows))]
        for row, address in zip(rows, addresses):
            fn.store(row, address)
        fn.call(symbol, VOID, buffer, fn.const(type.lanes, I64))
        for result, address in zip(results, addresses[1:]):
            result.set(fn.load(type, address))
    return [result.get() for result in results]


def _define_lane_loop(module: Module, symbol: str, element: Type, count: int, update: ScalarUpdate) -> None:
    """The function takes a buffer with a row of flags and then `count` rows of values, and the row length."""
    fn = module.define(symbol, VOID, [PTR, I64])
    buffer, lanes = fn.params
    with fn.loop(0, lanes) as lane:
        flag = fn.load(Type("uint", element.bits), buffer.offset(lane, element))
        with fn.when(flag.ne(0)):
            addresses = [buffer.offset(lanes * (row + 1) + lane, element) for row in range(count)]
            results = update(*(fn.load(element, address) for address in addresses))
            for result, address in zip(results, addresses):
                fn.store(result, address)
    fn.ret()

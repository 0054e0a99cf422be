"""Calls from generated code to the C library, by the table in `system`."""

from __future__ import annotations

from tensorweld.backends.llvm.builder import I32, I64, PTR, VOID, Function, Reg
from tensorweld.system.c_library import SPELLINGS, CFunction

_TYPES = {"void": VOID, "int": I32, "size": I64, "pointer": PTR}


def has_c(fn: Function, function: CFunction) -> bool:
    return function in SPELLINGS[fn.module.system]


def call_c(fn: Function, function: CFunction, *arguments: Reg | int) -> Reg:
    """Numbers take their parameters' types, so 0 is also the null pointer."""
    (symbol, result, params), given, values = SPELLINGS[fn.module.system][function], list(arguments), []
    for param in params:
        kind, value = param if isinstance(param, tuple) else (param, given.pop(0))
        if kind is not None:
            values.append(fn.coerce(value, _TYPES[kind]))
            assert values[-1].type == _TYPES[kind], f"a wrong argument for {symbol}"
    assert not given, f"too many arguments for {symbol}"
    return fn.call(symbol, _TYPES[result], *values)

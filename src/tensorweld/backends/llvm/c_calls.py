"""Calls from generated code to the C library, by the table in `system`."""

from __future__ import annotations

from tensorweld.backends.llvm.builder import I32, I64, PTR, VOID, Function, Reg
from tensorweld.system.c_library import CFunction

_TYPES = {"void": VOID, "int": I32, "size": I64, "pointer": PTR}


def call_c(fn: Function, function: CFunction, *arguments: Reg | int) -> Reg:
    """Numbers take their parameters' types, so 0 is also the null pointer."""
    types = [_TYPES[each] for each in function.params]
    values = [fn.coerce(each, type) for each, type in zip(arguments, types, strict=True)]
    assert [each.type for each in values] == types, f"wrong arguments for {function.symbol}"
    return fn.call(function.symbol, _TYPES[function.result], *values)

"""`numba.njit`, with its defaults, on the functions that tensorweld compiles."""

import inspect
from types import FunctionType

import numba

from benchmarks.programs import with_loops


def compiled(program, **options):
    """What it calls is compiled too, without the options."""
    namespace = vars(with_loops) | {"prange": numba.prange}
    for name, function in inspect.getmembers(with_loops, inspect.isfunction):
        twin = FunctionType(function.__code__, namespace)
        namespace[name] = numba.njit(twin, **(options if name == program else {}))
    return namespace[program]


def prepare(row, inputs, threads, **options):
    function, arguments = compiled(row.program, **options), list(inputs.values())
    return lambda: function(*arguments)

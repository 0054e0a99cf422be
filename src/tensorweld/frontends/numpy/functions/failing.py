"""Raising what Python or NumPy would raise, so that the program may catch it."""

from __future__ import annotations

from typing import NoReturn

from tensorweld.frontends.numpy.lifting import active_trace
from tensorweld.ir.dtypes import int64
from tensorweld.ir.graph.nodes import Value
from tensorweld.ir.shapes.conditions import equal
from tensorweld.ops.elementwise import astype
from tensorweld.ops.reductions import reduce_max
from tensorweld.ops.views import reshape
from tensorweld.support.errors import TensorweldError


def fail_if(flag: Value, error: type[TensorweldError], message: str) -> None:
    """If any element of the flag is true."""
    trace = active_trace()
    flag = reshape(reduce_max(flag, axes=range(flag.rank)), shape=()) if flag.rank else flag
    truth = trace.known_truth(flag)
    count = trace.builder.define_size(astype(flag, int64), "fails") if truth is None else int(truth)
    trace.builder.require(equal(count, 0), error, message)


def fail(error: type[TensorweldError], message: str) -> NoReturn:
    """Raises what Python raises here, which the program may catch."""
    active_trace().builder.require(equal(1, 0), error, message)
    raise error(message)

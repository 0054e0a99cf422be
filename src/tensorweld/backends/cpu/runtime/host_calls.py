"""Python's side of a program's calls to its host: from a call's record to arrays, and from the results back."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import islice
from types import SimpleNamespace
from typing import TYPE_CHECKING

import numpy as np

from tensorweld.ir.dtypes import Array, DType
from tensorweld.ir.host import call_host

if TYPE_CHECKING:
    from tensorweld.plan.sites import Site


def serve(sites: Sequence[Site], record: bytes) -> None:
    """`abi.py` describes the record."""
    words = iter(memoryview(record).cast("q"))
    site = sites[next(words)]
    call = site.call
    assert call is not None
    operands = [_view(words, *each, is_read_only=True) for each in call.operands]
    targets = [_view(words, *each, is_read_only=False) for each in call.results]
    try:
        results = call_host(call.number, call.label, operands, [each.shape for each in targets], site.location)
        for target, result in zip(targets, results):
            target[...] = result
    finally:  # A traceback outlives the run's memory, and a debugger would print these.
        operands.clear()
        targets.clear()


def _view(words: Iterator[int], dtype: DType, rank: int, *, is_read_only: bool) -> Array:
    address, shape, strides = next(words), tuple(islice(words, rank)), islice(words, rank)
    typestr = f"|V{dtype.itemsize}"  # The interface has no name for bfloat16.
    interface = {
        "version": 3,
        "typestr": typestr,
        "descr": [("", typestr)],
        "shape": shape,
        "strides": tuple([each * dtype.itemsize for each in strides]),
        "data": (address, is_read_only),
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface)).view(dtype)

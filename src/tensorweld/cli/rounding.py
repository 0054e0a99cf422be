"""How far rounding alone moves a graph's results.

A variance that is spelled `mean(x * x) - mean(x) ** 2` loses most of its digits on nearly constant data, so two right
programs that sum in different orders disagree. The reference's distance from itself in float64 shows by how much they
may. It does not depend on the code under test, so no fault there can widen its own allowance.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorweld.backends.reference.interpreter import Interpreter
from tensorweld.cli.comparing import compare
from tensorweld.ir.dtypes import Array, Category, is_a
from tensorweld.ir.graph.nodes import Graph, Node
from tensorweld.ir.graph.op import Kind
from tensorweld.ir.graph.signature import Interface
from tensorweld.passes.decompose import expand_composites
from tensorweld.support.errors import TensorweldError

_MOST_NOISE = 0.05  # Beyond this the two runs took different paths, which says nothing about rounding.


class _PreciseInterpreter(Interpreter):
    """Arithmetic is done in float64, and its results stay so. Ops that look at bits get their own dtype back."""

    def evaluate(self, node: Node, operands: Sequence[Array], attributes: dict[str, Any]) -> list[Array]:
        if not (node.op.widens or node.regions or node.op.kind in (Kind.BROADCAST, Kind.INJECTIVE)):
            rounded = [np.asarray(array, operand.dtype) for array, operand in zip(operands, node.operands)]
            return super().evaluate(node, rounded, attributes)
        assert node.op.reference is not None
        computed = node.op.reference(*map(_widened, operands), **attributes)
        arrays = computed if isinstance(computed, tuple) else (computed,)
        pairs = zip(arrays, node.results)
        return [np.asarray(array, _wide_dtype(result.dtype)) for array, result in pairs]


def _wide_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    if dtype.kind == "c":
        return np.dtype(np.complex128)
    return np.dtype(np.float64) if is_a(dtype, Category.FLOAT) else dtype


def _widened(array: Array) -> Array:
    return np.asarray(array, _wide_dtype(array.dtype))


def rounding_noise(graph: Graph, arguments: Sequence[Any]) -> list[float]:
    """For each result, the error of the reference, as `compare` measures it. It is 0 where that tells nothing."""
    graph, arrays = expand_composites(graph), [np.asarray(each) for each in arguments]
    values, sizes = dict(zip(graph.params, arrays)), Interface.of(graph).bind(arrays)
    assert sizes is not None
    with np.errstate(all="ignore"):
        plain = Interpreter(values, sizes).run_region(graph)
        try:
            precise = _PreciseInterpreter(values, sizes).run_region(graph)
        except TensorweldError:  # It rounded an index or a size the other way.
            precise = plain
    errors = (compare(_widened(own), _widened(other), None).error for own, other in zip(plain, precise))
    return [error if error is not None and error <= _MOST_NOISE else 0.0 for error in errors]

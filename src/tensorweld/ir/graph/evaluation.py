"""Runs one node on NumPy arrays, for the reference device and for constant folding."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np

from tensorweld.ir.dtypes import Array, float32, is_narrow
from tensorweld.ir.graph.nodes import Node
from tensorweld.ir.graph.op import Effect


def evaluate_node(node: Node, operands: Sequence[Array], attributes: dict[str, Any]) -> list[Array]:
    """`attributes` are the node's own, with values in place of symbolic sizes."""
    assert node.op.reference is not None, f"{node.op} has no reference"
    if node.op.widens:
        operands = [operand.astype(float32) if is_narrow(operand.dtype) else operand for operand in operands]
    # An effect, in a region too, may run the user's code, under the user's own settings.
    with nullcontext() if node.regions or node.op.effect is Effect.ORDERED else np.errstate(all="ignore"):
        computed = node.op.reference(*operands, **attributes)
        arrays = computed if isinstance(computed, tuple) else (computed,)
        return [np.asarray(array, result.dtype) for array, result in zip(arrays, node.results)]

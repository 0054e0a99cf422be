"""Lets tensors of the small types reach the translations that can take them, and refuses the others by name."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tensorweld.frontends.common.binding import Binder
from tensorweld.frontends.onnx.containers import Coded, Item
from tensorweld.frontends.onnx.table import OPERATORS, Translation
from tensorweld.support.errors import UnsupportedError

# These never look at the elements of their first input, so they serve for its codes as well.
_MOVERS = ("Flatten", "Identity", "Reshape", "Squeeze", "Transpose", "Unsqueeze")
_MEASURERS = ("Shape", "Size")


def adapted(translate: Translation, binder: Binder, operands: Sequence[Item | None]) -> Translation:
    """A translation takes a small type where its parameter is annotated with `Coded`."""
    names = list(binder.parameters)
    for position, operand in enumerate(operands):
        if not isinstance(operand, Coded) or (position < len(names) and binder.takes(names[position], Coded)):
            continue
        is_mover = any(translate is OPERATORS[name] for name in _MOVERS)
        if position > 0 or not (is_mover or any(translate is OPERATORS[name] for name in _MEASURERS)):
            raise UnsupportedError(f"the element type {operand.dtype} is not supported for this operator")

        def on_codes(x: Coded, *others: Item | None, is_mover: bool = is_mover, **attributes: Any) -> Any:
            result: Any = translate(x.codes, *others, **attributes)
            return Coded(result, x.dtype) if is_mover else result

        return on_codes
    return translate

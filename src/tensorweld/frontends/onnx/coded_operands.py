"""Lets strings and the small types reach the translations that can take them, and refuses the others by name."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

from tensorweld.frontends.common.binding import Binder
from tensorweld.frontends.onnx.containers import Coded, Item
from tensorweld.frontends.onnx.table import OPERATORS, Translation
from tensorweld.ir.dtypes import DType
from tensorweld.runtime.models.ports import STRING
from tensorweld.support.errors import UnsupportedError

# These never look at the elements of their coded inputs, so they serve for the codes as well.
_MOVERS = ("Flatten", "Identity", "Reshape", "Squeeze", "Transpose", "Unsqueeze")
_MEASURERS = ("Shape", "Size")
# Equal strings have equal codes, and no others have.
_STRING_MOVERS: tuple[str, ...] = (
    "Compress",
    "Concat",
    "Expand",
    "Gather",
    "GatherElements",
    "GatherND",
    "Slice",
    "Split",
    "Tile",
    "Where",
)
_STRING_MOVERS += ("ai.onnx.ml.ArrayFeatureExtractor",)
_STRING_MEASURERS = ("Equal",)


def adapted(translate: Translation, binder: Binder, operands: Sequence[Item | None]) -> Translation:
    """A translation takes codes itself where its parameter is annotated with `Coded`."""
    names = list(binder.parameters)
    for position, operand in enumerate(operands):
        if not isinstance(operand, Coded) or (position < len(names) and binder.takes(names[position], Coded)):
            continue
        is_text = operand.dtype == STRING
        is_mover = any(translate is OPERATORS[name] for name in _MOVERS + _STRING_MOVERS * is_text)
        is_measurer = any(translate is OPERATORS[name] for name in _MEASURERS + _STRING_MEASURERS * is_text)
        if not (is_mover or is_measurer) or (position > 0 and not is_text):
            element = "string" if is_text else operand.dtype
            raise UnsupportedError(f"the element type {element} is not supported for this operator")
        return partial(_on_codes, translate, operand.dtype if is_mover else None)
    return translate


def _on_codes(translate: Translation, dtype: DType | None, *operands: Item | None, **attributes: Any) -> Any:
    result: Any = translate(*(each.codes if isinstance(each, Coded) else each for each in operands), **attributes)
    if dtype is None:
        return result
    return [Coded(each, dtype) for each in result] if isinstance(result, list) else Coded(result, dtype)

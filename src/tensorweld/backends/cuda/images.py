"""A program for a GPU as plain data: its plan, without what only reports need, and the weights apart."""

from __future__ import annotations

import io
import pickle
from typing import Any, NamedTuple

from tensorweld.ir.graph.constant import Constant
from tensorweld.ir.graph.nodes import Node, Value
from tensorweld.plan.steps import Plan, Storage


class Code(NamedTuple):
    plan: Plan
    constants: list[tuple[Storage, str]]  # Each with its digest, in the order of the weights.
    tf32: bool

    def pickled(self) -> bytes:
        _Writer(file := io.BytesIO()).dump(self)
        return file.getvalue()

    @staticmethod
    def unpickled(data: bytes) -> Code:
        code: Code = _Reader(io.BytesIO(data)).load()
        return code


class _Writer(pickle.Pickler):
    def persistent_id(self, item: Any) -> Any:
        return "left out" if isinstance(item, Constant | Node | Value) else None


class _Reader(pickle.Unpickler):
    def persistent_load(self, _: Any) -> None:
        return None

"""Registers the operators of this domain, and checks their operands, for which there is no schema."""

from __future__ import annotations

from functools import partial

from tensorweld.frontends.onnx.table import operator
from tensorweld.ir.graph.nodes import Value
from tensorweld.ops import views
from tensorweld.ops.elementwise import widened
from tensorweld.support.errors import ShapeError, UnsupportedError

microsoft = partial(operator, domain="com.microsoft")


def refuse_inputs(**inputs: Value | None) -> None:
    for name, value in inputs.items():
        if value is not None:
            raise UnsupportedError(f"the optional input {name} is not supported")


def refuse_attributes(**attributes: object) -> None:
    """For attributes that are translated only where they are 0."""
    for name, value in attributes.items():
        if value:
            raise UnsupportedError(f"the attribute {name}={value!r} is not supported")


def require_rank(name: str, x: Value, *ranks: int) -> None:
    if x.rank not in ranks:
        raise ShapeError(f"expected {name} to have rank {' or '.join(map(str, ranks))}, got {x.type}")


def plus(x: Value, term: Value | None) -> Value:
    """In float32 or wider. The term may be absent, and is never the larger of the two."""
    return widened(x) if term is None else widened(x) + views.broadcast_to(widened(term), x.shape)

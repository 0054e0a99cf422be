"""Ops with regions."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tensorweld.ir.dtypes import Array, bool_
from tensorweld.ir.errors import DTypeError, ShapeError
from tensorweld.ir.graph import Region, Value
from tensorweld.ir.op import Kind, Op
from tensorweld.ir.types import TensorType


def _infer_cond(predicate: TensorType, *, regions: tuple[Region, Region]) -> tuple[TensorType, ...]:
    if predicate != TensorType(bool_, ()):
        raise DTypeError(f"cond needs a bool[] predicate, got {predicate}")
    first, second = (tuple(value.builder.current_type(value) for value in region.results) for region in regions)
    if first != second:
        listed = (", ".join(map(str, types)) for types in (first, second))
        raise ShapeError("cond needs branches with equal result types, got ({}) and ({})".format(*listed))
    return first


def _reference_cond(predicate: Array, *, regions: Sequence[Callable[[], list[Array]]]) -> tuple[Array, ...]:
    return tuple(regions[0 if predicate else 1]())


cond = Op(name="cond", kind=Kind.OPAQUE, infer=_infer_cond, reference=_reference_cond)


def branch(predicate: Value, *bodies: Callable[[], Sequence[Value]]) -> tuple[Value, ...]:
    """The results of the first body if the predicate holds, and else of the second. Only that one runs."""
    regions = []
    for body in bodies:
        with predicate.builder.region() as region:
            region.results = list(body())
        regions.append(region)
    return predicate.builder.emit_node(cond, [predicate], {}, regions)

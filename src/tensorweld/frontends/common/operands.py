"""Reads the operands of an imported op: as axes, sizes, scalars or choices."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, TypeAlias, TypeVar

from tensorweld.frontends.common.known import known_array
from tensorweld.ir.dtypes import Category, float64, is_a
from tensorweld.ir.graph.builder import current_builder
from tensorweld.ir.graph.constant import Constant
from tensorweld.ir.graph.nodes import Value
from tensorweld.ir.shapes.symbolic import Size
from tensorweld.library.contents import as_sizes, contents
from tensorweld.ops.creation import constant, from_array
from tensorweld.ops.elementwise import astype, widened
from tensorweld.ops.views import conform, reshape_to
from tensorweld.support.errors import ShapeError, UnsupportedError

Integers: TypeAlias = Value | tuple[int, ...]  # An operand in newer files, and an attribute in older ones.
_Option = TypeVar("_Option")


def from_weight(data: Constant) -> Value:
    is_one_element = all(size == 1 for size in data.shape)
    return from_array(data.array) if is_one_element else current_builder().emit(constant, data=data)


def known_integers(operand: Integers, name: str) -> list[int]:
    """Integers that decide the program's structure, as axes do, and so cannot wait until it runs."""
    if not isinstance(operand, Value):
        return list(operand)
    builder, known = current_builder(), contents(operand)
    if known is None or not all(map(builder.is_known_on_entry, known.flat)):
        return [int(each) for each in known_array(operand, name).flat]
    return [builder.pin(size) for size in known.flat]


def known_integer(operand: Value | int, name: str) -> int:
    """`name` is a plural, as for `known_integers`."""
    listed = known_integers(operand, name) if isinstance(operand, Value) else [operand]
    if len(listed) != 1:
        raise ShapeError(f"expected one of the {name}, got {listed}")
    return listed[0]


def size_of(operand: Value | int, name: str) -> Size:
    """One integer that may wait until the program runs."""
    return as_sizes(as_scalar(operand), name)[0] if isinstance(operand, Value) else operand


def sizes_of(operand: Integers, name: str) -> list[Size]:
    """Integers that may wait until the program runs. Only their number must be known."""
    if not isinstance(operand, Value):
        return list(operand)
    return as_sizes(with_fixed_shape(operand), name)


def with_fixed_shape(x: Value) -> Value:
    return conform(x, [current_builder().pin(size) for size in x.shape], "the shape of a list of sizes changed")


def shaped(name: str, x: Value, *shape: Size) -> Value:
    return conform(x, shape, f"expected {name} to have shape ", shape, ", got ", x.shape)


def as_scalar(x: Value) -> Value:
    """Exporters often write a vector of one element where a scalar is meant."""
    return reshape_to(x, ()) if x.rank else x


def as_float(x: Value) -> Value:
    """For a formula that is also allowed on integers."""
    return widened(x) if is_a(x.dtype, Category.FLOAT) else astype(x, float64)


def choose(name: str, choice: Any, options: Mapping[Any, _Option]) -> _Option:
    if choice not in options:
        raise UnsupportedError(f"expected {name} to be one of {list(options)}, got {choice!r}")
    return options[choice]

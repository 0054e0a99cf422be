"""Gives symbols to the sizes of a program's inputs, honouring the `shapes` that the user pinned."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TypeAlias

from tensorweld.ir.graph.builder import Builder
from tensorweld.ir.shapes.symbolic import Size, Symbol
from tensorweld.ir.shapes.types import Shape
from tensorweld.support.errors import ArgumentError, ShapeError

# A known size, a name that equal sizes share, or None for any size.
Dimension: TypeAlias = int | str | None
# Maps an input's name to its dimensions, or a size's name to its value.
ShapesArgument: TypeAlias = Mapping[str, Sequence[Dimension] | int] | None


class ShapePins:
    def __init__(self, shapes: ShapesArgument, builder: Builder) -> None:
        if not isinstance(shapes, Mapping | None):
            raise ArgumentError(f'expected shapes as a dict such as {{"x": ("batch", 768)}}, got {shapes!r}')
        self._shapes = dict(shapes or {})
        self._builder = builder
        self._named: dict[str, tuple[Symbol, int | None]] = {}
        self._seen: dict[str, None] = {}

    def shape(self, name: str, declared: Sequence[Dimension] | None, actual: Sequence[int] | None) -> Shape:
        """An input's symbolic shape, from what its model declares and the array that came, if one has.

        Sizes that a model gives one name may still differ in a call, since exporters name them carelessly.
        """
        self._seen[name] = None
        if declared is None:  # The model leaves even the rank open.
            like = self._shapes.get(name, actual)
            declared = (None,) * (len(like) if isinstance(like, Sequence) else 0)
        pinned = self._shapes.get(name, (None,) * len(declared))
        if not isinstance(pinned, Sequence) or not all(map(_is_dimension, pinned)):
            raise ArgumentError(f"expected sizes, names or None as the shape of {name}, got {pinned!r}")
        if len(pinned) != len(declared) or any(
            isinstance(own, int) and isinstance(pin, int) and own != pin for own, pin in zip(declared, pinned)
        ):
            raise ShapeError(f"shapes pins {name} to {tuple(pinned)}, but its shape is {tuple(actual or declared)}")
        wanted = [own if pin is None or isinstance(own, int) else pin for own, pin in zip(declared, pinned)]
        self._seen |= {each: None for each in wanted if isinstance(each, str)}
        wanted = [self._value_of(each) for each in wanted]
        if actual is not None and (
            len(actual) != len(wanted)
            or any(isinstance(each, int) and each != size for each, size in zip(wanted, actual))
        ):
            raise ShapeError(f"expected {name} to have shape {tuple(wanted)}, got {tuple(actual)}")
        return tuple(
            self._size(f"{name}.{axis}", each, None if actual is None else actual[axis], pinned[axis] is not None)
            for axis, each in enumerate(wanted)
        )

    def _value_of(self, dimension: Dimension) -> Dimension:
        value = self._shapes.get(dimension) if isinstance(dimension, str) else None
        return value if isinstance(value, int) else dimension

    def _size(self, axis_name: str, dimension: Dimension, actual: int | None, is_users: bool) -> Size:
        if isinstance(dimension, int):
            return dimension
        if dimension is not None:
            if dimension not in self._named:
                self._named[dimension] = self._builder.new_symbol(dimension, actual), actual
                return self._named[dimension][0]
            symbol, first = self._named[dimension]
            if first == actual and (is_users or not self._builder.is_general):
                return symbol
            if is_users:
                raise ShapeError(f"expected {axis_name} to be {first}, like every size named {dimension}, got {actual}")
        return self._builder.new_symbol(axis_name, actual)

    def require_all_used(self) -> None:
        if unknown := [name for name in self._shapes if name not in self._seen]:
            raise ArgumentError(f"shapes lists {unknown[0]!r}, but the inputs and sizes are {list(self._seen)}")


def dimensions(shape: Shape) -> tuple[Dimension, ...]:
    return tuple(size if isinstance(size, int) else str(size) for size in shape)


def _is_dimension(item: object) -> bool:
    return item is None or isinstance(item, str) or (isinstance(item, int) and item >= 0)

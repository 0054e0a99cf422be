"""Brings an op's arguments to what its translation's annotations ask for.

The same number may come as an attribute, as a tensor, or as one of a list of tensors, depending on the format and
on whether it was known when the model was exported. A translation never sees the difference.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from types import NoneType
from typing import Any, TypeAlias

import numpy as np

from tensorweld.frontends.common.binding import Binder, by_type
from tensorweld.frontends.common.known import known_array
from tensorweld.frontends.common.operands import as_scalar, known_integers, sizes_of
from tensorweld.frontends.paddle.formats import messages
from tensorweld.frontends.paddle.items import Item, kind_of
from tensorweld.frontends.paddle.tensor_arrays import TensorArray
from tensorweld.ir.dtypes import SHORT_NAMES, DType, int64
from tensorweld.ir.graph.nodes import Value
from tensorweld.ir.shapes.symbolic import Size
from tensorweld.ir.shapes.types import Shape
from tensorweld.ops.creation import from_array, uniform_value
from tensorweld.ops.elementwise import astype, cast_array
from tensorweld.support.errors import FileFormatError, ShapeError, UnsupportedError

Axes: TypeAlias = tuple[int, ...]
Floats: TypeAlias = tuple[float, ...]
Numbers: TypeAlias = tuple[complex, ...]

_DTYPES_BY_NAME = {dtype.name: dtype for dtype in SHORT_NAMES}
_NO_DTYPE = (-1, "Undefined", "Undefined(ALL_DTYPE)")


@dataclass(frozen=True)
class Scalar:
    """A number such as a scale or a bound. It takes no part in promotion, and yields to any dtype."""

    value: Value

    @property
    def known(self) -> Any:
        """The NumPy scalar, if it is a constant, and else None."""
        return uniform_value(self.value)

    def to(self, dtype: DType) -> Value:
        if self.known is None:
            return astype(self.value, dtype)
        with np.errstate(all="ignore"):
            return from_array(cast_array(np.asarray(self.known), dtype=dtype))


@dataclass(frozen=True)
class _Argument:
    """One argument, with a method for each thing that it can be read as."""

    name: str
    given: Any

    def _items(self) -> list[Any]:
        return list(self.given) if isinstance(self.given, list | tuple) else [self.given]

    def _refusal(self, expected: str) -> FileFormatError:
        return FileFormatError(f"expected {expected} as {self.name}, got {kind_of(self.given)}")

    def _only(self, items: Any, expected: str) -> Any:
        if len(items) != 1:
            raise ShapeError(f"expected {expected} as {self.name}, got {len(items)}")
        return items[0]

    def _all(self, kind: Any, expected: str) -> list[Any]:
        if not all(isinstance(each, kind) for each in self._items()):
            raise self._refusal(expected)
        return self._items()

    def item(self) -> Any:
        """The legacy format makes a list of every operand."""
        return self.given[0] if isinstance(self.given, list) and len(self.given) == 1 else self.given

    def tensors(self) -> list[Value]:
        if not self._items():
            raise self._refusal("at least one tensor")
        return self._all(Value, "tensors")

    def tensor(self) -> Any:
        return self._only(self._all(Value, "a tensor"), "one tensor")

    def array(self) -> Any:
        return self._only(self._all(TensorArray, "a tensor array"), "one tensor array")

    def text(self) -> Any:
        return self._only(self._all(str, "a string"), "one string")

    def flag(self) -> bool:
        return bool(self.integer())

    def _whole_numbers(self, read: Callable[[Value, str], Any]) -> tuple[Any, ...]:
        """Paddle also passes whole numbers as floats."""

        def numbers(item: Any) -> Any:
            if not isinstance(item, Value):
                if item % 1 != 0:
                    raise self._refusal("whole numbers")
                return [int(item)]
            is_float = item.dtype.kind not in "iu"
            return read(Scalar(item).to(int64) if is_float and item.type.element_count == 1 else item, self.name)

        return tuple(number for item in self._all(Value | int | float, "integers") for number in numbers(item))

    def axes(self) -> Axes:
        return self._whole_numbers(lambda x, name: known_integers(x, f"values of {name}"))

    def integer(self) -> Any:
        return self._only(self.axes(), "one integer")

    def shape(self) -> tuple[Size, ...]:
        return self._whole_numbers(sizes_of)

    def size(self) -> Any:
        return self._only(self.shape(), "one integer")

    def numbers(self) -> Numbers:
        return tuple(self._all(int | float | complex, "numbers"))

    def floats(self) -> Floats:
        items = self._all(Value | int | float, "numbers")
        arrays = (known_array(each, f"values of {self.name}") if isinstance(each, Value) else each for each in items)
        return tuple(float(number) for array in arrays for number in np.ravel(array))

    def real(self) -> Any:
        return self._only(self.floats(), "one number")

    def scalar(self) -> Scalar:
        item = self._only(self._all(Value | int | float | complex, "a number"), "one number")
        return Scalar(as_scalar(item) if isinstance(item, Value) else from_array(np.array(item)))

    def dtype(self) -> DType | None:
        code = self._only(self._all(int | str, "a dtype"), "one dtype")
        if code in _NO_DTYPE:
            return None
        if isinstance(code, str) and code not in _DTYPES_BY_NAME:
            raise UnsupportedError(f"the element type {code} is not supported")
        return _DTYPES_BY_NAME[code] if isinstance(code, str) else messages.dtype_of(code)


READERS = by_type(
    {
        Value: _Argument.tensor,
        list[Value]: _Argument.tensors,
        TensorArray: _Argument.array,
        Item: _Argument.item,
        Scalar: _Argument.scalar,
        DType: _Argument.dtype,
        str: _Argument.text,
        Numbers: _Argument.numbers,
        # These may wait until the program runs.
        Size: _Argument.size,
        Shape: _Argument.shape,
        # These decide its structure, so whatever they depend on is pinned.
        bool: _Argument.flag,
        int: _Argument.integer,
        Axes: _Argument.axes,
        float: _Argument.real,
        Floats: _Argument.floats,
    }
)


def read_argument(binder: Binder, name: str, given: Any) -> Any:
    item = None if given is None else binder.converted(name, _Argument(name, given))
    if item is None and not binder.takes(name, NoneType):
        raise FileFormatError(f"expected a value for {name}, got none")
    return item

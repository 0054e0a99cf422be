"""From what users pass (stand-ins, arrays, lists and numbers) to what ops take, in the current trace."""

from __future__ import annotations

import operator
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from tensorweld.frontends.common.binding import by_type
from tensorweld.frontends.numpy.row_sparse import RowSparse, refusal
from tensorweld.frontends.numpy.stand_in import StandIn, holds_stand_in
from tensorweld.frontends.numpy.storage import Storage
from tensorweld.frontends.numpy.trace import Trace, current_trace
from tensorweld.frontends.numpy.tracer import TracedInt, Tracer
from tensorweld.ir import dtypes
from tensorweld.ir.dtypes import Category, DType, complex128, float64, int64, is_a, uint64
from tensorweld.ir.graph.builder import current_builder
from tensorweld.ir.graph.constant import Constant
from tensorweld.ir.graph.nodes import Value
from tensorweld.ir.shapes.conditions import at_least
from tensorweld.ir.shapes.symbolic import Size, Sym
from tensorweld.ir.shapes.types import Shape
from tensorweld.library.contents import as_sizes
from tensorweld.library.promotion import Operand
from tensorweld.library.splitting import stack
from tensorweld.ops.creation import constant, from_size, number
from tensorweld.ops.elementwise import astype
from tensorweld.ops.sparse import row_sparse
from tensorweld.runtime.arguments import as_array, is_array
from tensorweld.support.errors import DTypeError, IntegerOverflowError, ShapeError, TracingError

Axes: TypeAlias = tuple[int, ...]

_INT64_RANGE = range(-(2**63), 2**63)
_PLAIN_ARRAY_REFUSAL = (
    "this array is a constant, so it cannot be written; write to a copy, from tw.asarray(array, copy=True)"
)


@dataclass(frozen=True)
class IntOperand(Operand):
    """A Python int. `value` is 0 if `size` is beyond every integer dtype."""

    size: Size = 0


def active_trace() -> Trace:
    trace = current_trace()
    assert trace is not None, "arguments are lifted only inside an array function"
    return trace


def _in_this_trace(item: Tracer | TracedInt) -> None:
    if item.origin is not current_trace():
        raise TracingError("a traced value was used outside the call that made it")
    item.origin.require_open(item.region)


def is_python_int(item: Any) -> bool:
    return type(item) is TracedInt or (isinstance(item, int) and not isinstance(item, bool))


def as_operand(item: Any) -> Operand:
    """Python numbers are weak: they yield to the dtype of an array."""
    if isinstance(item, Operand):
        return item
    if isinstance(item, Value):
        return Operand(item)
    if isinstance(item, Tracer):
        return Operand(item.value, item.is_weak and item.dtype != dtypes.bool_)
    if isinstance(item, RowSparse):
        raise refusal("this function")
    if type(item) not in (TracedInt, bool, int, float, complex) and isinstance(item, int | float | complex):
        item = np.asarray(item)  # To NumPy, a subclass such as an IntEnum has a dtype of its own.
    if is_python_int(item) or isinstance(item, Sym):
        size = active_trace().fitting(as_size(item))
        if isinstance(size, Sym) or size in _INT64_RANGE:
            return IntOperand(from_size(size), True, size)
        return IntOperand(number(size if 0 < size < 2**64 else 0, uint64), True, size)
    if isinstance(item, float | complex):
        return Operand(number(item, float64 if isinstance(item, float) else complex128), True)
    if holds_stand_in(item):
        return Operand(_stacked(item))
    if not is_array(item) and not isinstance(item, bool | list | tuple | range):
        raise DTypeError(f"expected an array or a number, got {type(item).__name__}")
    try:
        array = as_array(item)
    except ValueError as error:
        raise ShapeError(str(error)) from error
    return Operand(active_trace().constant(array))


def _stacked(items: Iterable[Any]) -> Value:
    values = [as_value(item) for item in items]
    dtype = np.result_type(*(value.dtype for value in values))
    return stack((astype(value, dtype) for value in values), 0)


def is_beyond_64_bits(operand: Operand) -> bool:
    size = operand.size if isinstance(operand, IntOperand) else 0
    return isinstance(size, int) and not -(2**63) <= size < 2**64


def as_value(item: Any) -> Value:
    """With the dtype that `np.asarray` would give."""
    operand = as_operand(item)
    if isinstance(operand, IntOperand) and is_beyond_64_bits(operand):
        raise IntegerOverflowError(f"the Python int {operand.size} fits no integer dtype")
    return operand.value


def as_tracer(item: Any) -> Tracer:
    """For functions that return views, or that are written with operators."""
    if isinstance(item, Tracer) and not item.is_weak:
        _in_this_trace(item)
        return item
    value = as_value(item)
    if isinstance(item, StandIn | Value | np.generic) or not is_array(item):
        return Tracer(active_trace(), value, is_scalar=value.rank == 0, is_row_major=not isinstance(item, Value))
    if value.op is not constant and not active_trace().copies_constants:  # A view of one element is a view too.
        value = constant(data=Constant(np.asarray(as_array(item), value.dtype)))
    storage = Storage(active_trace(), value, _PLAIN_ARRAY_REFUSAL, is_callers=True)
    return Tracer(active_trace(), storage, is_row_major=as_array(item).flags.c_contiguous)


def as_sparse(item: RowSparse) -> Value:
    rows, height = as_value(item.rows), as_size(item.height)
    if not is_a(rows.dtype, Category.INTEGER) and rows.shape != (0,):  # An empty list is float64.
        raise DTypeError(f"expected integer row numbers, got {rows.dtype}")
    current_builder().require(at_least(height, 0), ShapeError, "expected a height of at least 0, got ", height)
    return row_sparse(astype(rows, int64), as_value(item.values), height=height)


def as_size(item: Any) -> Size:
    """An integer that stays symbolic. One that is computed from data becomes a new symbol."""
    if isinstance(item, TracedInt):
        if isinstance(item.size, Sym):
            _in_this_trace(item)
        item = item.size
    if isinstance(item, Sym):
        return current_builder().resolve(item)  # type: ignore[no-any-return]
    if isinstance(item, Tracer) and item.ndim == 0 and is_a(item.dtype, Category.INTEGER):
        (size,) = as_sizes(item.value)
        if item.dtype == uint64:  # It was read as an int64.
            message = "this uint64 is too large for a size or an index"
            current_builder().require(at_least(size, 0), IntegerOverflowError, message)
        return size
    return as_int(item)


def as_int(item: Any) -> int:
    """An integer that Python must know, such as an axis."""
    if not hasattr(item, "__index__") or (type(item) is np.ndarray and (item.ndim or item.dtype.kind not in "iu")):
        raise DTypeError(f"expected an integer, got {item!r}")
    return operator.index(item)


def is_sequence(item: Any) -> bool:
    return isinstance(item, list | tuple | range) or getattr(item, "ndim", 0) > 0


def as_shape(item: Any) -> Shape:
    return tuple(map(as_size, item)) if is_sequence(item) else (as_size(item),)


def as_axes(item: Any) -> Axes:
    return tuple(map(as_int, item)) if is_sequence(item) else (as_int(item),)


def as_dtype(description: Any) -> DType:
    try:
        dtype = np.dtype(description)
    except TypeError as error:
        raise DTypeError(f"expected a dtype, got {description!r}") from error
    if not dtype.isnative:
        raise DTypeError(f"the dtype {dtype.str} has swapped bytes; compute in {dtype.name}, and convert the result")
    return dtypes.as_dtype(dtype)


def as_items(items: Any) -> list[Any]:
    """The arrays of a list, or the rows of an array."""
    if not is_sequence(items):
        raise DTypeError(f"expected a sequence of arrays, got {type(items).__name__}")
    if not (listed := list(items)):
        raise ShapeError("expected at least one array, got none")
    return listed


LIFTS = by_type(
    {
        Value: as_value,
        Operand: as_operand,  # Remembers that it was a Python number, for `promotion.apply`.
        Tracer: as_tracer,
        Size: as_size,
        Shape: as_shape,
        int: as_int,
        Axes: as_axes,
        DType: as_dtype,
        bool: bool,
        list[Value]: lambda items: [as_value(item) for item in as_items(items)],
        list[Operand]: lambda items: [as_operand(item) for item in as_items(items)],
    }
)

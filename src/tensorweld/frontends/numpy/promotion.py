"""NumPy 2's promotion rule, in which Python numbers yield to the dtypes of arrays."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorweld.frontends.numpy.lifting import IntOperand, active_trace, as_operand, as_value
from tensorweld.frontends.numpy.stand_in import holds_stand_in
from tensorweld.ir.dtypes import (
    Array,
    Category,
    DType,
    complex128,
    float16,
    float64,
    int64,
    is_a,
    limits,
    part_dtype,
)
from tensorweld.ir.graph.builder import current_builder
from tensorweld.ir.graph.nodes import Op, Value
from tensorweld.ir.shapes.conditions import at_least
from tensorweld.ir.shapes.symbolic import Sym
from tensorweld.library.promotion import Operand, transfer
from tensorweld.ops.creation import literal, number
from tensorweld.ops.elementwise import astype
from tensorweld.support.errors import ArgumentError, DTypeError, IntegerOverflowError


def _loop_key(operand: Operand) -> DType | type:
    """How NumPy's dispatch sees an operand."""
    if not operand.is_weak:
        return operand.value.dtype
    return int if isinstance(operand, IntOperand) else float if operand.value.dtype == float64 else complex


def loop_dtypes(ufunc: np.ufunc, operands: Sequence[Operand]) -> tuple[DType, ...]:
    """The dtypes in which a ufunc takes these operands."""
    # Python numbers among themselves have their default dtypes.
    is_all_weak = all(operand.is_weak for operand in operands)
    keys = [operand.value.dtype if is_all_weak else _loop_key(operand) for operand in operands]
    try:
        resolved = ufunc.resolve_dtypes((*keys, *[None] * ufunc.nout))
    except TypeError as error:
        listed = " and ".join(str(operand.value.dtype) for operand in operands)
        raise DTypeError(f"{ufunc.__name__} does not take {listed}") from error
    return tuple(np.dtype(dtype.name) for dtype in resolved[: ufunc.nin])


def common_dtype(operands: Sequence[Operand]) -> DType:
    """`np.result_type`."""
    keys = [key() if isinstance(key, type) else key for key in map(_loop_key, operands)]
    try:
        return np.result_type(*keys)
    except TypeError as error:
        listed = " and ".join(dict.fromkeys(str(operand.value.dtype) for operand in operands))
        raise DTypeError(f"{listed} have no common dtype; cast with astype") from error


def numpy_promotion(op: Op, operands: Sequence[Operand]) -> DType:
    """An op that is named after a ufunc takes that ufunc's dtype, and any other the common one.

    Where an op takes only floats, integers become the smallest float that holds them, as for `np.sqrt`.
    """
    ufunc = vars(np).get(op.name)
    if isinstance(ufunc, np.ufunc) and ufunc.nin == len(operands):
        return loop_dtypes(ufunc, operands)[0]
    dtype = common_dtype(operands)
    if is_a(dtype, Category.BITS) and not op.accepts & Category.BITS:
        return np.promote_types(dtype, float16)
    return dtype


def _list_as_array(numbers: Any, dtype: DType) -> Array:
    try:
        return np.array(numbers, dtype)
    except OverflowError as error:
        raise IntegerOverflowError(str(error)) from error
    except (TypeError, ValueError) as error:
        raise ArgumentError(f"cannot make an array of {dtype} from this list: {error}") from error


def convert(item: Any, dtype: DType) -> Value:
    """An array or number in this dtype. A Python int must fit it, and a literal is rounded only once."""
    if type(item) in (list, tuple) and not holds_stand_in(item):
        item = _list_as_array(item, dtype)
    operand = as_operand(item)
    value, builder = operand.value, current_builder()
    if isinstance(operand, IntOperand):
        size = operand.size
        if is_a(dtype, Category.INTEGER):
            low, high = map(int, limits(dtype))
            message = ("the Python int ", size, f" does not fit {dtype}, which holds {low} to {high}")
            # A symbolic int is an int64 already.
            if dtype != int64 or not isinstance(size, Sym):
                builder.require(at_least(size, low), IntegerOverflowError, *message)
            if dtype.itemsize < 8 or not isinstance(size, Sym):
                builder.require(at_least(high, size), IntegerOverflowError, *message)
        if not isinstance(size, Sym):
            return number(size if is_a(dtype, Category.BITS) else float(size), dtype)
    elif operand.is_weak and is_a(value.dtype, Category.COMPLEX) and is_a(dtype, Category.REAL):
        raise DTypeError(f"a Python complex cannot be converted to {dtype}")
    elif operand.is_weak and value.node and value.op is literal:
        python_number = value.node.attributes["value"].item()
        if not is_a(dtype, Category.INTEGER):
            return number(python_number, dtype)
        if not np.isfinite(python_number):
            raise IntegerOverflowError(f"the Python float {python_number} does not fit {dtype}")
        return convert(int(python_number), dtype)
    return astype(value, dtype)


def promote(op: Op, *items: Any) -> list[Value]:
    """The op's operands, from any arrays and numbers, cast as the op declares and NumPy's rule decides."""
    operands = [as_operand(item) for item in items]
    positions = op.promoted_positions(len(operands))
    if not positions:
        return [as_value(operand) for operand in operands]
    promoted = [operands[position] for position in positions]
    dtype = numpy_promotion(op, promoted)
    _note_accidental_float64(promoted, dtype)
    for position in positions:
        if operands[position].is_weak:
            operands[position] = Operand(convert(operands[position], dtype))
    return transfer(op, operands, lambda *_: dtype)


def apply(op: Op, *items: Any, **attributes: Any) -> Value:
    return op(*promote(op, *items), **attributes)


def in_common_dtype(*items: Any) -> list[Value]:
    operands = [as_operand(item) for item in items]
    dtype = common_dtype(operands)
    return [convert(operand, dtype) for operand in operands]


def _note_accidental_float64(operands: Sequence[Operand], dtype: DType) -> None:
    arrays = [operand.value.dtype for operand in operands if operand.value.rank]
    if dtype not in (float64, complex128) or not 0 < len(arrays) < len(operands):
        return
    if all(is_a(each, Category.INEXACT) and part_dtype(each) != float64 for each in arrays):
        trace = active_trace()
        trace.notes[
            f"{trace.builder.location}: a NumPy scalar turns a {arrays[0]} array into {dtype}; "
            "a Python number, such as d ** 0.5 in place of np.sqrt(d), would keep its dtype"
        ] = None

"""The methods of ufuncs: `reduce`, `accumulate`, `reduceat`, `outer` and `at`.

Kernels combine by the few ufuncs in `_COMBINERS`, in any order. Any other gets a loop that applies it step by step.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tensorweld.frontends.common.axes import merged_last, reduced_shape
from tensorweld.frontends.numpy.functions.arrays.indexing import write
from tensorweld.frontends.numpy.functions.failing import fail
from tensorweld.frontends.numpy.functions.registry import array_function
from tensorweld.frontends.numpy.functions.statistics import reductions
from tensorweld.frontends.numpy.lifting import Axes, as_operand, as_value
from tensorweld.frontends.numpy.promotion import common_dtype, convert
from tensorweld.frontends.numpy.selection import Selection
from tensorweld.frontends.numpy.stand_in import ON_DEMAND, OVERRIDES, has_override
from tensorweld.frontends.numpy.tracer import Tracer
from tensorweld.frontends.numpy.writing import overwrite, writable
from tensorweld.ir.dtypes import Category, DType, bool_, is_a
from tensorweld.ir.graph.builder import current_builder
from tensorweld.ir.graph.nodes import Value
from tensorweld.ir.kernel.loops import Combiner
from tensorweld.ir.shapes import symbolic
from tensorweld.library.contents import from_sizes
from tensorweld.library.padding import pad_axis
from tensorweld.library.promotion import Operand
from tensorweld.library.repeating import repeat_each
from tensorweld.library.statistics import signed_log_sum_exp
from tensorweld.ops.arithmetic import maximum
from tensorweld.ops.control import repeat, scan_along
from tensorweld.ops.creation import from_size, number, positions
from tensorweld.ops.elementwise import astype, select, widened
from tensorweld.ops.indexing import check_every_index, coordinates, element_at, gather, picked, scatter, take
from tensorweld.ops.reductions import require_elements
from tensorweld.ops.sequences import cumulative
from tensorweld.ops.views import broadcast_to, concat, expand_dims, flatten, move_axis, narrow, normalize_axis, reshape
from tensorweld.support.errors import ArgumentError, DTypeError, ShapeError, UnsupportedError

_COMBINERS: dict[np.ufunc, Combiner] = {
    np.add: "add",
    np.multiply: "multiply",
    np.maximum: "maximum",
    np.minimum: "minimum",
    np.logical_or: "maximum",
    np.logical_and: "minimum",
}
_REDUCTIONS: dict[np.ufunc, Callable[..., Any]] = {
    np.add: np.sum,
    np.multiply: np.prod,
    np.maximum: np.max,
    np.minimum: np.min,
    np.logical_or: np.any,
    np.logical_and: np.all,
    np.fmax: np.nanmax,
    np.fmin: np.nanmin,
}
# These are exactly associative, so they may combine in pairs.
_PAIRWISE = (np.bitwise_and, np.bitwise_or, np.bitwise_xor, np.logical_xor, np.gcd)


def _applied(ufunc: np.ufunc, *operands: Value) -> Value:
    return astype(as_value(OVERRIDES[ufunc](*operands)), operands[0].dtype)


def _in_own_dtype(ufunc: np.ufunc, x: Value, dtype: DType | None) -> Value:
    """`x` in the dtype in which the ufunc combines it. NumPy is asked, with one element."""
    try:
        return astype(x, ufunc.reduce(np.ones(1, x.dtype), dtype=dtype).dtype)
    except TypeError as error:
        fail(DTypeError, str(error))


def _identity(ufunc: np.ufunc, dtype: DType) -> Value:
    return number(np.array(ufunc.identity).astype(dtype), dtype)


def _first_and_rest(rows: Value) -> tuple[Value, Value]:
    return element_at(rows, 0, 0), narrow(rows, 0, 1, rows.shape[0] - 1)


def _in_pairs(ufunc: np.ufunc, rows: Value) -> Value:
    """Each round combines the first half of the rows with the second, in one vector kernel."""
    identity = _identity(ufunc, rows.dtype)

    def halved(rows: Value) -> list[Value]:
        half = (rows.shape[0] + 2) // 2
        padded = pad_axis(rows, 0, 0, 2 * half - rows.shape[0], identity)
        return [from_size(half) > 2, _applied(ufunc, narrow(padded, 0, 0, half), narrow(padded, 0, half, half))]

    _, left = repeat(halved(rows), lambda _, __, rows: halved(rows))
    return _applied(ufunc, *(element_at(pad_axis(left, 0, 0, 2, identity), 0, each) for each in (0, 1)))


def _reduce(
    ufunc: np.ufunc, x: Value, axis: Axes | None, keepdims: bool, initial: Operand | None, where: Value | None
) -> Any:
    if ufunc in _REDUCTIONS:
        options = {} if initial is None else {"initial": initial}
        return astype(
            as_value(OVERRIDES[_REDUCTIONS[ufunc]](x, axis, keepdims=keepdims, where=where, **options)), x.dtype
        )
    axes, has_identity = reductions.reduced_axes(x, axis), ufunc.identity is not None
    if len(axes) > 1 and not has_identity:
        fail(ArgumentError, f"{ufunc.__name__} is not reorderable, so it reduces at most one axis")
    if where is not None and not has_identity and initial is None:
        fail(ArgumentError, f"{ufunc.__name__}.reduce needs initial= to go with where=")
    start = _identity(ufunc, x.dtype) if has_identity else None
    if has_identity:
        x, where = reductions.masked(x, where, start), None
    rows, shape = move_axis(merged_last(x, axes), -1, 0), reduced_shape(x, axes, keepdims)
    if ufunc in _PAIRWISE or ufunc is np.logaddexp:
        total = (
            _in_pairs(ufunc, rows) if ufunc in _PAIRWISE else astype(signed_log_sum_exp(widened(rows), [0])[0], x.dtype)
        )
        return reshape(_applied(ufunc, total, convert(initial, x.dtype)) if initial else total, shape=shape)
    if initial is not None:
        start = convert(initial, x.dtype)
    elif start is None:
        require_elements(x, axes, ufunc.__name__)
        start, rows = _first_and_rest(rows)

    def step(total: Value, row: Value, *counts: Value) -> list[Value]:
        combined = _applied(ufunc, total, row)
        return [select(counts[0], combined, total) if counts else combined]

    masks = [] if where is None else [move_axis(merged_last(broadcast_to(where, x.shape), axes), -1, 0)]
    (total,) = scan_along(current_builder(), [broadcast_to(start, rows.shape[1:])], [rows, *masks], step, rows.shape[0])
    return reshape(total, shape=shape)


def _accumulate(ufunc: np.ufunc, x: Value, axis: int) -> Value:
    if ufunc in _COMBINERS:
        return reductions.running(x, axis, _COMBINERS[ufunc])
    rows = move_axis(x, axis, 0)
    first, rest = _first_and_rest(pad_axis(rows, 0, 0, 1 - symbolic.minimum(rows.shape[0], 1)))
    _, totals = scan_along(
        current_builder(), [first], [rest], lambda *pair: [_applied(ufunc, *pair)] * 2, rest.shape[0]
    )
    return move_axis(narrow(concat(expand_dims(first, [0]), totals, axis=0), 0, 0, rows.shape[0]), 0, axis)


def _combined_at(ufunc: np.ufunc, x: Value, places: Sequence[Value], operands: Sequence[Value]) -> Value:
    """`x` with the ufunc applied at each of the places in turn. There is an operand for each, unless it takes one."""
    is_plain = all(each.dtype == x.dtype for each in operands) and (x.dtype == bool_ or "logical" not in ufunc.__name__)
    if ufunc in _COMBINERS and is_plain and (ufunc is np.add or not is_a(x.dtype, Category.COMPLEX)):
        return scatter(x, operands[0], *places, mode=_COMBINERS[ufunc])

    def step(x: Value, *row: Value) -> list[Value]:
        place = row[: x.rank]
        return [scatter(x, _applied(ufunc, gather(x, *place), *row[x.rank :]), *place, mode="set")]

    rows = [flatten(each) for each in (*places, *operands)]
    return scan_along(current_builder(), [x], rows, step, rows[0].shape[0])[0]


def _reduceat(ufunc: np.ufunc, x: Value, indices: Value, axis: int) -> Value:
    """Each result starts as the element at its index, and takes in those up to the next index."""
    if indices.rank != 1:
        raise ShapeError(f"reduceat needs a vector of indices, got rank {indices.rank}")
    starts = check_every_index(indices, extent=x.shape[axis], wraps=False)
    stops = narrow(concat(starts, from_sizes([x.shape[axis]]), axis=0), 0, 1, starts.shape[0])
    counts = maximum(stops - starts - 1, 0)
    owners = repeat_each(positions(starts.shape, 0), counts, 0)
    skips = starts + 1 + counts - cumulative(counts, axis=0, combiner="add")
    others = take(x, positions(owners.shape, 0) + gather(skips, owners), axis, wraps=False)
    firsts = picked(x, starts, axis)
    return _combined_at(ufunc, firsts, coordinates(firsts, {axis: owners}, axis), [others])


def _at(ufunc: np.ufunc, target: Tracer, index: Any, operands: Sequence[Operand]) -> None:
    if len(operands) != ufunc.nin - 1:
        fail(ArgumentError, f"{ufunc.__name__}.at needs a second operand exactly if the ufunc takes one")
    dtype, values = target.dtype, [each.value for each in operands]
    is_same_kind = all(np.can_cast(common_dtype([each, as_operand(target)]), dtype, "same_kind") for each in operands)
    is_ordered = ufunc in (np.multiply, np.maximum, np.minimum) and not is_a(dtype, Category.COMPLEX)
    if is_same_kind and (is_ordered or ufunc is np.add or (ufunc is np.subtract and dtype != bool_)):
        amount = convert(operands[0], dtype)
        write(target, index, -amount if ufunc is np.subtract else amount, _COMBINERS.get(ufunc, "add"))
    elif target.ndim == 0:
        raise UnsupportedError(f"{ufunc.__name__}.at needs an array of rank 1 or more")
    else:
        places = Selection(target.value, index).coordinates()
        overwrite(
            target, _combined_at(ufunc, target.value, places, [broadcast_to(it, places[0].shape) for it in values])
        )


def _define_methods(ufunc: np.ufunc) -> None:
    def method(implementation: Callable[..., Any]) -> None:
        name = implementation.__name__
        array_function(getattr(ufunc, name), name=f"{ufunc.__name__}.{name}")(implementation)

    def outer(a: Value, b: Value, /, **kwargs: Any) -> Any:
        return OVERRIDES[ufunc](expand_dims(a, range(a.rank, a.rank + b.rank)), b, **kwargs)

    if ufunc.nin == 2:
        method(outer)
    if ufunc.nout == 2:
        return

    @method
    def at(a: Any, indices: Any, /, *b: Operand) -> None:
        _at(ufunc, writable(a), indices, b)

    if ufunc.nin == 1:
        return

    @method
    def reduce(
        array: Value,
        axis: Axes | None = (0,),
        dtype: DType | None = None,
        *,
        keepdims: bool = False,
        initial: Operand | None = None,
        where: Value | None = None,
    ) -> Any:
        return _reduce(ufunc, _in_own_dtype(ufunc, array, dtype), axis, keepdims, initial, where)

    @method
    def accumulate(array: Value, axis: int = 0, dtype: DType | None = None) -> Value:
        return _accumulate(ufunc, _in_own_dtype(ufunc, array, dtype), normalize_axis(axis, array.rank))

    @method
    def reduceat(array: Value, indices: Value, axis: int = 0, dtype: DType | None = None) -> Value:
        return _reduceat(ufunc, _in_own_dtype(ufunc, array, dtype), indices, normalize_axis(axis, array.rank))


def _adopt(function: Any) -> None:
    """A ufunc's methods are defined when one is first asked for, since there are hundreds."""
    ufunc = getattr(function, "__self__", None)
    if isinstance(ufunc, np.ufunc) and not ufunc.signature and has_override(ufunc):
        _define_methods(ufunc)


ON_DEMAND.append(_adopt)

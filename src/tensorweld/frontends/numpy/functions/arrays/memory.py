"""Functions of an array's memory. All devices are little-endian."""

from __future__ import annotations

from functools import partial
from typing import Any, NoReturn

import numpy as np

from tensorweld.frontends.numpy.functions.failing import fail
from tensorweld.frontends.numpy.functions.registry import array_function
from tensorweld.frontends.numpy.lifting import active_trace, as_dtype
from tensorweld.frontends.numpy.stand_in import OVERRIDES
from tensorweld.frontends.numpy.tracer import Tracer
from tensorweld.frontends.numpy.writing import store
from tensorweld.ir.dtypes import Category, DType, is_a, is_narrow, part_dtype
from tensorweld.ir.graph.builder import current_builder
from tensorweld.ir.graph.nodes import Value
from tensorweld.library.elementwise.complex_parts import as_pairs, from_pairs, on_each_part
from tensorweld.library.guards import divided_evenly
from tensorweld.ops.bits import float_bits, float_from_bits
from tensorweld.ops.creation import positions
from tensorweld.ops.elementwise import astype
from tensorweld.ops.logic import left_shift, right_shift
from tensorweld.ops.reductions import reduce_sum
from tensorweld.ops.views import conform, expand_dims, flatten, flip, reshape, squeeze
from tensorweld.support.errors import ArgumentError, UnsupportedError

MEMORY_ATTRIBUTES = ("base", "ctypes", "data", "flags", "resize", "setflags", "strides")


def refuse_question(name: str, *_: Any, **__: Any) -> NoReturn:
    """Even of an array whose contents are known, since NumPy would be asked about a copy."""
    raise active_trace().refusal(f"{name} is about memory, which the compiler lays out as it likes; use it outside")


for _function in (np.isfortran, np.may_share_memory, np.shares_memory, np.lib.stride_tricks.as_strided):
    OVERRIDES[_function] = partial(refuse_question, f"np.{_function.__name__}")


def _unsigned(size: int) -> DType:
    return np.dtype(f"u{size}")


def _as_words(x: Value) -> Value:
    """The bits of real elements, as unsigned integers."""
    return float_bits(x) if is_a(x.dtype, Category.FLOAT) else astype(x, _unsigned(x.dtype.itemsize))


def _from_words(words: Value, dtype: DType) -> Value:
    if is_narrow(dtype):
        raise UnsupportedError(f"bytes cannot be read as {dtype}")
    return float_from_bits(words) if is_a(dtype, Category.FLOAT) else astype(words, dtype)


def _shifts(wide: DType, narrow_size: int) -> Value:
    return astype(positions((wide.itemsize // narrow_size,), 0, 0, 8 * narrow_size), wide)


def _split_words(words: Value, size: int) -> Value:
    """Along a new last axis."""
    return astype(right_shift(expand_dims(words, [-1]), _shifts(words.dtype, size)), _unsigned(size))


def _joined_words(pieces: Value) -> Value:
    """The inverse of `_split_words`."""
    dtype = _unsigned(pieces.dtype.itemsize * current_builder().pin(pieces.shape[-1]))
    return squeeze(
        reduce_sum(left_shift(astype(pieces, dtype), _shifts(dtype, pieces.dtype.itemsize)), axes=[-1]), [-1]
    )


def _merged(x: Value) -> Value:
    return reshape(x, shape=(*x.shape[:-2], x.shape[-2] * x.shape[-1]))


def _grouped(x: Value, size: int) -> Value:
    count = divided_evenly(x.shape[-1], size, "the last axis of shape ", x.shape, f" must hold whole groups of {size}")
    return reshape(x, shape=(*x.shape[:-1], count, size))


def _reinterpreted(x: Value, dtype: DType) -> Value:
    if x.dtype == dtype:
        return x
    if x.rank == 0 and (x.dtype.itemsize != dtype.itemsize or "c" in (x.dtype.kind, dtype.kind)):
        message = ("a 0-d array keeps the size of its element",)
        return reshape(conform(_reinterpreted(flatten(x), dtype), (1,), *message), shape=())
    if is_a(x.dtype, Category.COMPLEX):
        return _reinterpreted(_merged(as_pairs(x)), dtype)
    if is_a(dtype, Category.COMPLEX):
        return from_pairs(_grouped(_reinterpreted(x, part_dtype(dtype)), 2))
    words = _as_words(x)
    if dtype.itemsize < x.dtype.itemsize:
        words = _merged(_split_words(words, dtype.itemsize))
    elif dtype.itemsize > x.dtype.itemsize:
        words = _joined_words(_grouped(words, dtype.itemsize // x.dtype.itemsize))
    return _from_words(words, dtype)


@array_function(np.ndarray.view)
def view(x: Tracer, /, dtype: Any = None) -> Tracer:
    """With another dtype it is computed as a copy, so using one of the two after a write to the other is refused."""
    wanted = x.dtype if dtype is None or dtype is np.ndarray else as_dtype(dtype)
    if wanted == x.dtype:
        return x.viewed(lambda value: value, is_row_major=x.is_row_major)
    return x.possibly_viewed(_reinterpreted(x.value, wanted))


@array_function(np.ndarray.byteswap)
def byteswap(x: Tracer, /, inplace: bool = False) -> Tracer:
    def swapped(part: Value) -> Value:
        return _from_words(_joined_words(flip(_split_words(_as_words(part), 1), part.rank)), part.dtype)

    result = on_each_part(x.value, swapped)
    return store("byteswap", result, x) if inplace else Tracer(x.origin, result, is_scalar=x.is_scalar)


@array_function(np.ndarray.to_device)
def to_device(x: Tracer, device: Any, /) -> Tracer:
    if device != "cpu":
        fail(ArgumentError, f"a NumPy array has only the device 'cpu', got {device!r}")
    return x

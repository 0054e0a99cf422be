"""Functions of the way in which numbers are stored: exponents, bits and bytes."""

from __future__ import annotations

from functools import reduce

import numpy as np

from tensorweld.frontends.numpy.functions.elementwise.ufuncs import composite
from tensorweld.frontends.numpy.functions.failing import fail
from tensorweld.frontends.numpy.functions.registry import array_function
from tensorweld.ir.dtypes import Category, as_dtype, bool_, float16, int32, int64, is_a, uint8, uint64
from tensorweld.ir.graph.builder import current_builder
from tensorweld.ir.graph.nodes import Value
from tensorweld.ir.shapes import symbolic
from tensorweld.ir.shapes.conditions import at_least
from tensorweld.ir.shapes.symbolic import Size
from tensorweld.library.elementwise import binary_floats
from tensorweld.library.elementwise.integers import count_of_ones
from tensorweld.library.padding import pad_axis
from tensorweld.ops.arithmetic import nextafter
from tensorweld.ops.creation import full_like, positions
from tensorweld.ops.elementwise import astype, select
from tensorweld.ops.indexing import element_at
from tensorweld.ops.logic import bitwise_or, left_shift, right_shift
from tensorweld.ops.views import expand_dims, flatten, from_either_end, move_axis, narrow, reshape
from tensorweld.support.errors import ArgumentError, DTypeError


def _frexp(x: Value) -> tuple[Value, Value]:
    fraction, exponent = binary_floats.frexp(x)
    return fraction, astype(exponent, int32)


def _spacing(x: Value) -> Value:
    """The step away from zero. For float16, NumPy takes the step upward."""
    target = full_like(x, np.inf) if x.dtype == float16 else select(x < 0, -np.inf, full_like(x, np.inf))
    return nextafter(x, target) - x


def _bitwise_count(x: Value) -> Value:
    magnitude = astype(abs(x), as_dtype(f"u{x.dtype.itemsize}"))
    return astype(count_of_ones(astype(magnitude, uint64)), uint8)


composite(np.frexp, _frexp)
composite(np.ldexp, lambda x, exponent: binary_floats.ldexp(x, astype(exponent, int64)))
composite(np.modf, binary_floats.modf)
composite(np.spacing, _spacing)
composite(np.bitwise_count, _bitwise_count)


def _places_in_a_byte(bitorder: str) -> Value:
    if bitorder not in ("big", "little"):
        raise ArgumentError(f"expected bitorder to be 'big' or 'little', got {bitorder!r}")
    return astype(positions((8,), 0, *((7, -1) if bitorder == "big" else (0, 1))), uint8)


def _rows(a: Value, axis: int | None) -> Value:
    return move_axis(flatten(a) if axis is None or a.rank == 0 else a, axis or 0, -1)


@array_function(np.packbits)
def packbits(a: Value, /, axis: int | None = None, bitorder: str = "big") -> Value:
    if not is_a(a.dtype, Category.BITS):
        fail(DTypeError, f"packbits needs integers or bools, got {a.dtype}")
    bits = _rows(astype(astype(a, bool_), uint8), axis)
    count = symbolic.ceil_div(bits.shape[-1], 8)
    octets = reshape(pad_axis(bits, bits.rank - 1, 0, 8 * count - bits.shape[-1]), shape=(*bits.shape[:-1], count, 8))
    places = _places_in_a_byte(bitorder)
    shifted_bits = (left_shift(element_at(octets, bits.rank, each), element_at(places, 0, each)) for each in range(8))
    return move_axis(reduce(bitwise_or, shifted_bits), -1, axis or 0)


@array_function(np.unpackbits)
def unpackbits(a: Value, /, axis: int | None = None, count: Size | None = None, bitorder: str = "big") -> Value:
    if a.dtype != uint8:
        fail(DTypeError, f"unpackbits needs uint8, got {a.dtype}")
    octets = _rows(a, axis)
    last, length = octets.rank - 1, 8 * octets.shape[-1]
    bits = right_shift(expand_dims(octets, [-1]), _places_in_a_byte(bitorder)) & 1
    bits = reshape(bits, shape=(*octets.shape[:-1], length))
    if count is not None:
        current_builder().require(at_least(count, -length), ArgumentError, "-count is more than the number of bits")
        wanted = from_either_end(count, length)
        bits = narrow(pad_axis(bits, last, 0, symbolic.maximum(wanted - length, 0)), last, 0, wanted)
    return move_axis(bits, -1, axis or 0)

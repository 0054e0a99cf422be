"""Random numbers. Each is a function of a key and of the element's row-major position, and nothing else."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Literal, get_args

import numpy as np

from tensorweld.ir.dtypes import (
    Array,
    Category,
    DType,
    bfloat16,
    float16,
    float32,
    float64,
    int32,
    int64,
    is_a,
    is_narrow,
    limits,
    uint32,
    uint64,
)
from tensorweld.ir.graph.builder import current_builder
from tensorweld.ir.graph.contracts import SIZES, Contract, Form, Needs
from tensorweld.ir.graph.nodes import Node, Op, Value
from tensorweld.ir.graph.op import Kind
from tensorweld.ir.kernel import philox, scalar
from tensorweld.ir.lowering import Lowering
from tensorweld.ir.shapes.symbolic import Size
from tensorweld.ir.shapes.types import Index, Shape, TensorType, offset_of, row_major_strides
from tensorweld.ops.arithmetic import fmod, nextafter
from tensorweld.ops.creation import number, positions, require_shape, uniform_value
from tensorweld.ops.elementwise import astype, define_elementwise, select
from tensorweld.ops.logic import equal, isnan, left_shift, right_shift
from tensorweld.ops.transcendental import cos, log, sqrt
from tensorweld.ops.views import broadcast_to, conform, normalize_axes
from tensorweld.support.errors import ArgumentError, DTypeError, TensorweldError

DropoutMode = Literal["upscale_in_train", "downscale_in_infer"]

# Independent sequences under one key.
_MAIN_STREAM, _LOW_BITS_STREAM, _ANGLE_STREAM, _SPLIT_STREAM = 0, 1, 2, 4
_MANTISSA_BITS = {bfloat16: 8, float16: 11, float32: 24, float64: 53}


def _reference_bits(key: Array, *, shape: tuple[int, ...], stream: int) -> Array:
    count = math.prod(shape)
    blocks = np.arange(-(-count // 4), dtype=uint64)
    counter = [(blocks >> np.uint64(shift)).astype(uint32) for shift in (0, 32)]
    counter += [np.full_like(counter[0], stream), np.zeros_like(counter[0])]

    def multiply(word: Array, factor: int) -> tuple[Array, Array]:
        wide = word.astype(uint64) * np.uint64(factor)
        return (wide >> np.uint64(32)).astype(uint32), wide.astype(uint32)

    return np.stack(philox.block(counter, (key[:1], key[1:]), multiply), axis=-1).ravel()[:count].reshape(shape)


def _lower_bits(lowering: Lowering, node: Node, index: Index) -> scalar.Expr:
    key = (lowering.read(node.operands[0], (0,)), lowering.read(node.operands[0], (1,)))
    return scalar.RandomWord(key, offset_of(index, row_major_strides(node.result.shape)), node.attributes["stream"])


def _build_bits(op: Op, key: Value, *, shape: Sequence[Size], stream: int = _MAIN_STREAM) -> Value:
    if key.dtype != uint32:
        raise DTypeError(f"expected a key from tw.random.key (two uint32), got {key.dtype}")
    key = conform(key, (2,), "expected one key, of shape (2,), got shape ", key.shape)
    require_shape(shape)
    return current_builder().emit(op, [key], shape=tuple(shape), stream=stream)


def _bits_needs(key: TensorType, **_: object) -> Needs:
    yield key == TensorType(uint32, (2,)), "a key of two uint32"


_STREAM = Form("an integer of 32 bits", lambda item: type(item) is int and 0 <= item < 2**32)

random_bits = Op(
    name="random_bits",
    kind=Kind.ELEMENTWISE,
    contract=Contract(1, {"shape": SIZES, "stream": _STREAM}, _bits_needs),
    infer=lambda key, shape, stream: TensorType(uint32, shape),
    reference=_reference_bits,
    lower=_lower_bits,
    build=_build_bits,
    cost=30,
)


# Keys


def key_from_seed(seed: Value) -> Value:
    """Philox's two key words: the low and the high half of the seed, as 64-bit two's complement."""
    if not is_a(seed.dtype, Category.INTEGER):
        raise DTypeError(f"expected an integer seed, got {seed.dtype}")
    seed = conform(seed, (), "expected one seed, got shape ", seed.shape)
    shifts = positions((2,), 0, step=32)
    return astype(right_shift(astype(seed, int64), shifts), uint32)


def split_key(key: Value, count: Size) -> Value:
    return random_bits(key, shape=(count, 2), stream=_SPLIT_STREAM)


# Parameters that are checked in the kernel that uses them


def _run_time_check(name: str, *complaints: str) -> Op:
    """An op that passes on its first operand. The second is 0, or numbers the complaint to raise, from 1."""

    def failure(fault: int, _: int) -> TensorweldError:
        return ArgumentError(complaints[(fault - 1) % len(complaints)])

    def reference(x: Array, faults: Array) -> Array:
        if faults.any():
            raise failure(faults[faults != 0][0], 1)
        return x

    def lower(lowering: Lowering, node: Node, index: Index) -> scalar.Expr:
        x, fault = (lowering.read(operand, index) for operand in node.operands)
        # As an index below 1, only 0 is in range, so this adds nothing.
        return x + scalar.cast(lowering.checked(node, fault, 1, wraps=False), x.dtype)

    return define_elementwise(
        name,
        reference,
        Category.REAL,
        contract=Contract(2, needs=lambda _, faults: [(faults.dtype == int64, "int64 faults")]),
        lower=lower,
        promotes=slice(1),
        failure=failure,
        slopes=lambda *_: 1,
        cost=3,
    )


_EXPECTED_PROBABILITY = "expected a probability from 0 to 1"
check_probability = _run_time_check(
    "check_probability",
    *(f"{_EXPECTED_PROBABILITY}, got {what}" for what in ("a negative number", "more than 1", "NaN")),
)
check_bounds = _run_time_check(
    "check_bounds",
    "randint needs minval < maxval",
    "randint got a minval or maxval beyond what its dtype holds",
)


def _first_fault(*faults: Value) -> Value:
    """The number, from 1, of the first that holds; or 0."""
    found = number(0, int64)
    for position, fault in reversed(list(enumerate(faults, 1))):
        found = select(fault, position, found)
    return found


def _probability(p: Value) -> Value:
    if not is_a(p.dtype, Category.ORDERED):
        raise DTypeError(f"{_EXPECTED_PROBABILITY}, got dtype {p.dtype}")
    known = uniform_value(p)
    if known is not None and not 0 <= known <= 1:
        raise ArgumentError(f"{_EXPECTED_PROBABILITY}, got {known}")
    p = p if p.dtype == float64 else astype(p, float32)
    return p if known is not None else check_probability(p, _first_fault(p < 0, p > 1, isnan(p)))


# Distributions


def _bits64(key: Value, shape: Shape, stream: int) -> Value:
    high, low = (astype(random_bits(key, shape=shape, stream=stream + each), uint64) for each in (0, _LOW_BITS_STREAM))
    return left_shift(high, 32) | low


def uniform(key: Value, shape: Shape, dtype: DType, stream: int = _MAIN_STREAM) -> Value:
    """In [0, 1), on the finest even grid that the dtype holds exactly."""
    if dtype not in _MANTISSA_BITS:
        raise DTypeError(f"expected a real floating-point dtype, got {dtype}")
    kept = _MANTISSA_BITS[dtype]
    if dtype == float64:
        return astype(astype(right_shift(_bits64(key, shape, stream), 64 - kept), int64), dtype) * 2.0**-kept
    top = right_shift(random_bits(key, shape=shape, stream=stream), 32 - kept)
    return astype(astype(astype(top, int32), float32) * 2.0**-kept, dtype)


def uniform_between(key: Value, shape: Shape, low: Value, high: Value) -> Value:
    """In [low, high), whose dtype it has."""
    fraction = uniform(key, shape, low.dtype)
    if uniform_value(low) == 0 and uniform_value(high) == 1:
        return fraction
    wide = float32 if is_narrow(low.dtype) else low.dtype
    start, end = astype(low, wide), astype(high, wide)
    drawn = astype(astype(fraction, wide) * broadcast_to(end - start, shape) + start, low.dtype)
    return select(equal(drawn, high), nextafter(high, low), drawn)  # Rounding can reach the open end.


def normal(key: Value, shape: Shape, dtype: DType) -> Value:
    """By the Box-Muller transform."""
    wide = float32 if is_narrow(dtype) else dtype
    radius = sqrt(log(1 - uniform(key, shape, wide)) * -2)
    return astype(radius * cos(uniform(key, shape, wide, _ANGLE_STREAM) * math.tau), dtype)


def bernoulli(key: Value, shape: Shape, p: Value) -> Value:
    return uniform(key, shape, float32) < broadcast_to(astype(_probability(p), float32), shape)


def integers(key: Value, shape: Shape, low: Value, high: Value, dtype: DType) -> Value:
    """In `range(low, high)`, for int64 bounds. From 64 bits each, so the bias is under `span / 2**64`."""
    if not is_a(dtype, Category.INTEGER):
        raise DTypeError(f"expected an integer dtype, got {dtype}")
    least, most = limits(dtype)
    is_beyond = (low < least) | (high - 1 > min(most, limits(int64)[1]))
    span = check_bounds(astype(high - low, uint64), _first_fault(high <= low, is_beyond))
    offsets = fmod(_bits64(key, shape, _MAIN_STREAM), broadcast_to(span, shape))
    return astype(astype(offsets, int64) + low, dtype)


def dropout(
    x: Value,
    p: Value,
    key: Value | None,
    *,
    axes: Sequence[int] | None = None,
    mode: DropoutMode = "upscale_in_train",
) -> Value:
    """With a key this is training, and without one evaluation. The mask varies along `axes`, or along all.

    A dropped NaN becomes 0, like anything else.
    """
    if mode not in get_args(DropoutMode):
        raise ArgumentError(f"expected a dropout mode among {get_args(DropoutMode)}, got {mode!r}")
    if not is_a(x.dtype, Category.INEXACT):
        raise DTypeError(f"dropout needs floating-point or complex numbers, got {x.dtype}")
    varying = range(x.rank) if axes is None else normalize_axes(axes, x.rank)
    known = uniform_value(p)
    p = _probability(conform(p, (), "dropout needs one probability, got shape ", p.shape))
    upscales = mode == "upscale_in_train"
    if known == 0:
        return x
    if key is None and upscales:
        # The condition always holds. It is there so that a run-time `p` is still checked.
        return x if known is not None else select(p >= 0, x, 0)
    kept_share = 1 - astype(p, float64)
    if key is None:
        return _scaled(x, kept_share)
    mask_shape = tuple(size if axis in varying else 1 for axis, size in enumerate(x.shape))
    is_kept = uniform(key, mask_shape, float32) >= astype(p, float32)
    return select(is_kept, _scaled(x, 1 / kept_share) if upscales else x, 0)


def _scaled(x: Value, factor: Value) -> Value:
    wide = float32 if is_narrow(x.dtype) else x.dtype
    return astype(astype(x, wide) * astype(factor, wide), x.dtype)

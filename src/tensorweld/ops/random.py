"""Random numbers. Each is a function of a key and of the element's row-major position, and nothing else."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Literal

import numpy as np

from tensorweld.ir import philox, scalar
from tensorweld.ir.dtypes import (
    Array,
    DType,
    bfloat16,
    float16,
    float32,
    float64,
    int32,
    int64,
    is_narrow,
    uint32,
    uint64,
)
from tensorweld.ir.errors import DTypeError
from tensorweld.ir.graph import Node, Value
from tensorweld.ir.lowering import Lowering
from tensorweld.ir.op import Kind, Op
from tensorweld.ir.symbolic import Size
from tensorweld.ir.types import Index, Shape, TensorType, offset_of, row_major_strides
from tensorweld.ops.arithmetic import fmod
from tensorweld.ops.creation import require_shape
from tensorweld.ops.elementwise import astype, select
from tensorweld.ops.logic import left_shift, right_shift
from tensorweld.ops.transcendental import cos, log, sqrt
from tensorweld.ops.views import conform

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

    return (
        np.stack(philox.block(counter, (key[:1], key[1:]), multiply), axis=-1).ravel()[:count].reshape(shape)
    )


def _lower_bits(lowering: Lowering, node: Node, index: Index) -> scalar.Expr:
    key = (lowering.read(node.operands[0], (0,)), lowering.read(node.operands[0], (1,)))
    return scalar.RandomWord(
        key, offset_of(index, row_major_strides(node.result.shape)), node.attributes["stream"]
    )


def _build_bits(op: Op, key: Value, *, shape: Sequence[Size], stream: int = _MAIN_STREAM) -> Value:
    if key.dtype != uint32:
        raise DTypeError(f"expected a key from tw.random.key (two uint32), got {key.dtype}")
    key = conform(key, (2,), "expected one key, of shape (2,), got shape ", key.shape)
    require_shape(key.builder, shape)
    return key.builder.emit(op, [key], shape=tuple(shape), stream=stream)


random_bits = Op(
    name="random_bits",
    kind=Kind.ELEMENTWISE,
    infer=lambda key, shape, stream: TensorType(uint32, shape),
    reference=_reference_bits,
    lower=_lower_bits,
    build=_build_bits,
    cost=30,
)


def split_key(key: Value, count: Size) -> Value:
    return random_bits(key, shape=(count, 2), stream=_SPLIT_STREAM)


def _bits64(key: Value, shape: Shape, stream: int) -> Value:
    high, low = (
        astype(random_bits(key, shape=shape, stream=stream + each), uint64) for each in (0, _LOW_BITS_STREAM)
    )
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


def normal(key: Value, shape: Shape, dtype: DType) -> Value:
    """By the Box-Muller transform."""
    wide = float32 if is_narrow(dtype) else dtype
    radius = sqrt(log(1 - uniform(key, shape, wide)) * -2)
    return astype(radius * cos(uniform(key, shape, wide, _ANGLE_STREAM) * math.tau), dtype)


def integers_below(key: Value, shape: Shape, span: Value) -> Value:
    """uint64 values in `range(span)`. They come from 64 bits, so their bias is at most `span / 2**64`."""
    return fmod(_bits64(key, shape, _MAIN_STREAM), span)


def dropout(x: Value, p: Value, key: Value, mask_shape: Shape, mode: DropoutMode) -> Value:
    """Training-mode dropout. The mask broadcasts to `x`, and a dropped NaN becomes 0 like anything else."""
    wide = float32 if is_narrow(x.dtype) else x.dtype
    is_kept = uniform(key, mask_shape, float32) >= astype(p, float32)
    scaled = astype(astype(x, wide) * astype(1 / (1 - p), wide), x.dtype) if mode == "upscale_in_train" else x
    return select(is_kept, scaled, 0)

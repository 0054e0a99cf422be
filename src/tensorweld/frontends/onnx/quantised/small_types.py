"""Floats of 8 bits or fewer and integers of fewer than 8, which the IR has no dtypes for.

ONNX does no arithmetic on them: it only converts and moves them. So a tensor of one is a uint8 tensor of codes,
one to a byte as in `ml_dtypes`, with its element type noted beside it.
"""

from __future__ import annotations

from functools import cache

import ml_dtypes
import numpy as np

from tensorweld.frontends.onnx.containers import Coded
from tensorweld.ir.dtypes import Array, Category, DType, float32, float64, int8, int64, is_a, is_narrow, limits, uint8
from tensorweld.ir.graph.nodes import Value
from tensorweld.ops import arithmetic, logic
from tensorweld.ops.creation import from_array, full_like
from tensorweld.ops.elementwise import astype, select
from tensorweld.ops.indexing import gather
from tensorweld.support.errors import FileFormatError, UnsupportedError

# By the names that the standard's schemas use.
SMALL_INTEGERS: dict[str, DType] = {
    name: np.dtype(getattr(ml_dtypes, name)) for name in ("int2", "uint2", "int4", "uint4")
}
SMALL_FLOATS: dict[str, DType] = {
    "float4e2m1": np.dtype(ml_dtypes.float4_e2m1fn),
    "float6e2m3": np.dtype(ml_dtypes.float6_e2m3fn),
    "float6e3m2": np.dtype(ml_dtypes.float6_e3m2fn),
    "float8e4m3fn": np.dtype(ml_dtypes.float8_e4m3fn),
    "float8e4m3fnuz": np.dtype(ml_dtypes.float8_e4m3fnuz),
    "float8e5m2": np.dtype(ml_dtypes.float8_e5m2),
    "float8e5m2fnuz": np.dtype(ml_dtypes.float8_e5m2fnuz),
    "float8e8m0": np.dtype(ml_dtypes.float8_e8m0fnu),
}
SMALL_TYPES = SMALL_INTEGERS | SMALL_FLOATS
_POWERS_OF_TWO = SMALL_FLOATS["float8e8m0"]


def is_small(dtype: DType) -> bool:
    return dtype in SMALL_TYPES.values()


def is_integer(dtype: DType) -> bool:
    return dtype in SMALL_INTEGERS.values() if is_small(dtype) else is_a(dtype, Category.INTEGER)


def bit_count(dtype: DType) -> int:
    info = ml_dtypes.iinfo if is_integer(dtype) else ml_dtypes.finfo
    return int(info(dtype).bits)


def integer_limits(dtype: DType) -> tuple[float, float]:
    if not is_small(dtype):
        return limits(dtype)
    info = ml_dtypes.iinfo(dtype)  # type: ignore[no-untyped-call]
    return info.min, info.max


def unpacked(data: Array, dtype: DType, count: int) -> Array:
    """From the bytes of a file, where the elements' bits follow one another, lowest first."""
    width = bit_count(dtype)
    if width == 8:
        return data.view(dtype)
    bits = np.unpackbits(data, count=count * width, bitorder="little").reshape(count, width)
    return np.packbits(bits, axis=1, bitorder="little").reshape(count).view(dtype)


def decoded(x: Value | Coded) -> Value:
    """The same numbers in a dtype of the IR: int8 or float32 for the small types."""
    if isinstance(x, Value):
        return x
    if not is_small(x.dtype):
        raise UnsupportedError("strings are not supported for this operator")
    if not is_integer(x.dtype):
        every = np.arange(256, dtype=uint8).view(x.dtype).astype(float32)
        return _look_up(every, astype(x.codes, int64))
    lowest, highest = map(int, integer_limits(x.dtype))
    # Flipping the sign bit and subtracting its weight extends the sign.
    return astype((x.codes & (highest - lowest)) ^ -lowest, int8) + lowest


def converted(x: Value, dtype: DType, *, saturate: bool = True, round_mode: str = "up") -> Value | Coded:
    """ONNX's `Cast`. `saturate` concerns small floats only, and `round_mode` only the powers of two."""
    if dtype.kind == "O":
        raise UnsupportedError("a cast of numbers to strings is not supported")
    if not is_small(dtype):
        return astype(x, dtype)
    if is_integer(dtype):
        # The standard leaves a float that is out of range undefined. In ONNX Runtime it wraps around.
        x = astype(x, int64) if is_a(x.dtype, Category.FLOAT) else x
        return Coded(astype(x, uint8) & (2 ** bit_count(dtype) - 1), dtype)
    if dtype == _POWERS_OF_TWO:
        return Coded(_power_of_two_codes(abs(astype(x, float64)), saturate, round_mode), dtype)
    x = astype(x, float32 if x.dtype == float32 or is_narrow(x.dtype) else float64)
    thresholds, codes = _rounding_tables(dtype, x.dtype, saturate)
    place = select(logic.isnan(x), len(thresholds) + 1, _count_reached(thresholds, abs(x)))
    return Coded(_look_up(codes, place * 2 + astype(arithmetic.signbit(x), int64)), dtype)


@cache
def _rounding_tables(dtype: DType, source: DType, saturate: bool) -> tuple[Array, Array]:
    """The least magnitude that rounds to each number above zero, and the codes of the outcomes.

    One more threshold marks overflow, and one more outcome is NaN. Each outcome has a code for either sign.
    """
    every = np.arange(2 ** (bit_count(dtype) - 1), dtype=uint8).view(dtype).astype(source)
    finite = every[np.isfinite(every)]
    upper = np.append(finite[1:], 2 * finite[-1] - finite[-2])
    thresholds = (finite + upper) / 2
    thresholds[::2] = np.nextafter(thresholds[::2], np.inf)  # A tie stays with the even code below.
    outcomes = np.append(finite, [finite[-1] if saturate else np.inf, np.nan])
    with np.errstate(all="ignore"):
        return thresholds, np.stack([outcomes, -outcomes], axis=1).astype(dtype).view(uint8).ravel()


def _power_of_two_codes(x: Value, saturate: bool, round_mode: str) -> Value:
    powers = 2.0 ** np.arange(-127, 127)
    thresholds = {"up": np.nextafter(powers, np.inf), "nearest": powers * 1.5, "down": powers * 2}
    if round_mode not in thresholds:
        raise FileFormatError(f"expected round_mode to be one of {list(thresholds)}, got {round_mode!r}")
    is_number = ~logic.isnan(x) if saturate else (x >= 2.0**-127) & (x <= 2.0**127)
    return astype(select(is_number, _count_reached(thresholds[round_mode], x), 255), uint8)


def _count_reached(thresholds: Array, x: Value) -> Value:
    """How many of the ascending thresholds are at most `x`, by bisection."""
    steps = len(thresholds).bit_length()
    padded = np.full(2**steps, np.nan, thresholds.dtype)
    padded[1 : len(thresholds) + 1] = thresholds
    count = full_like(x, 0, int64)
    for bit in reversed(range(steps)):
        count += astype(_look_up(padded, count + 2**bit) <= x, int64) * 2**bit
    return count


def _look_up(table: Array, index: Value) -> Value:
    return gather(from_array(table), index)

"""Conversions between float32 or float64 and the bits of float16 or bfloat16.

They are integer operations because LLVM would otherwise call helpers that are not there. Narrowing rounds
once, to nearest even, also from float64.
"""

from __future__ import annotations

from tensorweld.backends.llvm.builder import F16, F32, U16, U32, Reg
from tensorweld.backends.llvm.math.floats import format_of, is_nan

_SIGN = 0x8000
_FLOAT16_FRACTION_BITS, _FLOAT16_BIAS, _FLOAT16_INFINITY = 10, 15, 0x7C00
_BFLOAT16_FRACTION_BITS, _BFLOAT16_BIAS, _BFLOAT16_NAN = 7, 127, 0x7FC0


def widen_bfloat16(bits: Reg) -> Reg:
    return (bits.to(U32) << 16).view(F32)


def widen_float16(bits: Reg) -> Reg:
    fn = bits.fn
    if fn.module.has_f16_conversion:
        return bits.view(F16).to(F32)
    wide = bits.to(U32)
    magnitude = wide & (_SIGN - 1)
    aligned = magnitude << (23 - _FLOAT16_FRACTION_BITS)
    normal = aligned + ((127 - _FLOAT16_BIAS) << 23)
    # A subnormal float16 counts steps of 2^-24, which is also the spacing of float32 above 0.5.
    half = fn.const(0.5, F32)
    subnormal = ((magnitude | half.view(U32)).view(F32) - half).view(U32)
    result = fn.select(magnitude < 1 << _FLOAT16_FRACTION_BITS, subnormal, normal)
    result = fn.select(magnitude >= _FLOAT16_INFINITY, aligned | 0xFF << 23, result)
    return (result | (wide & _SIGN) << 16).view(F32)


def narrow_to_float16(x: Reg) -> Reg:
    fn, format = x.fn, format_of(x)
    if fn.module.has_f16_conversion and x.type.bits == 32:
        return x.to(F16).view(U16)
    # Like NumPy, keep the top of a NaN's payload, but never so little that it reads as infinity.
    payload = x.view(format.unsigned) >> (format.fraction_bits - _FLOAT16_FRACTION_BITS)
    nan = fn.max(payload & ((1 << _FLOAT16_FRACTION_BITS) - 1), 1) | _FLOAT16_INFINITY
    magnitude = _round_magnitude(abs(x), _FLOAT16_FRACTION_BITS, _FLOAT16_BIAS)
    return _with_sign(fn.select(is_nan(x), nan, magnitude), x)


def narrow_to_bfloat16(x: Reg) -> Reg:
    fn = x.fn
    if x.type.bits == 32 and fn.module.to_bfloat16:
        return fn.module.to_bfloat16(x)
    if x.type.bits == 32:
        # The exponent fields agree, so subnormal numbers and overflow need no care.
        bits = x.view(U32)
        nan = bits >> 16 & _SIGN | _BFLOAT16_NAN
        return fn.select(is_nan(x), nan, _shift_to_nearest_even(bits, 16)).to(U16)
    magnitude = _round_magnitude(abs(x), _BFLOAT16_FRACTION_BITS, _BFLOAT16_BIAS)
    return _with_sign(fn.select(is_nan(x), _BFLOAT16_NAN, magnitude), x)


def _shift_to_nearest_even(bits: Reg, places: int) -> Reg:
    is_odd = bits >> places & 1
    return (bits + ((1 << (places - 1)) - 1) + is_odd) >> places


def _round_magnitude(a: Reg, fraction_bits: int, bias: int) -> Reg:
    """The bits of a >= 0 in a narrower format, in lanes as wide as a's."""
    fn, wide = a.fn, format_of(a)
    # The first power of two that is out of range has the bits of infinity.
    bits = fn.min(a, 2.0 ** (bias + 1)).view(wide.unsigned)
    dropped = wide.fraction_bits - fraction_bits
    normal = _shift_to_nearest_even(bits - ((wide.bias - bias) << wide.fraction_bits), dropped)
    # Floats above `rounder` are spaced like the narrow subnormal numbers, so an addition does the rounding.
    smallest_normal = 2.0 ** (1 - bias)
    rounder = fn.const(smallest_normal * 2.0**dropped, wide.real)
    subnormal = (a + rounder).view(wide.unsigned) - rounder.view(wide.unsigned)
    return fn.select(a < smallest_normal, subnormal, normal)


def _with_sign(magnitude: Reg, x: Reg) -> Reg:
    sign = x.view(format_of(x).unsigned) >> (x.type.bits - 16) & _SIGN
    return (magnitude | sign).to(U16)

"""Awkward operands of every dtype, and the comparison of results that may hold NaN and infinities."""

import ml_dtypes
import numpy as np

from tensorweld.ir.dtypes import Category, is_a, part_dtype


def complex_from(real, imag, dtype):
    result = np.empty(np.broadcast_shapes(real.shape, imag.shape), dtype)
    result.real, result.imag = real, imag
    return result


def _with_both_signs(magnitudes, dtype):
    return np.array([*magnitudes, *(-each for each in magnitudes), np.nan], np.float64).astype(dtype)


def special_values(dtype, *, few=False):
    """Zeros, ties, the ends of the range, and where `exp` overflows. `few` is for taking all pairs."""
    if dtype == np.bool_:
        return np.array([False, True])
    if is_a(dtype, Category.INTEGER):
        info = np.iinfo(dtype)
        near_ends = [info.min, info.min + 1, info.max // 2 + 1, info.max - 1, info.max]
        small = [0, 1, 2, 3, 7, 100, info.bits - 1, info.bits, -1, -2, -7]
        return np.array([each for each in near_ends + small if each >= info.min], dtype)
    info = ml_dtypes.finfo(part_dtype(dtype))
    most, least = float(info.max), float(info.smallest_normal)
    magnitudes = [0.0, 1.0, 2.5, most / 4, least * 2**8, np.inf]
    if not (few and is_a(dtype, Category.COMPLEX)):
        magnitudes += [0.5, 1.5, 3.0, 0.1, 0.999, 30.0, np.log(most) + 0.3, 1000.0, most**0.5 * 2, most]
        magnitudes += [float(info.eps), float(info.smallest_subnormal) * 3]
    parts = _with_both_signs(magnitudes, part_dtype(dtype))
    return complex_from(parts[:, None], parts, dtype).ravel() if is_a(dtype, Category.COMPLEX) else parts


def ordinary_values(dtype, shape, seed):
    rng = np.random.default_rng(seed)
    if is_a(dtype, Category.BITS):
        return rng.integers(0, 2 if dtype == np.bool_ else 2**64, shape, np.uint64).astype(dtype)
    real, imag = rng.normal(0, 2, (2, *shape))
    return complex_from(real, imag, dtype) if is_a(dtype, Category.COMPLEX) else real.astype(dtype)


def whole_values(dtype, shape, seed):
    """Numbers whose sums and products are exact in any order, though integers wrap around."""
    values = ordinary_values(dtype, shape, seed)
    return np.asarray(np.rint(values) if is_a(dtype, Category.INEXACT) else values)


def mismatches(actual, expected, *, ulps=0, floor=0, signed_zeros=False):
    """Where two arrays differ. An error is relative to the larger part of a number, or to `floor`."""
    if is_a(expected.dtype, Category.BITS):
        return actual != expected
    info = ml_dtypes.finfo(part_dtype(expected.dtype))
    is_complex = is_a(expected.dtype, Category.COMPLEX)
    got, wanted = (
        np.stack([each.real, each.imag] if is_complex else [each]).astype(np.float64) for each in (actual, expected)
    )
    # C leaves the sign of an infinite part open when the other part is NaN.
    got, wanted = (np.where(np.isnan(each[::-1]) & np.isinf(each), np.inf, each) for each in (got, wanted))
    scale = np.maximum(np.where(np.isfinite(wanted), abs(wanted), 0).max(axis=0), floor)
    allowed = ulps * (float(info.eps) * scale + float(info.smallest_subnormal))
    agrees = (got == wanted) | (np.isnan(got) & np.isnan(wanted)) | (abs(got - wanted) <= allowed)
    if signed_zeros:
        agrees &= (wanted != 0) | (got != 0) | (np.signbit(got) == np.signbit(wanted))
    return ~agrees.all(axis=0)

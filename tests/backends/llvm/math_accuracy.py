"""Samples, references and error measures for the math library. As a script, it measures docs/accuracy.md."""

import argparse
import inspect
import math

import mpmath
import numpy as np
from backends.llvm.elementwise import evaluate

from tensorweld.backends.cpu.target import runnable_targets
from tensorweld.backends.llvm.math import FUNCTIONS

WIDER = {np.float32: np.float64, np.float64: np.longdouble}
# mpmath is slow, so it sees only this share of the random samples.
_MPMATH_SHARE = 20


def arity(name):
    return len(inspect.signature(FUNCTIONS[name]).parameters)


def special_values(dtype):
    info = np.finfo(dtype)
    edges = np.array([info.smallest_subnormal, info.smallest_normal, info.max, info.eps], dtype)
    small = [0, 0.5, 1, 2, 3, 10, 0.1, 2.5, 0.5**0.5, np.pi / 4, np.pi / 2, np.pi]
    thresholds = [2.0**power for power in (18, 20, 23, 24, 26, 28, 32, 52, 53)]
    centres = np.array([*edges, *abs(np.log(edges)), *abs(np.log2(edges)), *small, *thresholds], dtype)
    values = np.concatenate([centres, np.nextafter(centres, 0), np.nextafter(centres, np.inf), [np.nan]])
    return np.concatenate([values, -values]).astype(dtype)


def _random_values(rng, dtype, count):
    """One row of `count` values per distribution."""
    info = np.finfo(dtype)

    def signed_powers(low, high):
        return rng.choice([-1.0, 1.0], count) * 2 ** rng.uniform(low, high, count)

    rows = [
        np.frombuffer(rng.bytes(count * info.bits // 8), dtype),
        *(rng.uniform(-limit, limit, count) for limit in (1, 2, 10, 0.75 * info.maxexp)),
        signed_powers(-30, 40),
        signed_powers(-6, 2),
        signed_powers(info.minexp - info.nmant, info.minexp + 2),
        signed_powers(0, 0) + signed_powers(-info.nmant, 0),
        np.round(signed_powers(0, 34)) * (np.pi / 2),
        np.round(signed_powers(0, 8)),
    ]
    return np.array([row.astype(dtype) for row in rows])


@np.errstate(all="ignore")
def samples(name, dtype, count, seed=0):
    """The operands: every combination of special values, and `count` values from each distribution."""
    rng = np.random.default_rng(seed)
    if name in ("erf", "erfc", "normal_cdf") and dtype == np.float64:
        count //= _MPMATH_SHARE
    special, first = special_values(dtype), _random_values(rng, dtype, count).ravel()
    if arity(name) == 1:
        x = np.concatenate([special, first])
        return [-abs(x) if name in ("exp_nonpositive", "softmax_weight") else x]
    second = _random_values(rng, dtype, count).ravel()
    if name == "pow":  # Results that span the whole range.
        related = rng.uniform(-1.1, 1.1, first.size) * np.finfo(dtype).maxexp / np.log2(abs(first))
    else:  # Quotients near whole numbers.
        related = first / np.round(2 ** rng.uniform(0, 60, first.size))
    return [
        np.concatenate([special.repeat(special.size), first, first, first]),
        np.concatenate([np.tile(special, special.size), second, rng.permutation(second), related.astype(dtype)]),
    ]


def _precisely(function, x):
    numerator, denominator = x.as_integer_ratio()
    with mpmath.workprec(80):
        return np.longdouble(mpmath.nstr(function(mpmath.mpf(numerator) / denominator), 24))


def _erf(x):
    if x.dtype == np.float64:
        return np.frompyfunc(math.erf, 1, 1)(x).astype(x.dtype)
    result = np.where(abs(x) < 1, x * 2 / np.sqrt(4 * np.arctan(x.dtype.type(1))), np.sign(x))
    needs_series = (abs(x) > 1e-12) & (abs(x) < 7)
    result[needs_series] = [_precisely(mpmath.erf, value) for value in x[needs_series]]
    return result


def _erfc(x):
    if x.dtype == np.float64:
        return np.frompyfunc(math.erfc, 1, 1)(x).astype(x.dtype)
    result, is_tail = 1 - _erf(np.where(x > 0.5, np.inf, x)), (x > 0.5) & (x < 28)
    result[is_tail] = [_precisely(mpmath.erfc, value) for value in x[is_tail]]
    return result


_REFERENCES = {
    "erf": _erf,
    "erfc": _erfc,
    "normal_cdf": lambda x: (1 + _erf(x / np.sqrt(x.dtype.type(2)))) / 2,
    "exp_nonpositive": np.exp,
    "modulus": np.hypot,
}


@np.errstate(all="ignore")
def reference(name, operands):
    """The result in the next wider type."""
    if name == "nextafter":
        return np.nextafter(*operands)
    if name == "softmax_weight":
        return np.ldexp(reference("exp", operands), np.finfo(operands[0].dtype).nmant)
    function = _REFERENCES.get(name) or getattr(np, name)
    return function(*(operand.astype(WIDER[operand.dtype.type]) for operand in operands))


@np.errstate(all="ignore")
def errors(name, actual, expected):
    """In ULP of the true result, except for normal_cdf. A wrong NaN or sign counts as an infinite error."""
    info = np.finfo(actual.dtype)
    rounded = expected.astype(actual.dtype)
    # The error of normal_cdf is absolute, in the spacing of floats just below 1.
    exponent = 0 if name == "normal_cdf" else np.frexp(np.clip(abs(expected), info.smallest_normal, info.max))[1]
    result = np.ldexp(abs(actual - expected), info.nmant + 1 - exponent).astype(np.float64)
    if name in ("exp_nonpositive", "softmax_weight"):
        result[(actual == 0) & (expected < info.smallest_normal)] = 0
    result[np.isinf(rounded) & (actual == rounded)] = 0
    result[np.isnan(result) | (np.signbit(actual) != np.signbit(expected))] = np.inf
    result[np.isnan(actual) & np.isnan(expected)] = 0
    return result


def worst_error(name, operands, targets):
    """The largest error, with the target and the operands that gave it."""
    expected = reference(name, operands)
    worst = []
    for target in targets:
        sizes = errors(name, evaluate(FUNCTIONS[name], operands, target), expected)
        position = sizes.argmax()
        worst.append((float(sizes[position]), target, [float(operand[position]) for operand in operands]))
    return max(worst)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(FUNCTIONS))
    parser.add_argument("--count", type=int, default=100_000, help="samples from each distribution")
    arguments = parser.parse_args()
    for name in arguments.names:
        for dtype in WIDER:
            operands = samples(name, dtype, arguments.count, seed=1)
            error, target, inputs = worst_error(name, operands, runnable_targets())
            print(f"{name:16}{dtype.__name__:8}{error:6.2f} on {target} at {inputs}")


if __name__ == "__main__":
    main()

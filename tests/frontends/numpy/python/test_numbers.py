"""Python's own numbers and `math`, against plain Python."""

import enum
import itertools
import math
from decimal import Decimal

import numpy as np
import pytest
from frontends.numpy.python.sameness import assert_like_python, floats, ints

import tensorweld as tw

pytestmark = pytest.mark.uncached  # The formulas are under test, and a second run would add nothing.

SPECIAL = [0.0, -0.0, 0.5, 1.0, -1.0, 2.5, -3.0, -7.25, 8.0, 200.0, 1e308, 5e-324, math.inf, -math.inf, math.nan]


def attempt(function, *args):
    try:
        return function(*args)
    except ZeroDivisionError:
        return "zero"
    except OverflowError:
        return "overflow"
    except ValueError:
        return "value"
    except TypeError:
        return "type"


def program(*cases, programs=None):
    """Makes the function a test of itself, on the CPU."""

    def decorate(function):
        def test():
            assert_like_python(function, cases, programs=programs)

        return test

    return decorate


def assert_exact(function, cases, device):
    compiled = tw.jit(function, device=device)
    for case in cases:
        assert repr(compiled(*case)) == repr(function(*case)), case
    return compiled


def test_ints_and_floats_compare_exactly(device):
    def function(ns, v):
        n = int(ns[0])
        return n == v, n < v, v < n, n >= v, n != complex(v), v == 2**53 + 1, v < 10**400, n > 2.0**53

    wholes = [2**53 + 1, 2**53, -(2**53) - 1, 2**63 - 1, -(2**63), 3]
    cases = itertools.product(map(ints, wholes), [2.0**53, -(2.0**53), 2.0**63, -(2.0**63), 3.0, math.inf, math.nan])
    assert assert_exact(function, cases, device).compile_count == 1


@program((3, 3.0), (2**53 + 1, 2.0**53), (2**53, 2.0**53), (2**80 + 1, 2.0**80))
def test_an_int_argument_is_exact_beside_a_float(n, v):
    return n == v, v < n, int(n / 3 / 2**20), n / 3 == 3002399751580331


@program((ints(2**53 - 2, 1, 1, 1),), programs=1)
def test_an_int_that_a_loop_carries_is_exact_beside_a_float(x):
    total, hits = 0, 0
    for each in x:
        total += int(each)
        hits += total == 2.0**53
    return hits, total / 3


def test_a_quotient_of_ints_is_rounded_once():
    def function(a, b):
        return [int(a[i]) / int(b[i]) for i in range(len(a))]

    generator = np.random.default_rng(0)
    a, b = generator.integers(-(2**63), 2**63, (2, 300)) >> generator.integers(0, 63, (2, 300))
    ends = np.array(list(itertools.product([0, 1, -3, 2**53 + 1, 3 * (2**53 + 1), 2**63 - 1, -(2**63)], repeat=2)))
    a, b = np.concatenate([a, ends[:, 0]]), np.concatenate([b, ends[:, 1]])
    assert_exact(function, [(a[b != 0], b[b != 0])], "cpu")


def test_round_to_digits_takes_the_exact_value():
    def function(x):
        return [(round(v, 2) * 2, round(v, 0), round(v, 15), round(v, -1), round(v, -22)) for v in x.tolist()]

    x = np.concatenate([np.arange(-100, 100) / 200, np.arange(-5, 50, 5.0), np.arange(25) * 1e22 / 2, SPECIAL])
    assert_exact(function, [(x,)], "cpu")


@program(*[(ints(each),) for each in (0, 15, 25, -25, 26, -1249, 2**62)], programs=1)
def test_methods_and_rounding_of_ints(x):
    n = int(x[0])
    return round(n, -1), round(n, 2), n.bit_length(), n.bit_count(), (n / 2).is_integer()  # noqa: RUF057


@pytest.mark.parametrize("names", ["gamma lgamma erfc sqrt log", "atanh log1p acosh exp sin", "modf frexp ulp log2"])
def test_math_of_one_number(names):
    functions = [getattr(math, name) for name in names.split()]

    def function(x):
        return [attempt(each, float(x[0])) for each in functions]

    assert_like_python(function, [(floats(each),) for each in SPECIAL], programs=1)


def test_math_of_two_numbers():
    def function(x):
        a, b = float(x[0]), float(x[1])
        failing = [attempt(each, a, b) for each in (math.log, math.pow, math.remainder)]
        return failing, math.isclose(a, b, rel_tol=0.6), math.dist((a, 0, 2), (0, b, 0))

    assert_like_python(function, [(floats(*pair),) for pair in itertools.product(SPECIAL, repeat=2)], programs=1)


def test_exact_results_of_math():
    def function(x, n):
        return (
            attempt(math.ldexp, x, n),
            math.frexp(x),
            math.modf(x),
            math.gamma(abs(n) % 23 + 1),
            math.hypot(n, 2 * n, 2 * n),
        )

    cases = itertools.product([*SPECIAL, 1 - 2.0**-53], [0, 3, 22, -1074, -1075, 2000])
    assert assert_exact(function, cases, "cpu").compile_count == 1


def test_fsum_is_exact():
    def function(x):
        return attempt(math.fsum, x)

    generator = np.random.default_rng(0)
    wild = [generator.normal(size=20) * 10.0 ** generator.integers(-30, 30, 20) for _ in range(10)]
    ties = [[1e16, 1, 1e-16], [1e16, 1, -1e-16], [2.0**53, -0.5, -(2.0**-54)], [1e100, 1, -1e100], [0.1] * 10, []]
    ends = [[math.inf, -math.inf], [math.inf, 1], [math.nan, math.inf], [1e308, 1e308], [-0.0]]
    assert_exact(function, [(floats(*each),) for each in wild + ties + ends], "cpu")


@program(*[(np.int32(n), ints(k)) for n, k in [(17, 4), (0, 0), (60, 7), (4, 6), (-4, 2), (16, 1)]], programs=1)
def test_math_of_ints(n, ks):
    k = ks[0]
    return math.gcd(n, k), math.lcm(n, k), math.isqrt(n), math.comb(n, k), math.perm(n, k), math.factorial(k)


@program(*[(ints(each),) for each in (2**63 - 1, 3037000499**2, 3037000499**2 - 1, 2**52 + 1)])
def test_isqrt_of_large_ints(x):
    return math.isqrt(x[0])


@program((1j, 2j, -1.0), (0j, 2j, -1.0), (0j, 0j, 6.0))
def test_what_numbers_cannot_do_raises(a, b, v):
    operations = [lambda: a < b, lambda: a // b, lambda: a**v, lambda: v & 1, lambda: math.gcd(v, 4), lambda: float(a)]
    return list(map(attempt, operations))


@program(*[(floats(1, 2, 3), np.array([each], np.uint64)) for each in (1, 2**64 - 1)])
def test_a_large_uint64_is_no_index(x, at):
    return x[at[0]]


class Level(enum.IntEnum):
    HIGH = 3


@program((np.ones(2, np.float32), 4, 0.5))
def test_other_kinds_of_number(x, n, v):
    return x * Level.HIGH, x * (n * Level.HIGH), v * Level.HIGH, n * Decimal("1.5"), Decimal(2) - n

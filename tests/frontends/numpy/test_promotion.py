"""Dtypes of results, for every pair of dtypes and for Python numbers."""

import numpy as np
import pytest
from frontends.numpy.agreement import (
    DTYPES,
    assert_agrees,
    assert_same,
    assert_table_agrees,
    evaluate,
    plainly,
    sample,
)
from hypothesis import given, settings
from hypothesis import strategies as st

import tensorweld as tw

PAIRED = [
    *(f"a {operator} b" for operator in ("+", "<", "-", "*", "/", "//", "%", "==", ">=", "&", "@")),
    *(f"np.{name}(a, b)" for name in ("maximum", "arctan2", "logical_and", "dot", "outer")),
    "np.where(a != 0, a, b)",
    "np.concatenate([a, b])",
    "abs(a).astype(b.dtype)",
]
ONE_OPERAND = """
    abs negative sign sqrt exp floor rint square conj isnan invert
    sum prod mean var max cumsum sort round angle diff
"""
ALONE = [
    *(f"np.{name}(a)" for name in ONE_OPERAND.split()),
    "np.linalg.norm(a)",
    *(f"a {operator} {number}" for operator in "+/<" for number in ("True", "3", "2.5", "1j", "n", "p")),
    "np.where(a != 0, a, p), np.where(a != 0, n, a)",
    "a * np.float32(2), a + np.int8(1)",
]


def _accepted(sources, variables):
    """The sources that NumPy takes. Each of the others must be refused."""
    accepted = []
    for source in sources:
        try:
            plainly(evaluate, source, variables)
            if "np.dot" in source:  # Without a common dtype, it may go through Python objects.
                np.result_type(variables["a"], variables["b"])
        except TypeError:
            with pytest.raises(tw.DTypeError):
                tw.jit(lambda given, source=source: evaluate(source, given), device="reference")(variables)
        else:
            accepted.append(source)
    return accepted


def _tolerance(*dtypes):
    """That of the coarsest operand, in which NumPy may round on the way."""
    return max({"bfloat16": 5e-2, "float16": 1e-2}.get(dtype.name, 2e-3) for dtype in dtypes)


@pytest.mark.parametrize("left", DTYPES, ids=str)
def test_every_pair_of_dtypes(left):
    for right in DTYPES:
        variables = {"a": sample(left, (6,), 1), "b": sample(right, (6,), 2)}
        assert_table_agrees(_accepted(PAIRED, variables), [variables], "reference", _tolerance(left, right))


@pytest.mark.parametrize("left", DTYPES, ids=str)
def test_every_pair_of_dtypes_in_one_program(left, device):
    def function(a, others):
        return [(a + b, a < b) for b in others]

    assert_agrees(function, sample(left, (19,)), [sample(each, (19,), 1) for each in DTYPES], device=device)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_every_dtype_alone_and_with_numbers(dtype, device):
    variables = {"a": sample(dtype, (6,), 3), "n": 2, "p": 0.3}
    assert_table_agrees(_accepted(ALONE, variables), [variables], device, _tolerance(dtype))


@st.composite
def _programs(draw, depth=3):
    if depth == 0:
        return draw(st.sampled_from(["a", "b", "c", "a", "b", "n", "p", "2", "0.5", "True", "np.int16(3)"]))
    shapes = ["({} + {})", "({} * {})", "({} < {})", "np.maximum({}, {})", "np.where(a != 0, {}, {})"]
    operands = (draw(_programs(draw(st.integers(0, depth - 1)))) for _ in range(2))
    return draw(st.sampled_from(shapes)).format(*operands)


@pytest.mark.parametrize(("device", "count"), [("reference", 300), ("cpu", 40)])
def test_random_programs_of_mixed_dtypes(device, count):
    @settings(max_examples=count, derandomize=True, deadline=None, database=None)
    @given(_programs(), st.lists(st.sampled_from(DTYPES), min_size=3, max_size=3))
    def check(source, dtypes):
        # Whole numbers are exact in every dtype, so comparisons cannot go either way.
        arrays = {name: sample("u1", (5,), ord(name)).astype(dtype) for name, dtype in zip("abc", dtypes)}
        variables = {**arrays, "n": 3, "p": 1.5}
        assert_table_agrees(_accepted([source], variables), [variables], device)

    check()


def test_integers_compare_exactly(device):
    signed = np.array([-1, 2**63 - 1, 2**63 - 1, 5], np.int64)
    unsigned = np.array([2**64 - 1, 2**63 - 1, 2**63, 5], np.uint64)
    sources = [
        "s == u, s < u, u <= s, u != s, s > u",
        "k < 300, k == -200, k >= n, -300 < k, u > -1, u == -n, s < 2**63, u < 2**70, -(2**70) >= s",
        "u == 2**64 - 1, n == 2**70, n < 2**64",
    ]
    calls = [{"s": signed, "u": unsigned, "k": np.array([-128, 56, 127], np.int8), "n": n} for n in (1, 312)]
    assert assert_table_agrees(sources, calls, device).compile_count == 1


@pytest.mark.parametrize("source", ["x + 256", "x * -1", "x + n", "y = x.copy(); y[0] = 999; y", "x + 2**70"])
def test_a_python_int_must_fit_the_array(source, device):
    compiled = tw.jit(lambda x, n: evaluate(source, {"x": x, "n": n}), device=device)
    if source == "x + n":
        assert_same(compiled(np.ones(2, np.uint8), 255), np.zeros(2, np.uint8))
    with pytest.raises(OverflowError, match="does not fit uint8, which holds 0 to 255") as caught:
        compiled(np.ones(2, np.uint8), 256)
    assert isinstance(caught.value, tw.TensorweldError)


def test_python_numbers_stay_weak_until_numpy_sees_them(device):
    sources = [
        "x * (n / 2), x * n ** -0.5, x + (p * 2 - n), x * -p, x * p ** n, x * (p // 2), x * abs(p)",
        "x * np.sqrt(p), x * np.add(n, 1), x * (p * np.float32(2)), x * (p * 1j), x * (p * 1j).imag",
        "n / 2, p + 1, p > n, n + True, (p > 0) & (p < 1), x * 2**70",
    ]
    calls = [{"x": sample("f2", (3,)), "n": n, "p": p} for n, p in [(3, 0.5), (5, 1.25)]]
    assert assert_table_agrees(sources, calls, device).compile_count == 1


def test_a_python_power_that_would_be_complex_is_refused(device):
    compiled = tw.jit(lambda base, exponent: base**exponent, device=device)
    assert (compiled(4.0, 0.5), compiled(-2.0, 3.0)) == (2, -8)
    with pytest.raises(tw.UnsupportedError, match="fractional power is complex"):
        compiled(-4.0, 0.5)


def test_a_literal_is_rounded_once(device):
    just_above_a_tie = 1 + 2**-11 + 2**-40
    result = tw.jit(lambda x: x * just_above_a_tie, device=device)(np.ones(1, np.float16))
    assert result[0] == np.float16(just_above_a_tie) > 1


def test_accidental_float64_is_noted():
    def function(x):
        fine = x / x.shape[0] ** 0.5 + x.astype(np.float64) * np.float64(2)
        widened = x / np.sqrt(x.shape[0])
        return fine, widened

    (note,) = (each for each in tw.jit(function).explain(sample("f4", (3,))).splitlines() if each.startswith("note: "))
    line = function.__code__.co_firstlineno + 2
    assert note.startswith(f"note: test_promotion.py:{line}: a NumPy scalar turns a float32 array into float64")

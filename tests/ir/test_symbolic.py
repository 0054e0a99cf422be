"""The algebra of sizes, against plain integers."""

import random
import subprocess
import sys
import time
from itertools import product

import pytest
from hypothesis import given
from ir.expressions import SIZES, build, i, j, lane, m, n, positive, read_off, samples, seeded, signed, trees

from tensorweld.ir.shapes import symbolic
from tensorweld.ir.shapes.conditions import Condition, any_equal, at_least, broadcastable, equal, less
from tensorweld.ir.shapes.symbolic import broadcast, evaluate, maximum, minimum, recombine, substitute
from tensorweld.ir.shapes.types import offset_of, row_major_strides, unravel
from tensorweld.ir.text.parser import parse_graph
from tensorweld.ops.views import slice_range


@seeded(500)
@given(trees())
def test_simplifying_keeps_the_value(tree):
    size = build(tree)
    low, high = symbolic.interval(size)
    for values, expected in samples(random.Random(0), tree):
        assert read_off(size, values) == evaluate(size, values) == expected
        assert evaluate(recombine(size), values) == expected
        assert low <= expected <= high


@seeded(500)
@given(trees(depth=3), trees(depth=3))
def test_a_condition_is_never_wrong(left, right):
    conditions = [relation(build(left), build(right)) for relation in (equal, at_least, less)]
    answers = [(condition.truth(), (~condition).truth()) for condition in conditions]
    for _, a, b in samples(random.Random(0), left, right):
        for (answer, opposite), expected in zip(answers, (a == b, a >= b, a < b)):
            assert answer in (None, expected)
            assert opposite in (None, not expected)


@seeded(200)
@given(trees(SIZES), trees(SIZES, depth=2))
def test_substituting_an_expression_is_substituting_its_value(tree, replacement):
    substituted = substitute(build(tree), {signed: build(replacement)})
    for values, inner in samples(random.Random(0), replacement):
        try:
            expected = read_off(build(tree), values | {signed: inner})
        except ZeroDivisionError:
            continue
        assert evaluate(substituted, values) == expected


@seeded(100)
@given(trees(depth=3), trees(depth=3), trees(depth=2))
def test_equal_polynomials_are_one_object(first, second, third):
    a, b, c = map(build, (first, second, third))
    assert (a + b) * c == c * b + a * c
    assert (a + b) - b == a
    assert minimum(a, b) == minimum(b, a)


@seeded(200)
@given(trees(SIZES))
def test_a_size_reads_back_as_itself(tree):
    size = build(tree)
    text = f"fn(%x: f32[n, m, p, k]) where p >= 1, k >= -inf {{ %y = size size={size}; return %y }}"
    assert parse_graph(text).nodes[0].attributes["size"] == size


@pytest.mark.parametrize(
    ("size", "simplified"),
    [
        ((i * n + j) // n, i),
        ((i * n + j) % n, j),
        ((8 * i + lane) // 4, 2 * i),
        ((4 * n + lane) // 8, n // 2),
        (n // 2 // 3, n // 6),
        (n % 12 % 4, n % 4),
        ((n * m + n) // (m + 1), n),
        (minimum(n // 2, n), n // 2),
        (maximum(j, n), n),
        (minimum(n, minimum(m, n + 1)), minimum(m, n)),
        (recombine(i // n * n + i % n), i),
        (broadcast(n, 1, broadcast(m, n)), broadcast(m, n)),
        (broadcast(n, 3), 3),
    ],
    ids=str,
)
def test_simplifies(size, simplified):
    assert size == simplified


@pytest.mark.parametrize(
    ("condition", "answer"),
    [
        (less(i * n + j, m * n), True),
        (at_least(4 * symbolic.ceil_div(n, 4), n), True),
        (less(n % positive, positive), True),
        (at_least(n, minimum(n, m)), True),
        (equal(n + 1, 0), False),
        (at_least(j, n), False),
        (at_least(n, 1), None),  # Zero is an ordinary size.
        (equal(n, m), None),
        (at_least(signed, 0), None),
        (less(i, n), None),
    ],
    ids=str,
)
def test_three_answers(condition, answer):
    assert condition.truth() is answer


def test_neither_sizes_nor_conditions_pass_for_bools_or_floats():
    for misuse in (lambda: bool(n), lambda: bool(Condition(n, "==")), lambda: n * 0.5):
        with pytest.raises(TypeError):
            misuse()


def test_broadcasting_and_alternatives():
    for a, b in product(range(4), repeat=2):
        values = {n: a, m: b}
        assert any_equal((n, 2), (m, n + 1)).substitute(values).truth() == (a == 2 or b == a + 1)
        assert broadcastable(n, m).substitute(values).truth() == (a == b or 1 in (a, b))
        if a == b or 1 in (a, b):
            assert evaluate(broadcast(n, m), values) == (b if a == 1 else a)


def test_an_offset_unravels_to_its_index():
    shape, index = (m, n, 4), (i, j, lane)
    assert unravel(offset_of(index, row_major_strides(shape)), shape) == index
    flat = symbolic.loop_variable("flat", m * n * 4)
    assert offset_of(unravel(flat, shape), row_major_strides(shape)) == flat


def test_a_loop_variable_is_within_a_long_extent():
    anchors = sum(2 * ((m + stride - 1) // stride) * ((n + stride - 1) // stride) for stride in (2, 4))
    anchor = symbolic.loop_variable("anchor", anchors)
    assert symbolic.divide(anchor, anchors) == (0, anchor)


@pytest.mark.parametrize("step", [1, 2, 3, -1, -2])
def test_slices_follow_python(step):
    start_symbol, stop_symbol = symbolic.symbol("start", None), symbolic.symbol("stop", None)
    ends = [None, *range(-6, 7)]
    for start, stop in product(ends, ends):
        symbols = (None if start is None else start_symbol, None if stop is None else stop_symbol)
        for spelled in (slice_range(n, start, stop, step), slice_range(n, *symbols, step)):
            for extent in (0, 1, 4):
                values = {n: extent, start_symbol: start, stop_symbol: stop}
                first, length = (evaluate(size, values) for size in spelled)
                assert range(first, first + length * step, step) == range(extent)[start:stop:step]


def test_nested_sizes_do_not_take_exponential_time():
    started = time.process_time()
    size = n
    for depth in range(24):
        start, stop = (symbolic.symbol(f"{end}{depth}", None) for end in ("start", "stop"))
        size = slice_range(size, start, stop, 1 + depth % 2)[1]
    assert symbolic.is_nonnegative(size)
    assert time.process_time() - started < 3


def test_the_canonical_order_is_the_same_in_every_process():
    program = (
        "from tensorweld.ir.shapes.symbolic import *; a, b, c = map(symbol, 'abc');"
        "print(minimum(a, b, c, 7) * (c // 2) + maximum(b % 3, a) + c * a)"
    )
    a, b, c = map(symbolic.symbol, "abc")
    printed = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)
    assert printed.stdout.strip() == str(minimum(a, b, c, 7) * (c // 2) + maximum(b % 3, a) + c * a)

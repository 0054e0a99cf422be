"""Loops that become one kernel give the serial loop's bits and its first error, in vectors and on threads."""

import _thread
import contextlib
import copy
import math
import re
import threading

import numpy as np
import pytest
from frontends.numpy.python.sameness import assert_like_python

import tensorweld as tw

RANDOM = np.random.default_rng(0)
SERIAL = "neither parallel nor vectorised"


def ways_of(compiled):
    return [re.sub(r", as .*?(?=;|$)", "", each.partition(" (")[2][:-1]) for each in compiled.explain().loops]


def assert_same_bits(function, *cases):
    """Gives the compiled function, after a call with the first case."""
    compiled = tw.jit(function, threads=3)
    for case in (*cases[1:], cases[0]):
        ours, theirs = copy.deepcopy(case), copy.deepcopy(case)
        np.testing.assert_array_equal(compiled(*ours), function(*theirs), strict=True)
        for pair in zip(ours, theirs):
            np.testing.assert_array_equal(*pair, strict=True)
    return compiled


def escape_times(reals, imaginaries, most):
    counts = np.empty((len(imaginaries), len(reals)), np.int64)
    for i in range(len(imaginaries)):
        for j in range(len(reals)):
            x = y = 0.0
            counts[i, j] = -1
            for step in range(most):
                x, y = x * x - y * y + reals[j], 2 * x * y + imaginaries[i]
                if x * x + y * y > 4:
                    counts[i, j] = step
                    break
    return counts


def test_a_loop_around_an_early_exit_runs_in_vectors_and_on_threads():
    cases = ((np.linspace(-2, 1, width), np.linspace(-1, 1, 24), 30) for width in (67, 5, 0))
    compiled = assert_same_bits(escape_times, *cases)
    assert ways_of(compiled) == ["parallel; not vectorised", "not parallel; vectorised", SERIAL]
    assert [each.kind for each in compiled.explain().kernels].count("nest") == 1


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_total_rounds_in_order_in_each_lane(dtype):
    def potentials(x):
        found = np.empty_like(x)
        for i in range(len(x)):
            total = 0
            for j in range(len(x)):
                if j != i:
                    total += 1 / (abs(x[i] - x[j]) + 1)
            found[i] = total
        return found

    compiled = assert_same_bits(potentials, (RANDOM.random(131).astype(dtype),))
    assert ways_of(compiled) == ["parallel; vectorised", SERIAL]


def test_counts_are_kept_by_each_lane_and_thread():
    def counts(x, numbers):
        above, total = 0, np.int32(5)
        for i in range(len(x)):
            if x[i] > 0.5:
                above += 1
            total += numbers[i]
        return above, total

    compiled = assert_same_bits(counts, (RANDOM.random(50_003), RANDOM.integers(0, 100, 50_003, np.int32)))
    assert ways_of(compiled) == ["parallel; vectorised"]


def shifted(x, by):
    for i in range(len(x) - by):
        x[i + by] = x[i] + 1


def last_store_wins(x, places):
    for i in range(len(places)):
        x[places[i]] = i


def eliminated(a):
    for k in range(len(a)):
        for i in range(k + 1, len(a)):
            for j in range(k + 1, len(a)):
                a[i, j] -= a[i, k] * a[k, j]


def interleaved(x, pairs):
    for i in range(len(x)):
        pairs[2 * i], pairs[2 * i + 1] = x[i], pairs[2 * i]


def overlapping_pairs(x, pairs):
    for i in range(len(x)):
        pairs[2 * i : 2 * i + 3] += x[i]


@pytest.mark.parametrize(
    ("function", "case", "independent"),
    [
        (shifted, (RANDOM.random(300), 1), [False]),
        (shifted, (RANDOM.random(300), 0), [False]),
        (last_store_wins, (np.zeros(7), RANDOM.integers(-7, 7, 300)), [False]),
        (eliminated, (RANDOM.random((20, 20)) / 10,), [False, True, True]),
        (interleaved, (RANDOM.random(300), RANDOM.random(600)), [True]),
        (overlapping_pairs, (RANDOM.random(300), RANDOM.random(601)), [False]),
    ],
)
def test_iterations_that_meet_stay_in_order(function, case, independent):
    loops = assert_same_bits(function, case).explain().loops
    assert ["writes elements that other iterations use" not in each for each in loops] == independent


def test_an_explanation_names_the_line_that_ties_iterations():
    (loop,) = assert_same_bits(shifted, (np.zeros(100), 2)).explain().loops
    assert f"{SERIAL}, as test_nests.py:{shifted.__code__.co_firstlineno + 2} writes" in loop


def test_the_first_error_is_that_of_the_earliest_iteration():
    def roots(x, ids):
        found = np.empty(len(ids))
        for i in range(len(ids)):
            found[i] = math.sqrt(x[ids[i]])
        return found

    x, ids = np.array([1.0, 4.0, -1.0]), RANDOM.integers(-3, -1, 60_000)
    compiled = assert_same_bits(roots, (x, ids))
    assert ways_of(compiled)[0].startswith("parallel")
    for first, later, error in ((2, 9, ValueError), (9, 2, IndexError)):
        ids[20_001], ids[20_002::50] = first, later
        with pytest.raises(error):
            compiled(x, ids)


def test_writes_before_an_error_in_a_vector_stay():
    def roots(x, out):
        for i in range(len(x)):
            out[i] += math.sqrt(x[i])

    good = np.arange(100.0)
    cases = [(np.where(good == 43, -1, good), np.ones(100)), (good, np.ones(90)), (good, np.ones(100))]
    assert ways_of(assert_like_python(roots, cases, programs=1)) == ["not parallel; vectorised"]


def test_a_python_int_never_wraps():
    def doubled(x):
        number = 1
        for value in x:
            number = 2 * number + int(value)
        return number

    compiled = assert_same_bits(doubled, (np.ones(62, int),))
    with pytest.raises(tw.AllocationError):
        compiled(np.ones(63, int))


def test_tiny_arrays_take_no_memory_until_their_size_changes():
    def filtered(readings, motion):
        state = np.ones(len(motion))
        for reading in readings:
            state = np.tanh(motion @ state + reading)
        return state

    cases = [(RANDOM.random((80, side)), RANDOM.random((side, side))) for side in (3, 4)]
    compiled = assert_like_python(filtered, cases[:1])
    (nest,) = (
        each for each in compiled._dispatcher.latest.inspected().executable.plan.launches if hasattr(each, "ways")
    )
    assert "reserve" not in str(nest.kernel)
    assert_like_python(filtered, cases, programs=1)


@pytest.mark.parametrize("device", ["cpu", "reference", "cuda-sim"])
def test_swapped_arrays_are_not_copied(device):
    def diffused(old, new, steps):
        for _ in range(steps):
            for i in range(1, len(old) - 1):
                new[i] = (old[i - 1] + old[i + 1]) / 2
            old, new = new, old
            if old[1] > 0.99:
                break
        return old, new

    cases = [(RANDOM.random(9), np.full(9, 0.5), steps) for steps in (0, 1, 2, 7)]
    compiled = assert_like_python(diffused, [*cases, (np.ones(9), np.ones(9), 5)], device, programs=1)
    result, _ = compiled(*cases[1])
    assert result is cases[1][1]


def _walk(generator, steps):
    total = 0.0
    for step in range(steps):
        total += generator.random() + generator.normal(1, scale=step) + generator.uniform(-1, 2)
        total += generator.integers(3) + generator.integers(-5, 2**40) + generator.exponential()
    return total, generator.random(2)


def _legacy_walk(generator, steps):
    return sum(generator.rand() + generator.randint(1, 7) + generator.uniform(2, 1) for _ in range(steps))


@pytest.mark.parametrize("device", ["cpu", "reference"])
@pytest.mark.parametrize(("walk", "make"), [(_walk, np.random.default_rng), (_legacy_walk, np.random.RandomState)])
def test_draws_in_a_loop_are_the_generators_own_without_python(walk, make, device):
    for function, given in ((walk, make), (lambda seed, steps: walk(make(seed), steps), int)):
        compiled, ours, theirs = tw.jit(function, device=device), given(3), given(3)
        for _ in range(2):
            np.testing.assert_equal(compiled(ours, 20), function(theirs, 20))
        assert device != "cpu" or not any("uniform" in each for each in compiled.explain().effects)


_DRAWS = {
    np.random.default_rng: "beta:2 binomial:2 chisquare:1 f:2 gamma:2 geometric:1 gumbel:2 logistic:2 logseries:1 "
    "noncentral_chisquare:2 noncentral_f:3 pareto:1 poisson:1 power:1 rayleigh:1 standard_cauchy:0 standard_gamma:1 "
    "standard_t:1 vonmises:2 wald:2 weibull:1 zipf:1",
    np.random.RandomState: "exponential:1 gumbel:2 laplace:2 logistic:2 lognormal:2 normal:2 poisson:1 randn:0 "
    "standard_exponential:0 standard_normal:0",
}


@pytest.mark.parametrize(("make", "entry"), [(make, it) for make, names in _DRAWS.items() for it in names.split()])
def test_each_distribution_has_numpys_numbers_and_errors(make, entry):
    name, count = entry.split(":")
    fixed = {"binomial": (70,), "noncentral_f": (2, 3)}.get(name, (2,) * (count == "2"))

    def drawn(generator, parameters, found):
        for at in range(len(found)):
            found[at] = getattr(generator, name)(*(*fixed, parameters[at % len(parameters)])[: int(count)])
        return generator.standard_normal(3)

    compiled = tw.jit(drawn)
    for parameter in (0.3, 1.0, 1.7, 40.0, 0.0, -0.0, -1.0, np.nan):
        outcomes = []
        for function in (drawn, compiled):
            generator, found = make(5), np.zeros(41)
            try:
                last = function(generator, np.array([parameter]), found)
            except ValueError as error:
                last = str(error).rpartition(": ")[2]
            outcomes.append((found, last, generator.random()))
        np.testing.assert_equal(*outcomes, err_msg=f"at {parameter}")
    assert len(compiled.explain().effects) == 1  # The draw of three.


def test_a_bad_parameter_of_a_draw_raises_after_the_draws_before_it():
    def spread(generator, scales):
        return [generator.normal(0, scale) for scale in scales]

    assert_like_python(spread, [(np.random.default_rng(0), np.array([1, 2, last])) for last in (-1.0, -0.0, np.nan)])


def test_a_range_of_minus_zero_is_refused_as_numpy_does():
    def drawn(generator, highs):
        return [generator.uniform(0.0, high) for high in highs]

    assert_like_python(drawn, [(np.random.default_rng(0), np.array([1, 2, last])) for last in (0.0, -0.0)])


@pytest.mark.parametrize("device", ["cpu", "cuda-sim"])
@pytest.mark.parametrize(
    "read",
    [
        lambda x, i, k: x[i * k % len(x)],
        lambda x, i, k: x[i : i + k].sum(),
        lambda x, i, k: x[min(i + k, len(x) - 1)],
        lambda x, i, k: np.sort(x)[i * k % len(x)],
        lambda x, i, k: np.roll(x, i * k)[0],
        lambda x, i, k: np.arange(i * k % 50).sum(),
    ],
)
def test_an_int_in_an_index_that_needs_no_check_never_wraps(read, device):
    def each_read(x, k):
        found = np.zeros(len(x))
        for i in range(len(x)):
            found[i] = read(x, i, k)
        return found

    compiled = assert_like_python(each_read, [(x := np.arange(67.0), 5)], device)
    with contextlib.suppress(tw.AllocationError):
        np.testing.assert_array_equal(compiled(x, 2**63 - 1), each_read(x, 2**63 - 1))


def test_a_lane_that_never_ends_does_not_hide_an_earlier_error():
    def roots(counts, x):
        found = np.zeros(len(x))
        for i in range(len(x)):
            left = counts[i]
            while left != 0:
                left = max(left - 1, -1.0)
            found[i] = math.sqrt(x[i] + left)
        return found

    counts, x = np.ones(100), np.ones(100)
    compiled = assert_same_bits(roots, (counts, x))
    assert ways_of(compiled)[0].endswith("; vectorised")
    x[32], counts[33] = -1, 0.5
    with pytest.raises(ValueError):
        compiled(counts, x)


def _counted(counts):
    for i in range(len(counts)):
        x = 0.3
        for _ in range(counts[i]):
            x = 3.9 * x * (1 - x)
        counts[i] = x > 0.5


def _left_early(counts):
    for i in range(len(counts)):
        x = 0.3
        for _ in range(counts[i]):
            x = 3.9 * x * (1 - x)
            if x > 2:
                break
        counts[i] = x > 0.5


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("function", [_counted, _left_early])
def test_an_interrupt_stops_a_long_inner_loop(function, threads):
    compiled, counts = tw.jit(function, threads=threads), np.full(20_003, 50)
    compiled(counts.copy())
    counts[-1] = 2**60
    threading.Timer(0.05, _thread.interrupt_main).start()
    with pytest.raises(KeyboardInterrupt):
        compiled(counts)


@pytest.mark.parametrize(
    ("number", "last"),
    [
        (int, 1e30),
        (round, -1e30),
        (int, np.uint64(2**63)),
        (lambda each: 1 << int(each), 64),
        (lambda each: 3 ** int(each), 41),
        (lambda each: int(each) // (int(each) >> 63 | 1), -(2**63)),
    ],
)
def test_a_conversion_a_shift_a_power_or_a_quotient_never_wraps(number, last):
    def remainders(x):
        found = np.zeros(len(x), int)
        for i in range(len(x)):
            found[i] = number(x[i]) % 7
        return found

    compiled = assert_same_bits(remainders, (x := np.full(100, 5, type(last)),))
    x[-1] = last
    with pytest.raises(tw.AllocationError, match="64 bits"):
        compiled(x)


def test_a_remainder_is_in_range_only_for_a_divisor_that_fits():
    def neighbours(x, period):
        found = np.zeros(len(x))
        for i in range(len(x)):
            found[i] = x[(i + 1) % period] + x[-1 - i % period]
        return found

    assert_like_python(neighbours, [(np.arange(100.0), period) for period in (100, 7, 101, 0, -7, -100, -102)])


def test_an_index_into_an_array_whose_length_is_an_argument():
    def histogram(ids, length):
        counts = np.zeros(length + 1, int)
        for each in ids:
            counts[int(each)] += 1
        return counts

    assert_like_python(histogram, [(np.arange(-50, 50), length) for length in (49, 48, 70, -1, -2)])


def test_an_element_of_a_reshaped_array_is_written():
    def halves(m):
        rows = m.reshape(-1, 4)
        for i in range(len(m)):
            rows[i, 1] = rows[i, 2] + m.reshape(-1, 4)[2 * i, 1]

    assert_same_bits(halves, (RANDOM.random((100, 8)),))


def filtered_rows(x, rate):
    y = np.zeros_like(x)
    for j in range(2, x.shape[1]):
        y[:, j] = x[:, j] * (rate * j) + y[:, j - 1] - y[:, j - 2]
    return y


def swept_planes(x, rate):
    cube = np.stack([x, x + 1, -x], axis=1)
    for k in range(cube.shape[2] - 2, -1, -1):
        below = cube[:, :, k + 1] * rate
        cube[:, :, k] -= below
    return cube


def rows_that_mix(x, rate):
    for j in range(1, x.shape[1]):
        x[1:, j] += x[:-1, j - 1] * rate


def rows_that_share_a_number(x, rate):
    for j in range(1, x.shape[1]):
        x[:, j] += x[:1, j - 1] * rate


def rows_with_a_carried_rate(x, rate):
    for j in range(1, x.shape[1]):
        rate = 1 - rate
        x[:, j] += x[:, j - 1] * rate


@pytest.mark.parametrize(
    "function", [filtered_rows, swept_planes, rows_that_mix, rows_that_share_a_number, rows_with_a_carried_rate]
)
def test_a_recurrence_along_independent_rows_runs_in_blocks(function):
    shapes = (203, 150), (40_000, 9), (33, 70), (1, 90), (0, 90), (90, 1)
    cases = [(RANDOM.integers(-9, 9, shape).astype(float), 0.5) for shape in shapes]
    (way,) = ways_of(assert_same_bits(function, *cases))
    assert ("blocks of rows" in way) == (function in (filtered_rows, swept_planes))


def test_a_negative_int_shifts_and_masks_as_in_python():
    def folded(x):
        total = 0
        for each in x:
            total = (total - int(each)) // 4 + (total - int(each)) % 8
        return total

    assert_like_python(folded, [(RANDOM.integers(-999, 999, 200),)])


def test_an_error_in_a_blocked_recurrence():
    def discounted(x, rates):
        y = x.copy()
        for j in range(1, x.shape[1]):
            y[:, j] += y[:, j - 1] * (1 / float(rates[j]))
        return y

    x, rates = np.ones((99, 70)), np.full(70, 2.0)
    assert "blocks of rows" in ways_of(assert_same_bits(discounted, (x, rates)))[0]
    assert_like_python(discounted, [(x, rates), (x, rates[:50]), (x, np.arange(70.0) - 9), (x[:0], rates * 0)])

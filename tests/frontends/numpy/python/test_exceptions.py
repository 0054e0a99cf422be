"""An exception comes after the same writes as in Python, and a `try` sees it."""

import contextlib
import functools
import itertools
import math
import traceback

import numpy as np
import pytest
from frontends.numpy.python.sameness import Box, assert_like_python, floats, front_end_program, ints, program

import tensorweld as tw

X = floats(3, 1, -4, 1, 500)


class Invalid(Exception):
    pass


@program((X, X * 0), (X[:2], X * 0), (abs(X), X * 0), programs=1)
def test_raise_keeps_earlier_writes(x, out):
    for i in range(len(x)):
        if x[i] < 0:
            raise Invalid(f"entry {i} is {x[i]:.1f}", i)
        assert x[i] < 100, "too large"
        out[i] = x[i]


@program((X * 0, ints(0, 2, -1)), (X * 0, ints(1, 9, 2)), (X * 0, ints(1, -6)), programs=1)
def test_a_bad_index_keeps_earlier_writes(out, ids):
    for i in ids:
        out[i] += 1
        out[0] += 10


@program((X, ints(0, 1)), (X, ints(0, 9)))
def test_a_bad_index_array_comes_between_two_writes(x, ids):
    x[0] = 7
    x[ids]
    x[1] = 8


@program((X, 1), (X, 9), (X, 2))
def test_a_bad_size_comes_between_two_writes(x, n):
    x[0] = 7
    x[n] = 8
    x[1] = 9


@program((X, {"done": 0}), (abs(X), {"done": 0}))
def test_state_is_kept_up_to_the_exception(x, state):
    for value in x:
        state["root"] = math.sqrt(value)
        state["done"] += 1


@program((X, 1, 2.0), (X, 9, 2.0), (X, 1, 0.0), (-X, 1, 1.0))
def test_try_catches_what_the_run_raises(x, i, divisor):
    log = 0
    try:
        value = float(x[i]) / divisor
        if value < 0:
            raise Invalid("negative")
    except IndexError:
        value = -1.0
    except (ZeroDivisionError, Invalid):
        value, log = -2.0, 5
    else:
        log += 1
    finally:
        x[0] = log
    return value


@program((X, ints(1, 9, 2, -7)), programs=1)
def test_try_in_a_loop(x, ids):
    def pick(i):
        return x[i] + x[ids[:1] + i].sum()

    total, misses = 0.0, 0
    for i in ids:
        try:
            total += pick(i)
        except LookupError:
            misses += 1
            continue
        total *= 2
    return total, misses


@program((X,), (abs(X),))
def test_finally_runs_on_every_way_out(x):
    for i in range(len(x)):
        try:
            if x[i] < 0:
                raise Invalid(i)
            if x[i] > 100:
                return i
        finally:
            x[i] = 0


@program((X, 1), (X, 9))
def test_raising_again(x, i):
    try:
        with contextlib.suppress(KeyError):
            return x[i], {}["absent"]
        return "suppressed"
    except IndexError as error:
        x[0] = 0
        raise Invalid("no such entry") from error


class Scope:
    def __init__(self, x):
        self.x = x

    def __enter__(self):
        self.x[0] = 1
        return self

    def __exit__(self, kind, error, _):
        self.x[1] = 2 if kind is None else 3
        return kind is Invalid


@program((X,), (-X,))
def test_a_context_manager(x):
    with Scope(x):
        if x[2] < 0:
            raise Invalid
        x[3] = 9


@contextlib.contextmanager
def _marked(x):
    x[0] = 1
    try:
        yield x[1:]
    except Invalid:
        x[1] = 2
    finally:
        x[0] += 10


@program((X,), (-X,))
def test_a_context_manager_that_is_a_generator(x):
    with _marked(x) as tail:
        if tail[1] < 0:
            raise Invalid
        return tail[2]


NUMBERS = [
    lambda a, b: (a / b, a // b, a % b, divmod(a, b)),
    lambda a, b: a**b,
    lambda a, b: math.log(a) + math.sqrt(b),
    lambda a, b: (int(a), round(b), math.floor(a / 3), math.ceil(-b), float(a), abs(b), bool(a)),
    lambda a, b: (math.exp(a), math.atan2(a, b), math.hypot(a, b), math.isnan(b)),
]


@pytest.mark.parametrize("function", NUMBERS)
def test_python_floats(function, device):
    cases = [(2.5, 2.0), (3.0, 0.0), (0.0, -1.0), (800.0, 200.0), (1.0, math.nan), (1.0, math.inf), (-2.0, 3.0)]
    assert_like_python(function, cases, device, programs=1)


@pytest.mark.filterwarnings("ignore::tensorweld.RetraceWarning")
@pytest.mark.parametrize(
    "function",
    [
        lambda a, b: (a // b, a % b, a / b),
        lambda a, b: (a & b, a | b, a ^ b, ~a, a >> b, (a > b) + 1),
        lambda a, b: (3 << b, a << 2),
        lambda a, b: (2**b, a**2),
        lambda a, b: (a * a * a * b + 1, (a * a) % 7, math.gcd(a, b), math.isqrt(abs(a))),
    ],
)
def test_python_ints_are_exact(function, device):
    assert_like_python(function, [(7, 2), (-7, 3), (5, 0), (3, -2), (2**40, 30), (3, 70), (6, 1)], device)


def test_an_int_that_outgrows_64_bits_in_a_run_is_refused(device):
    def function(x):
        n = 1
        for value in x:
            n = n * int(value) % 1_000_000_007
        return n

    compiled = tw.jit(function, device=device)
    assert compiled(ints(10**9, 10**9)) == function(ints(10**9, 10**9))
    with pytest.raises(tw.AllocationError, match="64 bits"):
        compiled(ints(10**9, 10**18))


@program((ints(0, 0), floats(2.7)), (ints(0, 0), floats(np.nan)), (np.zeros(2, np.int8), floats(300)))
def test_a_number_must_fit_where_it_is_stored(out, x):
    out[0] = 1
    out[1] = x[0]


@program((floats(1, 2),), (floats(1, 0),), (floats(-1, 1),), (floats(np.inf, np.nan),))
def test_errstate_inside(x):
    try:
        with np.errstate(divide="raise", invalid="raise"):
            return np.log(x)
    except FloatingPointError:
        return x * 0


def test_errstate_around_a_call():
    compiled = tw.jit(lambda x: 1 / x)
    assert compiled(floats(0))[0] == np.inf
    with np.errstate(all="raise"):
        assert compiled(floats(2))[0] == 0.5
        with pytest.raises(FloatingPointError, match="divide by zero"):
            compiled(floats(0))


def test_a_refusal_is_not_swallowed():
    def function(x):
        try:
            return np.min_scalar_type(x[0])
        except Exception:
            return x

    with pytest.raises(tw.UnsupportedError, match=r"tw\.callback"):
        tw.jit(function)(X)


def test_a_refusal_shows_the_users_call_stack():
    def inner(x):
        return x.tobytes()

    def outer(x):
        y = x + 1
        return inner(y)

    with pytest.raises(tw.TensorweldError) as caught:
        tw.jit(outer)(X)
    frames = [each for each in traceback.extract_tb(caught.tb) if each.filename == __file__]
    assert [(each.name, each.line) for each in frames[1:]] == [
        ("outer", "return inner(y)"),
        ("inner", "return x.tobytes()"),
    ]


def test_an_exception_of_the_run_points_at_its_line():
    def function(x):
        if x[0] > 0:
            raise Invalid("positive")

    with pytest.raises(Invalid) as caught:
        tw.jit(function)(X)
    assert 'raise Invalid("positive")' in [each.line for each in traceback.extract_tb(caught.tb)]


@front_end_program(*((floats(1, 2, 3), np.ones(size), Box(calls=0)) for size in (3, 2, 1)))
def test_sizes_that_broadcast_do_so_after_a_call_whose_sizes_did_not(x, y, state):
    state.calls += 1
    try:
        x[:] = y
    except ValueError:
        state.calls += 10
    return x + y


@front_end_program((floats(1, 2), ints(7)), (floats(1, 2), ints(1)))
def test_a_bad_index_comes_before_a_later_raise(x, at):
    x[at]
    raise KeyError


@front_end_program((ints(1, 2), ints(1, -1)), (ints(1, 2), ints(1, 2)))
def test_a_negative_power_of_integers_can_be_caught(x, exponents):
    try:
        return x**exponents
    except ValueError:
        return None


@front_end_program((np.int8([100, 1]), floats(1)), (np.int8([100, 2]), floats(1)), (np.int8([1, 1]), floats(1e300)))
def test_errstate_covers_scalars_and_stores(small, large):
    with np.errstate(all="raise"):
        np.empty(1, np.float32)[:] = large
        return small[0] * small[1]


def test_an_exception_keeps_the_one_that_was_being_handled():
    def function(x):
        try:
            return x[9]
        except IndexError:
            raise KeyError("absent")  # noqa: B904

    with pytest.raises(KeyError) as caught:
        tw.jit(function)(floats(1))
    assert isinstance(caught.value.__context__, IndexError)


@program((X, 0), (X, 1), (X, 2), (X, 3), (X, 4))
def test_an_array_is_filled_before_errstate_raises(x, way):
    with np.errstate(all="raise"):
        if way == 0:
            x[1:] /= 0
        elif way == 1:
            np.log(x - 1, out=x, where=x < 400)
        elif way == 2:
            x[1] /= 0
        elif way == 3:
            np.cumprod(x * 1e100, out=x)
        else:
            x /= 2


class Coded(ValueError):
    def __init__(self, value):
        super().__init__(f"bad {value}")
        self.value = value


@program((X,), (-X,))
def test_a_caught_exception_may_set_itself_up(x):
    try:
        if x[0] > 0:
            raise Coded(x[0])
    except Coded:
        return x + 1
    return x


def test_effects_that_would_not_happen_as_often_as_in_python_are_refused():
    log = []

    class Logged(Exception):
        def __init__(self):
            log.append("made")

    def catching(x):
        try:
            if x[0] > 0:
                raise Logged
        except Logged:
            return x + 1
        return x

    @functools.cache
    def doubled(value):
        log.append("missed")
        return 2 * value

    for function in catching, lambda x: x * doubled(float(x[0])):
        with pytest.raises(tw.TracingError, match="has an effect"):
            tw.jit(function)(X)
    assert not log


_FAILING = {
    "index": lambda x, ids, zero: x[ids],
    "power": lambda x, ids, zero: ids ** (zero - ids),
    "count": lambda x, ids, zero: np.bincount(-ids),
    "division": lambda x, ids, zero: 1 // zero,
    "inverse": lambda x, ids, zero: np.linalg.inv(x[:2, None] * np.zeros(2)),
}


@pytest.mark.parametrize(("first", "second"), list(itertools.permutations(_FAILING, 2)))
def test_the_earlier_of_two_errors_is_raised(first, second):
    earlier, later = _FAILING[first], _FAILING[second]

    def function(x, ids, zero):
        found = earlier(x, ids, zero)
        return later(x, ids, zero), found

    assert_like_python(function, [(np.arange(5.0), np.array([1, 9, 2]), 0)])

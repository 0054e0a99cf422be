"""Generators, printing and callbacks happen in each call, in order."""

import logging
import random
import sys
import time
import warnings

import numpy as np
import pytest
from frontends.numpy.python.sameness import DEVICES, Box, assert_identical, floats, grid, program

import tensorweld as tw

X = floats(3, -1, 4)


@program(*[(np.random.default_rng(size), grid(size)) for size in (3, 5)], programs=1)
def test_a_generator_gives_its_own_numbers(rng, x):
    rng.shuffle(x)
    steps = 0
    while rng.random() < 0.8:
        steps += rng.integers(1, 4)
    drawn = rng.normal(x, 2.0), rng.uniform(size=(2, len(x))), rng.choice(x, 2), rng.choice(len(x)), rng.poisson(3.0)
    return steps, drawn, rng.permutation(len(x)), rng.standard_normal(2, np.float32), rng.dirichlet(abs(x) + 1)


@program((X, 1), (X, 2), programs=1)
def test_generators_that_the_function_seeds(x, seed):
    np.random.seed(seed)
    random.seed(seed)
    own = np.random.default_rng(seed).random(len(x)), random.Random(seed).randint(1, 9)
    drawn = np.random.randn(len(x)), np.random.rand(), np.random.randint(5), np.random.randint(0, 5, size=2)
    return own, drawn, random.gauss(0, 1), random.choice([2, 3, 5])


@pytest.mark.parametrize("device", DEVICES)
def test_output_happens_in_each_call_in_order(device, capsys, caplog):
    logger = logging.getLogger("solver")

    def function(x):
        print("start", x)
        for i, value in enumerate(x):
            x[i] = 0
            if value < 0:
                warnings.warn(f"entry {i} is negative", stacklevel=1)
                continue
            print(f"{i:02}: {value:.2f}", "%s!" % (x,), end="; ")  # noqa: UP031
            logger.warning("at %d", i)
        sys.stdout.write(str(x.sum()) + "\n")

    def observed(function):
        caplog.clear()
        with pytest.warns(UserWarning) as caught:
            function(X.copy())
        lines = [(each.getMessage(), each.lineno, each.funcName) for each in caplog.records]
        return capsys.readouterr().out, lines, [(str(each.message), each.lineno) for each in caught]

    compiled = tw.jit(function, device=device)
    assert observed(compiled) == observed(compiled) == observed(function)
    assert len(compiled.explain().effects) == 5 or device == "reference"


def test_clocks_are_read_in_each_call():
    @tw.jit
    def function(x):
        start = time.perf_counter()
        time.sleep(0.001)
        return start, time.perf_counter() - start

    for _ in range(2):
        before, (start, elapsed) = time.perf_counter(), function(X)
        assert start >= before and elapsed >= 0.001


@pytest.mark.parametrize("device", DEVICES)
def test_callback(device):
    seen = []

    def function(x):
        bins = len(x) - 1
        for _ in range(len(x)):
            edges, count = tw.callback(lambda y: (np.histogram_bin_edges(y, bins), 2), (x, 0), x * x)
            tw.callback(seen.append, None, edges.sum())
            x = x + edges * count
        return x

    assert_identical(tw.jit(function, device=device)(X), function(X))
    assert_identical(seen[:3], seen[3:])


def test_a_callback_must_give_what_it_promised():
    with pytest.raises(tw.ShapeError):
        tw.jit(lambda x: tw.callback(np.diff, x, x))(X)
    with pytest.raises(tw.DTypeError, match="to return int64"):
        tw.jit(lambda x: tw.callback(np.sum, 0, x))(X)


def test_an_unknown_function_is_refused(tmp_path):
    for function in (lambda x: np.save(tmp_path / "x", x), lambda x: x * len(open(__file__).read())):  # noqa: SIM115
        with pytest.raises(tw.TensorweldError, match=r"test_effects.py:\d+: .*tw\.callback"):
            tw.jit(function)(X)


@program((np.random.default_rng(0), Box(tries=0), 1.0), (np.random.default_rng(0), Box(tries=0), -1.0), programs=1)
def test_an_exception_of_an_effect_is_the_programs(generator, state, scale):
    try:
        first = generator.normal(0, scale)
    except KeyError:
        first = -1.0
    except ValueError:
        first = 0.0
    state.tries += 1
    return first + generator.normal(0, scale)


def test_a_callback_sees_captured_arrays_as_they_are_by_then():
    def function():
        table[0] = 9
        tw.callback(lambda: seen.append(table[0]), None)
        table[0] += 1

    table, seen = np.zeros(2), []
    tw.jit(function)()
    assert (seen, table[0]) == ([9], 10)


def test_a_callback_must_not_change_what_the_function_uses():
    def bump():
        state.count += 10

    def function():
        state.count += 1
        tw.callback(bump, None)

    state = Box(count=0)
    with pytest.raises(tw.TracingError, match=r"bump has changed state\.count"):
        tw.jit(function)()


def test_a_logger_finds_the_exception_that_is_being_handled(caplog):
    def function(x, at):
        try:
            return x[at]
        except IndexError:
            logging.getLogger("test").exception("no such element")

    tw.jit(function)(np.zeros(2), 5)
    assert issubclass(caplog.records[0].exc_info[0], IndexError)

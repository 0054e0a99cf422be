"""Globals, closures and objects are read by each call, and assignments to them happen."""

import collections
import collections.abc
import dataclasses
import enum
import functools
import gc
import sys
import types
import weakref
from typing import NamedTuple

import numpy as np
import pytest
from frontends.numpy.python.sameness import DEVICES, assert_identical, floats, grid, ints, program

import tensorweld as tw

X = floats(3, -1, 4)
GAIN, TABLE, MODE, CALLS = 2.0, np.arange(5.0), "add", 0


def _helper(x):
    return x + 1


@pytest.mark.parametrize("device", DEVICES)
def test_globals_are_read_by_each_call(device, monkeypatch):
    def function(ids):
        picked = TABLE[ids] * GAIN
        return _helper(picked) if MODE == "add" else picked

    compiled, module, ids = tw.jit(function, device=device), sys.modules[__name__], ints(1, 2)
    changes = [("GAIN", 3.0, 1), ("TABLE", np.ones(9), 1), ("MODE", "other", 2), ("MODE", "add", 2)]
    compiled(ids)
    for name, value, programs in [*changes, ("_helper", lambda x: -x, 3), ("GAIN", 4, 4)]:
        monkeypatch.setattr(module, name, value)
        assert_identical(compiled(ids), function(ids))
        assert compiled.compile_count == programs
    assert "each call reads TABLE, GAIN" in compiled.explain()


def test_kernels_know_a_captured_size_for_as_long_as_it_stays():
    heads = 3

    def function(x):
        return x.reshape(len(x), heads, -1).sum(axis=2)

    compiled = tw.jit(function)
    assert "f64[x.0, 3" in compiled.explain(grid(2, 12)).kernels[-1].writes[0][0]
    for heads in (3, 4, 6, 3):  # noqa: B007
        assert_identical(compiled(grid(5, 12)), function(grid(5, 12)))
    assert compiled.compile_count == 1


@pytest.mark.parametrize("exponents", [(2.0, 2.0, 2.5, 2.0), (2, 2, 5, 2)])
def test_kernels_know_a_captured_exponent_for_as_long_as_it_stays(exponents):
    compiled, ops = tw.jit(lambda x: x**exponent), []
    for exponent in exponents:
        assert_identical(compiled(abs(X)), abs(X) ** exponent)
        ops.append("power" in compiled.explain().kernels[0].ops)
    assert (ops, compiled.compile_count) == ([False, False, True, False], 1)


def test_assignments_to_globals_and_cells_happen(monkeypatch):
    monkeypatch.setattr(sys.modules[__name__], "CALLS", 0)
    total, history = np.zeros(3), None

    @tw.jit
    def function(x):
        global CALLS
        nonlocal history
        CALLS += 1
        total[:] += x
        if x[0] > 0:
            history = x * CALLS

    for x in (X, X, -X):
        function(x)
    assert_identical((CALLS, total, history), (3, X, X * 2))
    assert function.compile_count == 1


class Filter:
    gain = 0.5

    def __init__(self):
        self.state, self.steps, self.__hidden = np.zeros(3), 0, 1.0

    @property
    def doubled(self):
        return self.state * 2

    @staticmethod
    def clip(x):
        return np.minimum(x, 3)

    @classmethod
    def scaled(cls, x):
        return x * cls.gain

    def step(self, x):
        self.state = self.scaled(self.clip(x)) + self.doubled * self.__hidden
        self.steps += 1
        return self


class Smoother(Filter):
    def step(self, x):
        self.last = x[0]
        return super().step(x - 1)


@program((Smoother(), grid(4, 3)), (Smoother(), grid(0, 3)), programs=1)
def test_methods_change_their_object_in_a_loop(smoother, rows):
    for row in rows:
        smoother.step(row)
    return smoother.steps


def test_one_program_serves_every_instance_and_sees_its_class(monkeypatch):
    class Compiled(Filter):
        step = tw.jit(Filter.step)

    for gain in (0.5, 2.0):
        monkeypatch.setattr(Filter, "gain", gain)
        ours, theirs = Compiled(), Filter()
        for _ in range(2):
            assert ours.step(X) is ours
            assert_identical(vars(ours), vars(theirs.step(X)))
    assert Compiled.step.compile_count == 1


def test_a_compiled_method_does_not_keep_its_instance_alive():
    class Compiled(Filter):
        step = tw.jit(Filter.step)

    instance = Compiled()
    instance.step(X)
    references = weakref.ref(instance), weakref.ref(instance.state)
    del instance
    gc.collect()
    assert [each() for each in references] == [None, None]


@dataclasses.dataclass(frozen=True)
class Vector:
    x: float
    y: float = 0.0

    def __add__(self, other):
        return Vector(self.x + other.x, self.y + other.y)

    def __rmul__(self, factor):
        return Vector(factor * self.x, factor * self.y)

    def __abs__(self):
        return (self.x**2 + self.y**2) ** 0.5


@dataclasses.dataclass
class Body:
    place: Vector
    trail: list = dataclasses.field(default_factory=list)

    def __post_init__(self):
        self.distance = abs(self.place)


class Pair(NamedTuple):
    low: object
    high: object

    def width(self):
        return self.high - self.low


class Side(enum.Enum):
    LEFT, RIGHT = -1, 1


@program((Vector(1.0, 2.0), 3, Side.LEFT), (Vector(-1.0), 0, Side.RIGHT))
def test_objects_are_made_carried_and_returned(velocity, steps, side):
    place = Vector(0.0)
    for _ in range(steps):
        place = place + 0.5 * velocity
    pair = Pair(place.x, 4.0)._replace(high=place.y * side.value)
    return Body(place), pair, pair.width(), dataclasses.replace(place, y=1.0), types.SimpleNamespace(a=steps).a


@program(({"w": X, "old": 1}, [], X), ({"w": X, "old": 1}, [1.0], -X), programs=1)
def test_dicts_and_lists_that_are_arguments(state, log, x):
    state["w"] = state["w"] + x
    if x[0] > 0:
        state["new"] = x.sum()
    del state["old"]
    for value in x:
        log.append(value)
    return state.get("absent", 0)


@program(([1.0, 2.0], X), ([1.0, 2.0, 5.0], X), programs=1)
def test_a_list_that_is_appended_to_and_read(losses, x):
    losses.append(float(x.sum()))
    return np.mean(losses[-2:]), len(losses)


@program((collections.defaultdict(list), collections.OrderedDict(b=1, a=2), collections.deque([1.0], 2), {3}, X))
def test_other_containers(groups, ordered, recent, seen, x):
    groups["first"].append(x[0])
    ordered["c"] = sum(ordered.values())
    recent.append(x[1])
    recent.append(x[2])
    seen.add(len(recent))
    return list(ordered), sum(recent)


def _twice():
    state = {"count": 0}
    return state, state


@program(({"count": 0}, {"count": 5}), _twice, ({"count": 1}, {"count": 5}))
def test_one_object_under_two_names(first, second):
    first["count"] += 1
    return second["count"], first is second


@program((1.5,), (2,), (True,), (np.float32(1),), (1j,), (X,))
def test_type_tests(p):
    flag = np.all(p == p) if isinstance(p, np.ndarray) else p == p
    is_sized = isinstance(p, collections.abc.Iterable), hasattr(p, "__len__"), hasattr(p, "shape")
    return type(p), is_sized, isinstance(p, int), type(flag), flag is True, getattr(p, "ndim", None)


def test_options_that_are_equal_but_differ_in_type():
    compiled = tw.jit(lambda x, options: x * next(iter(options)))
    results = [compiled(np.int8([1]), frozenset([each])).dtype for each in (1, 1.0, True)]
    assert results == [np.int8, np.float64, np.int8]
    with pytest.raises(tw.DTypeError, match="swapped bytes"):
        tw.jit(lambda x, dtype: x.astype(dtype))(X, np.dtype(">f4"))


def test_arrays_with_arithmetic_of_their_own_are_refused():
    import pandas

    class Degrees(np.ndarray):
        pass

    for item in (pandas.Series(X), np.ma.masked_less(X, 0), X.view(Degrees)):
        for compiled in (tw.jit(lambda x: x.std()), tw.jit(lambda _, held=item: np.std(held))):
            with pytest.raises(tw.TensorweldError, match=type(item).__name__):
                compiled(item)


def test_a_constant_is_compiled_in():
    weights = tw.constant({"w": grid(3, 2)})
    compiled = tw.jit(lambda x: x @ weights["w"])
    np.testing.assert_allclose(compiled(X), X @ grid(3, 2))
    assert "each call reads" not in compiled.explain()
    with pytest.raises(ValueError, match="WRITEABLE"):
        weights["w"].flags.writeable = True
    weights["w"] = tw.constant(np.ones((3, 2)))
    assert list(compiled(X)) == [6, 6]


def test_an_unsupported_function_of_a_captured_array_follows_its_contents():
    samples = X.copy()
    compiled = tw.jit(lambda x: x[0] * np.histogram_bin_edges(samples, 2))
    for _ in range(2):
        assert_identical(compiled(X), X[0] * np.histogram_bin_edges(samples, 2))
        samples *= 2


def _logged(function):
    @functools.wraps(function)
    def wrapper(*args, scale=1.0, **kwargs):
        return function(*args, **kwargs) * scale

    return wrapper


@functools.cache
def _window(length):
    return np.hanning(length)


@_logged
@np.errstate(divide="ignore")
def _decorated(x, *more, power=2):
    while x.sum() < 100:
        x = abs(x) ** power + sum(more)
    return x * _window(3)


@program((X,), (X * 9,), programs=1)
def test_decorators_and_partial(x):
    return functools.partial(_decorated, power=3)(x, 1, 2, scale=0.5)


def test_a_fresh_lambda_is_not_a_new_program():
    compiled = tw.jit(lambda x, activation: activation(x))

    def fresh(k, gain):
        return lambda x, k=k: x * k + gain

    assert [compiled(X, fresh(1, 0.5))[0], compiled(X, fresh(2, 1.5))[0]] == [3.5, 7.5]
    assert compiled.compile_count == 1


def test_a_repeated_compile_warns_with_its_cause():
    compiled = tw.jit(lambda x, label: x * len(label), device="reference")
    with pytest.warns(tw.RetraceWarning, match="because label keeps changing"):
        for length in range(8):
            compiled(X, "a" * length)


def test_a_function_without_source_does_not_go_stale():
    scope = {"np": np, "gain": 2.0, "log": []}
    source = """
class Layer:
    def shift(self):
        return self.bias * gain
def function(x, layer):
    global last
    layer.seen = last = x + layer.shift() + np.random.rand() + np.zeros(len(x))
    log.append(x.sum())
    return last
"""
    exec(source, scope)
    compiled, layer = tw.jit(scope["function"]), scope["Layer"]()
    for scope["gain"], layer.bias in [(2.0, X), (3.0, X * 2)]:
        np.random.seed(0)
        result = compiled(X, layer)
        assert_identical(result, X + layer.bias * scope["gain"] + np.random.RandomState(0).rand())
        assert result is layer.seen is scope["last"]
    assert scope["log"] == [6, 6]
    with pytest.raises(tw.TracingError, match="source code"):
        tw.jit(eval("lambda x: 1 if x.sum() > 0 else 2"))(X)


@pytest.mark.parametrize("device", DEVICES)
def test_a_captured_size_may_change(device):
    compiled = tw.jit(lambda x: x[:count].sum(), device=device)
    for count in (1, 2, 1, 0):
        assert compiled(X) == X[:count].sum()

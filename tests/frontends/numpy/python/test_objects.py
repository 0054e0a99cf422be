"""Objects keep their identity, their hooks and the order of their keys."""

import collections
import copy
import dataclasses
import enum
import functools
import os
import types

import numpy as np
import pytest
from frontends.numpy.python.sameness import Box, assert_identical, floats, front_end_program, grid, program

import tensorweld as tw

X = floats(3, -1, 4)
DEFAULT, SIGN = 1e-3, 1


def on_reference(function):
    return tw.jit(function, device="reference")


# Identity


def test_is_tells_numbers_and_tuples_apart():
    pair = (1, 2)
    compiled = on_reference(lambda number=DEFAULT, items=pair: (number is DEFAULT, number is np.nan, items is pair))
    assert compiled() == (True, False, True)
    assert compiled(np.nan, tuple(range(1, 3))) == (False, True, False)


def test_objects_that_are_compared_may_be_one_in_the_next_call():
    compiled, first, second = on_reference(lambda a, b: (len({a, b}), {a: 1}.get(b))), Box(), Box()
    assert [compiled(first, second), compiled(first, first)] == [(2, None), (1, 1)]


def test_a_branch_returns_the_very_argument():
    compiled, given = on_reference(lambda x, box: box if x[0] > 0 else Box(value=2.0)), Box(value=1.0)
    assert compiled(X, given) is given
    assert compiled(-X, given).value == 2


def test_a_list_that_grows_returns_the_very_argument():
    def halvings(x):
        path = [x]
        while abs(x).max() > 1:
            x = x / 2
            path.append(x)
        return path

    path = (compiled := tw.jit(halvings))(X)
    assert path[0] is X
    assert_identical([path, compiled(8 * X)], [halvings(X), halvings(8 * X)])
    assert compiled.compile_count == 1


def test_rows_that_data_picks_cannot_be_returned_as_views():
    matrix = grid(3, 2)
    assert all(np.shares_memory(row, matrix) for row in on_reference(lambda a: list(a))(matrix))
    with pytest.raises(tw.TracingError, match=r"put a \.copy\(\) in it"):
        on_reference(lambda a: [row for row in a if row[0] > 0])(matrix)


def test_views_of_one_new_array_share_its_memory():
    assert np.shares_memory(*on_reference(lambda x: ((y := x * 2)[:2], y[1:]))(X))


@front_end_program((grid(3, 4), np.array(1)))
def test_a_view_keeps_the_shape_and_the_index_that_made_it(x, start):
    shape, made = [2, 6], x * 2
    views = x.reshape(shape), x[start:], made[1:]
    shape.reverse()
    start += 1
    made.shape = (4, 3)
    return views, made


def test_what_is_appended_to_the_callers_list_is_the_object_itself():
    def function(x):
        record, doubled = {}, x * 2
        log.append(record)
        log.append(doubled)
        record["total"] = x.sum()
        doubled += 1
        return doubled

    log, compiled = [], on_reference(function)
    assert [compiled(X) is log[-1] for _ in range(3)] == [True] * 3
    assert_identical(log[-2:], [{"total": X.sum()}, X * 2 + 1])
    assert compiled.compile_count == 1


@program((X, floats(1, -2, 3, 4, -5, 6)), (X, floats(-1)), (X, X[:0]), programs=1)
def test_a_chain_records_a_state_that_only_sometimes_moves(x, steps):
    chain = []
    for step in steps:
        if step > 0:
            x = x + step
        chain.append(x)
    return np.array(chain), x


def test_returned_functions_share_their_variables():
    def counter():
        count = 0

        def step():
            nonlocal count
            count += 1

        return step, lambda: count

    step, read = on_reference(counter)()
    step()
    assert read() == 1


def test_a_deep_copy_of_an_object_has_its_own_compiled_method():
    class Model(Box):
        def step(self):
            self.count += 1

    model = Model(count=0)
    model.compiled = on_reference(model.step)
    (other := copy.deepcopy(model)).compiled()
    assert (model.count, other.count) == (0, 1)


# Dicts


@front_end_program((X,), (-X,), programs=1)
def test_what_a_branch_did_not_store_is_absent(x):
    entries, box = {}, Box()
    if x[0] > 0:
        entries["a"] = box.a = 1
    return entries, box, str(entries), {1, 2}, collections.deque([1], 2)


@front_end_program(({"a": 1, "b": 2, "c": 3}, X), ({"a": 1, "b": 2, "c": 3}, -X))
def test_keys_keep_pythons_order(entries, x):
    entries["a"] = entries.pop("a") + 1
    if x[0] > 0:
        del entries["b"]
    made = {}
    for value in x:
        made["last"] = value
        made["double"] = 2 * value
    return list(entries.values()), made


def test_an_order_of_keys_that_depends_on_data_is_refused():
    def function(x):
        totals = collections.defaultdict(float)
        for value in x:
            totals["up" if value > 0 else "down"] += value
        return totals

    with pytest.raises(tw.TracingError, match="order of this dict's keys"):
        on_reference(function)(X)


@dataclasses.dataclass(frozen=True)
class Key:
    name: str


def test_objects_and_functions_are_keys():
    def function(box):
        table[box] += table[Key("a")] * table[grid] + table[id(box)]
        return {box: sum(table.values())}

    box = Box()
    table = {box: 1.0, Key("a"): 2.0, grid: 3.0, id(box): 4.0}
    compiled = on_reference(function)
    assert [compiled(box), compiled(box)] == [{box: 20.0}, {box: 30.0}]


class Attributes(dict):
    __getattr__, __setattr__ = dict.get, dict.__setitem__


class OwnNamespace(dict):
    def __init__(self, **entries):
        super().__init__(**entries)
        self.__dict__ = self


class Doubling(dict):
    def __setitem__(self, key, value):
        super().__setitem__(key, 2 * value)


class DoublingList(list):
    def append(self, value):
        super().append(2 * value)


@front_end_program(lambda: (Attributes(a=2.0), OwnNamespace(a=2.0), Doubling(a=2.0), DoublingList()))
def test_subclasses_keep_their_hooks(attributes, namespace, doubling, items):
    attributes.b = attributes.a + 1
    namespace.a += 1
    doubling["b"] = namespace["a"]
    items.append(doubling["b"])


@front_end_program(lambda: (collections.UserDict(a=1.0), collections.ChainMap({}, {"y": 2.0}), collections.UserList()))
def test_writes_that_a_library_makes_inside_an_object_happen(wrapped, chain, items):
    wrapped["a"] += 1
    chain["y"] += 1
    items.append(chain["y"])


# Attributes


class Hooked:
    def __setattr__(self, name, value):
        self.__dict__[name] = value + 1

    def __getattr__(self, name):
        if name.startswith("_"):
            raise AttributeError(name)
        return 5

    @property
    def broken(self):
        return self._absent

    @broken.deleter
    def broken(self):
        vars(self).update(was_deleted=True)


@front_end_program((Hooked(),))
def test_hooks_of_attributes(item):
    item.a = item.broken
    del item.broken


class Base:
    def __add__(self, other):
        return "base"


class Derived(Base):
    def __radd__(self, other):
        return "derived"


@front_end_program(())
def test_a_subclass_is_asked_first():
    return Base() + Derived(), Derived() + Base()


@dataclasses.dataclass
class Point:
    x: float


@front_end_program((Point(1.0), collections.deque([1]), X))
def test_text_shows_an_object_as_it_was(point, queue, x):
    texts = f"{point}", str(queue)
    point.x = x[0]
    queue.append(2)
    return texts


def test_each_call_sees_what_was_added_or_looked_up(monkeypatch):
    class Options:
        pass

    class Table(enum.Enum):
        ROW = [1.0]  # noqa: RUF012

    @functools.cache
    def cached():
        return state["scale"]

    def function():
        setting = int(os.environ.get("TENSORWELD_TEST_SETTING", "1"))
        return getattr(options, "k", 1), cached(), proxy["scale"], Table.ROW.value[0], setting, len(names[names == "a"])

    options, state, names = Options(), {"scale": 1}, np.array(["a", "b"])
    proxy, compiled = types.MappingProxyType(state), on_reference(function)
    assert compiled() == (1, 1, 1, 1, 1, 1)
    Options.k = state["scale"] = Table.ROW.value[0] = 2
    names[1] = "a"
    cached.cache_clear()
    monkeypatch.setenv("TENSORWELD_TEST_SETTING", "2")
    assert compiled() == (2, 2, 2, 2, 2, 2)


def test_a_column_of_a_captured_table_is_read_by_each_call():
    table = pytest.importorskip("pandas").DataFrame({"a": X})
    compiled = on_reference(lambda: table["a"].to_numpy() * 2)
    compiled()
    table["a"] = -X
    assert_identical(compiled(), -2 * X)


def test_code_that_a_library_calls_does_not_go_stale(monkeypatch):
    class Signed(Box):
        def __lt__(self, other):
            return SIGN * self.value < SIGN * other.value

    compiled = on_reference(lambda: sorted([Signed(value=1), Signed(value=2)])[0].value)
    assert compiled() == 1
    monkeypatch.setitem(globals(), "SIGN", -1)
    assert compiled() == 2


def _depth(count):
    return 0 if count == 0 else 1 + _depth(count - 1)


@front_end_program((X,), (grid(2, 2),))
def test_deep_recursion_and_matching_a_shape(x):
    match x.shape:
        case (_,):
            return _depth(100)
        case (rows, *_):
            return rows

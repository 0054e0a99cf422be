"""Iterators are lazy, and hand on the very objects that they go through."""

import itertools
import operator
import random

import numpy as np
import pytest
from frontends.numpy.python.sameness import Box, assert_identical, floats, front_end_program, program

import tensorweld as tw

X, LONG = floats(3, -1, 4), floats(2, 7, -1, 8, 2, -8, 1)


def _squares(x):
    for value in x:
        yield value * value
    return len(x)


def _endless():
    number = 1
    while True:
        yield number
        number *= 2


@front_end_program((X,))
def test_iter_reads_each_item_when_it_is_asked_for(x):
    items = [1, 2]
    of_list, of_array = iter(items), iter(x)
    first = next(of_array)
    items.append(3)
    x[1] = 7
    return first, next(of_array), list(of_list)


@program((X,), (LONG,), programs=1)
def test_a_loop_goes_on_after_next(x):
    rest = iter(x)
    best = next(rest)
    for value in rest:
        best = max(best, value)
    return best


@front_end_program((X,), (LONG,))
def test_a_generator_can_be_used_in_steps(x):
    squares, doubled = _squares(x), (2 * value for value in x)
    first = next(squares)
    x[1] = 5
    return first, next(squares), list(squares), sum(doubled), sum(doubled)


@program((X,), (LONG,), (X[:0],), programs=1)
def test_zip_ends_beside_endless_iterators(x):
    signed = [value * sign for value, sign in zip(x, itertools.cycle([1, -1]))]
    scaled = [value * scale for value, scale in zip(x, _endless())]
    return signed, scaled, list(map(pow, x, itertools.repeat(2))), [t for t, _ in zip(itertools.count(0.0, 0.5), x)]


@front_end_program((X,))
def test_itertools_take_only_what_they_need(x):
    return list(itertools.islice(_endless(), 3)), list(itertools.takewhile(lambda n: n < 3, itertools.count()))


@front_end_program(([1, 2, 3, 4], X))
def test_zip_and_reversed_see_writes_of_the_loop(items, x):
    for at, (left, right) in enumerate(zip(items, items[1:])):  # noqa: RUF007
        items[at + 1] = left + right
    for value in reversed(items):
        items[0] += value
    for at, square in zip(range(len(x) - 1), _squares(x)):
        x[at + 1] = square


@front_end_program(([Box(history=[0.0] * 40), Box(history=[1.0] * 40)],), programs=1)
def test_objects_that_pass_through_a_library_stay_themselves(layers):
    for layer, number in zip(layers, [1, 2]):
        layer.number = number
    for layer in itertools.chain(reversed(layers), sorted(layers, key=operator.attrgetter("number"))):
        layer.number += 1


@front_end_program((X,))
def test_yield_from_gives_the_result(x):
    def outer():
        count = yield from _squares(x)
        yield count

    return list(outer())


class Countdown:
    def __getitem__(self, at):
        if at > 2:
            raise IndexError
        return 3 - at


@front_end_program((Countdown(),))
def test_getitem_alone_makes_an_object_iterable(items):
    return [2 * each for each in items]


@program((LONG,), (X,), (X[:0],), programs=1)
def test_sorting_by_data(x):
    values = [value for value in x if value != 7]
    values.sort(reverse=True)
    pairs = sorted((abs(value), -value) for value in x)
    return values, pairs, sorted(range(len(x)), key=lambda at: abs(x[at]), reverse=True)


def test_a_nan_cannot_be_sorted_as_python_does():
    with pytest.raises(tw.UnsupportedError, match="NaN has no order"):
        tw.jit(lambda x: sorted(x))(floats(1, np.nan, 0))


@front_end_program((list(range(40)),))
def test_a_long_list_is_sorted_after_a_loop_has_written_it(items):
    for at in range(1, len(items)):
        items[at] += items[at - 1]
    items.sort(reverse=True)


def test_draws_from_sequences_are_the_generators_own():
    def function(ours, numpys):
        items = [1, 2, 3, 4, 5]
        ours.shuffle(items)
        numpys.shuffle(items)
        return items, ours.sample(items, 2), ours.choices(items, k=3), ours.choice("abc"), ours.getrandbits(9)

    compiled = tw.jit(function, device="reference")
    got, wanted = ((random.Random(1), np.random.default_rng(1)) for _ in range(2))
    for _ in range(2):
        assert_identical(compiled(*got), function(*wanted))


def test_a_progress_bar_moves_in_each_call(capsys):
    tqdm = pytest.importorskip("tqdm").tqdm
    compiled = tw.jit(lambda x: sum(value for value in tqdm(x)))
    for x in (X, LONG):
        assert compiled(x) == x.sum()
        assert f"{len(x)}/{len(x)}" in capsys.readouterr().err
    assert compiled.compile_count == 1

"""The order in which an einsum contracts its operands, two at a time."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import chain, combinations, islice
from typing import NamedTuple

from tensorweld.ir.shapes.conditions import at_least
from tensorweld.ir.shapes.hints import Hints, Sizes
from tensorweld.ir.shapes.symbolic import Size, Sym, free, product, substitute

_ASSUMED_SIZE = 64  # For a size that the hints do not know.
_TOLERATED_RATIO = 2  # An order is kept until another would do less than half the work,
_NEGLIGIBLE_WORK = 10_000  # and would save more multiply-adds than this, which is a few microseconds.
_SMALL, _LARGE = 2, 1 << 12
_MOST_CORNERS = 64


class Step(NamedTuple):
    """Contracts two terms. They are numbered from the operands on, and each result takes the next number."""

    first: int
    second: int
    summed: frozenset[str]


def choose_order(terms: Sequence[str], output: str, sizes: Mapping[str, Size], hints: Hints) -> Sequence[Step]:
    """The cheapest order at the hinted sizes. Sizes that make it far worse than the best get a variant."""
    if len(terms) <= 2:
        return _steps(terms, output, [(0, 1)][: len(terms) - 1])
    chosen = _cheapest(terms, output, _extents(sizes, hints.sizes))
    for rival in _rivals(terms, output, sizes, hints.sizes):
        limit = _TOLERATED_RATIO * _work(terms, rival, sizes) + _NEGLIGIBLE_WORK
        hints.choose(at_least(limit, _work(terms, chosen, sizes)), default=True)
    return chosen


def _extents(sizes: Mapping[str, Size], known: Sizes) -> dict[str, int]:
    extents = {label: substitute(size, known) for label, size in sizes.items()}
    return {label: _ASSUMED_SIZE if isinstance(extent, Sym) else max(extent, 1) for label, extent in extents.items()}


def _rivals(terms: Sequence[str], output: str, sizes: Mapping[str, Size], known: Sizes) -> list[Sequence[Step]]:
    """The orders that win somewhere: where some symbols are small and the rest large, or where one of them moves."""
    symbols = sorted(free(*sizes.values()), key=str)
    subsets = chain.from_iterable(combinations(symbols, count) for count in range(len(symbols) + 1))
    points = [
        {each: _SMALL if each in small else _LARGE for each in symbols} for small in islice(subsets, _MOST_CORNERS)
    ]
    points += [{**known, each: size} for each in symbols for size in (_SMALL, _LARGE)]
    return list(dict.fromkeys(_cheapest(terms, output, _extents(sizes, point)) for point in points))


def _cheapest(terms: Sequence[str], output: str, extents: Mapping[str, int]) -> Sequence[Step]:
    from opt_einsum import paths

    path = paths.auto([frozenset(term) for term in terms], frozenset(output), extents)
    return _steps(terms, output, paths.linear_to_ssa(path))


def _steps(terms: Sequence[str], output: str, pairs: Sequence[Sequence[int]]) -> Sequence[Step]:
    waiting = dict(enumerate(map(frozenset, terms)))
    steps = []
    for number, pair in enumerate(pairs, len(terms)):
        first, second = sorted(pair)
        labels = waiting.pop(first) | waiting.pop(second)
        summed = labels.difference(output, *waiting.values())
        waiting[number] = labels - summed
        steps.append(Step(first, second, summed))
    return tuple(steps)


def _work(terms: Sequence[str], steps: Sequence[Step], sizes: Mapping[str, Size]) -> Size:
    """The number of multiply-adds."""
    labels = list(map(frozenset, terms))
    work: Size = 0
    for step in steps:
        involved = labels[step.first] | labels[step.second]
        work += product(sizes[label] for label in involved)
        labels.append(involved - step.summed)
    return work

"""The order in which an einsum contracts its operands, two at a time."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from functools import lru_cache, partial
from typing import NamedTuple

from tensorweld.ir.hints import Hints, Sizes
from tensorweld.ir.symbolic import Size, Sym, free, substitute

_ASSUMED_SIZE = 64  # For a size that the hints do not know.
_TOLERATED_RATIO = 2  # An order is kept until another would do less than half the work,
_NEGLIGIBLE_WORK = 10_000  # and would save more multiply-adds than this, which is a few microseconds.


class Step(NamedTuple):
    """Contracts two terms. They are numbered from the operands on, and each result takes the next number."""

    first: int
    second: int
    summed: frozenset[str]


def choose_order(terms: Sequence[str], output: str, sizes: Mapping[str, Size], hints: Hints) -> Sequence[Step]:
    """The cheapest order at the hinted sizes. Sizes that make it far worse than the best get a variant."""
    if len(terms) <= 2:
        return _steps(terms, output, [(0, 1)][: len(terms) - 1])
    chosen = _cheapest(tuple(terms), output, tuple(_extents(sizes, hints.sizes).items()))
    if free(*sizes.values()):
        hints.holds_while(partial(_is_still_good, chosen, tuple(terms), output, dict(sizes)))
    return chosen


def _extents(sizes: Mapping[str, Size], known: Sizes) -> dict[str, int]:
    extents = {label: substitute(size, known) for label, size in sizes.items()}
    return {label: _ASSUMED_SIZE if isinstance(extent, Sym) else max(extent, 1) for label, extent in extents.items()}


def _is_still_good(
    chosen: Sequence[Step], terms: tuple[str, ...], output: str, sizes: Mapping[str, Size], known: Sizes
) -> bool:
    extents = _extents(sizes, known)
    least = _work(terms, _cheapest(terms, output, tuple(extents.items())), extents)
    return _work(terms, chosen, extents) <= _TOLERATED_RATIO * least + _NEGLIGIBLE_WORK


@lru_cache(maxsize=256)
def _cheapest(terms: tuple[str, ...], output: str, extents: tuple[tuple[str, int], ...]) -> Sequence[Step]:
    from opt_einsum import paths

    path = paths.auto([frozenset(term) for term in terms], frozenset(output), dict(extents))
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
    return steps


def _work(terms: Sequence[str], steps: Sequence[Step], extents: Mapping[str, int]) -> int:
    """The number of multiply-adds."""
    labels = list(map(frozenset, terms))
    work = 0
    for step in steps:
        involved = labels[step.first] | labels[step.second]
        work += math.prod(extents[label] for label in involved)
        labels.append(involved - step.summed)
    return work

"""Finds repeated layers by structure: stretches of equal kernels, wired alike, one right after another."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tensorweld.cli.picture.flow import Edge
from tensorweld.ir.dtypes import Array

_FEWEST_HIDDEN = 3  # A fold's frame takes the room of about two kernels.


class Fold(NamedTuple):
    start: int
    length: int
    copies: int

    @property
    def hidden(self) -> int:
        return self.length * (self.copies - 1)

    @property
    def end(self) -> int:
        return self.start + self.length * self.copies


def find_folds(signatures: Sequence[Hashable], edges: Collection[Edge]) -> list[Fold]:
    """Takes the fold that hides most, and then looks before it and after it."""
    codes: dict[Hashable, int] = {}
    sequence = np.array([codes.setdefault(each, len(codes)) for each in signatures])
    wiring, folds, pending = _Wiring(edges), [], [(0, len(sequence))]
    while pending:
        low, high = pending.pop()
        best = Fold(low, _FEWEST_HIDDEN - 1, 2)
        for start, end, length in _periodic_stretches(sequence, low, high):
            if end - start - length > best.hidden:
                best = max(best, wiring.best_fold(start, end, length), key=lambda fold: fold.hidden)
        if best.hidden >= _FEWEST_HIDDEN:
            folds.append(best)
            pending += [(low, best.start), (best.end, high)]
    return sorted(folds)


def _periodic_stretches(sequence: Array, low: int, high: int) -> Iterator[tuple[int, int, int]]:
    """The start, end and period of each stretch that has at least two whole periods, shortest periods first."""
    for period in range(1, (high - low) // 2 + 1):
        repeats = sequence[low : high - period] == sequence[low + period : high]
        bounds = low + np.flatnonzero(np.diff(repeats, prepend=False, append=False)).reshape(-1, 2)
        for start, end in bounds[bounds[:, 1] - bounds[:, 0] >= period].tolist():
            yield start, end + period, period


class _Wiring:
    def __init__(self, edges: Collection[Edge]) -> None:
        self._distances: dict[int, set[int]] = defaultdict(set)
        for source, target in edges:
            self._distances[target].add(target - source)

    def _inside(self, start: int, length: int) -> set[Edge]:
        return {(at - back, at) for at in range(length) for back in self._distances[start + at] if back <= at}

    def best_fold(self, start: int, end: int, length: int) -> Fold:
        """A layer could start anywhere in the period. The place that cuts fewest edges is its natural boundary."""

        def fold_at(first: int) -> Fold:
            model, copies = self._inside(first, length), 1
            while first + (copies + 1) * length <= end and self._inside(first + copies * length, length) == model:
                copies += 1
            return Fold(first, length, copies)

        folds = map(fold_at, range(start, min(start + 2 * length, end - 2 * length + 1)))
        return max(folds, key=lambda fold: (fold.copies, len(self._inside(fold.start, length))))

"""The error record: words in the host's memory, through which kernels report and the host stops them.

An ordinary kernel reports a bad index and goes on, and any thread's report will do. A nest's threads stop, and the
earliest iteration's report must win. So each of its words is cut into pieces, each piece goes under the iteration's
*rank*, and the record keeps the maximum. That needs no lock.
"""

from __future__ import annotations

from collections.abc import Sequence, Sized
from enum import IntEnum, auto
from itertools import islice

import numpy as np

from tensorweld.ir.dtypes import Array
from tensorweld.plan.sites import Site
from tensorweld.support.errors import AllocationError, TensorweldError


class Record(IntEnum):
    HAS_BAD_INDEX = 0
    SITE = auto()
    INDEX = auto()
    EXTENT = auto()
    STOP = auto()  # The host sets it.
    PIECES = auto()


PIECE_BITS, PIECES_IN_A_WORD = 16, 4
HIGHEST_RANK = 2**47 - 1  # The first iteration's.
MOST_REPORTED = 64
RECORD_WORDS = Record.PIECES + PIECES_IN_A_WORD * MOST_REPORTED
OVERFLOW, TOO_LARGE = -1, -2  # They stand for sites.


def reports_in(record: Array) -> list[list[int]]:
    """Each is a site with its values. The last is the failure, and the others are the calls that come before it.

    A nest's words are the number of reports, and then each one behind its length.
    """
    if record[Record.HAS_BAD_INDEX]:
        return [record[Record.SITE : Record.STOP].tolist()]
    if not record[Record.PIECES]:
        return []
    words = iter(record[Record.PIECES :].astype(np.uint16).view(np.int64).tolist())
    return [list(islice(words, next(words))) for _ in range(next(words))]


def word_count(reports: Sequence[Sized]) -> int:
    return 1 + sum(1 + len(each) for each in reports)


def failure_of(site: int, values: Sequence[int], sites: Sequence[Site]) -> TensorweldError:
    if site == TOO_LARGE:
        return AllocationError(f"cannot allocate {values[0]:,} elements in an iteration of a loop on the GPU")
    return AllocationError.of_overflow() if site == OVERFLOW else sites[site].failure(values)

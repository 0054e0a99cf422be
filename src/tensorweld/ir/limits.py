"""How much a file may ask for. Each limit is far above what real models need; `docs/limits.md` lists them."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from tensorweld.support.errors import UnsupportedError


@dataclass(frozen=True)
class Limit:
    most: int
    of: str

    def enforce(self, amount: int) -> None:
        if amount > self.most:
            raise UnsupportedError(f"more than {self.most:,} {self.of} are not supported")


PROGRAM_BYTES = Limit(1 << 28, "bytes in a program without its weights")
NODES = Limit(250_000, "nodes in a program")
RANK = Limit(64, "axes in a tensor")  # As in NumPy.
ELEMENTS = Limit(1 << 56, "elements in a tensor")  # So that no offset overflows, even into one that is never stored.
EXPANDED_BYTES = Limit(1 << 30, "bytes in a constant that the file only describes")
UNROLLED_ITERATIONS = Limit(256, "iterations of a loop that carries a sequence or an optional")

REGION_DEPTH = Limit(64, "levels of branches and loops")
PADDLE_BLOCK_DEPTH = Limit(16, "levels of branches and loops")  # Each level may be translated several times.
CALL_DEPTH = Limit(50, "levels of function calls and subgraphs")
TREE_DEPTH = Limit(10_000, "levels in a decision tree")
EXPRESSION_DEPTH = Limit(100, "levels in an attribute or a size")

SIZES_FROM_DATA = Limit(4096, "sizes read from one tensor")
SIZE_TERMS = Limit(4096, "terms in a symbolic size")
SIZE_DEGREE = Limit(256, "factors in a term of a symbolic size")


@contextmanager
def within_stack() -> Iterator[None]:
    """For walks that recurse along a chain of nodes, which Python's stack limits."""
    try:
        yield
    except RecursionError:
        raise UnsupportedError("the program has too long a chain of views or sizes, each made from the last") from None

"""The ops, one module per family. Importing this package fills the registry."""

from tensorweld.ops import (
    arithmetic,
    contractions,
    control,
    creation,
    einsum,
    elementwise,
    indexing,
    logic,
    nn,
    random,
    reductions,
    sequences,
    transcendental,
    views,
)

__all__ = [
    "arithmetic",
    "contractions",
    "control",
    "creation",
    "einsum",
    "elementwise",
    "indexing",
    "logic",
    "nn",
    "random",
    "reductions",
    "sequences",
    "transcendental",
    "views",
]

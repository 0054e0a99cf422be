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
    markers,
    nn,
    random,
    reductions,
    sequences,
    sparse,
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
    "markers",
    "nn",
    "random",
    "reductions",
    "sequences",
    "sparse",
    "transcendental",
    "views",
]

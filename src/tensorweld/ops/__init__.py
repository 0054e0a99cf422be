"""The ops, one module per family. Importing this package fills the registry."""

# ruff: noqa: F401
from tensorweld.ops import (
    arithmetic,
    bits,
    blocks,
    checks,
    contractions,
    control,
    creation,
    custom_derivatives,
    divisors,
    effects,
    elementwise,
    fourier,
    indexing,
    logic,
    markers,
    nn,
    random,
    reductions,
    selection,
    sequences,
    sorting,
    sparse,
    transcendental,
    trees,
    views,
)  # fmt: skip
from tensorweld.ops.einsum import op
from tensorweld.ops.images import convolution, planes, pooling, sliding, suppression, winograd
from tensorweld.ops.linalg import elimination, orthogonal, spectral

__all__ = ["creation", "indexing", "nn", "reductions"]  # Those that derivatives reach for.

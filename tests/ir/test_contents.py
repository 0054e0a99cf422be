"""Small integer tensors whose elements are known as sizes."""

import numpy as np
import pytest
from ir.graphs import op_names, ramps, run, vectors

from tensorweld.ir.dtypes import bool_, int8, int32, int64
from tensorweld.library.contents import as_sizes, contents, from_sizes, shape_of
from tensorweld.ops.arithmetic import truncating_divide
from tensorweld.ops.creation import from_array, full
from tensorweld.ops.elementwise import astype, select
from tensorweld.ops.indexing import take
from tensorweld.ops.logic import equal
from tensorweld.ops.reductions import reduce_prod
from tensorweld.ops.views import concat, flip, reshape_to
from tensorweld.support.errors import DTypeError, ShapeError


def test_a_shape_chain_needs_no_data():
    builder, x, y = vectors(n=None, m=None)
    n, m = x.shape[0], y.shape[0]
    sizes = concat(shape_of(x), shape_of(y) * 2, from_array(np.array([-1])), axis=0)
    assert as_sizes(sizes) == [n, 2 * m, -1]
    assert as_sizes(take(flip(sizes, 0), from_array(np.array([-1, 1])), 0)) == [n, 2 * m]
    assert as_sizes(select(equal(sizes, -1), 1, sizes)) == [n, 2 * m, 1]
    assert as_sizes(reduce_prod(astype(sizes, int32), axes=[0])) == [-2 * n * m]
    assert as_sizes(truncating_divide(shape_of(x), 2)) == [n // 2]
    assert op_names(builder.finish([reshape_to(x, as_sizes(shape_of(x)))])) == ["reshape"]


@pytest.mark.parametrize(
    "compute",
    [
        lambda size, large: truncating_divide(size - 4, 2),  # It rounds the other way below zero.
        lambda size, large: astype(size < 2, int64),
        lambda size, large: astype(astype(size, int8), int64),
        lambda size, large: astype(astype(size, bool_), int64),
        lambda size, large: large + 1,
        lambda size, large: astype(large, int32),
        lambda size, large: astype((size >= 0) + (size >= 0), int64),
    ],
)
def test_contents_are_what_the_program_computes_or_unknown(compute):
    builder, x = vectors(n=None)
    value = compute(shape_of(x), from_array(np.array([2**63 - 1])))
    graph = builder.finish([value, from_sizes(as_sizes(value))])
    for length in (0, 1, 3, 200):
        computed, known = run(graph, *ramps(length))
        assert computed == known


def test_a_long_chain_is_followed():
    _, x = vectors(n=None)
    size = shape_of(x)
    for _ in range(1200):
        size += 1
    assert as_sizes(size) == [x.shape[0] + 1200]


def test_sizes_from_data_become_symbols():
    builder, x = vectors(n=2)
    with pytest.raises(DTypeError, match="expected integer sizes"):
        as_sizes(x)
    with pytest.raises(ShapeError, match="a fixed number of sizes"):
        as_sizes(astype(x, int64))
    builder.pin(x.shape[0])
    assert contents(astype(x, int64)) is None
    graph = builder.finish([full(as_sizes(astype(x, int64)), 7, int64)])
    assert run(graph, *ramps(2)) == [[[7, 7]]]
    with pytest.raises(ShapeError, match=r"must not be negative, got \(-1, 2\)"):
        run(graph, np.float32([-1, 2]))

"""Donated arrays are updated in place where that is safe, and are right either way."""

import mmap

import numpy as np
import pytest
from backends.cpu import fenced

import tensorweld as tw

generator = np.random.default_rng(0)


def square(size=37):
    return generator.standard_normal((size, size), np.float32)


IN_PLACE = {
    "elementwise": lambda x, y: (x * 2 + y, y),
    "two results that read each other's input": lambda x, y: (x + y, x - y),
    "rows": lambda x, y: (tw.nn.softmax(x + y), y),
    "an epilogue": lambda x, y: (x + y @ y, y),
    "a reader that comes later in the program": lambda x, y: (x * 2, y, np.sum(x * y)),
}
THROUGH_A_COPY = {
    "a swap": lambda x, y: (y.copy(), x.copy()),
    "its own transpose": lambda x, y: (x + x.T, y),
    "its own reverse": lambda x, y: (x[::-1].copy(), y),
    "its own first row": lambda x, y: (x - x[0], y),
    "its own first column": lambda x, y: (x - x[:, :1], y),
    "its neighbours": lambda x, y: (np.roll(x, 1, axis=1) + x, y),
    "a matmul's operand": lambda x, y: (x @ y, y @ x),
    "a running sum": lambda x, y: (np.cumsum(x, axis=0), y),
    "old and new values together": lambda x, y: (x * 2, (x * 2) @ x),
    "a row value that is read again": lambda x, y: (tw.nn.softmax(x) + x, y),
}


@pytest.mark.parametrize("device", ["cpu", "reference"])
@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("name", [*IN_PLACE, *THROUGH_A_COPY])
def test_results_are_right_and_land_in_the_donated_arrays(name, order, device):
    function = (IN_PLACE | THROUGH_A_COPY)[name]
    compiled = tw.jit(function, donate=("x", 1), device=device)
    for size in (37, 300):
        x, y = np.asarray(square(size), order=order), square(size)
        expected = [np.array(each) for each in function(x, y)]
        results = compiled(x, y)
        assert results[0] is x
        assert results[1] is y
        for got, wanted in zip(results, expected):
            np.testing.assert_allclose(got, wanted, rtol=1e-4, atol=1e-3)


@pytest.mark.parametrize("name", IN_PLACE)
def test_in_place_needs_no_other_memory(name):
    assert tw.jit(IN_PLACE[name], donate=(0, 1)).explain(square(), square()).arena_bytes == "0"


def test_indexed_updates_touch_only_their_rows():
    @tw.jit(donate="cache")
    def write(cache, rows, position, ids):
        return cache.at[position].set(rows[0]).at[ids].add(rows)

    width = mmap.PAGESIZE // 4
    cache = fenced.fenced_copy(np.ones((8, width), np.float32))
    rows = np.full((2, width), 5, np.float32)
    fenced.forbid(cache[3:])
    assert write(cache, rows, 1, np.array([2, 2])) is cache
    assert cache[:3, 0].tolist() == [1, 5, 11]


@pytest.mark.parametrize(
    "update",
    [
        lambda x, y, ids: (x.at[0].set(x[1]), y),
        lambda x, y, ids: (x.at[1:3].set(x[:2] * y[1:3]), y.at[1:3].set(x[1:3])),
        lambda x, y, ids: (x.at[ids].add(y[ids]), y.at[ids].set(x[ids] * 2)),
        lambda x, y, ids: (x.at[2].set(tw.nn.softmax(y[0] + x[2])), y.at[2].set(x[2])),
        lambda x, y, ids: (x.at[1:3].set(x[:2] + x[1:3]), y.at[1:3, ::2].set(y[1:3, ::2] - x[:2, 1::2])),
        lambda x, y, ids: (x.at[0].set(abs(x[:3]).sum(0)), y.at[1].set(abs(y[0, :3]) @ abs(y[:3]))),
        lambda x, y, ids: halve_and_swap(x, y, tw.RowSparse(ids, x[ids], x.shape[0]).merged().rows),
    ],
    ids=[
        "another row",
        "overlapping slices",
        "each other's rows",
        "a reduction",
        "stencils",
        "sums of rows",
        "distinct rows",
    ],
)
def test_updates_that_read_the_donated_arrays_still_touch_only_their_rows(update):
    width, ids = mmap.PAGESIZE // 4, np.array([2, 0, 2])
    plain = [generator.standard_normal((8, width), np.float32) for _ in "xy"]
    expected = tw.jit(update, device="reference")(*plain, ids)
    x, y = map(fenced.fenced_copy, plain)
    fenced.forbid(x[3:])
    fenced.forbid(y[3:])
    tw.jit(update, donate=(0, 1))(x, y, ids)
    for got, wanted in zip((x, y), expected):
        np.testing.assert_allclose(got[:3], wanted[:3], rtol=1e-5)


def halve_and_swap(x, y, rows):
    return x.at[rows].set(y[rows] / 2), y.at[rows].set(x[rows] - y[rows])


def test_a_result_whose_size_depends_on_the_data_is_not_paired():
    compiled = tw.jit(lambda x, y: x[x > 0] + y, donate="y")
    assert compiled(np.ones(3), np.ones(3)).tolist() == [2, 2, 2]
    assert compiled(np.ones(3), np.ones(1)).tolist() == [2, 2, 2]


def test_a_bad_index_is_found_before_anything_is_written():
    @tw.jit(donate=("first", "second"))
    def update(first, second, ids):
        return first + 1, second.at[ids].add(1.0)

    first, second = np.zeros(9), np.zeros(9)
    with pytest.raises(tw.IndexingError, match="index 9 is out of range"):
        update(first, second, np.array([0, 9]))
    assert not first.any()
    assert not second.any()


def test_arrays_that_cannot_be_donated_are_refused_untouched():
    add = tw.jit(lambda x, y: x + y, donate="x")
    x = np.ones(8)
    add(x.copy(), x)
    with pytest.raises(tw.ArgumentError, match="x and y share memory"):
        add(x, x)
    with pytest.raises(tw.ArgumentError, match="x and y share memory"):
        add(x[:4], x[2:6])
    with pytest.raises(tw.ArgumentError, match="x is to be written, but it is read-only"):
        add(np.broadcast_to(x, 8), x.copy())
    assert (x == 1).all()
    assert add(x[::2], x[1::2]).tolist() == [2] * 4


def test_without_donation_no_new_result_lands_in_an_input():
    x = square()
    before = x.copy()
    same, flat, updated, again = tw.jit(lambda x: (x.copy(), x.flatten(), x.at[0].set(0), x.copy()))(x)
    np.testing.assert_array_equal(x, before)
    assert not any(np.shares_memory(x, each) for each in (same, flat, updated, again))
    assert not np.shares_memory(same, again)


@pytest.mark.parametrize("donate", [(), ("x", "y")])
def test_returned_arguments_and_views_are_the_callers_and_unchanged(donate):
    x, y = square(), square()
    before = x.copy(), y.copy()
    first, second, reverse = tw.jit(lambda x, y: (y, x, x[::-1]), donate=donate)(x, y)
    assert first is y and second is x and np.shares_memory(reverse, x)
    np.testing.assert_array_equal([x, y, reverse], [*before, before[0][::-1]])


def test_slices_are_read_in_place():
    @tw.jit
    def fields(e, h):
        e[1:] -= 0.5 * (h[1:] - h[:-1])
        h[:-1, 1:] -= e[1:, 1:] - e[:-1, :-1]

    explained = fields.explain(square(), square())
    assert (len(explained.kernels), explained.arena_bytes) == (2, "0")

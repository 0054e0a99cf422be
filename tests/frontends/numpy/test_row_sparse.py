"""`tw.RowSparse`, and the gradients that arrive as one."""

import copy
import pickle

import numpy as np
import optree
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from ops.running import build_graph

import tensorweld as tw
from tensorweld.ir.text.parser import parse_graph
from tensorweld.ir.text.printer import print_graph
from tensorweld.ir.verifier import verify
from tensorweld.ops import sparse


@pytest.fixture(params=["eager", "jit"])
def run(request):
    return tw.jit if request.param == "jit" else lambda function: function


def sample(count=6, height=5, width=3, dtype=np.float32, seed=0):
    generator = np.random.default_rng(seed)
    values = generator.integers(-4, 5, (count, width)).astype(dtype)
    return tw.RowSparse(generator.integers(0, height or 1, count), values, height)


def dense(x):
    total = np.zeros(x.shape, x.dtype)
    np.add.at(total, x.rows, x.values)
    return total


def assert_stands_for(x, expected, *, is_merged=False):
    assert type(x) is tw.RowSparse
    assert_allclose(dense(x), expected, rtol=1e-6, atol=1e-12, strict=True)
    assert not is_merged or np.all(np.diff(x.rows) > 0)


A, B = sample(), sample(4, seed=1)


def test_fields():
    x = tw.RowSparse([2, 0, 2], [1.0, 2.0, 4.0], np.int32(4))
    assert (x.shape, x.ndim, x.dtype, x.rows.dtype, type(x.height)) == ((4,), 1, np.float64, np.int64, int)
    for each in (x, copy.deepcopy(x), pickle.loads(pickle.dumps(x))):
        assert_array_equal(each.to_dense(), [2, 0, 5, 0])
    assert optree.tree_leaves({"x": x}) == [x]
    assert_array_equal(tw.RowSparse([], np.ones((0, 2)), 1).to_dense(), [[0, 0]])


def test_one_program_serves_every_row_count_and_height():
    @tw.jit
    def function(tree, table):
        x = tree["x"]
        assert x.dtype == np.float32
        return {"same": x, "merged": [x.merged()]}, x.to_dense(), table - 2 * x

    for count, height, width in [(6, 5, 3), (0, 4, 2), (1, 1, 1), (40, 3, 17), (0, 0, 2), (3, 1000, 0)]:
        x, table = sample(count, height, width), np.ones((height, width), np.float32)
        tree, densified, updated = function({"x": x}, table)
        assert_array_equal(tree["same"].rows, x.rows)
        assert_stands_for(tree["merged"][0], dense(x), is_merged=True)
        assert_array_equal([densified, updated], [dense(x), table - 2 * dense(x)])
    assert function.compile_count == 1


def test_made_inside_jit():
    made = tw.jit(lambda rows, values, height: tw.RowSparse(rows, values, height))
    assert_stands_for(made(A.rows.astype(np.uint8), A.values, 5), dense(A))
    assert_stands_for(tw.jit(lambda scale: A * scale + B)(2.0), dense(A) * 2 + dense(B))


@pytest.mark.parametrize(
    ("fields", "error", "message"),
    [
        ((np.array([0, 3]), np.ones(2), 3), tw.IndexingError, "index 3 is out of range"),
        ((np.array([-1]), np.ones(1), 3), tw.IndexingError, "index -1 is out of range"),
        ((np.array([0]), np.ones(1), 0), tw.IndexingError, "size 0"),
        ((np.array([0.0]), np.ones(1), 3), tw.DTypeError, "integer row numbers"),
        ((np.array([0]), np.ones(1), 3.0), tw.DTypeError, "expected an integer"),
        ((np.array([0]), np.ones(1), -1), tw.ShapeError, "height of at least 0"),
        ((np.array([0]), np.ones(2), 3), tw.ShapeError, "one row of values for each"),
        ((np.array([[0]]), np.ones(1), 3), tw.ShapeError, "vector of row numbers"),
    ],
)
def test_fields_are_checked(fields, error, message, run):
    with pytest.raises(error, match=message):
        run(lambda *fields: tw.RowSparse(*fields))(*fields)


def test_a_row_that_is_changed_later_is_checked_too(run):
    x = sample()
    x.rows[2] = 5
    with pytest.raises(tw.IndexingError, match="index 5"):
        run(lambda x: x.merged())(x)


def test_add_n(run):
    table = np.ones((5, 3))
    sums = run(lambda a, b, table: [tw.add_n(each) for each in ([a], [a, b, a], [a, table, b], [table, table])])
    alone, several, mixed, plain = sums(A, B, table)
    assert_stands_for(alone, dense(A), is_merged=True)
    assert_stands_for(several, 2 * dense(A) + dense(B), is_merged=True)
    assert_array_equal(mixed, dense(A) + table + dense(B), strict=True)
    assert_array_equal(plain, 2 * table)


@pytest.mark.parametrize("other", [sample(height=6), sample(width=1), np.ones((1, 3)), np.ones(3)])
def test_sums_never_broadcast(other, run):
    with pytest.raises(tw.ShapeError, match="equal shapes"):
        run(lambda a, b: a + b)(A, other)


@pytest.mark.parametrize(
    "function",
    [
        lambda a, b, scale: -a * scale + np.float64(2) * b / 4,
        lambda a, b, scale: scale * a - b * np.sum(tw.ones(2, np.float32)),
        lambda a, b, scale: np.multiply(np.negative(a), 2j),
        lambda a, b, scale: tw.astype(a, np.float64) + b.astype(np.float16),
        lambda a, b, scale: (a / 2).astype(np.int32),
        lambda a, b, scale: sum([a, b]),
    ],
)
def test_arithmetic_keeps_sparsity(function, run):
    assert_stands_for(run(function)(A, B, 0.5), function(dense(A), dense(B), 0.5))


@pytest.mark.parametrize(
    "function",
    [
        *(np.exp, np.sum, np.asarray, tw.exp, tw.sum, tw.asarray, tw.nn.relu, abs),
        *(lambda x: x + 1, lambda x: 1 / x, lambda x: x * x, lambda x: x**2, lambda x: x[0], lambda x: x.T),
        *(lambda x: tw.ones(3) * x, lambda x: tw.ones(5) @ x, lambda x: x > 0, lambda x: x == 0),
        *(lambda x: np.concatenate([tw.ones((1, 3)), x]), lambda x: np.linalg.norm(x, axis=0)),
        tw.grad(lambda x: 1.0),
    ],
)
def test_nothing_else_is_silently_dense(function, run):
    with pytest.raises((tw.DTypeError, AttributeError), match=r"to_dense\(\)"):
        run(function)(A)


def test_an_array_is_updated_in_place():
    def update(table, gradient):
        table -= 0.5 * gradient

    for function in (update, tw.jit(update, donate="table")):
        table = np.ones(A.shape, np.float32)
        function(table, A)
        assert_array_equal(table, 1 - 0.5 * dense(A))


def test_norms_and_clipping(run):
    tree = {"table": A, "rest": [np.full(2, 300, np.float16), np.complex64([3 + 4j])]}
    expected = np.sqrt(np.sum(dense(A) ** 2) + 2 * 300**2 + 25, dtype=np.float32)
    assert_allclose(run(tw.global_norm)(tree), expected, rtol=1e-6, strict=True)
    assert_allclose(run(lambda x: np.linalg.norm(x))(A), np.linalg.norm(dense(A)), rtol=1e-6, strict=True)
    clip = run(tw.clip_by_global_norm)
    for limit, factor in [(float(expected) / 2, 0.5), (1e4, 1), (np.inf, 1), (0.0, 0)]:
        clipped = clip(tree, limit)
        assert_stands_for(clipped["table"], dense(A) * factor, is_merged=True)
        for got, given in zip(clipped["rest"], tree["rest"]):
            assert_allclose(got, given * factor, rtol=1e-6, strict=True)
    assert_stands_for(tw.clip_by_global_norm(A * 0, 0.0), dense(A) * 0)
    assert tw.global_norm({}) == 0


def test_a_negative_max_norm_is_refused(run):
    with pytest.raises(tw.ArgumentError, match="max_norm"):
        run(tw.clip_by_global_norm)(A, -1.0)


def sort_count(function, *arguments):
    return sum("argsort" in kernel.ops for kernel in tw.jit(function).explain(*arguments).kernels)


def test_merging_again_is_free():
    assert sort_count(lambda x: tw.clip_by_global_norm(-x.merged() * 2, 1.0).merged(), A) == 1


def test_merging_does_not_depend_on_the_thread_count():
    generator = np.random.default_rng(0)
    x = tw.RowSparse(generator.integers(0, 50, 20_000), generator.normal(size=(20_000, 64)).astype(np.float32), 50)
    for threads in (1, 2, 5):
        assert_array_equal(tw.jit(tw.RowSparse.merged, threads=threads)(x).values, dense(x))


def test_the_type_prints_and_parses():
    def function(rows, values):
        x = sparse.row_sparse(rows, values, height=values.shape[1] * 2)
        return [sparse.to_dense(sparse.add_n(x, sparse.merged(x)))]

    text = print_graph(build_graph(function, [A.rows, A.values]))
    assert "sparse(f32[" in text
    verify(parse_graph(text), "parsing")
    assert print_graph(parse_graph(text)) == text


# Gradients

TABLE = np.random.default_rng(0).normal(size=(9, 4))
IDS = np.array([[7, 0, 7], [2, 7, 0]])


def matching_loss(table, ids, is_sparse=True):
    first, second = (tw.nn.embedding(table, each, sparse=is_sparse, padding_idx=0) for each in (ids, ids[:, ::2] // 2))
    return np.sum(np.tanh(first.sum(1)) * np.sin(second.sum(1)))


def test_a_table_that_is_used_several_times(run):
    gradient = run(tw.grad(matching_loss))
    assert_array_equal(gradient(TABLE, IDS).rows, [1, 2, 3, 7])
    for height, ids in [(9, IDS), (8, IDS[:1, :1]), (9, IDS[:0]), (9, IDS[:, :0]), (1, IDS * 0)]:
        expected = tw.grad(matching_loss)(TABLE[:height], ids, False)
        assert_stands_for(gradient(TABLE[:height], ids), expected, is_merged=True)
    assert getattr(gradient, "compile_count", 1) == 1


def test_a_dense_use_makes_the_gradient_dense(run):
    gradient = run(tw.grad(lambda table, ids: matching_loss(table, ids) + np.sum(table**2)))(TABLE, IDS)
    assert_allclose(gradient, tw.grad(matching_loss)(TABLE, IDS, False) + 2 * TABLE, strict=True)


def test_second_derivatives_stay_sparse(run):
    def derivatives(table, ids, is_sparse):
        def gradient(table):
            return tw.grad(matching_loss)(table, ids, is_sparse)

        return tw.grad(lambda table: tw.global_norm(gradient(table)))(table), tw.jvp(gradient, [table], [table])[1]

    for got, expected in zip(run(derivatives)(TABLE, IDS, True), derivatives(TABLE, IDS, False)):
        assert_stands_for(got, expected, is_merged=True)


def test_through_the_values_of_a_row_sparse(run):
    def loss(values):
        return np.sum((tw.RowSparse(A.rows, values, 5) + B).to_dense() ** 2)

    assert_array_equal(run(tw.grad(loss))(A.values), 2 * (dense(A) + dense(B))[A.rows])

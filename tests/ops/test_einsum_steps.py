"""Einsum's decomposition: that it is right for any equation, and which steps it chooses."""

import numpy as np
import pytest
from hypothesis import given, settings
from ops.einsum_samples import assert_matches_numpy, einsum_calls, operands_for
from ops.running import build_graph, decomposed, run_decomposed

from tensorweld.ir.dtypes import complex64
from tensorweld.ops.einsum.op import einsum
from tensorweld.ops.elementwise import astype
from tensorweld.ops.views import transpose


def promoting(equation):
    def function(*operands):
        dtype = np.result_type(*(operand.dtype for operand in operands))
        return [einsum(*(astype(operand, dtype) for operand in operands), equation=equation)]

    return function


def steps(equation, **sizes):
    return decomposed(build_graph(promoting(equation), operands_for(equation, **sizes)))


def shapes_of(graph, name):
    """The result shapes of the nodes of one op, at the hinted sizes."""
    return [tuple(map(graph.hints.value, node.result.shape)) for node in graph.nodes if node.op.name == name]


@settings(derandomize=True, max_examples=500, deadline=None, database=None)
@given(einsum_calls())
@pytest.mark.lengthy
def test_random_equations(call):
    equation, operands = call
    assert_matches_numpy(*run_decomposed(promoting(equation), operands), equation, operands)


@pytest.mark.parametrize("count", [5, 7, 10, 18])
def test_long_chains(count):
    labels = "abcdefghijklmnopqrs"
    equation = ",".join(labels[at : at + 2] for at in range(count))
    operands = operands_for(equation, dtype=np.int64, default=3)
    (result,) = run_decomposed(promoting(equation), operands)
    np.testing.assert_array_equal(result, np.linalg.multi_dot(operands))


def test_reads_through_a_transposed_operand():
    x, y = operands_for("jki,jl", i=5, j=6, k=7, l=8)
    (result,) = run_decomposed(lambda x, y: [einsum(transpose(x, order=(2, 0, 1)), y, equation="ijk,jl->lki")], [x, y])
    np.testing.assert_array_equal(result, np.einsum("jki,jl->lki", x, y))


def test_the_outputs_last_label_is_the_column():
    sizes = {"b": 2, "h": 3, "q": 20, "k": 30, "d": 8}
    assert shapes_of(steps("bqhd,bkhd->bhqk", **sizes), "matmul") == [(2, 3, 20, 30)]
    assert shapes_of(steps("bqhd,bkhd->bhkq", **sizes), "matmul") == [(2, 3, 30, 20)]


def test_rows_and_columns_are_never_merged():
    graph = steps("aibc,dje,ij->abcde", a=2, b=3, c=5, d=7, e=19, i=4, j=6)
    assert set(sum(shapes_of(graph, "reshape"), ())) <= {1, 2, 3, 4, 5, 6, 7, 19}


def test_summed_labels_are_merged_as_they_lie_in_the_larger_operand():
    for rows, columns, copied in [(50, 20, (4, 5, 20)), (20, 50, (20, 5, 4))]:
        graph = steps("mij,jin->mn", m=rows, n=columns, i=4, j=5)
        assert shapes_of(graph, "transpose") == [copied]


def test_neighbouring_summed_labels_are_merged_before_they_move():
    graph = steps("mij,nij->mn", m=30, n=40, i=4, j=5)
    assert shapes_of(graph, "transpose") == [(20, 40)]


def test_a_label_of_one_operand_is_summed_first():
    graph = steps("ijx,jk->ik", i=20, j=8, k=30, x=9)
    assert shapes_of(graph, "reduce_sum") == [(20, 8, 1)]
    assert shapes_of(graph, "matmul") == [(20, 30)]


@pytest.mark.parametrize(
    ("equation", "sizes"),
    [
        ("i,j->ij", {}),
        ("ij,j->i", {}),
        ("bij,bjk->bik", {"i": 3, "k": 3}),
        ("ij,jk->ik", {"j": 3}),
    ],
)
def test_thin_and_tiny_steps_are_not_matmuls(equation, sizes):
    assert not shapes_of(steps(equation, default=20, **sizes), "matmul")


def test_real_operands_are_contracted_as_reals():
    operands = operands_for("ij,jk,kl", i=16, j=40, k=16, l=40)
    operands[2] = operands[2].astype(complex64)
    graph = decomposed(build_graph(promoting("ij,jk,kl"), operands))
    assert shapes_of(graph, "matmul") == [(16, 16), (16, 40), (16, 40)]


def test_the_order_changes_only_when_another_is_far_cheaper():
    def sizes_of(**sizes):
        return build_graph(promoting("ij,jk,kl"), operands_for("ij,jk,kl", **sizes)).hints.sizes

    graph = steps("ij,jk,kl", i=20, j=200, k=200, l=300)
    assert shapes_of(graph, "matmul")[0] == (20, 200)
    assert graph.hints.suit(sizes_of(i=110, j=100, k=100, l=100))
    assert not graph.hints.suit(sizes_of(i=300, j=200, k=200, l=20))
    assert shapes_of(steps("ij,jk,kl", i=300, j=200, k=200, l=20), "matmul")[0] == (200, 20)

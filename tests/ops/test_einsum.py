"""`tw.einsum` and `np.einsum` on traced values."""

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from ops.einsum_samples import assert_matches_numpy, einsum_calls, operands_for, small_whole_numbers

import tensorweld as tw

on_each_device = pytest.mark.parametrize("device", ["reference", "cpu"])


def compiled(equation, device):
    return tw.jit(lambda *operands: np.einsum(equation, *operands, optimize=True), device=device)


def ones(*shapes):
    return [np.ones(shape, np.float32) for shape in shapes]


@on_each_device
@settings(derandomize=True, max_examples=60, deadline=None, database=None)
@given(einsum_calls())
@pytest.mark.lengthy
def test_random_equations(device, call):
    equation, operands = call
    assert_matches_numpy(compiled(equation, device)(*operands), equation, operands)


@on_each_device
@pytest.mark.parametrize("dtype", [np.float32, np.complex128])
@pytest.mark.parametrize(
    ("equation", "sizes"),
    [
        ("bqhd,bkhd->bhqk", {"q": 19, "k": 50, "d": 9}),
        ("bi,oij,bj->bo", {"i": 7, "j": 21, "o": 6}),
        ("pqrs,pi,qj,rk,sl->ijkl", {"p": 4, "l": 6}),
        ("aibj,jcid->dacb", {"i": 3, "j": 4, "b": 18}),
        ("ikb,kjb->ijb", {"j": 17}),
        ("iij,kjj->ki", {"k": 20}),
        ("ii", {}),
        (",i,j->ji", {"i": 33}),
    ],
)
def test_common_equations(device, dtype, equation, sizes):
    operands = operands_for(equation, dtype, **sizes)
    assert_matches_numpy(compiled(equation, device)(*operands), equation, operands)


@on_each_device
def test_other_sizes_and_orders_do_not_count_as_compiles(device):
    chain = compiled("ij,jk,kl", device)
    for sizes in [
        (20, 90, 90, 200),
        (200, 90, 90, 20),
        (1, 1, 1, 1),
        (3, 0, 5, 2),
        (0, 4, 4, 4),
        (9, 5, 1, 30),
    ]:
        operands = operands_for("ij,jk,kl", **dict(zip("ijkl", sizes)))
        np.testing.assert_array_equal(chain(*operands), np.linalg.multi_dot(operands), strict=True)
    assert chain.compile_count == 1


@on_each_device
def test_a_size_that_arrives_as_1_broadcasts(device):
    product = tw.jit(lambda x, y: tw.einsum("ij,jk", x, y[::2]), device=device)
    for columns, rows in [(6, 12), (1, 12), (6, 2)]:
        x, y = small_whole_numbers((5, columns), np.float32, 0), small_whole_numbers((rows, 7), np.float32, 1)
        assert_matches_numpy(product(x, y), "ij,jk", [x, y[::2]])


@on_each_device
def test_sizes_that_depend_on_the_data(device):
    product = tw.jit(lambda x, y: tw.einsum("ij,ik,kl", x[x[:, 0] > 0], y, y.T), device=device)
    for kept in (4, 1):
        x, y = operands_for("xj,ik", x=9, i=4)
        x[:, 0] = np.arange(9) < kept
        assert_matches_numpy(product(x, y), "ij,ik,kl", [x[:kept], y, y.T])
    with pytest.raises(tw.ShapeError, match=r"label 'i' has size 9 in operand 0.* but size 4 in operand 1"):
        product(abs(x) + 1, y)


@on_each_device
def test_narrow_floats_are_rounded_once(device):
    operands = operands_for("ij,jk,kl", j=300, k=40)
    result = compiled("ij,jk,kl", device)(*(each.astype(ml_dtypes.bfloat16) for each in operands))
    np.testing.assert_array_equal(result, np.linalg.multi_dot(operands).astype(ml_dtypes.bfloat16), strict=True)


@pytest.mark.parametrize(
    ("equation", "steps"),
    [("bqhd,bkhd->bhqk", 1), ("bi,oij,bj->bo", 2), ("pqrs,pi,qj,rk,sl->ijkl", 4), ("ab,bij,cij->ac", 2)],
)
def test_each_step_is_one_kernel_with_no_copies(equation, steps):
    operands = operands_for(equation, default=18)
    assert len(compiled(equation, "cpu").explain(*operands).kernels) == steps


@pytest.mark.parametrize(
    "call",
    [
        lambda einsum, x, y: einsum(x, [0, 1], y, [1, 2]),
        lambda einsum, x, y: einsum(x, [30, 1], y, (1, 2)),
        lambda einsum, x, y: einsum(x, [..., 1], y, [np.int64(1), 51], [51, ...]),
        lambda einsum, x, y: einsum(x, [0, 0], []),
        lambda einsum, x, y: einsum(" a B , B c ", x, y),
        lambda einsum, x, y: einsum("aB->...Ba", x),
        lambda einsum, x, y: einsum(",ij", 2.0, x),
        lambda einsum, x, y: einsum("j,ij", [1, 2, 3, 4, 5], x),
        lambda einsum, x, y: einsum("ij,jk", x, y, dtype=np.float64, order="C"),
        lambda einsum, x, y: einsum("ij,jk", x, y, optimize="greedy"),  # With this, NumPy 2.1 ignores a dtype.
        lambda einsum, x, y: einsum("ij,jk", x, y, dtype=np.int32, casting="unsafe"),
    ],
)
def test_numpys_other_spellings(call):
    x, y = operands_for("ij,jk")
    traced = tw.jit(lambda x, y: call(np.einsum, x, y), device="reference")(x, y)
    for result in (traced, call(tw.einsum, x, y)):
        np.testing.assert_array_equal(result, call(np.einsum, x, y), strict=True)


@pytest.mark.parametrize(
    ("equation", "shapes", "message"),
    [
        (
            "ij,jk",
            [(2, 3), (4, 5)],
            "label 'j' has size 3 in operand 0, of shape (2, 3), but size 4 in operand 1, of shape (4, 5)",
        ),
        ("i,i,i", [(1,), (3,), (4,)], "size 3 in operand 1, of shape (3,), but size 4 in operand 2"),
        ("...i,...i", [(2, 3), (4, 3)], "an axis of '...' has size 2 in operand 0"),
        ("j,ii", [(2,), (1, 3)], "label 'i' has size 1 and also size 3 in operand 1, of shape (1, 3)"),
        ("i,ijk", [(2,), (2, 3)], "the labels 'ijk' are for rank 3, but operand 1 has shape (2, 3)"),
        ("i", [(2, 3)], "the labels 'i' are for rank 1, but operand 0 has shape (2, 3)"),
        ("i...jk", [(2, 3)], "the labels 'ijk' are for rank 3, but operand 0 has shape (2, 3)"),
        ("i,j", [(2,)], "has terms for 2 operands, but got 1"),
        ("i->ik", [(2,)], "label 'k' is in the output, but in no operand"),
        ("i->ii", [(2,)], "label 'i' is in the output more than once"),
        ("i,...i->i", [(3,), (2, 3)], "needs a '...', since that stands for 1 of the axes of operand 1"),
        ("i,j2", [(2,), (2, 2)], "labels are letters, but operand 1 has '2'"),
        ("i*", [(2, 2)], "labels are letters, but operand 0 has '*'"),
        ("i->i,i", [(2,)], "labels are letters, but the output has ','"),
        ("i- >i", [(2,)], "labels are letters, but operand 0 has '-'"),
        ("i->i->i", [(2,)], "has more than one '->'"),
        ("..i", [(2, 2)], "operand 0 has a '.' that is not part of a '...'"),
        ("...i...", [(2, 2)], "operand 0 has more than one '...'"),
    ],
)
def test_malformed_equations(equation, shapes, message):
    with pytest.raises(ValueError):  # NumPy refuses it too.
        np.einsum(equation, *ones(*shapes))
    with pytest.raises(tw.TensorweldError) as caught:
        compiled(equation, "reference")(*ones(*shapes))
    assert isinstance(caught.value, ValueError)
    assert str(caught.value).startswith("test_einsum.py:")
    assert f"einsum {equation!r}" in str(caught.value)
    assert message in str(caught.value)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: tw.einsum(x, [0, 7], x, [7, 1]), "label 7 has size 3 in operand 0"),
        (lambda x: tw.einsum(x, [0, 52]), "integers from 0 to 51, but operand 0 has 52"),
        (lambda x: tw.einsum(x, [0, 1], ["i"]), "but the output has 'i'"),
        (lambda x: tw.einsum(x, [0]), r"the labels \[0\] are for rank 1"),
        (lambda x: tw.einsum(x, 0), "a list of labels after each operand"),
        (lambda x: tw.einsum("ij"), "at least one operand"),
        (lambda x: tw.einsum("ij", x, dtype=np.int32), "operand 0 from float32 to int32"),
    ],
)
def test_malformed_calls(call, message):
    with pytest.raises(tw.TensorweldError, match=message):
        call(*ones((2, 3)))

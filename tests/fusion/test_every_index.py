"""A bad index fails the call however little of its result is read, and a whole read needs no kernel for that."""

import numpy as np
import pytest

import tensorweld as tw
from tensorweld.frontends.numpy import selection
from tensorweld.ops.indexing import check_index

X = np.arange(24.0).reshape(6, 4)
GOOD, BAD = np.array([1, -2, 3, 0]), np.array([1, -2, 6, 0])

PARTLY_READ = {
    "unused": lambda x, ids: (x[ids], x + 1)[1],
    "the first row": lambda x, ids: x[ids][:1],
    "every third": lambda x, ids: x[ids].ravel()[::13],
    "a diagonal's start": lambda x, ids: np.diagonal(x[ids][:, :2]),
    "picked again": lambda x, ids: x[ids][np.array([0, 1])],
    "no columns": lambda x, ids: x[ids][:, :0] + 1,
    "only its shape": lambda x, ids: np.zeros_like(x[ids]),
    "an unused update": lambda x, ids: (tw.at(x)[ids].add(1), x + 1)[1],
    "take": lambda x, ids: np.take(x, ids, axis=0)[0],
    "take_along_axis": lambda x, ids: np.take_along_axis(x[:, 0], ids, 0)[:2],
    "in a branch": lambda x, ids: tw.cond(x.sum() > 0, lambda: (x[ids], x)[1], lambda: x),
}
WHOLLY_READ = {
    "rows": lambda x, ids: x[ids] * 2,
    "columns of the rows": lambda x, ids: x[ids][:, 0] * x[ids][:, 1],
    "flattened": lambda x, ids: x[ids].ravel(),
    "reversed": lambda x, ids: x[ids][::-1] + 1,
    "summed": lambda x, ids: x[ids].sum(0),
    "joined": lambda x, ids: np.concatenate([x, x[ids]]),
    "multiplied": lambda x, ids: x[ids] @ x.T,
    "set": lambda x, ids: tw.at(x)[ids].set(1),
    "added": lambda x, ids: tw.at(x)[ids].add(x[:1]),
    "a gradient": lambda x, ids: tw.grad(lambda x: x[ids].sum())(x),
}


@pytest.mark.parametrize("device", ["reference", "cpu", "cuda-sim"])
@pytest.mark.parametrize("name", PARTLY_READ)
def test_a_bad_index_fails_wherever_it_is(name, device):
    function = tw.jit(PARTLY_READ[name], device=device)
    np.testing.assert_array_equal(function(X, GOOD), PARTLY_READ[name](X, GOOD))
    with pytest.raises(IndexError, match="index 6"):
        function(X, BAD)


def test_a_slice_that_turns_out_empty_hides_nothing(device):
    function = tw.jit(lambda x, ids, count: x[ids][:, :count] + 1, device=device)
    np.testing.assert_array_equal(function(X, GOOD, 2), X[GOOD][:, :2] + 1)
    with pytest.raises(IndexError):
        function(X, BAD, 0)


@pytest.mark.parametrize("name", WHOLLY_READ)
def test_a_whole_read_has_the_same_kernels_as_without_the_promise(name, monkeypatch):
    function = tw.jit(WHOLLY_READ[name])
    with pytest.raises(IndexError):
        function(X, BAD)
    kernels = function.explain(X, GOOD).kernels
    monkeypatch.setattr(selection, "check_every_index", check_index)
    assert kernels == tw.jit(lambda x, ids: WHOLLY_READ[name](x, ids)).explain(X, GOOD).kernels


def test_a_saved_function_checks_them_too(tmp_path):
    (function := tw.jit(PARTLY_READ["unused"]))(X, GOOD)
    function.save(tmp_path / "f.twm")
    with pytest.raises(IndexError):
        tw.load(tmp_path / "f.twm")(x=X, ids=BAD)

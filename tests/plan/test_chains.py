"""A batch of tiny matrices goes through its producers, factorisations and consumers in one kernel."""

import numpy as np
import pytest
from frontends.numpy.python.sameness import DEVICES, assert_like_python

import tensorweld as tw

RANDOM = np.random.default_rng(0)


def matrices(*shape):
    return RANDOM.random(shape) + 3 * np.eye(shape[-1])


def solved_lengths(a, b):
    x = np.linalg.solve(a * 2 + np.eye(a.shape[-1]), b[..., None])[..., 0]
    return np.sqrt((x * x).sum(-1)) * np.linalg.det(a)


def whitened(a, b):
    factor = np.linalg.cholesky(a @ a.mT)
    return (factor * b[..., None]).sum(-1), factor


def against_the_mean(a, b):
    inverse = np.linalg.inv(a)
    return inverse - inverse.mean(0), inverse[::-1, 0] * b


@pytest.mark.parametrize("device", DEVICES[1:])
@pytest.mark.parametrize("function", [solved_lengths, whitened, against_the_mean])
def test_results_are_numpys(function, device):
    batches = (300,), (1,), (0,)
    assert_like_python(function, [(matrices(*it, 3, 3), RANDOM.random((*it, 3))) for it in batches], device)


@pytest.mark.parametrize("batch", [(500,), (20, 30)])
@pytest.mark.parametrize("dtype", [np.float64, np.complex128])
def test_no_matrix_is_stored(batch, dtype):
    def function(a, b):
        return abs(np.linalg.solve(a * 2, b[..., None])[..., 0]).sum(-1)

    a, b = matrices(*batch, 2, 2).astype(dtype), RANDOM.random((*batch, 2))
    kernels = assert_like_python(function, [(a, b)]).explain(a, b).kernels
    assert [each.kind for each in kernels] == ["loops", "reduction"]  # The second counts the singular ones.
    assert not any("2, 2]" in written for written, _ in kernels[0].writes)


def test_a_singular_matrix_raises_before_a_later_write():
    def function(a, out):
        out[:] = np.linalg.inv(a).sum(-1)

    singular = matrices(300, 3, 3)
    singular[77] = 0
    assert_like_python(function, [(each, np.zeros((300, 3))) for each in (matrices(300, 3, 3), singular)])
    with pytest.raises(np.linalg.LinAlgError):
        tw.jit(solved_lengths)(singular - np.eye(3) / 2, np.ones((300, 3)))


def test_in_a_loop():
    def filtered(a, steps):
        for _ in range(steps):
            a = np.linalg.inv(a + np.eye(2)) * 2 + a[::-1]
        return a

    assert_like_python(filtered, [(matrices(300, 2, 2), steps) for steps in (3, 0)])

"""`np.linalg` against itself, at sizes that reach unrolled kernels, generated loops, one call of LAPACK, and panels."""

import subprocess
import sys

import numpy as np
import pytest
from numpy import linalg

import tensorweld as tw


def noise(*shape, dtype=float):
    real, imag = np.random.default_rng(shape).standard_normal((2, *shape))
    return (real + 1j * imag if np.dtype(dtype).kind == "c" else real).astype(dtype)


def positive(a):
    return a @ a.mT.conj() + np.eye(a.shape[-2], dtype=a.dtype)


def assert_close(got, wanted):
    assert type(got) is type(wanted)
    for mine, theirs in zip(got, wanted, strict=True) if isinstance(wanted, tuple) else [(got, wanted)]:
        if isinstance(theirs, tuple):
            assert_close(mine, theirs)
        else:
            bound = 2e-7 if np.result_type(theirs) in (np.float32, np.complex64) else 1e-10
            peak = np.max(np.abs(theirs), initial=1, where=np.isfinite(theirs))
            np.testing.assert_allclose(mine, theirs, 0, bound * peak, strict=True)


def assert_like_numpy(function, *cases, **options):
    compiled = tw.jit(function, **options)
    for case in cases:
        arguments = case if isinstance(case, tuple) else (case,)
        assert_close(compiled(*arguments), function(*arguments))
    assert compiled.compile_count == len({np.ndim(each[0] if isinstance(each, tuple) else each) for each in cases})


def libraries(function, *arguments):
    return {each.library for each in tw.jit(function).explain(*arguments).kernels} - {None}


def eliminations(a, spd):
    return linalg.solve(a, spd[..., :2]), linalg.slogdet(a), linalg.cholesky(spd), linalg.qr(a)


@pytest.mark.parametrize("dtype", [float, complex])
def test_one_program_factors_all_sizes(dtype):
    batches = (
        noise(count, size, size, dtype=dtype) for count, size in ((2, 5), (2, 0), (2, 1), (0, 3), (3, 20), (1, 170))
    )
    assert_like_numpy(eliminations, *((a, positive(a)) for a in batches))


def test_many_tiny_matrices_are_unrolled_and_call_no_library():
    a = noise(301, 3, 3, dtype=np.float32)
    assert_like_numpy(lambda a, spd: (linalg.inv(a), linalg.cholesky(spd), linalg.qr(a)), (a, positive(a)))
    assert not libraries(lambda a: linalg.inv(a), a)
    assert libraries(lambda a: linalg.inv(a), noise(40, 40)) == {"LAPACK.getrf", "LAPACK.trsm"}


def rectangular(a):
    return linalg.qr(a, "complete"), linalg.svd(a), linalg.lstsq(a, a[:, :2] ** 2), linalg.matrix_rank(a)


def test_rectangular_matrices_have_numpys_signs():
    shapes = (20, 14), (14, 20), (0, 13), (13, 0), (14, 1), (700, 13)
    assert_like_numpy(rectangular, *(noise(*each) for each in shapes), np.ones((20, 14))[:, :1] * [1.0, 2.0] * 0)


def test_large_spectra_rebuild_their_matrices():
    compiled = tw.jit(lambda a, upper: (*linalg.eigh(upper, "U"), *linalg.svd(a, False), linalg.lstsq(a.T, a[0])[0]))
    for a in (noise(161, 200, dtype=complex), noise(161, 400, dtype=complex)):
        values, vectors, u, singular, vh, x = compiled(a, np.triu(positive(a)))
        assert_close((vectors * values @ vectors.T.conj(), u * singular @ vh, x), (positive(a), a, np.eye(161)[0] + 0j))


def test_eigenvalues_are_real_where_numpys_are():
    cases = noise(6, 6), positive(noise(6, 6)), noise(0, 0), noise(1, 1)
    assert_like_numpy(lambda a: (linalg.eig(a), linalg.eigh(a, "U")), *cases)


A, TALL, VECTOR = noise(4, 4), noise(2, 5, 3, dtype=np.complex64), noise(4)
CALLS = """
    linalg.solve(A, VECTOR), linalg.solve(A, TALL[:, :4]), linalg.solve(np.stack([A, A.T]), VECTOR)
    linalg.det(np.arange(9).reshape(3, 3) + np.eye(3, dtype=int) * A.argmax()), linalg.det(A * 1e70), linalg.det(A * 0)
    linalg.det(np.diag([1e200, 1e200, 1e-200, 1e-200] + A[0] * 0)), linalg.slogdet(A * 0j)
    linalg.cholesky(A + 5 * np.eye(4), upper=True), linalg.qr(TALL, "r"), linalg.qr(TALL, "raw")
    linalg.svd(TALL, compute_uv=False), linalg.svdvals(A), linalg.svd(A, hermitian=True), linalg.eigvalsh(A, "u")
    linalg.pinv(TALL), linalg.pinv(A, 0.3), linalg.pinv(A, hermitian=True, rtol=None), linalg.eigvals(A * 1j)
    linalg.matrix_rank(TALL, 1.5), linalg.matrix_rank(VECTOR), linalg.matrix_rank(A, hermitian=True, rtol=0.4)
    linalg.lstsq(A[:, :2], VECTOR), linalg.lstsq(A, A.astype(np.float32), 0.3)
    linalg.cond(A), linalg.cond(A, -2), linalg.cond(A, "fro"), linalg.cond(A * 0, 1)
    linalg.norm(A, 2), linalg.matrix_norm(A, ord=-2), linalg.norm(TALL.astype(complex), "nuc", (2, 0), True)
    linalg.matrix_power(A, 5), linalg.matrix_power(A, -2), linalg.matrix_power((A > 0).astype(np.int8), 0)
    linalg.multi_dot([VECTOR, A, A.T, VECTOR]), linalg.multi_dot([A] * 14)
    linalg.tensorsolve(A.reshape(2, 4, 2), VECTOR, (0, 2)), linalg.tensorinv(A.reshape(4, 2, 2), 1)
    linalg.cross(A[:3], A[1:, 0], axis=0), linalg.outer(VECTOR, VECTOR), linalg.trace(A), linalg.diagonal(TALL)
""".strip().splitlines()


@pytest.mark.parametrize("calls", CALLS, ids=lambda calls: calls.split("(")[0].strip())
def test_options(calls):
    function = eval(f"lambda A, TALL, VECTOR: ({calls})")
    assert_like_numpy(function, (A, TALL, VECTOR), device="reference")


@pytest.mark.parametrize(
    ("call", "a"),
    [
        (linalg.inv, np.array([[1, 2], [2, 4]])),
        (linalg.inv, np.arange(16).reshape(4, 4)),
        (linalg.inv, np.ones((2, 30, 30))),
        (linalg.inv, np.ones((2, 3))),
        (linalg.det, np.ones(3)),
        (linalg.cholesky, np.diag(np.arange(200.0)[::-1])),
        (linalg.svdvals, np.full((3, 3), np.nan)),
        (linalg.eigvals, np.full((3, 3), np.inf)),
    ],
)
def test_errors_are_numpys(call, a):
    with pytest.raises(linalg.LinAlgError) as expected:
        call(a)
    with pytest.raises(tw.LinAlgError, match=rf"test_linalg.py:\d+: {expected.value}"):
        tw.jit(lambda a: call(a))(a)


def test_an_error_keeps_its_place_and_can_be_caught(device):
    def counted(a, log):
        log[0] += 1
        try:
            root = linalg.cholesky(a)
        except linalg.LinAlgError:
            root = a * 2
        log[1] += 1
        linalg.inv(root)
        log[2] += 1

    compiled, log = tw.jit(counted, device=device), np.zeros(3, int)
    compiled(np.eye(2), log), compiled(-np.eye(2), log)
    with pytest.raises(linalg.LinAlgError, match="Singular"):
        compiled(np.ones((2, 2)), log)
    assert (log.tolist(), compiled.compile_count) == ([3, 3, 2], 1)


def test_threads_do_not_change_a_bit():
    def everything(a, spd):
        return *linalg.qr(a), linalg.solve(a, spd), linalg.cholesky(spd), *linalg.eigh(spd), *linalg.svd(a)

    a = noise(300, 300)
    one, three = (tw.jit(everything, threads=count)(a, positive(a)) for count in (1, 3))
    assert [each.tobytes() for each in one] == [each.tobytes() for each in three]
    values, vectors, u, singular, vh = one[-5:]
    assert_close(((vectors * values) @ vectors.T, (u * singular) @ vh), (positive(a), a))


def test_the_gradient_of_a_singular_determinant_is_its_cofactors(device):
    gradient = tw.jit(tw.grad(lambda a: linalg.det(a)), device=device)(np.array([[1.0, 2.0], [3.0, 6.0]]))
    np.testing.assert_allclose(gradient, [[6, -3], [-2, 1]], rtol=1e-14)


def test_the_pseudoinverse_has_a_gradient_at_equal_singular_values():
    gradient = tw.grad(lambda a: np.sum(linalg.pinv(a) * A))(np.eye(4) * 2)
    np.testing.assert_allclose(gradient, -A / 4, rtol=1e-14)


def test_a_gpu_has_small_eliminations_and_refuses_the_rest():
    assert_like_numpy(lambda a: linalg.inv(a), noise(2, 20, 20, dtype=complex), device="cuda-sim")
    with pytest.raises(tw.UnsupportedError, match=r"test_linalg.py:\d+: LAPACK.syevd runs on the host"):
        tw.jit(lambda a: linalg.eigh(a), device="cuda-sim")(A)


def test_a_saved_program_finds_lapack_in_another_process_and_from_the_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TENSORWELD_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("TENSORWELD_CACHE_MB", "100")
    compiled = tw.jit(lambda a: linalg.cholesky(a), device="reference")
    compiled(np.eye(3))
    compiled.save(path := tmp_path / "root.twm")
    script = f"""if True:
        import sys, numpy as np, tensorweld as tw
        print(tw.load({str(path)!r})(a=np.eye(30) * 4)[0].trace(), "tensorweld.plan.planning" in sys.modules)"""
    runs = [subprocess.check_output([sys.executable, "-c", script], text=True).split() for _ in range(2)]
    assert runs == [["60.0", "True"], ["60.0", "False"]]

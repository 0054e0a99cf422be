"""`scipy.linalg` and `scipy.fft`, against themselves."""

import runpy

import numpy as np
import pytest
from frontends.numpy.test_linalg import noise, positive
from scipy import linalg

import tensorweld as tw

CALLS = """
    linalg.solve(a, b), linalg.solve(spd, b[:, 0], assume_a="pos"), linalg.inv(a)
    linalg.solve(a.real, b.real, transposed=True), linalg.inv(np.stack([a, spd]))
    linalg.solve_triangular(spd, b, "C", True), linalg.solve_triangular(a, b[:, 0], 1, unit_diagonal=True)
    linalg.cho_factor(spd)[0], linalg.cho_solve(linalg.cho_factor(spd, True), b), linalg.cholesky(spd)
    *linalg.lu_factor(b), linalg.lu_solve(linalg.lu_factor(a), b), linalg.lu_solve(linalg.lu_factor(a), b[:, 0], 2)
    linalg.expm(a), linalg.expm(np.stack([a * 0, -spd]))
    fft.fft(a, 7, workers=2), fft.irfft2(a), fft.hfftn(a, (3, 4)), fft.ihfft2(a.real)
    fft.fftshift(b), fft.fftfreq(len(a))
""".strip().splitlines()


@pytest.mark.parametrize("dtype", [np.float32, np.complex128])
@pytest.mark.parametrize("calls", CALLS, ids=lambda calls: calls.split("(")[0].strip())
def test_results_and_dtypes(calls, dtype, tmp_path):
    # Only a function with source has its calls of SciPy recognised.
    (path := tmp_path / "calls.py").write_text(
        f"from scipy import fft, linalg\nimport numpy as np\nf = lambda a, spd, b: ({calls})"
    )
    function, a = runpy.run_path(str(path))["f"], noise(5, 5, dtype=dtype)
    arguments = a, positive(a), noise(5, 2, dtype=dtype)
    for got, wanted in zip(tw.jit(function, device="reference")(*arguments), function(*arguments), strict=True):
        np.testing.assert_allclose(got, wanted, 0, 200 * np.finfo(dtype).eps * abs(wanted).max(), strict=True)


def test_compiled_single_precision_and_errors():
    def solved(a, b):
        return linalg.lu_solve(linalg.lu_factor(a), b), linalg.solve_triangular(a, b)

    compiled, a, b = tw.jit(solved), positive(noise(20, 20, dtype=np.float32)), noise(20, dtype=np.float32)
    np.testing.assert_allclose(compiled(a, b), solved(a, b), atol=1e-5, strict=True)
    with pytest.raises(ValueError, match="must not contain infs"):
        compiled(a, b * np.inf)
    with pytest.raises(linalg.LinAlgError, match="singular"):
        compiled(np.tril(a, -1), b)

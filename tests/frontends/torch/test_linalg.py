"""What PyTorch's operator samples leave out of linear algebra and special functions."""

import pytest
import torch
from torch import linalg, special


def strictly(function):
    return torch.compile(function, backend="tensorweld", options={"strict": True, "device": "reference"})


@pytest.mark.parametrize("is_row_major", [True, False])
def test_gradients_get_the_factors_that_they_expect(is_row_major):
    def loss(a):
        return (
            linalg.det(a) + linalg.solve(a, a.sin(), left=False).sum() + torch.fft.irfft(torch.fft.fft(a)).abs().sum()
        )

    a = torch.randn(4, 4, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    a = (a if is_row_major else a.T).requires_grad_()
    torch.testing.assert_close(*(torch.autograd.grad(each(a), a) for each in (strictly(loss), loss)))


@pytest.mark.parametrize(
    ("call", "fill"), [(linalg.inv, 1.0), (linalg.cholesky, torch.nan), (linalg.svdvals, torch.nan)]
)
def test_failures_are_pytorchs_error(call, fill):
    for function in (call, strictly(lambda a: call(a))):
        with pytest.raises(linalg.LinAlgError):
            function(torch.full((3, 3), fill))


def test_special_functions_in_double_precision():
    def values(x, n):
        return (
            special.zeta(n, x),
            torch.polygamma(3, x),
            special.legendre_polynomial_p(x, n),
            special.chebyshev_polynomial_w(x, n),
        )

    x, n = (
        torch.tensor([-7.3, -0.5, 0.01, 0.9, 3.0, 250.0]).double()[:, None],
        torch.tensor([-1, 0, 1, 2, 2.5, 9]).double(),
    )
    torch.testing.assert_close(strictly(values)(x, n), values(x, n), rtol=1e-12, atol=1e-14, equal_nan=True)

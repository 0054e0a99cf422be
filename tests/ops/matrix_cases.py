"""The cases of linear algebra and of the Fourier transform. Each gets a tall, a square and a narrow matrix."""

import numpy as np

from tensorweld.ir.dtypes import Category, float64
from tensorweld.library.matrices.solving import Factored, unpacked_lu
from tensorweld.ops import views
from tensorweld.ops.contractions import matmul
from tensorweld.ops.creation import full_like, number
from tensorweld.ops.elementwise import astype
from tensorweld.ops.linalg import elimination, orthogonal, spectral
from tensorweld.ops.linalg.matrices import adjoint, as_row, columns_of, identity_like, results_of, transposed

CLOSE = {"ulps": 200, "floor": 1}


def matrices(dtype):
    generator = np.random.default_rng(5)
    drawn = (generator.standard_normal((2, 2, *shape)) for shape in ((5, 3), (3, 3), (3, 2)))
    return [(real + 1j * imag if dtype.kind == "c" else real).astype(dtype) for real, imag in drawn]


def joined(*results):
    """Several results as one vector."""
    if isinstance(results[0], np.ndarray):
        return np.concatenate([each.ravel() for each in results])
    dtype = np.result_type(*(each.dtype for each in results))
    return views.concat(*(views.flatten(astype(each, dtype)) for each in results), axis=0)


def fitting(build):
    """Tells the graph which sizes are equal."""

    def with_fitting_sizes(op, tall, a, b):
        batch, size = tall.shape[0], tall.shape[2]
        return build(op, tall, views.conform(a, (batch, size, size)), views.conform(b, (batch, size, b.shape[2])))

    return with_fitting_sizes


def _unfactored(op, x):
    factors, _, order = results_of(op, x)
    return elimination.permuted_rows(matmul(*unpacked_lu(factors)), elimination.inverse_order(order))


def _solved(op, _, a, b):
    known = Factored.of(a)
    return joined(*(op(a, known.factors, known.order, b, transposes=each) for each in (False, True)))


def _rebuilt(op, tall, *_):
    reflectors, taus = results_of(orthogonal.householder, tall)
    return op(reflectors, taus, columns=tall.shape[1])


def _raw_qr(tall, *_):
    columns, taus = np.linalg.qr(tall, "raw")
    return joined(columns.mT, taus)


def _qrs(op, tall, *_):
    """What completes Q is arbitrary, but the space that it spans is not."""
    rest = columns_of(results_of(op, tall, complete=True)[0], tall.shape[2], tall.shape[1])
    thin = (each for x in (tall, transposed(tall)) for each in results_of(op, x, complete=False))
    return joined(*thin, matmul(rest, adjoint(rest)))


def _numpy_qrs(tall, *_):
    rest = np.linalg.qr(tall, "complete").Q[..., tall.shape[2] :]
    return joined(*np.linalg.qr(tall), *np.linalg.qr(tall.mT), rest @ rest.mT.conj())


def _transform(op, x, length, form, inverse=False, divisor="one"):
    return op(x, axis=1, length=length, form=form, inverse=inverse, divisor=divisor)


# Each is the op's name, how to build it, what NumPy says, and perhaps the dtypes that it is for.
GENERATED = [
    (
        "lu",
        lambda op, tall, *_: joined(_unfactored(op, tall), _unfactored(op, transposed(tall))),
        lambda tall, *_: joined(tall, tall.mT),
    ),
    (
        "pivot_order",
        lambda op, tall, *_: op(full_like(Factored.of(tall).pivots, 4), rows=tall.shape[1]),
        lambda *_: np.array([[4, 0, 1, 3, 2]] * 2),
    ),
    (
        "triangular_solve",
        lambda op, _, a, b: joined(op(a, b, lower=True, unit=False), op(a, b, lower=False, unit=True)),
        lambda _, a, b: joined(np.linalg.solve(np.tril(a), b), np.linalg.solve(np.triu(a, 1) + np.eye(3), b)),
    ),
    ("solve", _solved, lambda _, a, b: joined(np.linalg.solve(a, b), np.linalg.solve(a.mT, b))),
    ("determinant", lambda op, _, a, b: op(*Factored.of(a)), lambda _, a, b: np.linalg.det(a)),
    (
        "log_determinant",
        lambda op, _, a, b: joined(*results_of(op, *Factored.of(a))),
        lambda _, a, b: joined(*np.linalg.slogdet(a)),
    ),
    (
        "cholesky",
        lambda op, _, a, b: results_of(op, a + identity_like(a) * 8)[0],
        lambda _, a, b: np.linalg.cholesky(a + np.eye(3) * 8),
    ),
    ("householder", lambda op, tall, *_: joined(*results_of(op, tall)), _raw_qr),
    ("householder_product", _rebuilt, lambda tall, *_: np.linalg.qr(tall, "complete").Q),
    ("qr", _qrs, _numpy_qrs),
    (
        "fourier",
        lambda op, x, *_: _transform(op, x, x.shape[1], "complex", True, "root"),
        lambda x, *_: np.fft.ifft(x, axis=1, norm="ortho"),
        Category.COMPLEX,
    ),
    (
        "fourier",
        lambda op, x, *_: _transform(op, x, 2 * x.shape[1] - 2, "to_real", True, "size"),
        lambda x, *_: np.fft.irfft(x, axis=1),
        Category.COMPLEX,
    ),
    (
        "fourier",
        lambda op, x, *_: _transform(op, x, x.shape[1] // 2 + 1, "from_real"),
        lambda x, *_: np.fft.rfft(x, axis=1),
        Category.FLOAT,
    ),
]


def _squared_spectrum(op, x):
    """A complex pair of singular vectors may turn together, which this does not see."""
    values, u, vh, _ = results_of(op, x, vectors="thin")
    return matmul(u * as_row(astype(values * values, u.dtype)), vh)


def _numpy_squared_spectrum(x):
    u, values, vh = np.linalg.svd(x, False)
    return u * values[:, None] ** 2 @ vh


def _truncated_inverse(op, tall, *_):
    values, u, vh, _ = results_of(spectral.svd, tall, vectors="thin")
    return op(tall, values, u, vh, values > views.narrow(values, 1, values.shape[1] - 1, 1))


def _numpy_truncated_inverse(tall, *_):
    values = np.linalg.svdvals(tall)
    return np.linalg.pinv(tall, values[:, 1:].mean(1) / values[:, 0])


def _numpy_least_squares(tall, _, b):
    solutions, _, _, values = zip(*map(np.linalg.lstsq, tall.mT, b))
    return joined(np.stack(solutions), np.stack(values))


BY_LAPACK = [
    (
        "eigh",
        lambda op, _, a, b: joined(
            *results_of(op, a, lower=False, vectors=True)[:2], results_of(op, a, lower=True, vectors=False)[0]
        ),
        lambda _, a, b: joined(*np.linalg.eigh(a, "U"), np.linalg.eigvalsh(a)),
    ),
    (
        "eig",
        lambda op, _, a, b: joined(*results_of(op, a, vectors=True)[:2], results_of(op, a, vectors=False)[0]),
        lambda _, a, b: joined(*np.linalg.eig(a), np.linalg.eigvals(a)).astype(complex),
    ),
    (
        "svd",
        lambda op, x, *_: joined(
            _squared_spectrum(op, x), _squared_spectrum(op, transposed(x)), results_of(op, x, vectors="none")[0]
        ),
        lambda x, *_: joined(_numpy_squared_spectrum(x), _numpy_squared_spectrum(x.mT), np.linalg.svdvals(x)),
    ),
    ("pseudoinverse", _truncated_inverse, _numpy_truncated_inverse),
    (
        "least_squares",
        lambda op, tall, _, b: joined(*results_of(op, transposed(tall), b, number(1e-12, float64))[:2]),
        _numpy_least_squares,
    ),
]

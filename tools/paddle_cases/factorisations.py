"""Solvers and factorisations. The signs of eigenvectors and singular vectors are arbitrary, so they are dropped."""

import paddle
from paddle import linalg

from paddle_cases import floats, function

SQUARES, SIDES, TALL = (floats(*shape, dtype="float64") for shape in (("n", 4, 4), ("n", 4, 2), ("n", 5, 3)))


def positive(x):
    return paddle.matmul(x, x, transpose_y=True) + paddle.eye(4, dtype="float64")


def unsigned(results):
    return [each.abs() for each in results]


CASES = [
    function("linalg.inv", lambda x: [linalg.inv(x), linalg.matrix_power(x, -3)], floats(2, 5, 5, dtype="float64")),
    function("linalg.slogdet", lambda x: linalg.slogdet(x), floats(2, 5, 5)),
    function("linalg.solve", lambda x, y: [linalg.solve(x, y), linalg.solve(x, y[0, :, 0])], SQUARES, SIDES),
    function(
        "linalg.solve, vectors",
        lambda x, y: linalg.solve(x, y),
        floats(3, 3, 3, dtype="float64"),
        floats(3, 3, dtype="float64"),
    ),
    function(
        "linalg.triangular_solve",
        lambda x, y: [linalg.triangular_solve(x, y), linalg.triangular_solve(x, y, False, True, True)],
        SQUARES,
        SIDES,
    ),
    function("linalg.cholesky", lambda x: [linalg.cholesky(positive(x)), linalg.cholesky(positive(x), True)], SQUARES),
    function(
        "linalg.cholesky_solve",
        lambda x, y: [linalg.cholesky_solve(y, x, each) for each in (False, True)],
        SQUARES,
        SIDES,
    ),
    function("linalg.lu", lambda x: [*linalg.lu(x, get_infos=True), *linalg.lu_unpack(*linalg.lu(x))], TALL),
    function("linalg.qr", lambda x: [*linalg.qr(x), linalg.qr(x, "r"), *linalg.qr(x, "complete")], TALL),
    function("linalg.svd", lambda x: unsigned(linalg.svd(x)), TALL),
    function("linalg.svdvals", lambda x: linalg.svdvals(x), TALL, formats="pir"),
    function("linalg.pinv", lambda x: linalg.pinv(x), TALL),
    function("linalg.matrix_rank", lambda x: [linalg.matrix_rank(x), linalg.matrix_rank(x, 2.0)], TALL),
    function("linalg.eigh", lambda x: [*unsigned(linalg.eigh(x, "U")), linalg.eigvalsh(x)], SQUARES),
]

"""Solvers and factorisations. The signs of eigenvectors and singular vectors are arbitrary, so they are dropped."""

import paddle
from paddle import linalg, nn

from paddle_cases import floats, function, layer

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
    function(
        "linalg.matrix_rank, tolerances",
        lambda x, t: [
            linalg.matrix_rank(x, t),
            linalg.matrix_rank(x, atol=t),
            linalg.matrix_rank(x, atol=0.5, rtol=0.4),
        ],
        TALL,
        floats("n", low=1, high=3, dtype="float64"),
        formats="pir",
    ),
    function("compat.slogdet", lambda x: list(paddle.compat.slogdet(x)), SQUARES, formats="pir"),
    function(
        "linalg.lu_solve",
        lambda x, y: [linalg.lu_solve(y, *linalg.lu(x), each) for each in "NT"],
        floats(2, 4, 4, dtype="float64"),
        floats(2, 4, 2, dtype="float64"),
        formats="pir",
    ),
    function("linalg.eig", lambda x: [each.abs().sort() for each in (*linalg.eig(x), linalg.eigvals(x))], SQUARES),
    *(
        function(
            f"linalg.lstsq, {driver} of {rows} rows",
            lambda x, y, driver=driver: list(linalg.lstsq(x, y, driver=driver)),
            floats(2, rows, 3, dtype="float64"),
            floats(2, rows, 2, dtype="float64"),
            formats="pir",
        )
        for driver in ("gels", "gelsy", "gelsd")
        for rows in (5, 2)
    ),
    function(
        "linalg.householder_product",
        lambda x, t: linalg.householder_product(x, t),
        floats(5, 3),
        floats(3),
        formats="pir",
    ),
    function(
        "linalg.cond", lambda x: [linalg.cond(x), linalg.cond(x, 1)], floats(2, 4, 4, dtype="float64"), formats="pir"
    ),
    function("linalg.cholesky_inverse", lambda x: linalg.cholesky_inverse(x), floats(3, 3, low=1), formats="pir"),
    function(
        "linalg.det, large", lambda x: linalg.det(x), floats(70, 70, low=-0.3, high=0.3, dtype="float64"), formats="pir"
    ),
    *(
        layer(f"nn.SpectralNorm, axis {dim}", lambda dim=dim: nn.SpectralNorm([3, 4, 2], dim, 2), floats(3, 4, 2))
        for dim in (0, 1)
    ),
    function("linalg.eigh", lambda x: [*unsigned(linalg.eigh(x, "U")), linalg.eigvalsh(x)], SQUARES),
]

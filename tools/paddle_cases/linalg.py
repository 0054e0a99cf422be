"""Small linear algebra."""

import paddle
from paddle.nn import functional

from paddle_cases import complexes, floats, function, integers

MATRIX, RIGHT, ROW, CUBE = floats("n", "m"), floats("m", "k"), floats("m"), floats("n", "m", "k")


def chains(first, second, third, vector):
    return [paddle.linalg.multi_dot(each) for each in ([first, second, third], [first, vector], [vector, second])]


CASES = [
    function("dot", lambda x, y: [paddle.dot(x, y), paddle.dot(x[0], y[1])], MATRIX, MATRIX),
    function("dot, complex", lambda x, y: paddle.dot(x, y), complexes("m"), complexes("m")),
    function("mv", lambda x, y: paddle.mv(x, y), MATRIX, ROW),
    function("bmm", lambda x, y: paddle.bmm(x, y), CUBE, floats("n", "k", 2)),
    function(
        "addmm",
        lambda z, x, y: [paddle.addmm(z, x, y), paddle.addmm(z, x, y, 0.5, -2.0), paddle.addmm(z, x, y, 0.0)],
        floats(1, 4),
        floats(2, 3),
        floats(3, 4),
    ),
    function(
        "baddbmm",
        lambda z, x, y: paddle.baddbmm(z, x, y, 0.5, -2.0),
        floats(2, 3, 1),
        floats(2, 3, 4),
        floats(2, 4, 5),
        formats="pir",
    ),
    function("outer", lambda x, y: paddle.outer(x, y), ROW, floats("k")),
    function("inner", lambda x, y: paddle.inner(x, y), floats("n", 4), floats(3, 4)),
    function("kron", lambda x, y, z: [paddle.kron(x, y), paddle.kron(z, z)], MATRIX, floats("k"), integers("n", 2)),
    function("cross", lambda x, y: [paddle.cross(x, y), paddle.cross(x, y, -1)], *[floats("m", 3, 3)] * 2),
    function("trace", lambda x: [x.trace(), x.trace(1, 0, 2), x.trace(-1, -2, -1), x.cast("int32").trace()], CUBE),
    # Paddle 2 negates the offset when the axes descend.
    function("trace, descending axes", lambda x: x.trace(1, 2, 1), CUBE, formats="pir"),
    function("linalg.multi_dot", chains, MATRIX, RIGHT, floats("k", 2), ROW),
    function("linalg.det", lambda x: [paddle.linalg.det(x), paddle.linalg.det(x[0])], floats("n", 4, 4)),
    function("cdist", lambda x, y: [paddle.cdist(x, y), paddle.cdist(x, y, 1.0)], floats(2, 3, 4), floats(2, 5, 4)),
    function("nn.functional.cosine_similarity", lambda x, y: functional.cosine_similarity(x, y), CUBE, CUBE),
    function("nn.functional.pairwise_distance", lambda x, y: functional.pairwise_distance(x, y), MATRIX, MATRIX),
]

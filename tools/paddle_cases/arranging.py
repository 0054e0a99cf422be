"""Cutting, repeating and shifting, triangles and diagonals, and evenly spaced numbers."""

import paddle

from paddle_cases import floats, function, given, integers, raw_op

MATRIX, ROW, CUBE = floats("n", "m"), floats("m"), floats("n", "k", "m")
TALL, SCALAR = integers("h", "k"), floats()


def size(x, axis):
    return paddle.shape(x)[axis]


def filled_diagonals(x, cube):
    fill = paddle._C_ops.fill_diagonal
    return [fill(x, 20.0, 0, False), fill(x, 20.0, 1, True), fill(x, 20.0, -1, False), fill(cube, 1.5, 0, True)]


CASES = [
    function("split", lambda x: [*paddle.split(x, [1, -1, 2], -1), *paddle.split(x, [size(x, 0) - 1, 1])], MATRIX),
    function("split, evenly", lambda x: [*paddle.split(x, 3, 1), *paddle.chunk(x > 0, 3, -2)], CUBE),
    function(
        "split, by tensors", lambda x, a: paddle.split(x, [a[0], a[1]], 1), MATRIX, given([2, -1], [-1, 3], "int32")
    ),
    function("unbind", lambda x: [*paddle.unbind(x, -1), *paddle.unbind(x[0])], floats("n", 2)),
    function("unstack", lambda x: [*paddle.unstack(x, 1), *paddle.unstack(x, -3, 2)], floats(2, 3, "n")),
    function(
        "tensor_split",
        lambda x: [*paddle.tensor_split(x, 3, 1), *paddle.tensor_split(x, [1, 3], 1)],
        floats("n", 5),
        formats="pir",
    ),
    function(
        "hstack",
        lambda x: [paddle.hstack([x, x]), paddle.vstack([x, x[0]]), paddle.dstack([x, x])],
        MATRIX,
        formats="pir",
    ),
    function("crop", lambda x: [paddle.crop(x, [1, -1], [1, 2]), paddle.crop(x, [2, 2])], floats(3, 5)),
    function("crop, by tensors", paddle.crop, MATRIX, given([1, 3], [2, 2], "int32"), given([1, 2], [0, 1], "int32")),
    function(
        "expand",
        lambda x, y, s: [x.expand([2, -1, 3]), x.expand([size(x, 0), size(y, 0)]), s.expand([2]), s.expand([])],
        integers("n", 1),
        ROW,
        SCALAR,
    ),
    function("expand, by a tensor", paddle.expand, floats("n", 1), given([2, -1, 3], [1, 3, -1], "int32")),
    function("expand_as", lambda x, y: paddle.expand_as(x, y), floats("k", 1), CUBE),
    function("broadcast_to", lambda x, y: paddle.broadcast_to(x, paddle.shape(y)), ROW, CUBE),
    function("broadcast_tensors", lambda x, y: paddle.broadcast_tensors([x, y]), floats("n", 1), ROW),
    function("meshgrid", lambda x, y, s: [*paddle.meshgrid(x, y), *paddle.meshgrid(x, s, y)], floats("n"), ROW, SCALAR),
    function(
        "tile", lambda x, s: [x.tile([2]), x.tile([2, 1, 3]), x.tile([size(x, 1), 1]), s.tile([3])], MATRIX, SCALAR
    ),
    function("tile, by a tensor", paddle.tile, floats("n", 2), given([2, 1], [1, 3], "int32")),
    function("tile, old", lambda x: raw_op("expand", {"X": x}, expand_times=[2, 3]), MATRIX, formats="legacy"),
    function(
        "repeat_interleave", lambda x: [paddle.repeat_interleave(x, 2, -2), paddle.repeat_interleave(x, 3)], MATRIX
    ),
    function(
        "repeat_interleave, by a tensor",
        lambda x, counts: paddle.repeat_interleave(x, counts, 1),
        MATRIX,
        given([2, 0, 1, 3, 0], [0, 1, 1, 2], "int32"),
    ),
    function("flip", lambda x: [paddle.flip(x, [0, -1]), paddle.flip(x > 0, 1), paddle.flip(x, [1, -2])], CUBE),
    function("flip, old", lambda x: raw_op("reverse", {"X": x}, axis=[-1, 0]), CUBE, formats="legacy"),
    function("rot90", lambda x: [paddle.rot90(x), paddle.rot90(x, 2), paddle.rot90(x, -1, [2, 0])], CUBE),
    function("moveaxis", lambda x: paddle.moveaxis(x, [0, 1], [-1, 0]), CUBE),
    function(
        "roll", lambda x: [paddle.roll(x, 3), paddle.roll(x, [-1, 7], [0, -1]), paddle.roll(x, [1, 2], [1, 1])], MATRIX
    ),
    function("roll, by a tensor", lambda x, shifts: paddle.roll(x, shifts, [0, 1]), MATRIX, given([1, -7], [-1, 2])),
    function("diff", lambda x: [paddle.diff(x), paddle.diff(x, axis=0, prepend=x)], floats(3, 4)),
    function("tril", lambda x: [paddle.tril(x), paddle.tril(x, -1), paddle.tril(x > 0, 2)], CUBE),
    function("triu", lambda x: [paddle.triu(x), paddle.triu(x, -2), paddle.triu(x, 1)], TALL),
    function(
        "tril_indices",
        lambda x: [x + paddle.tril_indices(3, 4, -1), paddle.tril_indices(2, 2, 0, "int32")],
        integers(1),
    ),
    function("triu_indices", lambda x: [x + paddle.triu_indices(3, 4, 1), paddle.triu_indices(4, 2, -1)], integers(1)),
    function("eye", lambda x: [x + paddle.eye(3), paddle.eye(2, 3, "int32")], floats(1)),
    function(
        "eye, by tensors",
        lambda x: [paddle.eye(paddle.shape(x)[:1], paddle.shape(x)[1:]), paddle.eye(paddle.shape(x)[:1])],
        MATRIX,
    ),
    function(
        "diag", lambda x, y: [paddle.diag(x), paddle.diag(x, -2, 7), paddle.diag(y), paddle.diag(y, 1)], ROW, TALL
    ),
    function("diagflat", lambda x: paddle.diagflat(x, 1), floats("n", 2)),
    function(
        "diag_embed",
        lambda x: [paddle.diag_embed(x), paddle.diag_embed(x, -1, 2, 0), paddle.diag_embed(x, 2, 0, 1)],
        MATRIX,
    ),
    function(
        "diagonal", lambda x: [paddle.diagonal(x), paddle.diagonal(x, -1, -1, 0), paddle.diagonal(x, 2, 1, 2)], CUBE
    ),
    function("Tensor.fill_diagonal_", filled_diagonals, TALL, floats("n", "n", "n"), formats="pir"),
    function(
        "diagonal_scatter",
        lambda x, y: [paddle.diagonal_scatter(x, y, -1, 2, 0), paddle.diagonal_scatter(x[0], y[:, 0], 1)],
        floats(3, 2, 4),
        floats(2, 3),
    ),
    function(
        "linspace",
        lambda x: [
            paddle.linspace(x, 3, 5),
            paddle.linspace(0.9, 10.5, 7, "int32"),
            paddle.linspace(2, 5, 1, "float64"),
        ],
        floats(1),
    ),
    function("linspace, by a tensor", lambda count: paddle.linspace(-1, 1, count), given([4], [1], "int32")),
    function("logspace", lambda x: [paddle.logspace(x, 3, 4, 2.0), paddle.logspace(0, 3, 4, dtype="int32")], floats(1)),
]

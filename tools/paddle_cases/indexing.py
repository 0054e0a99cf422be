"""Reading and writing by index."""

import numpy as np
import paddle

from paddle_cases import flags, floats, function, given, integers

MATRIX, ROW, CUBE = floats("n", "m"), floats("m"), floats("n", "k", "m")
FIXED, WHOLE = floats(3, 4), integers("n", "m", low=-9)
PICKS, EITHER_END = given([1, 0, 1], [2, 2, 0, 1]), given([-1, 0, 1], [2, -3, 0, -1])
COLUMNS = integers("n", 6, high=4)
REDUCTIONS = ["assign", "add", "mul", "mean", "amax", "amin"]


def assigned(x, index, value):
    x = x.clone()
    x[index] = value
    return x


def assigned_numbers(x):
    at = np.s_
    return [
        assigned(x, at[0], 1.5),
        assigned(x, at[-1, 1:], -np.inf),
        assigned(x, at[..., ::2], 2),
        assigned(x, at[:, ::-2, -2:0:-1], 3),
        assigned(x, at[:, 9:], 4),
        assigned(x, at[:, :2, 1], np.array([5, 6], "float32")),
        assigned(x > 0, at[1:, 0], True),
        assigned(x.cast("int64"), at[1], 2**40 + 1),
    ]


def assigned_tensors(x, row):
    at = np.s_
    return [
        assigned(x, at[1], row),
        assigned(x, at[:, 0], x[:, 1]),
        assigned(x, at[0, 0, ::-1], row.reshape([1, 1, -1])),
        assigned(x, at[:, None, -1], x[:, :1]),
        assigned(x, at[..., None], x.unsqueeze(-1) * 2),
        assigned(x, at[:], row),
    ]


def assigned_between(x, i):
    return [assigned(x, i[0], 1), assigned(x, np.s_[:, i[0] : i[1]], 2)]


def assigned_at(x, i):
    return [
        assigned(x, i, 1.0),
        assigned(x, np.s_[:, i], x[0, 0]),
        assigned(x, np.s_[i, 1:, i], 2.0),
        assigned(x, [0, -1], 3.0),
    ]


def assigned_where(x, mask):
    return [assigned(x, x > 0, 0.0), assigned(x, mask, x[0, 0]), assigned(x, x < 0, -x[x < 0])]


def put_with_each(x, index, values, include_self):
    return [paddle.put_along_axis(x, index, values, 1, each, include_self) for each in REDUCTIONS]


CASES = [
    function(
        "gather",
        lambda x, i: [
            paddle.gather(x, i),
            paddle.gather(x, i, 2),
            paddle.gather(x, i[0], 1),
            paddle.gather(x, i.unsqueeze(1)),
        ],
        CUBE,
        PICKS,
    ),
    function(
        "gather, from the end",
        lambda x, i: [paddle.gather(x, i), paddle.gather(x, i, -1)],
        MATRIX,
        EITHER_END,
        formats="pir",
    ),
    function(
        "gather_nd",
        lambda x, i: [paddle.gather_nd(x, i[..., :k]) for k in (1, 2, 3)],
        CUBE,
        integers("t", 2, 3, high=2),
    ),
    function(
        "gather_nd, from the end",
        paddle.gather_nd,
        CUBE,
        integers("t", 2, low=-2, high=2, dtype="int32"),
        formats="pir",
    ),
    function("index_select", lambda x, i: [paddle.index_select(x, i), paddle.index_select(x, i, -1)], WHOLE, PICKS),
    function("index_select, from the end", paddle.index_select, MATRIX, EITHER_END, formats="pir"),
    function("index_sample", paddle.index_sample, MATRIX, COLUMNS),
    function(
        "masked_select",
        lambda x, mask: [x.masked_select(x > 0), x.masked_select(mask), x.masked_select(x > 9)],
        MATRIX,
        flags("m"),
    ),
    function(
        "take",
        lambda x, i: [paddle.take(x, i), paddle.take(x, i * 9, "wrap"), paddle.take(x, i * 9, "clip")],
        FIXED,
        EITHER_END,
    ),
    function(
        "take_along_axis",
        lambda x, i: [x.take_along_axis(i, -1), x.take_along_axis(i[:2, :3], 0, False)],
        FIXED,
        integers(3, 5, high=3),
    ),
    function(
        "take_along_axis, from the end",
        lambda x, i: x.take_along_axis(i, 1),
        MATRIX,
        integers("n", 3, low=-4, high=4),
        formats="pir",
    ),
    function(
        "multiplex",
        lambda x, y, i: paddle.multiplex([x, y, -x], i),
        MATRIX,
        MATRIX,
        integers("n", 1, high=3, dtype="int32"),
    ),
    function(
        "shard_index",
        lambda x: [paddle.shard_index(x, 10, 3, 1), paddle.shard_index(x, 10, 3, 2, -5)],
        integers("h", 1),
    ),
    function("is_empty", lambda x: [paddle.is_empty(x), paddle.is_empty(x[2:])], MATRIX),
    function("Tensor.__getitem__", lambda x: [x[-1], x[..., None, 1], x[None, ::-1, 1:, -1:0:-2], x[0, 1, 2]], CUBE),
    function(
        "Tensor.__getitem__, tensors",
        lambda x, i: [x[i], x[:, i], x[i, :, i], x[:, :, i], x[:, i[0]], x[1:, i], x[[0, 1], [1, 2]]],
        CUBE,
        PICKS,
    ),
    function(
        "Tensor.__getitem__, mask",
        lambda x, mask: [x[x > 0], x[mask], x[:, x[0, :, 0] > 0], x[True]],
        CUBE,
        flags("n", "k"),
    ),
    function(
        "Tensor.__getitem__, backwards to an end from data",
        lambda x, i: x[:, 3 : i[0] : -1],
        MATRIX,
        given([-1], [0]),
        formats="legacy",
    ),
    function("Tensor.__setitem__", assigned_numbers, CUBE),
    function("Tensor.__setitem__, a tensor", assigned_tensors, CUBE, ROW),
    function(
        "Tensor.__setitem__, bounds from data",
        assigned_between,
        MATRIX,
        given([1, 3], [-2, 9]),
    ),
    function(
        "Tensor.__setitem__, tensors",
        assigned_at,
        CUBE,
        PICKS,
    ),
    function(
        "Tensor.__setitem__, mask",
        assigned_where,
        CUBE,
        flags("n", "k"),
    ),
    function(
        "index_put",
        lambda x, i, v: [x.index_put((i, i), v), x.index_put((i, i), v, True), x.index_put((x > 0,), v[:1], True)],
        MATRIX,
        EITHER_END,
        given([1, 2, 3], [4, 5, 6, 7], "float32"),
    ),
    function("index_add", lambda x, i: [x.index_add(i, 0, x[i]), x.index_add(i, -1, x[:, i])], WHOLE, PICKS),
    function("index_fill", lambda x, i: [x.index_fill(i, 0, 1.5), x.index_fill(i, 1, -1)], MATRIX, PICKS),
    function(
        "masked_fill", lambda x, mask: [x.masked_fill(mask, -np.inf), x.masked_fill(x > 0, x[0, 0])], MATRIX, flags("m")
    ),
    function(
        "masked_scatter", lambda x, mask, v: x.masked_scatter(mask, v), FIXED, flags(3, 4), floats(12), formats="pir"
    ),
    function("select_scatter", lambda x, v: paddle.select_scatter(x, v, 1, 2), FIXED, floats(3)),
    function(
        "slice_scatter", lambda x, v: paddle.slice_scatter(x, v, [1], [0], [4], [2]), FIXED, floats(3, 2), formats="pir"
    ),
    function(
        "scatter",
        lambda x, i, v: [paddle.scatter(x, i, v), paddle.scatter(x, i, v, False), paddle.scatter(x, i[0], v[0])],
        floats("t", 2),
        given([1, 3, 1], [0, 5, 2, 2, 5, 2]),
        floats("k", 2),
    ),
    function("scatter, from the end", paddle.scatter, MATRIX, given([-1], [-3, 1]), floats("n", "m"), formats="pir"),
    function("scatter_nd_add", paddle.scatter_nd_add, CUBE, integers("t", 2, high=2), floats("t", "m")),
    function(
        "scatter_nd_add, from the end",
        paddle.scatter_nd_add,
        MATRIX,
        integers("t", 2, low=-2, high=2),
        floats("t"),
        formats="pir",
    ),
    function("scatter_nd", lambda i, v: paddle.scatter_nd(i, v, [3, 2]), integers("t", 1, high=3), floats("t", 2)),
    function("put_along_axis", lambda *xs: put_with_each(*xs, True), FIXED, integers(3, 4, high=3), FIXED),
    function(
        "put_along_axis, without self", lambda *xs: put_with_each(*xs, False), FIXED, integers(3, 4, high=3), FIXED
    ),
    function(
        "put_along_axis, integers",
        lambda *xs: put_with_each(*xs, True),
        WHOLE,
        integers("n", "m", low=-4, high=4),
        WHOLE,
        formats="pir",
    ),
    function(
        "put_along_axis, a part",
        lambda x, i, v: [x.put_along_axis(i, v, 0, broadcast=False), x.put_along_axis(i[:1, :1], 7.0, -1)],
        FIXED,
        integers(2, 3, high=3),
        FIXED,
        formats="pir",
    ),
    function(
        "geometric.segment_sum",
        lambda x, ids: [getattr(paddle.geometric, f"segment_{each}")(x, ids) for each in ("sum", "mean", "max", "min")],
        floats("t", 2),
        given([0, 0, 2, 2], [1, 1, 1, 2, 4, 4, 5]),
    ),
    function(
        "geometric.send_u_recv",
        lambda x, src, dst: [
            *(paddle.geometric.send_u_recv(x, src, dst, each) for each in ("sum", "mean", "max")),
            paddle.geometric.send_u_recv(x, src, dst, "min", out_size=3),
            paddle.geometric.send_u_recv((x * 9).cast("int64"), src, dst, "mean"),
        ],
        floats("m", 2),
        integers("t", high=4),
        integers("t", high=3),
    ),
    function(
        "geometric.send_ue_recv",
        lambda x, y, src, dst: [
            paddle.geometric.send_ue_recv(x, y, src, dst, *ops)
            for ops in (("add", "sum"), ("mul", "max"), ("sub", "mean"))
        ],
        floats("m", 2, 3),
        floats("t", 3),
        integers("t", high=4),
        integers("t", high=3),
    ),
    function(
        "geometric.send_uv",
        lambda x, y, src, dst: [paddle.geometric.send_uv(x, y, src, dst, each) for each in ("add", "mul")],
        floats("m", 2),
        floats("m", 1),
        integers("t", high=4),
        integers("t", high=4),
    ),
]

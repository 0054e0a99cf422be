"""Reductions, norms and running totals."""

import numpy as np
import paddle

from paddle_cases import complexes, flags, floats, function, given, integers, raw_op

CUBE, WHOLE, FLAGS = floats("n", 3, "m"), integers("n", 3, "m", low=-3, high=4, dtype="int32"), flags("n", 3, "m")
WITH_NAN = given([[1, np.nan, 3, np.nan], [2, 5, 5, -np.inf]], [[np.nan, 0, 1], [4, 4, 2], [1, 2, 3]], "float32")
ORDERS = (2, 1, 0, 3, 0.5, np.inf, -np.inf)


def reduction(name, x=CUBE, note="", **options):
    def body(x):
        reduce = getattr(paddle, name)
        return [reduce(x), reduce(x, axis=-1), reduce(x, axis=[0, 2], keepdim=True), reduce(x, keepdim=True)]

    return function(name + note, body, x, **options)


def position(name):
    def body(x):
        find = getattr(paddle, name)
        return [find(x), find(x, -1), find(x, 0, keepdim=True, dtype="int32"), find(x, keepdim=True)]

    return function(name, body, WHOLE)


def several(title, names, x, *arguments, **options):
    return function(title, lambda x: [getattr(paddle, name)(x, *arguments) for name in names.split()], x, **options)


def running_extreme(name):
    def body(x, y):
        extreme = getattr(paddle, name)
        return [*extreme(x, 1), *extreme(x, -1, "int32"), *extreme(x), *extreme(y, 1)]

    return function(name, body, WHOLE, WITH_NAN)


def other_directions(x):
    settings = ((True, False), (False, True), (True, True))
    sums = [paddle._C_ops.cumsum(x, 1, False, *each) for each in settings]
    return sums + [paddle._C_ops.cumprod(x, -1, *each) for each in settings]


def older_ops(x):
    return [
        *raw_op("mean", {"X": x}),
        raw_op("norm", {"X": x}, "Out Norm", axis=1, epsilon=0.5)[0],
        *raw_op("reduce_sum", {"X": x}, dim=[1], reduce_all=True),
        *raw_op("cumsum", {"X": x}, axis=1, exclusive=True, reverse=True),
    ]


CASES = [
    *map(reduction, "sum mean prod max min amax amin logsumexp var std count_nonzero".split()),
    *(reduction(name, FLAGS) for name in ("all", "any")),
    *map(position, ["argmax", "argmin"]),
    *map(running_extreme, ["cummax", "cummin"]),
    several("sum, integers", "sum prod max min", WHOLE, 1),
    several("mean, integers", "mean all any", WHOLE, 1, formats="pir"),
    several("sum, complex", "sum mean cumsum", complexes("n", "m"), 1, formats="pir"),
    several("sum, 0-D", "sum mean max prod logsumexp argmax cumsum logcumsumexp", floats(), -1),
    several("sum, empty", "sum prod", given(np.zeros((2, 0)), np.ones((2, 3)), "float32"), 1, formats="pir"),
    several("max, NaN", "max min", WITH_NAN, 1, formats="pir"),
    several("nansum", "nansum nanmean", WITH_NAN, 1),
    function("sum, dtype", lambda x, y: [x.sum(1, "float64"), y.sum(1), y.sum(dtype="float32")], CUBE, FLAGS),
    function(
        "sum, bytes",
        lambda x: [x.sum(1), x.cast("int16").sum(1)],
        integers("n", 9, high=255, dtype="uint8"),
        formats="pir",
    ),
    function("sum, axis from a tensor", lambda x, axis: x.sum(axis), CUBE, given([1], [-1]), programs=2),
    function("var, biased", lambda x: [x.var(1, unbiased=False), x.std(-1, unbiased=False)], CUBE),
    function("var, correction", lambda x: [paddle.var(x, 1, correction=2)], CUBE, formats="pir"),
    function("linalg.norm", lambda x: [paddle.linalg.norm(x, p, 1) for p in ORDERS], CUBE),
    function(
        "linalg.norm, whole",
        lambda x: [x.norm(), x.norm(3), x.norm(keepdim=True), x.norm(1, -1, keepdim=True)],
        floats("n", "m", dtype="float64"),
    ),
    function("linalg.norm, of matrices", lambda x: [x.norm("fro", [0, 2]), x.norm("fro", [1, 2], True)], CUBE),
    function("dist", lambda x, y: [paddle.dist(x, y, p) for p in ORDERS], CUBE, floats("m")),
    function("renorm", lambda x: [paddle.renorm(x, 2.0, 1, 3.5), paddle.renorm(x, 1.0, -1, 7.0)], CUBE),
    function("cumsum", lambda x, y: [x.cumsum(), x.cumsum(0), x.cumsum(-1, "float64"), y.cumsum(1)], CUBE, WHOLE),
    function("cumprod", lambda x, y: [x.cumprod(0), x.cumprod(-1), y.cumprod(1)], CUBE, WHOLE),
    function("logcumsumexp", lambda x: [x.logcumsumexp(), x.logcumsumexp(0), (x * 200).logcumsumexp(-1)], CUBE),
    function("cumsum, exclusive and reversed", other_directions, CUBE, formats="pir"),
    function("mean, older ops", older_ops, CUBE, formats="legacy"),
]

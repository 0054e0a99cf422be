"""Sorting, searching, counting and decoding."""

import numpy as np
import paddle

from paddle_cases import flags, floats, function, given, integers, raw_op

MATRIX, CUBE, SCALAR = floats("n", "m"), floats("n", "k", "m"), floats()
TIES = integers("n", "h", high=4)
NAN, INF = np.nan, np.inf
WITH_NAN = given([[1, NAN, -INF, 3, 0], [2, 5, 4, INF, 1]], [[NAN, 2, 1, 7], [4, 3, 0, 1], [5, 6, NAN, -1]], "float32")
MANY_NAN = given([[NAN, 2, NAN, 1], [NAN] * 4], [[3, NAN, 1, NAN, 2], [NAN] * 5, [5, 3, 1, 2, 4]], "float32")
SORTED = given([1, 3, 3, 5], [0, 2, 2, 2, 4, 7], "float32")
LENGTHS = given([3, 1], [2, 7, 4])


def unique(x, **options):
    return paddle.unique(x, return_index=True, return_inverse=True, return_counts=True, **options)


def consecutive(x, **options):
    return paddle.unique_consecutive(x, return_inverse=True, return_counts=True, **options)


CASES = [
    function("sort", lambda x, s: [paddle.sort(x), paddle.sort(x, 0, True), paddle.sort(s)], CUBE, SCALAR),
    function("argsort", lambda x: [paddle.argsort(x, 0), paddle.argsort(x, -2, True)], CUBE),
    function(
        "argsort, NaN", lambda x: [paddle.argsort(x), paddle.argsort(x, descending=True), paddle.sort(x)], WITH_NAN
    ),
    function(
        "argsort, stable",
        lambda x: [paddle.argsort(x, stable=True), paddle.argsort(x, descending=True, stable=True)],
        integers("n", 40, high=4),
        formats="pir",
    ),
    function("topk", lambda x, s: [*paddle.topk(x, 2), *paddle.topk(x, 1, 0), *paddle.topk(s, 1)], CUBE, SCALAR),
    function("topk, smallest", lambda x: [*paddle.topk(x, 2, -2, False), *paddle.topk(x, 1, largest=False)], CUBE),
    function(
        "topk, NaN", lambda x: [*paddle.topk(x, 3), *paddle.topk(x, 1), *paddle.topk(x, 4, largest=False)], WITH_NAN
    ),
    function("topk, old", lambda x: raw_op("top_k", {"X": x}, "Out Indices:int64", k=2), CUBE, formats="legacy"),
    function("topk, ties", lambda x: paddle.topk(x, 3)[0], TIES),
    function("topk, k from data", paddle.topk, MATRIX, given([2], [4], "int32")),
    function(
        "kthvalue",
        lambda x, s: [*paddle.kthvalue(x, 2), *paddle.kthvalue(x, 3, 1, True), *paddle.kthvalue(s, 1)],
        CUBE,
        SCALAR,
    ),
    function("kthvalue, NaN", lambda x: paddle.kthvalue(x, 4), WITH_NAN),
    function("mode", lambda x: [*paddle.mode(x), *paddle.mode(x, 0, True)], TIES),
    function("median", lambda x: [paddle.median(x), paddle.median(x, 0), paddle.median(x, -1, True)], floats(3, 4)),
    function(
        "median, NaN",
        lambda x: [paddle.median(x, 1), *paddle.median(x, 1, mode="min"), paddle.median(x, keepdim=True)],
        WITH_NAN,
        formats="pir",
    ),
    function(
        "median, lower",
        lambda x: [*paddle.median(x, 1, mode="min"), paddle.median(x.cast("int64"), 0)],
        CUBE,
        formats="pir",
    ),
    function(
        "nanmedian",
        lambda x: [paddle.nanmedian(x), paddle.nanmedian(x, 1), paddle.nanmedian(x, [1, 0], True)],
        MANY_NAN,
        formats="pir",
    ),
    function("nanmedian, lower", lambda x: paddle.nanmedian(x, -1, mode="min"), MANY_NAN, formats="pir"),
    function(
        "nanmedian, integers", lambda x: paddle.nanmedian(x, [0, 2]), integers("n", 3, "m", low=-9), formats="pir"
    ),
    function("quantile", lambda x: [paddle.quantile(x, 0.3, 1), paddle.quantile(x, [0.5, 1.0])], floats(3, 4)),
    function(
        "nonzero",
        lambda x, y: [paddle.nonzero(x), paddle.nonzero(y), *paddle.nonzero(x, as_tuple=True)],
        TIES,
        flags("m"),
    ),
    function("count_nonzero", lambda x: [paddle.count_nonzero(x), paddle.count_nonzero(x, 1, True)], TIES),
    function("unique", lambda x: [*unique(x), paddle.unique(x.cast("float32")), *unique(x[0], dtype="int32")], TIES),
    function("unique, along an axis", lambda x: unique(x, axis=0), integers("h", 3, high=2)),
    function("unique, along the last axis", lambda x: unique(x, axis=1), integers(2, "h", high=2)),
    function(
        "unique, old",
        lambda x: raw_op("unique", {"X": x}, "Out:int64 Index:int32", dtype=2),
        integers("h", high=5),
        formats="legacy",
    ),
    function("unique, NaN", lambda x: paddle.unique(x), MANY_NAN, formats="pir"),
    function(
        "unique_consecutive",
        lambda x: [*consecutive(x), *consecutive(x, axis=1, dtype="int32")],
        integers("n", "h", high=2),
    ),
    function(
        "searchsorted",
        lambda x, v: [paddle.searchsorted(x, v), paddle.searchsorted(x, v, out_int32=True, right=True)],
        SORTED,
        integers("n", "m", low=-1, high=8),
    ),
    function("searchsorted, by row", lambda x, v: paddle.searchsorted(paddle.sort(x), v), CUBE, floats("n", "k", 2)),
    function("searchsorted, not finite", paddle.searchsorted, SORTED, WITH_NAN),
    function("bucketize", lambda x, edges: paddle.bucketize(x * 4, edges, right=True), MATRIX, SORTED),
    function(
        "isin",
        lambda x, y: [paddle.isin(x, y), paddle.isin(x, y, invert=True)],
        integers(3, 4),
        integers(3),
        formats="pir",
    ),
    function(
        "bincount",
        lambda x, w: [paddle.bincount(x), paddle.bincount(x, w, 12), paddle.bincount(x, w.cast("float64"), 2)],
        integers("h"),
        floats("h"),
    ),
    function("bincount, integer weights", lambda x, w: paddle.bincount(x, w), integers("h"), integers("h")),
    function(
        "histogram",
        lambda x, y: [
            paddle.histogram(x, 5),
            paddle.histogram(x, 4, -1, 1),
            paddle.histogram(y, 2, 1, 3),
            paddle.histogram(y * 0, 3),
        ],
        CUBE,
        TIES,
    ),
    function(
        "histogram, weighted",
        lambda x, w: [paddle.histogram(x, 3, -0.5, 1.5, w), paddle.histogram(x, 4, density=True)],
        MATRIX,
        MATRIX,
        formats="pir",
    ),
    function(
        "nn.functional.gather_tree",
        paddle.nn.functional.gather_tree,
        integers("t", "n", 3),
        integers("t", "n", 3, high=3),
    ),
    function(
        "text.viterbi_decode",
        lambda *xs: [*paddle.text.viterbi_decode(*xs), *paddle.text.viterbi_decode(*xs, False)],
        floats("n", "t", 5),
        floats(5, 5),
        LENGTHS,
    ),
]

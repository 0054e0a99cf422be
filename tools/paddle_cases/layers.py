"""Normalisation, embeddings, dropout and random numbers."""

import paddle
from paddle import nn
from paddle.nn import functional

from paddle_cases import floats, function, given, integers, layer, raw_op

TOKENS, MATRIX, IDS = floats("n", "t", 6), floats("n", "m"), integers("n", "t", high=5)
SHARES = floats("n", "m", low=0.1, high=0.9)
RANDOM = {"is_random": True}


def dropouts(x):
    """Saving a model puts them in evaluation mode."""
    return [functional.dropout(x, 0.75), functional.dropout(x, 0.5, mode="downscale_in_infer")]


def within_bounds(x):
    """What holds for any draw."""
    shape = paddle.shape(x)
    uniform, whole = paddle.uniform(shape, min=3.0, max=4.0), paddle.randint(-7, -5, shape)
    return [uniform.floor(), (whole + 7) * (whole + 6), (paddle.normal(50.0, 0.01, shape)).round()]


def certain_draws(weights):
    """Only one class has a weight, and then two, which are both drawn."""
    pair = weights + paddle.flip(weights, [1])
    return [paddle.multinomial(weights), paddle.multinomial(weights, 3, True), paddle.multinomial(pair, 2).prod(1)]


def gumbel_draws(x):
    soft, hard = functional.gumbel_softmax(x, 1e6), functional.gumbel_softmax(x * 1e7, hard=True, axis=0)
    return [soft, hard]


def older_ops(ids, table):
    return [
        *raw_op("lookup_table", {"Ids": ids, "W": table}, padding_idx=2),
        raw_op("dropout", {"X": table}, "Out Mask:uint8", dropout_prob=0.25, is_test=True)[0],
    ]


CASES = [
    layer("nn.LayerNorm", lambda: nn.LayerNorm(6), TOKENS),
    layer("nn.LayerNorm, two axes", lambda: nn.LayerNorm([3, 4], 1e-3), floats("n", 3, 4, low=0, high=0.1)),
    layer("nn.LayerNorm, no weights", lambda: nn.LayerNorm(6, weight_attr=False, bias_attr=False), TOKENS),
    function(
        "nn.functional.normalize", lambda x: [functional.normalize(x), functional.normalize(x, 1, -1, 6.0)], TOKENS
    ),
    layer("nn.Embedding", lambda: nn.Embedding(5, 3), IDS),
    layer("nn.Embedding, padding", lambda: nn.Embedding(5, 3, padding_idx=-2, sparse=True), IDS),
    function(
        "nn.functional.embedding",
        lambda ids, table: functional.embedding(ids, table, padding_idx=0),
        integers("n", "t", high=3, dtype="int32"),
        floats(4, "m", dtype="float64"),
    ),
    function("nn.functional.one_hot", lambda x: functional.one_hot(x, 6), IDS),
    function(
        "nn.functional.one_hot, classes from a tensor",
        lambda x, n: functional.one_hot(x, n),
        IDS,
        given([5], [7], "int32"),
    ),
    function(
        "nn.functional.label_smooth",
        lambda x, prior: [functional.label_smooth(x), functional.label_smooth(x, prior, 0.3)],
        SHARES,
        floats(1, "m"),
    ),
    function(
        "nn.functional.sequence_mask",
        lambda x: [functional.sequence_mask(x, *each) for each in ((), (3, "float32"), (paddle.shape(x)[1], "bool"))],
        IDS,
    ),
    layer("nn.Bilinear", lambda: nn.Bilinear(3, 4, 5), floats("n", 3), floats("n", 4)),
    layer("nn.Dropout", lambda: nn.Dropout(0.3), MATRIX),
    layer("nn.Dropout, downscaling", lambda: nn.Dropout(0.3, mode="downscale_in_infer"), MATRIX),
    function("nn.functional.dropout", dropouts, MATRIX),
    function(
        "nn.functional.dropout, along an axis", lambda x: functional.dropout(x, 0.5, axis=1), floats(2, 3), **RANDOM
    ),
    function("nn.functional.gumbel_softmax", gumbel_draws, MATRIX),
    function("uniform", within_bounds, MATRIX),
    function(
        "rand",
        lambda x: [paddle.rand(paddle.shape(x), "float64"), paddle.randn([2, 3]), paddle.uniform([2], seed=3)],
        MATRIX,
        **RANDOM,
    ),
    function("randperm", lambda x: [x + paddle.sort(paddle.randperm(7, "int32"))], integers("n", 7, dtype="int32")),
    function("bernoulli", lambda x: paddle.bernoulli(x), integers("n", "m", high=2, dtype="float32")),
    function("multinomial", certain_draws, given([[0, 3, 0, 0], [0, 0, 0, 0.1]], [[0, 0, 0, 0, 0, 2]], "float32")),
    function(
        "nn.functional.scaled_dot_product_attention",
        lambda q, k, v: [functional.scaled_dot_product_attention(q, k, v, is_causal=each) for each in (False, True)],
        *[floats("n", "t", 2, 4)] * 3,
        formats="pir",
    ),
    function(
        "nn.functional.embedding, older ops", older_ops, integers("n", "t", 1, high=4), floats(4, 3), formats="legacy"
    ),
]

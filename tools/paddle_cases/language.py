"""Transformers, and other whole models of sequences and of sparse features."""

from itertools import pairwise

import paddle
from paddle import nn
from paddle.nn import functional

from paddle_cases import flags, floats, given, integers, layer

WIDTH, HEADS, WORDS = 8, 2, 11
SOURCE, TARGET, IDS = floats("n", "t", WIDTH), floats("n", "k", WIDTH), integers("n", "t", high=WORDS)
FIELDS, DENSE = integers("n", 3, high=WORDS), floats("n", 2)


def encoder(**settings):
    return nn.TransformerEncoder(nn.TransformerEncoderLayer(WIDTH, HEADS, 12, **settings), 2)


def perceptron(*widths):
    hidden = [each for pair in pairwise(widths) for each in (nn.Linear(*pair), nn.ReLU())]
    return nn.Sequential(*hidden, nn.Linear(widths[-1], 1))


class Bert(nn.Layer):
    def __init__(self):
        super().__init__()
        self.words, self.places = nn.Embedding(WORDS, WIDTH, padding_idx=0), nn.Embedding(16, WIDTH)
        self.kinds, self.norm, self.dropout = nn.Embedding(2, WIDTH), nn.LayerNorm(WIDTH, 1e-12), nn.Dropout(0.1)
        self.encoder, self.pooler = encoder(activation="gelu"), nn.Linear(WIDTH, WIDTH)

    def forward(self, ids, kinds):
        ones = paddle.ones_like(ids)
        x = self.words(ids) + self.places(paddle.cumsum(ones, axis=-1) - ones) + self.kinds(kinds)
        mask = paddle.unsqueeze((ids == 0).astype("float32") * -1e2, [1, 2])
        x = self.encoder(self.dropout(self.norm(x)), mask)
        return [x, paddle.tanh(self.pooler(x[:, 0]))]


def rotated(x, places):
    """Rotary embedding of a tensor by sample, step, head and feature."""
    half = WIDTH // HEADS // 2
    angles = paddle.outer(places.astype("float32"), 1 / 100 ** (paddle.arange(half, dtype="float32") / half))
    angles = paddle.concat([angles, angles], -1).unsqueeze([0, 2])
    return x * angles.cos() + paddle.concat([-x[..., half:], x[..., :half]], -1) * angles.sin()


class LlamaBlock(nn.Layer):
    def __init__(self):
        super().__init__()
        self.scales = nn.ParameterList([self.create_parameter([WIDTH]) for _ in range(2)])
        self.query, self.key, self.value, self.mix = (nn.Linear(WIDTH, WIDTH, bias_attr=False) for _ in range(4))
        self.gate, self.up = (nn.Linear(WIDTH, 12, bias_attr=False) for _ in range(2))
        self.down = nn.Linear(12, WIDTH, bias_attr=False)

    def normalized(self, x, which):
        return x * paddle.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6) * self.scales[which]

    def forward(self, x, keys, values):
        past, normal, heads = paddle.shape(keys)[1], self.normalized(x, 0), [0, 0, HEADS, WIDTH // HEADS]
        seen = paddle.arange(past + paddle.shape(x)[1])
        places = seen[past:]
        query = rotated(self.query(normal).reshape(heads), places).transpose([0, 2, 1, 3])
        keys = paddle.concat([keys, rotated(self.key(normal).reshape(heads), places)], 1)
        values = paddle.concat([values, self.value(normal).reshape(heads)], 1)
        scores = paddle.matmul(query * 0.5, keys.transpose([0, 2, 1, 3]), transpose_y=True)
        scores += (seen.unsqueeze(0) > places.unsqueeze(1)).astype("float32") * -1e9
        mixed = functional.softmax(scores) @ values.transpose([0, 2, 1, 3])
        x = x + self.mix(mixed.transpose([0, 2, 1, 3]).reshape([0, 0, WIDTH]))
        normal = self.normalized(x, 1)
        return [x + self.down(functional.silu(self.gate(normal)) * self.up(normal)), keys, values]


class DeepFM(nn.Layer):
    def __init__(self):
        super().__init__()
        self.linear, self.factors = (nn.Embedding(WORDS, width, padding_idx=0, sparse=True) for width in (1, 4))
        self.dense_factors, self.deep = self.create_parameter([1, 2, 4]), perceptron(20, 8, 4)

    def forward(self, ids, dense):
        factors = paddle.concat([self.factors(ids), dense.unsqueeze(2) * self.dense_factors], 1)
        pairs = 0.5 * (factors.sum(1).square() - factors.square().sum(1)).sum(1, keepdim=True)
        return functional.sigmoid(self.linear(ids).sum(1) + pairs + self.deep(factors.reshape([-1, 20])))


class WideAndDeep(nn.Layer):
    def __init__(self):
        super().__init__()
        self.wide, self.table, self.deep = nn.Linear(2, 1), nn.Embedding(WORDS, 4), perceptron(14, 8)

    def forward(self, ids, dense):
        features = paddle.concat([self.table(ids[:, field]) for field in range(3)] + [dense], 1)
        return functional.sigmoid(self.wide(dense) + self.deep(features))


class InterestNetwork(nn.Layer):
    """Attends to a history of items, by what each has in common with a candidate."""

    def __init__(self):
        super().__init__()
        self.items, self.relevance, self.head = nn.Embedding(WORDS, 4), perceptron(16, 6), perceptron(8, 6)

    def forward(self, history, lengths, candidate):
        seen, offered = self.items(history), self.items(candidate)
        repeated = offered.unsqueeze(1) + paddle.zeros_like(seen)
        scores = self.relevance(paddle.concat([seen, repeated, seen - repeated, seen * repeated], 2)).squeeze(2)
        scores += (functional.sequence_mask(lengths, paddle.shape(history)[1], "float32") - 1) * 1e9
        interest = paddle.bmm(functional.softmax(scores).unsqueeze(1), seen).squeeze(1)
        return functional.sigmoid(self.head(paddle.concat([interest, offered], 1)))


class Tagger(nn.Layer):
    def __init__(self):
        super().__init__()
        self.words, self.reader = nn.Embedding(WORDS, 4), nn.LSTM(4, 3, direction="bidirect")
        self.tags = nn.Linear(6, 5)

    def forward(self, ids, lengths):
        scores = self.tags(self.reader(self.words(ids), sequence_length=lengths)[0])
        return [functional.log_softmax(scores), scores.argmax(-1)]


def cached(attention, x, keys, values):
    result, cache = attention(x, cache=attention.Cache(keys, values))
    return [result, cache.k, cache.v]


LENGTHS = given([4, 2], [1, 7, 3])

CASES = [
    layer("nn.MultiHeadAttention", lambda: nn.MultiHeadAttention(WIDTH, HEADS), TARGET, SOURCE, SOURCE),
    layer(
        "nn.MultiHeadAttention, masked",
        lambda: nn.MultiHeadAttention(WIDTH, HEADS, 0.1, need_weights=True),
        SOURCE,
        flags("n", 1, 1, "t"),
        call=lambda made, x, mask: list(made(x, attn_mask=mask)),
    ),
    layer(
        "nn.MultiHeadAttention, cached",
        lambda: nn.MultiHeadAttention(WIDTH, HEADS),
        floats("n", 1, WIDTH),
        *[floats("n", HEADS, "t", WIDTH // HEADS)] * 2,
        call=cached,
    ),
    layer("nn.TransformerEncoder", lambda: encoder(normalize_before=True), SOURCE),
    layer(
        "nn.TransformerDecoder",
        lambda: nn.TransformerDecoder(nn.TransformerDecoderLayer(WIDTH, HEADS, 12), 1),
        TARGET,
        SOURCE,
        floats("k", "k"),
    ),
    layer("nn.Transformer", lambda: nn.Transformer(WIDTH, HEADS, 1, 1, 12), SOURCE, TARGET),
    layer("model, BERT", Bert, IDS, integers("n", "t", high=2)),
    layer("model, LLaMA block with a cache", LlamaBlock, TARGET, *[floats("n", "t", HEADS, WIDTH // HEADS)] * 2),
    layer("model, DeepFM", DeepFM, FIELDS, DENSE),
    layer("model, wide and deep", WideAndDeep, FIELDS, DENSE),
    layer("model, deep interest network", InterestNetwork, IDS, LENGTHS, integers("n", high=WORDS)),
    layer("model, LSTM tagger", Tagger, IDS, LENGTHS),
]

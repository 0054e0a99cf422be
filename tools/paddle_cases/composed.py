"""Layers and functions that Paddle builds from other ops, and so have no translation of their own."""

import paddle
from paddle import nn

from paddle_cases import complexes, floats, function, integers, layer

MATRIX, CUBE, IMAGES = floats("n", 4), floats("n", 4, 6), floats("n", 4, "h", "w")
PIR = {"formats": "pir"}


def called(name, *inputs, arguments=(), **options):
    return function(name, lambda *xs: getattr(paddle, name)(*xs, *arguments), *inputs, **options)


def joined(name):
    return function(name, lambda x: getattr(paddle, name)([x, x * 2]), MATRIX, **PIR)


def made(name, *inputs, arguments=(), **options):
    return layer(f"nn.{name}", lambda: getattr(nn, name)(*arguments), *inputs, **options)


class BeamSearch(nn.Layer):
    def __init__(self):
        super().__init__()
        self.cell, self.words, self.head = nn.GRUCell(4, 4), nn.Embedding(7, 4), nn.Linear(4, 7)

    def forward(self, state):
        decoder = nn.BeamSearchDecoder(self.cell, 0, 1, 3, self.words, self.head)
        return nn.dynamic_decode(decoder, state, max_step_num=5)[0]


CASES = [
    *(made(name, IMAGES) for name in ("AlphaDropout", "Dropout2D", "Identity", "Softmax2D")),
    *(made(name, MATRIX, MATRIX) for name in ("CosineSimilarity", "PairwiseDistance")),
    *(
        made(f"{name}Pad2D", IMAGES, arguments=([1, 2, 0, 1],), **PIR)
        for name in ("Circular", "Reflection", "Replication")
    ),
    made("Dropout3D", floats("n", 2, "d", 2, 2)),
    made("GLU", MATRIX, **PIR),
    made("Maxout", IMAGES, arguments=(2,)),
    made("SimpleRNNCell", MATRIX, arguments=(4, 3)),
    made("TransformerEncoderLayer", floats("n", "t", 4), arguments=(4, 2, 6)),
    made("TransformerDecoderLayer", floats("n", "t", 4), floats("n", "m", 4), arguments=(4, 2, 6)),
    made("TripletMarginWithDistanceLoss", MATRIX, MATRIX, MATRIX),
    made("Unflatten", CUBE, arguments=(2, [2, 3])),
    layer("nn.BeamSearchDecoder", BeamSearch, floats(2, 4), formats="legacy"),
    *(
        called(name, MATRIX)
        for name in ("deg2rad", "rad2deg", "t", "nanmean", "trapezoid", "cumulative_trapezoid", "frexp")
    ),
    *(called(name, MATRIX, **PIR) for name in ("sinc", "argwhere", "atleast_3d", "msort")),
    *(called(name, MATRIX, MATRIX) for name in ("logaddexp", "polar")),
    *map(joined, ("column_stack", "dstack", "vstack")),
    called("chunk", CUBE, arguments=(3, 2)),
    called("ldexp", MATRIX, integers(4)),
    called("mm", MATRIX, floats(4, "m")),
    called("sgn", complexes("m")),
    # Paddle exports these only at fixed sizes.
    *(called(name, floats(2, 4), **PIR) for name in ("isposinf", "isneginf", "signbit")),
    called("tensordot", floats(2, 3, 4), floats(3, 4, 2)),
    called("vander", floats(4), arguments=(3,)),
    function("zeros", lambda x: [paddle.zeros([paddle.shape(x)[0], 2]), paddle.ones([2], "int32")], MATRIX),
]

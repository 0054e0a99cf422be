"""Recurrent layers."""

import paddle
from paddle import nn

from paddle_cases import floats, given, layer

STEPS, LENGTHS = floats("n", "t", 3), given([4, 2], [1, 7, 3])


def flat(made, *inputs):
    return paddle.utils.flatten(made(*inputs))


def with_lengths(made, x, lengths):
    return flat(made, x, None, lengths)


def variants(name, **settings):
    def make(**more):
        return lambda: getattr(nn, name)(3, 4, **settings, **more)

    return [
        layer(f"nn.{name}", make(), STEPS, call=flat),
        layer(
            f"nn.{name}, two bidirectional layers with lengths",
            make(num_layers=2, direction="bidirect", dropout=0.5),
            STEPS,
            LENGTHS,
            call=with_lengths,
        ),
    ]


CASES = [
    *variants("LSTM"),
    *variants("GRU"),
    *variants("SimpleRNN"),
    layer("nn.SimpleRNN, relu", lambda: nn.SimpleRNN(3, 4, activation="relu"), STEPS, call=flat),
    layer(
        "nn.LSTM, time first and initial states",
        lambda: nn.LSTM(3, 4, 2, time_major=True),
        floats("t", "n", 3),
        *[floats(2, "n", 4)] * 2,
        call=lambda made, x, *states: flat(made, x, states),
    ),
    layer(
        "nn.GRU, an empty sequence",
        lambda: nn.GRU(3, 4, direction="bidirect"),
        STEPS,
        floats(2, "n", 4),
        given([0, 2], [1, 0, 3], "int32"),
        call=flat,
    ),
    layer("nn.LSTMCell", lambda: nn.LSTMCell(3, 4), floats("n", 3), call=flat),
    layer("nn.GRUCell", lambda: nn.GRUCell(3, 4), floats("n", 3), floats("n", 4), call=flat),
]

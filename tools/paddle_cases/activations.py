"""Activations."""

import numpy as np
import paddle
from paddle import nn
from paddle.nn import functional

from paddle_cases import floats, function, given, layer, raw_op

WIDE, IMAGES = floats("n", "m", low=-7, high=7), floats("n", 4, "k", 6)
EDGES = given([-100, -30, -1, -0.5, 0, 0.5, 1, 30, 100], [np.nan, 2], "float32")


def variants(name, *settings, x=WIDE, **options):
    """A layer with its defaults, and with each of these arguments."""
    return layer(
        f"nn.{name}",
        lambda: nn.LayerList(getattr(nn, name)(*each) for each in [(), *settings]),
        x,
        call=lambda layers, x: [each(x) for each in layers],
        **options,
    )


def at_edges(x):
    names = "relu sigmoid silu gelu softplus mish log_sigmoid elu leaky_relu hardshrink softshrink thresholded_relu"
    return [getattr(functional, name)(x) for name in names.split()]


def older_ops(x):
    return raw_op("soft_relu", {"X": x}, threshold=3.0) + raw_op("mish", {"X": x}, threshold=0.5)


CASES = [
    *map(variants, "ReLU ReLU6 Sigmoid Silu Swish Hardswish Hardsigmoid Mish Softsign Tanh Tanhshrink".split()),
    variants("LogSigmoid"),
    variants("GELU", [True]),
    variants("LeakyReLU", [0.3], [2.0]),
    variants("ELU", [0.4]),
    variants("CELU", [2.5]),
    variants("SELU", [1.5, 0.7]),
    variants("Softplus", [2, 1], [0.5, 9]),
    variants("Softshrink", [2.0]),
    variants("Hardshrink", [2.0]),
    variants("Hardtanh", [-3.0, 0.5]),
    variants("ThresholdedReLU", [-2.0]),
    variants("RReLU", [0.1, 0.9], formats="pir"),
    variants("Softmax", [0], [-3], x=IMAGES),
    variants("LogSoftmax", [0], [-3], x=IMAGES),
    function("nn.functional.relu, at edges", at_edges, EDGES),
    function(
        "nn.functional.thresholded_relu, value", lambda x: functional.thresholded_relu(x, 1.0, 3.0), WIDE, formats="pir"
    ),
    function("nn.functional.hardsigmoid", lambda x: functional.hardsigmoid(x, 0.3, 0.2), WIDE),
    function("nn.functional.softmax", lambda x: functional.softmax(x, dtype="float64"), WIDE),
    function("nn.functional.softmax, 0-D", lambda x: [functional.softmax(x), functional.log_softmax(x)], floats()),
    function("nn.functional.glu", lambda x: [functional.glu(x), functional.glu(x, 1)], IMAGES),
    function("stanh", lambda x: [paddle.stanh(x), paddle.stanh(x, 0.3, 2.0)], WIDE),
    layer("nn.PReLU", nn.PReLU, WIDE),
    layer("nn.PReLU, by channel", lambda: nn.PReLU(4), IMAGES),
    layer("nn.PReLU, channels last", lambda: nn.PReLU(6, data_format="NHWC"), IMAGES),
    function("nn.functional.maxout", lambda x: [functional.maxout(x, 2), functional.maxout(x, 3, -1)], IMAGES),
    function(
        "nn.functional.swiglu", lambda x: [functional.swiglu(x), functional.swiglu(x, x + 1)], IMAGES, formats="pir"
    ),
    function("nn.functional.mish, older ops", older_ops, WIDE, formats="legacy"),
    function(
        "nn.functional.prelu, by element",
        lambda x, slopes: raw_op("prelu", {"X": x, "Alpha": slopes}, mode="element"),
        floats("n", 3, 4),
        floats(1, 3, 4),
        formats="legacy",
    ),
]

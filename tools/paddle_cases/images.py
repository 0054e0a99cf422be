"""Convolutions, pools, and the normalisations that go by channels."""

import paddle
from paddle import nn
from paddle.nn import functional as F

from paddle_cases import each_of, floats, function, layer, raw_op

LINE, IMAGE, VOLUME = floats("n", 4, "w"), floats("n", 4, "h", "w"), floats("n", 2, "d", "t", "m")
LAST_LINE, LAST_IMAGE, LAST_VOLUME = floats("n", "w", 4), floats("n", "h", "w", 4), floats("n", "d", "t", "m", 2)
PLANE, POSITIVE = floats("n", 1, "h", "w"), floats("n", 2, "h", "w", low=0.1)


def unpooled(rank, **options):
    def body(x):
        values, indices = getattr(F, f"max_pool{rank}d")(x, 2, return_mask=True, **options)
        return [values, indices, getattr(nn, f"MaxUnPool{rank}D")(2, **options)(values, indices)]

    return body


def unpooled_to_size(x):
    return F.max_unpool2d(*F.max_pool2d(x, 2, return_mask=True), 2, output_size=[7, 5])


def global_pools(x):
    window = {"strides": [1, 1], "paddings": [1, 1], "global_pooling": True}
    return [raw_op("pool2d", {"X": x}, ksize=[2, 2], pooling_type=kind, **window)[0] for kind in ("max", "avg")]


def affine_channel(x, scale, bias):
    operands = {"X": x, "Scale": scale, "Bias": bias}
    return [raw_op("affine_channel", operands, data_layout=layout)[0] for layout in ("NCHW", "NHWC", "AnyLayout")]


def lrn(x):
    return [
        raw_op("lrn", {"X": x}, "Out MidOut", n=3, k=1.5, alpha=0.3, beta=0.6, data_format=layout)[0]
        for layout in ("NCHW", "NHWC")
    ]


CONVOLUTIONS = [
    each_of("nn.Conv1D", lambda: [nn.Conv1D(4, 2, 3, 2, 1), nn.Conv1D(4, 4, 2, groups=4, padding=[2, 1])], LINE),
    layer("nn.Conv1D, channels last", lambda: nn.Conv1D(4, 2, 3, dilation=2, data_format="NLC"), LAST_LINE),
    each_of(
        "nn.Conv2D", lambda: [nn.Conv2D(4, 2, 3, 2, 1), nn.Conv2D(4, 2, (2, 3), (1, 2), [0, 1, 2, 3], (2, 1))], IMAGE
    ),
    each_of(
        "nn.Conv2D, grouped",
        lambda: [nn.Conv2D(4, count, 3, 2, groups=groups) for count, groups in ((6, 2), (4, 4), (8, 4))],
        IMAGE,
    ),
    each_of(
        "nn.Conv2D, same and valid",
        lambda: [nn.Conv2D(1, 2, (4, 1), 2, "SAME"), nn.Conv2D(1, 2, 3, 1, "SAME", 2), nn.Conv2D(1, 2, 3, 2, "VALID")],
        PLANE,
    ),
    layer("nn.Conv2D, channels last", lambda: nn.Conv2D(4, 2, 3, 2, [1, 2], data_format="NHWC"), LAST_IMAGE),
    layer("nn.Conv2D, reflected", lambda: nn.Conv2D(1, 2, 3, 1, 1, padding_mode="reflect"), PLANE),
    layer("nn.Conv2D, small image", lambda: nn.Conv2D(2, 2, 3, 2), floats("n", 2, 2, "w")),
    layer("nn.Conv3D", lambda: nn.Conv3D(2, 4, (2, 3, 2), (2, 1, 1), (1, 0, 1), (1, 1, 2), 2), VOLUME),
    layer("nn.Conv3D, channels last", lambda: nn.Conv3D(2, 3, 3, 2, "SAME", data_format="NDHWC"), LAST_VOLUME),
    layer("nn.Conv1DTranspose", lambda: nn.Conv1DTranspose(4, 2, 3, 2, 1, 1), LINE),
    each_of(
        "nn.Conv2DTranspose",
        lambda: [nn.Conv2DTranspose(2, 1, 2, 2), nn.Conv2DTranspose(2, 1, 3, (2, 3), [0, 1, 2, 1], (1, 2), (2, 1))],
        floats("n", 2, "t", "m"),
    ),
    each_of(
        "nn.Conv2DTranspose, grouped",
        lambda: [nn.Conv2DTranspose(4, 4, 4, 2, 1, groups=each) for each in (2, 4)],
        floats("n", 4, "k", 2),
    ),
    layer(
        "nn.Conv2DTranspose, same",
        lambda: nn.Conv2DTranspose(2, 1, (3, 4), 2, "SAME", data_format="NHWC"),
        floats("n", "t", "m", 2),
    ),
    layer(
        "nn.Conv2DTranspose, to a size",
        lambda: nn.Conv2DTranspose(2, 1, 3, 2),
        floats("n", 2, 3, 4),
        call=lambda made, x: made(x, [8, 9]),
    ),
    layer(
        "nn.Conv3DTranspose",
        lambda: nn.Conv3DTranspose(2, 1, 2, (1, 2, 2), (0, 1, 0), (0, 1, 0)),
        floats("n", 2, "k", 2, "m"),
    ),
]

POOLS = [
    each_of("nn.MaxPool1D", lambda: [nn.MaxPool1D(3, 2, 1), nn.MaxPool1D(3, 2, return_mask=True)], LINE),
    each_of(
        "nn.MaxPool2D",
        lambda: [nn.MaxPool2D(3, 2, 1), nn.MaxPool2D((2, 3), (2, 1), [0, 1, 2, 0]), nn.MaxPool2D(3, 2, "SAME")],
        PLANE,
    ),
    each_of(
        "nn.MaxPool2D, ceil mode",
        lambda: [nn.MaxPool2D(3, 2, ceil_mode=True), nn.MaxPool2D(2, 2, 1, ceil_mode=True)],
        PLANE,
    ),
    layer("nn.MaxPool2D, with indices", lambda: nn.MaxPool2D(3, 2, (1, 0), return_mask=True), IMAGE),
    layer("nn.MaxPool2D, with indices in ceil mode", lambda: nn.MaxPool2D(2, 2, 1, True, True), PLANE, formats="pir"),
    each_of(
        "nn.MaxPool2D, small image",
        lambda: [nn.MaxPool2D(3, 2), nn.AvgPool2D(3, 2, exclusive=False)],
        floats("n", 2, 2, "w"),
    ),
    each_of("nn.MaxPool3D", lambda: [nn.MaxPool3D(2, ceil_mode=True), nn.MaxPool3D(3, 2, 1, return_mask=True)], VOLUME),
    each_of("nn.AvgPool1D", lambda: [nn.AvgPool1D(3, 2, 1), nn.AvgPool1D(3, 2, 1, exclusive=False)], LINE),
    each_of(
        "nn.AvgPool2D",
        lambda: [
            nn.AvgPool2D(3, 2, padding, exclusive=each) for padding in ([1, 2, 0, 1], "SAME") for each in (True, False)
        ],
        PLANE,
    ),
    each_of(
        "nn.AvgPool2D, ceil mode",
        lambda: [
            nn.AvgPool2D(size, 2, 1, ceil_mode=True, exclusive=each)
            for size, each in ((3, True), (3, False), (2, False))
        ],
        PLANE,
    ),
    layer("nn.AvgPool2D, channels last", lambda: nn.AvgPool2D(2, divisor_override=3, data_format="NHWC"), LAST_IMAGE),
    each_of(
        "nn.AvgPool3D",
        lambda: [nn.AvgPool3D(3, 2, 1, True, each, data_format="NDHWC") for each in (True, False)],
        LAST_VOLUME,
    ),
    function("nn.functional.max_pool2d, global", global_pools, IMAGE, formats="legacy"),
    layer("nn.LPPool1D", lambda: nn.LPPool1D(3, 2), floats("n", 2, "w", low=0.1), formats="pir"),
    each_of(
        "nn.LPPool2D",
        lambda: [nn.LPPool2D(order, 3, 2, 1, True) for order in (2, 1.5, float("inf"))],
        POSITIVE,
        formats="pir",
    ),
    layer("nn.AdaptiveAvgPool1D", lambda: nn.AdaptiveAvgPool1D(3), LINE),
    each_of("nn.AdaptiveAvgPool2D", lambda: [nn.AdaptiveAvgPool2D(size) for size in (1, (4, 3), (1, 13))], PLANE),
    function(
        "nn.functional.adaptive_avg_pool2d",
        lambda x, y: F.adaptive_avg_pool2d(x, [paddle.shape(y)[0], paddle.shape(y)[0] - 2], data_format="NHWC"),
        LAST_IMAGE,
        floats("m"),
    ),
    layer("nn.AdaptiveAvgPool3D", lambda: nn.AdaptiveAvgPool3D((2, 3, 1)), VOLUME),
    layer("nn.AdaptiveMaxPool1D", lambda: nn.AdaptiveMaxPool1D(3), LINE),
    each_of("nn.AdaptiveMaxPool2D", lambda: [nn.AdaptiveMaxPool2D(size, True) for size in (1, (4, 3))], IMAGE),
    layer("nn.AdaptiveMaxPool3D", lambda: nn.AdaptiveMaxPool3D((2, 3, 2), True), VOLUME),
    function("nn.MaxUnPool1D", unpooled(1), floats("n", 2, 8)),
    function("nn.MaxUnPool2D", unpooled(2, padding=1), floats("n", 2, 6, 4)),
    function("nn.functional.max_unpool2d", unpooled_to_size, floats("n", 2, 7, 5)),
    function("nn.MaxUnPool3D", unpooled(3), floats("n", 2, 4, 2, 4)),
]

NORMS = [
    layer("nn.BatchNorm", lambda: nn.BatchNorm(4, act="relu", epsilon=0.001), IMAGE),
    layer(
        "nn.BatchNorm1D",
        lambda: nn.BatchNorm1D(4),
        floats("n", 4),
    ),
    layer("nn.BatchNorm1D, channels last", lambda: nn.BatchNorm1D(4, data_format="NLC"), LAST_LINE),
    layer("nn.BatchNorm2D", lambda: nn.Sequential(nn.Conv2D(4, 2, 3), nn.BatchNorm2D(2)), IMAGE),
    each_of(
        "nn.BatchNorm2D, choice of statistics",
        lambda: [nn.BatchNorm2D(4, use_global_stats=each, data_format="NHWC") for each in (True, False)],
        floats("n", "k", 2, 4),
        formats="pir",
    ),
    layer(
        "nn.BatchNorm2D, channels last",
        lambda: nn.BatchNorm2D(4, use_global_stats=True, data_format="NHWC"),
        floats("n", "k", 2, 4),
    ),
    layer("nn.BatchNorm3D", lambda: nn.BatchNorm3D(2, weight_attr=False, bias_attr=False), VOLUME),
    layer("nn.InstanceNorm1D", lambda: nn.InstanceNorm1D(4, epsilon=0.1), LINE),
    layer("nn.InstanceNorm2D", lambda: nn.InstanceNorm2D(2), POSITIVE),
    layer("nn.InstanceNorm3D", lambda: nn.InstanceNorm3D(2, weight_attr=False, bias_attr=False), VOLUME),
    function(
        "nn.functional.instance_norm, matrix",
        lambda x, w, b: F.instance_norm(x, weight=w, bias=b),
        floats("n", 4),
        floats(4),
        floats(4),
    ),
    each_of(
        "nn.GroupNorm",
        lambda: [nn.GroupNorm(2, 4, 0.1), nn.GroupNorm(1, 4, weight_attr=False, bias_attr=False)],
        floats("n", 4, "k", "m"),
    ),
    layer("nn.GroupNorm, channels last", lambda: nn.GroupNorm(2, 4, data_format="NHWC"), floats("n", "k", "m", 4)),
    layer("nn.LocalResponseNorm", lambda: nn.LocalResponseNorm(2, 0.5, 0.6, 1.5), floats(2, 4, 3, 5)),
    function("nn.LocalResponseNorm, as one op", lrn, floats("n", 4, "k", "m"), formats="legacy"),
    function(
        "nn.BatchNorm2D, frozen as affine_channel",
        affine_channel,
        floats("n", 3, "k", 3),
        floats(3),
        floats(3),
        formats="legacy",
    ),
]

FRACTIONAL_POOLS = [
    function(
        "nn.functional.fractional_max_pool2d",
        lambda x: [
            each
            for options in ({"random_u": 0.3}, {"random_u": 0.85}, {"random_u": 0.6, "kernel_size": (2, 3)})
            for each in paddle.nn.functional.fractional_max_pool2d(x, (5, 3), return_mask=True, **options)
        ],
        floats("n", 2, "h", "w"),
        formats="pir",
    ),
    function(
        "nn.functional.fractional_max_pool3d",
        lambda x: list(paddle.nn.functional.fractional_max_pool3d(x, (2, 4, 5), random_u=0.4, return_mask=True)),
        floats(1, 2, "d", "h", "w"),
        formats="pir",
    ),
    function(
        "nn.functional.fractional_max_pool2d, drawn",
        lambda x: paddle.nn.functional.fractional_max_pool2d(x, 3),
        floats(1, 2, "h", "w"),
        formats="pir",
        is_random=True,
    ),
]

CASES = [*CONVOLUTIONS, *POOLS, *FRACTIONAL_POOLS, *NORMS]

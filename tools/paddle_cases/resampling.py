"""Ops that move an image's elements or read between them: interpolation, padding, shuffles and grids."""

import numpy as np
import paddle
from paddle import nn
from paddle.nn import functional as F

from paddle_cases import each_of, floats, function, given, integers, layer, raw_op

LINE, IMAGE, VOLUME = floats("n", 2, "w"), floats("n", 1, "d", "t"), floats("n", 1, "k", "m", "t")
MODES = ("constant", "reflect", "replicate", "circular")
ALIGNMENTS = ({}, {"align_corners": True}, {"align_mode": 1})
# Each of these falls halfway between two of 8 elements.
TIES = np.stack(np.meshgrid([-1.25, -1, -0.75, -0.5, 0.25, 1], [-0.25, 0]), -1)[None]


def resized(title, image, *settings, **options):
    """Each of the settings is arguments for `interpolate`."""
    return function(
        f"nn.functional.interpolate, {title}",
        lambda x: [F.interpolate(x, **each) for each in settings],
        image,
        **options,
    )


def in_every_way(mode, size, scale, alignments=ALIGNMENTS, **options):
    goals = ({"size": size}, {"scale_factor": scale})
    return [{"mode": mode, **goal, **alignment, **options} for goal in goals for alignment in alignments]


def to_sizes(x, size, other):
    return [F.interpolate(x, size, mode="bilinear"), F.interpolate(x, [paddle.shape(other)[0], 3])]


def first_generation(x, scale):
    def run(method, inputs=None, **attributes):
        return raw_op(f"{method}_interp", {"X": x, **(inputs or {})}, interp_method=method, **attributes)[0]

    return [
        run("bilinear", scale=1.3, align_corners=False, align_mode=0),
        run("bilinear", {"Scale": scale}, align_corners=False),
        run("nearest", scale=1.7, align_corners=False),
        run("nearest", out_h=9, out_w=3, align_corners=True),
    ]


def sampled(mode):
    return lambda x, grid: [
        F.grid_sample(x, grid, mode, padding, align)
        for padding in ("zeros", "border", "reflection")
        for align in (True, False)
    ]


RESIZES = [
    resized("nearest", IMAGE, *({"scale_factor": each} for each in (2, 1.7, [0.5, 3])), {"size": [7, 3]}),
    resized("nearest in 3-D", VOLUME, {"size": [4, 3, 5], "data_format": "NCDHW"}),
    resized("linear", LINE, *in_every_way("linear", [5], 1.3, data_format="NCW")),
    resized("bilinear", IMAGE, *in_every_way("bilinear", [7, 3], [1.5, 0.7])),
    resized("bicubic", IMAGE, *in_every_way("bicubic", [7, 3], 1.3, ALIGNMENTS[:2])),
    resized("trilinear", VOLUME, *in_every_way("trilinear", [4, 3, 2], 0.7, data_format="NCDHW")),
    resized("channels last", floats("n", "d", "t", 2), *in_every_way("bilinear", [3, 5], 2, [{}], data_format="NHWC")),
    resized("area", IMAGE, {"size": [2, 3], "mode": "area"}),
    resized("to one element", IMAGE, *({"size": [1, 3], "mode": mode} for mode in ("bilinear", "bicubic"))),
    resized("a line to one element", LINE, {"size": [1], "mode": "linear", "data_format": "NCW"}),
    resized("a volume to one element", VOLUME, {"size": [1, 2, 1], "mode": "trilinear", "data_format": "NCDHW"}),
    resized("to the same size", floats("n", 1, 2, "w"), {"scale_factor": 1.1, "mode": "bilinear"}),
    resized("rounding of the size", floats(1, 1, "n", 90), {"scale_factor": 0.7}),
    resized(
        "antialias",
        floats("n", 1, "h", "w"),
        *(
            {"size": size, "mode": mode, "antialias": True}
            for size, mode in (([4, 13], "bilinear"), ([1, 3], "bicubic"))
        ),
        formats="pir",
    ),
    function(
        "nn.functional.interpolate, to computed sizes", to_sizes, IMAGE, given([3, 7], [8, 2], "int32"), floats("m")
    ),
    function(
        "nn.functional.interpolate, by a tensor",
        lambda x, scale: [F.interpolate(x, scale_factor=scale, mode=mode) for mode in ("nearest", "bilinear")],
        floats("n", 1, "d", 10),
        given([1.5, 0.7], [0.6, 2], "float32"),
    ),
    function(
        "nn.functional.interpolate, of Paddle 1",
        first_generation,
        IMAGE,
        given([1.3], [0.8], "float32"),
        formats="legacy",
    ),
    layer("nn.Upsample", lambda: nn.Upsample(scale_factor=2, mode="bilinear"), floats("n", 1, 3, 2)),
    layer("nn.UpsamplingNearest2D", lambda: nn.UpsamplingNearest2D(scale_factor=3), IMAGE),
    layer("nn.UpsamplingBilinear2D", lambda: nn.UpsamplingBilinear2D([4, 9]), IMAGE),
]

PADS = [
    each_of("nn.Pad1D", lambda: [nn.Pad1D([1, 2], mode, 0.5) for mode in MODES], LINE),
    each_of("nn.Pad2D", lambda: [nn.Pad2D([1, 2, 3, 0], mode, -1.0) for mode in MODES], IMAGE),
    each_of(
        "nn.Pad3D",
        lambda: [nn.Pad3D([1, 0, 0, 2, 1, 1], mode, 2.0, "NDHWC") for mode in MODES],
        floats("n", 2, "k", 2, 2),
    ),
    layer("nn.ZeroPad1D", lambda: nn.ZeroPad1D([2, 1]), LINE, formats="pir"),
    layer("nn.ZeroPad2D", lambda: nn.ZeroPad2D([2, 1, 0, 1]), IMAGE),
    layer("nn.ZeroPad3D", lambda: nn.ZeroPad3D([0, 1, 0, 0, 1, 0]), VOLUME, formats="pir"),
    function("nn.functional.pad", lambda x: F.pad(x, [0, 1, 2, 3], value=7), integers("n", "m")),
    function("nn.functional.pad, cropping", lambda x: F.pad(x, [-1, 2, 1, -2]), IMAGE),
    function(
        "nn.functional.pad, by a tensor",
        lambda x, paddings: [F.pad(x, paddings, mode) for mode in MODES[:2]],
        IMAGE,
        given([1, 0, 2, 1], [0, 3, 1, 0], "int32"),
    ),
]

SHUFFLES = [
    layer("nn.PixelShuffle", lambda: nn.PixelShuffle(2), floats("n", 8, "k", 2)),
    layer("nn.PixelShuffle, channels last", lambda: nn.PixelShuffle(2, "NHWC"), floats("n", "k", 2, 8)),
    each_of(
        "nn.PixelUnshuffle", lambda: [nn.PixelUnshuffle(2, each) for each in ("NCHW", "NHWC")], floats("n", 2, 4, 6)
    ),
    each_of(
        "nn.ChannelShuffle", lambda: [nn.ChannelShuffle(2, each) for each in ("NCHW", "NHWC")], floats("n", 6, "k", 6)
    ),
    function(
        "nn.ChannelShuffle, of Paddle 1",
        lambda x: raw_op("shuffle_channel", {"X": x}, group=2),
        floats("n", 6, "k", 2),
        formats="legacy",
    ),
    function(
        "nn.functional.temporal_shift",
        lambda x: [F.temporal_shift(x, 3, 0.3), F.temporal_shift(x, 2, data_format="NHWC")],
        floats(6, 5, "n", 4),
    ),
    layer("nn.Unfold", lambda: nn.Unfold([2, 3], [2, 1], [1, 0, 2, 1], [1, 2]), floats("n", 2, "d", "t")),
    layer("nn.Fold", lambda: nn.Fold([5, 6], [2, 3], [2, 1], [1, 2], [1, 2]), floats(2, 12, 20)),
]

GRIDS = [
    function("nn.functional.grid_sample", sampled("bilinear"), floats("n", 2, "d", "t"), floats("n", "k", 2, 2)),
    function("nn.functional.grid_sample, nearest", sampled("nearest"), IMAGE, floats("n", "k", 2, 2)),
    function("nn.functional.grid_sample, ties", sampled("nearest"), floats(1, "n", 8, 8), given(TIES, TIES, "float32")),
    function(
        "nn.functional.grid_sample, 3-D",
        lambda x, grid: F.grid_sample(x, grid),
        VOLUME,
        floats("n", 2, "k", 2, 3, low=-1.2, high=1.2),
    ),
    function(
        "nn.functional.affine_grid",
        lambda theta, x: [F.affine_grid(theta, paddle.shape(x), align) for align in (True, False)],
        floats("n", 2, 3),
        IMAGE,
    ),
    function("nn.functional.affine_grid, 3-D", lambda theta: F.affine_grid(theta, [2, 1, 2, 3, 4]), floats(2, 3, 4)),
]

CASES = [*RESIZES, *PADS, *SHUFFLES, *GRIDS]

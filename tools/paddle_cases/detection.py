"""Detection: making boxes, pooling over them and suppressing them."""

import numpy as np
import paddle
from paddle import nn
from paddle.vision import ops

from paddle_cases import Input, floats, function, given, integers, layer, raw_op

IS_LEGACY = paddle.__version__.startswith("2.")
ANCHORS = [4, 6, 9, 7]
SUPPRESSION = {
    "score_threshold": 0.3,
    "nms_top_k": -1,
    "keep_top_k": -1,
    "nms_threshold": 0.2,
    "normalized": True,
    "nms_eta": 1.0,
    "background_label": -1,
}


def boxes(*shape, spread=4.0, least=1.0, most=5.0):
    def draw(generator, sizes):
        low = generator.uniform(0, spread, (*sizes[:-1], 2))
        return np.concatenate([low, low + generator.uniform(least, most, low.shape)], -1)

    return Input((*shape, 4), "float32", draw)


def chances(*shape):
    return floats(*shape, low=0, high=1)


def without_lod(results):
    """The executor refuses to fetch a tensor that has LoD. Joining it to its shape drops that."""
    flat = paddle.utils.flatten(results)
    return [paddle.concat([paddle.shape(each).cast(each.dtype), each.flatten()]) for each in flat]


def multiclass_nms(boxes, scores, counts=None, **changes):
    """As PaddleDetection reaches it."""
    attributes = SUPPRESSION | changes
    if not IS_LEGACY:
        return list(paddle._C_ops.multiclass_nms3(boxes, scores, counts, *attributes.values()))
    inputs = {"BBoxes": boxes, "Scores": scores} | ({} if counts is None else {"RoisNum": counts})
    return raw_op("multiclass_nms3", inputs, "Out Index:int32 NmsRoisNum:int32", **attributes)


def limited_nms(boxes, scores):
    return multiclass_nms(boxes, scores, nms_top_k=4, keep_top_k=3, background_label=1, normalized=False)


def older_nms(boxes, scores):
    inputs = {"BBoxes": boxes, "Scores": scores}
    found = [raw_op("multiclass_nms", inputs, **SUPPRESSION | {"score_threshold": each}) for each in (0.3, 2.0)]
    return without_lod([found, raw_op("multiclass_nms2", inputs, "Out Index:int32", **SUPPRESSION)])


def matrix_nms(*arguments, **options):
    return lambda boxes, scores: list(ops.matrix_nms(boxes, scores, *arguments, return_index=True, **options))


def priors(x, image):
    return [
        *ops.prior_box(x, image, [2.0, 4.0], [5.0, 6.0], [2.0, 0.5, 3.0], flip=True, clip=True),
        ops.prior_box(x, image, [3.0], [5.0], [2.0], steps=[2.0, 3.0], offset=0.25, min_max_aspect_ratios_order=True)[
            0
        ],
    ]


def encoded(priors, variances, targets):
    return [
        ops.box_coder(priors, variances, targets),
        ops.box_coder(priors, [0.1, 0.2, 0.3, 0.4], targets, box_normalized=False),
    ]


def decoded(priors, variances, offsets):
    return [
        ops.box_coder(priors, variances, offsets, "decode_center_size"),
        ops.box_coder(priors, [0.1, 0.2, 0.3, 0.4], offsets.transpose([1, 0, 2]), "decode_center_size", False, 1),
    ]


def proposals(*limits, **options):
    return lambda *inputs: list(ops.generate_proposals(*inputs, *limits, return_rois_num=True, **options))


def distributed(rois, counts):
    levels = [ops.distribute_fpn_proposals(rois, 2, 5, 4, 8, each, counts) for each in (True, False)]
    return without_lod(levels)


class Yolo(nn.Layer):
    """Two scales, of which the coarse one is enlarged into the fine one."""

    def __init__(self):
        super().__init__()
        self.fine, self.coarse = (
            nn.Sequential(nn.Conv2D(count, 4, 3, 2, 1, bias_attr=False), nn.BatchNorm2D(4), nn.LeakyReLU(0.1))
            for count in (3, 4)
        )
        self.heads = nn.LayerList([nn.Conv2D(count, 2 * (5 + 3), 1) for count in (8, 4)])

    def forward(self, image, size):
        fine = self.fine(image)
        coarse = self.coarse(fine)
        merged = paddle.concat([fine, nn.functional.interpolate(coarse, scale_factor=2)], 1)
        first = ops.yolo_box(self.heads[0](merged), size, ANCHORS, 3, 0.1, 2)
        second = ops.yolo_box(self.heads[1](coarse), size, ANCHORS, 3, 0.1, 4)
        found, scores = (paddle.concat([first[each], second[each]], 1) for each in range(2))
        return multiclass_nms(found, scores.transpose([0, 2, 1]), nms_top_k=30, keep_top_k=10, normalized=False)


IMAGE_SIZES, COUNTS = integers("n", 2, low=20, high=40, dtype="int32"), given([6, 3], [5, 0, 7], "int32")
FEATURES, REGIONS = floats("n", 2, "d", "t"), boxes("h", spread=8, least=0.2, most=8)
DETECTIONS = boxes("n", "h"), chances("n", 3, "h")
PROPOSED = (
    chances("n", 2, "k", 2),
    floats("n", 8, "k", 2),
    floats("n", 2, low=6, high=9),
    boxes("k", 2, 2),
    chances("k", 2, 2, 4),
)
# Points that coincide, a box inside out, and boxes that are less than a pixel apart.
ODD_BOXES = [[[1, 1, 1, 1], [1, 1, 1, 1], [3.2, 0, 3, 2], [2, 0, 4, 2], [6, 6, 6.2, 7], [6.3, 6, 6.5, 7]]]
PHOTOS = given(*(np.random.RandomState(0).uniform(-1, 1, each) for each in ((1, 3, 8, 12), (2, 3, 12, 8))), "float32")

CASES = [
    function(
        "vision.ops.yolo_box",
        lambda x, size: list(ops.yolo_box(x, size, ANCHORS, 2, 0.4, 4)),
        floats("n", 14, "k", "m"),
        IMAGE_SIZES,
    ),
    function(
        "vision.ops.yolo_box, aware of IoU",
        lambda x, size: list(ops.yolo_box(x, size, ANCHORS, 1, 0.3, 2, False, None, 1.2, True, 0.3)),
        floats("n", 14, "k", 2),
        IMAGE_SIZES,
    ),
    function("vision.ops.prior_box", priors, floats(1, 1, "n", "m"), floats(1, 1, "h", "w")),
    function("vision.ops.box_coder", encoded, boxes("m"), floats("m", 4, low=0.5), boxes("n")),
    function("vision.ops.box_coder, decoding", decoded, boxes("m"), chances("m", 4), floats("n", "m", 4)),
    function(
        "vision.ops.roi_align",
        lambda *inputs: [ops.roi_align(*inputs, (2, 3), 0.5), ops.roi_align(*inputs, 2, 0.6, 2, aligned=False)],
        FEATURES,
        REGIONS,
        COUNTS,
    ),
    function("vision.ops.roi_pool", lambda *inputs: ops.roi_pool(*inputs, (2, 3), 0.5), FEATURES, REGIONS, COUNTS),
    layer(
        "vision.ops.DeformConv2D",
        lambda: ops.DeformConv2D(4, 2, (2, 3), (2, 1), (1, 0), (1, 2), 2, 2),
        floats("n", 4, 4, 6),
        floats("n", 24, 3, 2),
        chances("n", 12, 3, 2),
    ),
    function(
        "vision.ops.deform_conv2d, without a mask",
        lambda x, offset, weight: ops.deform_conv2d(x, offset, weight, padding=1),
        floats("n", 2, "k", "m"),
        floats("n", 18, "k", "m"),
        floats(2, 2, 3, 3),
    ),
    function(
        "vision.ops.nms",
        lambda found, scores: [ops.nms(found, 0.2), ops.nms(found, 0.3, scores)],
        boxes("h"),
        chances("h"),
    ),
    function(
        "vision.ops.nms, by category",
        lambda found, scores, labels: ops.nms(found, 0.2, scores, labels, [0, 1], 4),
        boxes(12),
        chances(12),
        integers(12, high=2),
    ),
    function("_C_ops.multiclass_nms3", multiclass_nms, *DETECTIONS),
    function("_C_ops.multiclass_nms3, with limits", limited_nms, *DETECTIONS),
    function(
        "_C_ops.multiclass_nms3, nothing found",
        multiclass_nms,
        boxes(1, "n"),
        given([[[0.1, 0.2]]], [[[0.1, 0.9, 0]]], "float32"),
    ),
    function(
        "_C_ops.multiclass_nms3, odd boxes",
        lambda found, scores: [multiclass_nms(found, scores, normalized=each)[0] for each in (True, False)],
        given(ODD_BOXES, ODD_BOXES, "float32"),
        floats(1, 2, 6, low=0.5),
    ),
    function(
        "_C_ops.multiclass_nms3, boxes by class",
        lambda *inputs: multiclass_nms(*inputs, keep_top_k=5, background_label=2),
        boxes("h", 3),
        chances("h", 3),
        COUNTS,
    ),
    function("_C_ops.multiclass_nms3, its forerunners", older_nms, *DETECTIONS, formats="legacy"),
    function("vision.ops.matrix_nms", matrix_nms(0.2, 0.3, -1, -1), *DETECTIONS),
    function("vision.ops.matrix_nms, Gaussian", matrix_nms(0.3, 0.1, 5, 9, True, 3.0, -1, False), *DETECTIONS),
    function("vision.ops.generate_proposals", proposals(10, 4, 0.3, 2.0), *PROPOSED),
    function("vision.ops.generate_proposals, in pixels", proposals(0, 0, 0.4, 5.0, pixel_offset=True), *PROPOSED),
    function(
        "vision.ops.distribute_fpn_proposals",
        distributed,
        boxes("h", least=0.2, most=14),
        given([6, 3], [4, 1, 7], "int32"),
    ),
    layer("model, YOLO", Yolo, PHOTOS, given([[16, 24]], [[30, 20], [12, 8]], "int32")),
    function(
        "vision.ops.psroi_pool",
        lambda x, boxes, counts: paddle.vision.ops.psroi_pool(x, boxes, counts, (2, 3), 0.7),
        floats(2, 12, "h", "w"),
        given(
            [[1.2, 0.5, 9.0, 7.7], [4, 4, 4, 4], [-3, 2, 30, 8.5]],
            [[0, 0, 5, 8], [20, 20, 25, 25], [2.5, 3, 8, 14]],
            "float32",
        ),
        given([1, 2], [2, 1], "int32"),
        formats="pir",
    ),
]

"""Losses."""

from paddle import nn
from paddle.nn import functional

from paddle_cases import floats, function, given, integers, layer, raw_op

SCORES, LABELS, WEIGHTS = floats("n", 4), integers("n", high=4), floats(4, low=0.1)
SHARES, FLAGS = floats("n", 4, low=0.01, high=0.99), integers("n", 4, high=2, dtype="float32")
SIGNS = given([1, -1], [-1, 1, 1], "float32")


def loss(name, *inputs, note="", reductions=("mean", "sum", "none"), formats="pir legacy", **settings):
    return layer(
        f"nn.{name}{note}",
        lambda: nn.LayerList(getattr(nn, name)(reduction=each, **settings) for each in reductions),
        *inputs,
        call=lambda layers, *xs: [each(*xs) for each in layers],
        formats=formats,
    )


def weighted(name, *inputs, **settings):
    def body(x, label, weight):
        return [getattr(functional, name)(x, label, weight, reduction=each, **settings) for each in ("mean", "none")]

    return function(f"nn.functional.{name}", body, *inputs, WEIGHTS)


def older_ops(shares, label, flags):
    return [
        *raw_op("cross_entropy", {"X": shares, "Label": label}, "Y", ignore_index=1),
        *raw_op("cross_entropy", {"X": shares, "Label": shares}, "Y", soft_label=True),
        raw_op("cross_entropy2", {"X": shares, "Label": label}, "Y XShape MatchX")[0],
        *raw_op("sigmoid_cross_entropy_with_logits", {"X": shares, "Label": flags}, normalize=True, ignore_index=2),
    ]


CASES = [
    loss("CrossEntropyLoss", SCORES, LABELS),
    loss("CrossEntropyLoss", floats("n", 4, "m"), integers("n", "m", high=4), note=", axis", axis=1, ignore_index=2),
    loss("CrossEntropyLoss", SCORES, SHARES, note=", soft labels", soft_label=True),
    loss("CrossEntropyLoss", SHARES, LABELS, note=", of probabilities", use_softmax=False),
    loss("NLLLoss", SCORES, LABELS),
    loss("NLLLoss", floats("n", 4, "k", "m"), integers("n", "k", "m", high=4), note=", images"),
    loss("NLLLoss", floats(1, 4), integers(1, high=1), note=", all ignored", ignore_index=0),
    loss("BCELoss", SHARES, FLAGS),
    loss("BCELoss", given([0, 1, 0], [1, 1], "float32"), given([0, 1, 1], [0, 0.5], "float32"), note=", certain"),
    loss("BCEWithLogitsLoss", floats("n", 4, low=-40, high=40), SHARES),
    loss("KLDivLoss", SCORES, floats("n", 4, low=-0.3, high=1), reductions=("mean", "batchmean", "sum", "none")),
    loss("KLDivLoss", SCORES, SCORES, note=", logarithms", log_target=True, formats="pir"),
    loss("SmoothL1Loss", SCORES, SCORES, delta=0.7),
    loss("MSELoss", SCORES, SCORES),
    loss("L1Loss", SCORES, SCORES),
    loss("MarginRankingLoss", floats("n"), floats("n"), SIGNS, margin=0.2),
    loss("HingeEmbeddingLoss", floats("n"), SIGNS),
    loss("SoftMarginLoss", floats("n"), SIGNS),
    loss("CosineEmbeddingLoss", SCORES, SCORES, SIGNS),
    loss("TripletMarginLoss", SCORES, SCORES, SCORES),
    loss("MultiLabelSoftMarginLoss", SCORES, FLAGS),
    loss("PoissonNLLLoss", SCORES, SHARES),
    weighted("cross_entropy", SCORES, LABELS),
    # Where Paddle reduces, it writes out of bounds for an ignored label that is not the first.
    weighted("nll_loss", SCORES, given([3, 1], [3, 0, 2]), ignore_index=3),
    weighted("binary_cross_entropy", SHARES, FLAGS),
    function(
        "nn.functional.binary_cross_entropy_with_logits",
        lambda x, label, weight: functional.binary_cross_entropy_with_logits(x, label, None, "none", weight),
        SCORES,
        FLAGS,
        WEIGHTS,
        formats="pir",  # Paddle 2 leaves a part of the loss unweighted.
    ),
    function(
        "nn.functional.softmax_with_cross_entropy",
        lambda x, label: list(functional.softmax_with_cross_entropy(x, label, return_softmax=True)),
        SCORES,
        integers("n", 1, high=4, dtype="int32"),
    ),
    function("nn.functional.sigmoid_focal_loss", lambda x, y: functional.sigmoid_focal_loss(x, y), SCORES, FLAGS),
    function(
        "nn.functional.log_loss",
        lambda x, label: functional.log_loss(x, label, 0.01),
        *[floats("n", 1, low=0, high=1)] * 2,
    ),
    function(
        "nn.functional.cross_entropy, older ops",
        older_ops,
        SHARES,
        integers("n", 1, high=3),
        integers("n", 4, high=3, dtype="float32"),
        formats="legacy",
    ),
]

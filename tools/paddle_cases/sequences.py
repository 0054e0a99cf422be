"""Alignment losses and fused attention."""

import paddle
from paddle.nn import functional

from paddle_cases import floats, function, given


def fused(q, k, v, mask):
    """A build for CPUs cannot even infer this op's shapes, so its description is written directly."""

    def attention(more, **attributes):
        result = q * 1
        op = result.op.desc
        op.set_type("flash_attn")
        for name in ("scale", "bias", "bias_after_scale"):
            op.remove_attr(name)
        for name in op.input_names():
            op.remove_input(name)
        op.remove_output("Out")
        op.set_output("out", [result.name])
        for name, each in {"q": q, "k": k, "v": v, **more}.items():
            op.set_input(name, [each.name])
        for name, each in attributes.items():
            op._set_attr(name, each)
        return result

    return [attention({"attn_mask": mask}, dropout=0.5, is_test=True), attention({}, causal=True)]


def plain(q, k, v, mask):
    q, k, v = (each.repeat_interleave(4 // each.shape[2], 2).transpose([0, 2, 1, 3]) for each in (q, k, v))
    scores = paddle.matmul(q, k, transpose_y=True) / 8**0.5
    masks = mask, paddle.triu(paddle.full_like(mask, -1e9), 1)
    return [(functional.softmax(scores + each) @ v).transpose([0, 2, 1, 3]) for each in masks]


CASES = [
    function(
        "nn.functional.ctc_loss",
        lambda *inputs: [functional.ctc_loss(*inputs, 2, "none"), functional.ctc_loss(*inputs, 4, "sum")],
        floats("t", 4, 5),
        given([[1, 1, 3], [0, 3, 9], [1, 0, 0], [3, 3, 3]], [[3, 0, 1], [1, 1, 1], [0, 0, 0], [1, 3, 1]], "int32"),
        given([4, 3, 2, 4], [7, 5, 6, 3]),
        given([3, 2, 0, 3], [3, 3, 1, 3]),
    ),
    function(
        "nn.functional.scaled_dot_product_attention, as flash_attn",
        fused,
        floats("n", "t", 4, 8),
        floats("n", "t", 2, 8),
        floats("n", "t", 2, 8),
        floats("n", 1, "t", "t"),
        formats="legacy",
        stand_in=plain,
    ),
]

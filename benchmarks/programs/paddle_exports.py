"""Exports a model with dynamic sizes and random weights: `python -m benchmarks.programs.paddle_exports NAME FOLDER`."""

import sys

import paddle
from paddle import nn
from paddle.vision import models


def encoder():
    """Of the size of BERT-base's first half."""
    return nn.TransformerEncoder(nn.TransformerEncoderLayer(768, 12, 3072, activation="gelu"), 6)


MODELS = {
    "resnet50": (models.resnet50, [None, 3, None, None], [8, 3, 224, 224]),
    "mobilenet_v3_large": (models.mobilenet_v3_large, [None, 3, None, None], [8, 3, 224, 224]),
    "encoder": (encoder, [None, None, 768], [1, 8, 768]),
}

if __name__ == "__main__":
    make, shape, sample = MODELS[sys.argv[1]]
    paddle.seed(0)
    model = make()
    # One batch gives the norms their statistics. Without them the signal would vanish or explode.
    for layer in model.sublayers():
        layer._momentum = 0.0
    with paddle.no_grad():
        model(paddle.uniform(sample))
    model.eval()
    spec = [paddle.static.InputSpec(shape, "float32", "x")]
    paddle.jit.save(paddle.jit.to_static(model, input_spec=spec, full_graph=True), f"{sys.argv[2]}/model")

"""One model of each family in `paddle.vision.models`."""

import numpy as np
from paddle.vision import models

from paddle_cases import given, layer

_PERIOD = (13, 11)


def _images(seed, shape):
    """A tile that repeats, so that the archive stays small. Each channel has a brightness of its own."""
    generator, (height, width) = np.random.RandomState(seed), shape[2:]
    tile = generator.uniform(-1, 1, (*shape[:2], *_PERIOD)) + generator.uniform(-1, 1, (*shape[:2], 1, 1))
    return np.tile(tile, (height // _PERIOD[0] + 1, width // _PERIOD[1] + 1))[..., :height, :width]


def model(name, first=(33, 40), second=(45, 36), channels=3):
    images = given(_images(0, (1, channels, *first)), _images(1, (2, channels, *second)), "float32")
    return layer(f"vision.models.{name}", lambda: getattr(models, name)(num_classes=10), images, is_large=True)


CASES = [
    model("LeNet", (28, 28), (28, 28), channels=1),
    model("alexnet", (224, 224), (224, 224)),
    model("vgg11"),
    model("resnet18"),
    model("resnext50_32x4d"),
    model("wide_resnet50_2"),
    model("densenet121"),
    model("googlenet", (224, 224), (224, 224)),
    model("inception_v3", (75, 80), (91, 77)),
    model("mobilenet_v1"),
    model("mobilenet_v2"),
    model("mobilenet_v3_small"),
    model("shufflenet_v2_x0_5", (64, 64), (64, 64)),
    model("squeezenet1_1"),
]

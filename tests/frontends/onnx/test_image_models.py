"""Real convolutional models against ONNX Runtime, each at several sizes from one program."""

import numpy as np
import onnxruntime
import pytest

import tensorweld as tw
from benchmarks import model_files


def page(batch, channels, height, width):
    """Rows of dark strokes on a light ground. In plain noise a text detector finds nothing to disagree about."""
    rng = np.random.default_rng(0)
    rows, columns = np.ogrid[:height, :width]
    strokes = np.kron(rng.random((batch, 1, height // 2 + 1, width // 2 + 1)) < 0.4, np.ones((2, 2), bool))
    is_ink = strokes[..., :height, :width] & (abs(rows % 48 - 24) < 8) & (columns % 12 < 9)
    return (np.where(is_ink, -0.9, 0.9) + rng.normal(0, 0.02, (batch, channels, height, width))).astype(np.float32)


@pytest.mark.parametrize(
    ("fetch", "shapes"),
    [
        (model_files.ocr_direction, [(2, 3, 48, 192), (1, 3, 48, 101)]),
        (model_files.ocr_recognition, [(2, 3, 48, 320), (1, 3, 48, 171)]),
        pytest.param(model_files.ocr_detection, [(1, 3, 640, 640), (2, 3, 96, 224)], marks=pytest.mark.slow),
        pytest.param(model_files.resnet_50, [(1, 3, 224, 224), (2, 3, 131, 177)], marks=pytest.mark.slow),
    ],
    ids=["direction", "recognition", "detection", "resnet"],
)
def test_one_program_matches_at_every_size(fetch, shapes):
    model, session = tw.load(fetch()), onnxruntime.InferenceSession(fetch())
    for shape in shapes:
        feed = {model.inputs[0].name: page(*shape)}
        (actual,), (expected,) = model.run(feed), session.run(None, feed)
        assert abs(expected).max() > 0.5  # Or the tolerance would let anything pass.
        np.testing.assert_allclose(actual, expected, rtol=0, atol=2e-4, strict=True)
    assert model.compile_count == 1

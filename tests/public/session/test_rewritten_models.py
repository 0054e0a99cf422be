"""Whatever ONNX Runtime's optimiser and quantisers make of a model runs, and gives ONNX Runtime's results."""

import numpy as np
import onnxruntime as ort
import pytest
import torch
from numpy.linalg import norm
from onnxruntime import quantization
from torch import nn

import tensorweld as tw

pytestmark = pytest.mark.filterwarnings("ignore")


class Branches(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 32, 3, 2, 1), nn.BatchNorm2d(32), nn.ReLU(), nn.MaxPool2d(3, 2, 1))
        self.block = nn.Sequential(nn.Conv2d(32, 32, 3, 1, 1, groups=32), nn.Hardswish(), nn.Conv2d(32, 32, 1))
        self.gate = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Conv2d(32, 32, 1), nn.Sigmoid())
        self.side = nn.Sequential(nn.AvgPool2d(2), nn.Conv2d(32, 16, 1), nn.LeakyReLU(), nn.Upsample(scale_factor=2))
        self.head = nn.Sequential(nn.Conv2d(48, 20, 3), nn.ReLU6(), nn.Flatten(), nn.Linear(720, 5), nn.Softmax(1))

    def forward(self, x):
        x = self.stem(x)
        x = (x + self.block(x)).relu()
        return self.head(torch.cat([x * self.gate(x), self.side(x)], 1))


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm, self.head = nn.LSTM(32, 16, bidirectional=True), nn.Linear(32, 8)

    def forward(self, x):
        return self.head(self.lstm(x)[0]).tanh()


MODELS = {
    "branches": (Branches, (2, 3, 32, 32)),
    "encoder": (lambda: nn.Sequential(nn.TransformerEncoderLayer(32, 4, 64, activation="gelu")), (7, 2, 32)),
    "tagger": (Tagger, (6, 2, 32)),
    "signal": (
        lambda: nn.Sequential(nn.Conv1d(4, 16, 5), nn.GroupNorm(4, 16), nn.SiLU(), nn.ConvTranspose1d(16, 4, 4, 2)),
        (2, 4, 50),
    ),
    "decoder": (
        lambda: nn.Sequential(nn.Conv2d(16, 24, 1), nn.Upsample(scale_factor=2, mode="bilinear"), nn.Conv2d(24, 3, 3)),
        (1, 16, 9, 11),
    ),
}


def optimised(level):
    def rewrite(source, target, _):
        options = ort.SessionOptions()
        options.graph_optimization_level = getattr(ort.GraphOptimizationLevel, f"ORT_ENABLE_{level}")
        options.optimized_model_filepath, options.log_severity_level = str(target), 3
        ort.InferenceSession(source, options)

    return rewrite


def dynamic(source, target, _):
    quantization.quantize_dynamic(source, target, weight_type=quantization.QuantType.QUInt8, reduce_range=True)


def static(form, activations):
    def rewrite(source, target, x):
        reader = type("Reader", (), {"get_next": lambda _, rest=[None, {"x": x}]: rest.pop()})()
        options = {"activation_type": quantization.QuantType[activations], "per_channel": True, "reduce_range": True}
        quantization.quantize_static(source, target, reader, quantization.QuantFormat[form], **options)

    return rewrite


FLOAT_REWRITES = {"extended": [optimised("EXTENDED")], "all": [optimised("ALL")]}
REWRITES = FLOAT_REWRITES | {
    f"{name}{suffix}": [quantise, *after]
    for name, quantise in {
        "dynamic": dynamic,
        "qdq": static("QDQ", "QInt8"),
        "ops": static("QOperator", "QUInt8"),
    }.items()
    for suffix, after in {"": [], "-all": [optimised("ALL")]}.items()
}


@pytest.mark.parametrize("rewrite", REWRITES)
@pytest.mark.parametrize("name", MODELS)
def test_rewritten(name, rewrite, tmp_path):
    torch.manual_seed(0)
    make, shape = MODELS[name]
    x, path = torch.randn(shape).numpy(), tmp_path / "model.onnx"
    torch.onnx.export(make().eval(), torch.tensor(x), path, input_names=["x"], dynamo=False)
    (exact,) = ort.InferenceSession(path).run(None, {"x": x})
    for number, step in enumerate(REWRITES[rewrite]):
        step(path, path := tmp_path / f"{number}.onnx", x)
    (wanted,), (result,) = ort.InferenceSession(path).run(None, {"x": x}), tw.load(path).run({"x": x})
    if rewrite in FLOAT_REWRITES:
        np.testing.assert_allclose(result, wanted, 0, 1e-5 * np.ptp(wanted), strict=True)
    else:  # A value on the edge of a step may round either way, so the measure is what quantising itself costs.
        assert result.shape == wanted.shape and norm(result - exact) <= 1.25 * norm(wanted - exact)

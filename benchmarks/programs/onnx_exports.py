"""Exports a model of the transformers library: `python -m benchmarks.programs.onnx_exports NAME FILE`."""

import sys

import torch
from torch.export import Dim

from benchmarks.programs.in_transformers import load


class FirstOutput(torch.nn.Module):
    def __init__(self, model, **options):
        super().__init__()
        self.model, self.options = model, options

    def forward(self, x):
        return self.model(x, **self.options)[0]


def vit():
    model = load("AutoModelForImageClassification", "google/vit-base-patch16-224")
    return FirstOutput(model), torch.zeros(2, 3, 224, 224), [0]


def gpt2():
    model = load("AutoModelForCausalLM", "distilbert/distilgpt2")
    return FirstOutput(model, use_cache=False), torch.ones(2, 5, dtype=torch.int64), [0, 1]


def whisper():
    return FirstOutput(load("AutoModel", "openai/whisper-tiny").encoder), torch.zeros(2, 80, 3000), [0]


if __name__ == "__main__":
    model, sample, dynamic_axes = {"vit": vit, "gpt2": gpt2, "whisper": whisper}[sys.argv[1]]()
    shapes = [dict.fromkeys(dynamic_axes, Dim.DYNAMIC)]
    torch.onnx.export(model.eval(), (sample,), sys.argv[2], dynamic_shapes=shapes, external_data=False)

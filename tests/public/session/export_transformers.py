"""Exports Hugging Face models with PyTorch: `python export_transformers.py NAME FILE`.

It runs in a process of its own, since `transformers` needs an older `tokenizers` than the examples do.
"""

import sys

import torch
import transformers
from torch.export import Dim


class CachedGpt2(torch.nn.Module):
    """Takes and returns the cache as a flat list of keys and values."""

    def __init__(self):
        super().__init__()
        self.model = transformers.GPT2LMHeadModel.from_pretrained("distilbert/distilgpt2")

    def forward(self, input_ids, attention_mask, position_ids, past):
        cache = transformers.DynamicCache()
        for layer, (key, value) in enumerate(zip(past[::2], past[1::2])):
            cache.update(key, value, layer)
        result = self.model(input_ids, attention_mask=attention_mask, position_ids=position_ids, past_key_values=cache)
        return result.logits, *(each for layer in result.past_key_values.layers for each in (layer.keys, layer.values))


class Whisper(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.model = transformers.WhisperForConditionalGeneration.from_pretrained("openai/whisper-tiny")

    def forward(self, input_features, decoder_input_ids):
        result = self.model(input_features, decoder_input_ids=decoder_input_ids, use_cache=False)
        return result.logits, result.encoder_last_hidden_state


def export_distilgpt2(path):
    ids = torch.ones(2, 3, dtype=torch.int64)
    past = [torch.zeros(2, 12, 4, 64) for _ in range(12)]
    arguments = ids, torch.ones(2, 7, dtype=torch.int64), ids + 4, past
    matrix = {0: Dim.DYNAMIC, 1: Dim.DYNAMIC}
    torch.onnx.export(
        CachedGpt2().eval(),
        arguments,
        path,
        input_names=["input_ids", "attention_mask", "position_ids", *(f"past_{each}" for each in range(12))],
        dynamic_shapes=(matrix, matrix, matrix, [{0: Dim.DYNAMIC, 2: Dim.DYNAMIC}] * 12),
    )


def export_whisper(path):
    arguments = torch.zeros(2, 80, 3000), torch.ones(2, 3, dtype=torch.int64)
    shapes = {0: Dim.DYNAMIC}, {0: Dim.DYNAMIC, 1: Dim.DYNAMIC}
    torch.onnx.export(Whisper().eval(), arguments, path, dynamic_shapes=shapes)


if __name__ == "__main__":
    name, path = sys.argv[1:]
    {"distilgpt2": export_distilgpt2, "whisper": export_whisper}[name](path)

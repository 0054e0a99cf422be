"""Answers a prompt with SmolLM2, a small language model, written in NumPy and compiled by tensorweld.

One program reads the prompt and then decodes, at any length. The weights stay in bfloat16, and the key-value cache is
updated in place. Needs `pip install ".[examples]"`. The first run downloads the model (270 MB) from huggingface.co.
"""

import argparse
import json
import sys
import time
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file
from tokenizers import Tokenizer

import tensorweld as tw

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"


def linear(x, weight):
    return x @ weight.T.astype(np.float32)


def rotated(x, cos, sin):
    first, second = np.split(x, 2, axis=-1)
    return np.concatenate([first * cos - second * sin, second * cos + first * sin], axis=-1)


class Llama:
    """`config` and `weights` are as the transformers library saves them."""

    def __init__(self, config, weights, threads=None):
        self.config, self.weights = config, tw.constant(weights)
        self.key_heads = config["num_key_value_heads"]
        self.head_size = config["hidden_size"] // config["num_attention_heads"]
        frequencies = config["rope_theta"] ** -(np.arange(0, self.head_size, 2) / self.head_size)
        self.frequencies = tw.constant(frequencies.astype(np.float32))
        self.step = tw.jit(self._step, donate=["cache"], threads=threads)

    def generate(self, prompt, count):
        """Yields the likeliest next token, `count` times."""
        shape = (self.key_heads, len(prompt) + count, self.head_size)
        cache = [[np.zeros(shape, np.float32) for _ in "kv"] for _ in range(self.config["num_hidden_layers"])]
        tokens, start = np.asarray(prompt), 0
        for _ in range(count):
            tokens, start = self.step(tokens, start, cache), start + len(tokens)
            yield int(tokens[0])

    def _step(self, tokens, start, cache):
        positions = start + np.arange(tokens.shape[0])
        angles = positions.astype(np.float32)[:, None] * self.frequencies
        table = self.weights["model.embed_tokens.weight"]
        x = tw.nn.embedding(table, tokens).astype(np.float32)
        for number, (keys, values) in enumerate(cache):
            layer = f"model.layers.{number}"
            x = x + self._attention(
                layer, self._norm(f"{layer}.input_layernorm", x), positions, angles, keys, values, start
            )
            x = x + self._feed_forward(layer, self._norm(f"{layer}.post_attention_layernorm", x))
        return np.argmax(linear(self._norm("model.norm", x[-1:]), self.weights.get("lm_head.weight", table)), axis=-1)

    def _norm(self, name, x):
        return tw.nn.rms_norm(x, self.weights[f"{name}.weight"].astype(np.float32), self.config["rms_norm_eps"])

    def _attention(self, layer, x, positions, angles, keys, values, start):
        count, cos, sin = x.shape[0], np.cos(angles), np.sin(angles)
        query, key, value = (
            linear(x, self.weights[f"{layer}.self_attn.{name}_proj.weight"])
            .reshape(count, self.key_heads, -1, self.head_size)
            .transpose(1, 2, 0, 3)
            for name in "qkv"
        )
        stop = start + count
        keys[:, start:stop], values[:, start:stop] = rotated(key[:, 0], cos, sin), value[:, 0]
        is_seen = np.arange(stop) <= positions[:, None]
        mixed = tw.nn.attention(rotated(query, cos, sin), keys[:, None, :stop], values[:, None, :stop], is_seen)
        return linear(mixed.transpose(2, 0, 1, 3).reshape(count, -1), self.weights[f"{layer}.self_attn.o_proj.weight"])

    def _feed_forward(self, layer, x):
        gate, up, down = (self.weights[f"{layer}.mlp.{name}_proj.weight"] for name in ("gate", "up", "down"))
        return linear(tw.nn.silu(linear(x, gate)) * linear(x, up), down)


def load(threads=None):
    config = json.loads(Path(hf_hub_download(REPOSITORY, "config.json")).read_bytes())
    return Llama(config, load_file(hf_hub_download(REPOSITORY, "model.safetensors")), threads)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prompt", nargs="?", default="Why is the sky blue?")
    parser.add_argument("--tokens", type=int, default=100, help="the most tokens to generate (default: 100)")
    options = parser.parse_args()

    model, tokenizer = load(), Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json")).compile()
    prompt = tokenizer.encode(f"<|im_start|>user\n{options.prompt}<|im_end|>\n<|im_start|>assistant\n").ids
    answer, times = [], []
    for token in model.generate(prompt, options.tokens):
        times.append(time.perf_counter())
        if token == model.config["eos_token_id"]:
            break
        answer.append(token)
    print(tokenizer.decode(answer))
    if len(times) > 1:
        print(
            f"{1 / np.median(np.diff(times)):.0f} tokens a second, from {model.step.compile_count} program",
            file=sys.stderr,
        )


if __name__ == "__main__":
    main()

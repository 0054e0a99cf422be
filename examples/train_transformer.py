"""Trains a small transformer, with rotary embeddings and dropout, to continue a sequence by repeating it.

Each sequence is a few random tokens, over and over. The model has to find the last time that it saw the present
token and say what came next, which takes attention by position in one layer and by content in the other.
"""

import sys
import time

import numpy as np

import tensorweld as tw

TOKENS = 16
PERIODS = range(3, 9)
LAYERS, HEADS, HEAD_SIZE = 2, 2, 16
WIDTH = HEADS * HEAD_SIZE
HIDDEN = 2 * WIDTH
DROPOUT = 0.1
BATCH_SIZE = 32
PEAK_RATE, WARM_UP_STEPS = 0.005, 50
MOST_STEPS, REPORT_EVERY = 4000, 100
WANTED_ACCURACY = 0.99

generator = np.random.default_rng(0)


def initial_parameters():
    def weights(*shape, fan_in=WIDTH):
        return generator.standard_normal(shape, np.float32) / fan_in**0.5

    def layer():
        return {
            "query_key_value": weights(3, WIDTH, HEADS, HEAD_SIZE),
            "output": weights(HEADS, HEAD_SIZE, WIDTH),
            "up": weights(WIDTH, HIDDEN),
            "down": weights(HIDDEN, WIDTH, fan_in=HIDDEN),
        }

    layers = [layer() for _ in range(LAYERS)]
    return {"embedding": weights(TOKENS, WIDTH, fan_in=1), "layers": layers, "readout": weights(WIDTH, TOKENS)}


def rotate(x):
    """Turns pairs of features by angles that grow with position, so that products depend on distance alone."""
    half = HEAD_SIZE // 2
    frequencies = 1000.0 ** -(np.arange(half, dtype=np.float32) / half)
    angles = tw.arange(x.shape[-2], dtype=np.float32)[:, None] * frequencies
    cos, sin, first, second = np.cos(angles), np.sin(angles), x[..., :half], x[..., half:]
    return tw.concat([first * cos - second * sin, first * sin + second * cos], axis=-1)


def self_attention(layer, x):
    query, key, value = tw.einsum("btw,nwhd->nbhtd", x, layer["query_key_value"])
    mixed = tw.nn.attention(rotate(query), rotate(key), value, causal=True)
    return tw.einsum("bhtd,hdw->btw", mixed, layer["output"])


def feed_forward(layer, x):
    return tw.nn.gelu(x @ layer["up"]) @ layer["down"]


def next_token_logits(params, tokens, key=None):
    """Dropout is on if there is a key."""
    x = tw.nn.embedding(params["embedding"], tokens)
    for layer in params["layers"]:
        for block in (self_attention, feed_forward):
            change = block(layer, tw.nn.rms_norm(x))
            if key is not None:
                key, mask_key = tw.random.split(key)
                change = tw.nn.dropout(change, DROPOUT, mask_key)
            x = x + change
    return tw.nn.rms_norm(x) @ params["readout"]


def cross_entropy(params, tokens, is_scored, key):
    log_probabilities = tw.nn.log_softmax(next_token_logits(params, tokens[:, :-1], key))
    of_targets = tw.take_along_axis(log_probabilities, tokens[:, 1:, None], axis=-1)[..., 0]
    return -np.sum(of_targets * is_scored) / np.sum(is_scored, dtype=np.float32)


optimizer = tw.optim.adamw(lambda step: PEAK_RATE * np.minimum((step + 1) / WARM_UP_STEPS, 1.0))


@tw.jit(donate=("params", "state"))
def train_step(params, state, tokens, is_scored, seed):
    loss, grads = tw.value_and_grad(cross_entropy)(params, tokens, is_scored, tw.random.key(seed))
    return *optimizer.update(params, grads, state), loss


@tw.jit
def accuracy(params, tokens, is_scored):
    is_right = np.argmax(next_token_logits(params, tokens[:, :-1]), axis=-1) == tokens[:, 1:]
    return np.sum(is_right & is_scored) / np.sum(is_scored)


def sequences(count, length):
    """Tokens, and which of the predictions from them can be known: those made after the first period."""
    patterns = generator.permuted(np.tile(np.arange(TOKENS), (count, 1)), axis=1)
    periods, positions = generator.choice(PERIODS, (count, 1)), np.arange(length)
    return np.take_along_axis(patterns, positions % periods, axis=1), positions[:-1] >= periods


def main():
    start = time.perf_counter()
    params, held_out = initial_parameters(), sequences(500, length=20)
    state = optimizer.init(params)
    for step in range(1, MOST_STEPS + 1):
        batch = sequences(BATCH_SIZE, length=generator.integers(14, 21))
        params, state, loss = train_step(params, state, *batch, step)
        if step % REPORT_EVERY:
            continue
        share = accuracy(params, *held_out)
        print(f"step {step:4}: loss {loss:.3f}, held-out accuracy {share:.3f}, {time.perf_counter() - start:.1f} s")
        if share >= WANTED_ACCURACY:
            print(f"Learnt in {step} steps at several lengths, with compile_count = {train_step.compile_count}.")
            return
    sys.exit(f"The accuracy did not reach {WANTED_ACCURACY} in {MOST_STEPS} steps.")


if __name__ == "__main__":
    main()

"""Compiles a transformer block written in NumPy, shows its kernels, and times it against NumPy itself."""

import statistics
import time

import numpy as np

import tensorweld as tw

HEADS, HEAD_SIZE = 6, 64
WIDTH = HEADS * HEAD_SIZE
HIDDEN = 4 * WIDTH

generator = np.random.default_rng(0)


def random_array(*shape):
    return generator.standard_normal(shape, dtype=np.float32)


# As constants, these weights are packed once for the matmul kernel. Plain arrays would be read anew by each call.
QUERY, KEY, VALUE, OUTPUT = tw.constant([random_array(WIDTH, WIDTH) / WIDTH**0.5 for _ in range(4)])
UP, DOWN = tw.constant([random_array(WIDTH, HIDDEN) / WIDTH**0.5, random_array(HIDDEN, WIDTH) / HIDDEN**0.5])
ATTENTION_GAIN, FEED_FORWARD_GAIN = tw.constant(list(1 + 0.1 * random_array(2, WIDTH)))


def rms_norm(x, gain):
    return x / np.sqrt(np.mean(x * x, axis=-1, keepdims=True) + 1e-6) * gain


def gelu(x):
    return 0.5 * x * (1 + np.tanh(0.7978845608 * (x + 0.044715 * x * x * x)))


def numpy_softmax(x):
    weights = np.exp(x - x.max(axis=-1, keepdims=True))
    return weights / weights.sum(axis=-1, keepdims=True)


def self_attention(x, softmax):
    batch, length, _ = x.shape
    query, key, value = (
        (x @ weight).reshape(batch, length, HEADS, HEAD_SIZE).transpose(0, 2, 1, 3) for weight in (QUERY, KEY, VALUE)
    )
    scores = query @ key.transpose(0, 1, 3, 2) * HEAD_SIZE**-0.5
    mixed = softmax(scores) @ value
    return mixed.transpose(0, 2, 1, 3).reshape(batch, length, WIDTH) @ OUTPUT


def block(x, softmax):
    x = x + self_attention(rms_norm(x, ATTENTION_GAIN), softmax)
    return x + gelu(rms_norm(x, FEED_FORWARD_GAIN) @ UP) @ DOWN


def numpy_block(x):
    """The baseline, which runs no tensorweld code."""
    return block(x, numpy_softmax)


@tw.jit
def compiled_block(x):
    return block(x, tw.nn.softmax)


def median_seconds(function, x):
    # Idle thread pools spin for a while. Waiting keeps the last one from slowing this one down.
    time.sleep(0.3)
    times = []
    for _ in range(15):
        start = time.perf_counter()
        function(x)
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def main():
    x = random_array(4, 128, WIDTH)
    start = time.perf_counter()
    compiled_block(x)
    print(f"Compiled and ran a transformer block in {time.perf_counter() - start:.2f} s.\n")
    print(compiled_block.explain(), end="\n\n")

    for batch, length in [(4, 128), (1, 1), (3, 37), (1, 512)]:
        sample = random_array(batch, length, WIDTH)
        actual, expected = compiled_block(sample), numpy_block(sample)
        np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-4, strict=True)
        print(
            f"batch {batch}, length {length:3}: matches NumPy within {np.abs(actual - expected).max():.1e}, "
            f"compile_count = {compiled_block.compile_count}"
        )

    numpy_time, compiled_time = median_seconds(numpy_block, x), median_seconds(compiled_block, x)
    print(f"\nAt batch 4, length 128: NumPy {numpy_time * 1e3:.1f} ms, tensorweld {compiled_time * 1e3:.1f} ms")
    print(f"Speed-up over NumPy: {numpy_time / compiled_time:.2f}x")


if __name__ == "__main__":
    main()

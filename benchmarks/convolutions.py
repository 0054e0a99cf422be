"""A seeded sweep over convolutions, beside ONNX Runtime: `python -m benchmarks.convolutions`. It prints Markdown.

Both run in this process and take turns, with a pause in between for the other's threads to fall asleep.
"""

import argparse
import os
import random
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

from benchmarks.checks import check_close
from benchmarks.cliffs import least_seconds
from benchmarks.contestants import onnxruntime, tensorweld
from benchmarks.programs.convolution_stacks import Layer, Stack
from benchmarks.report import duration, table

CHANNELS = (1, 3, 4, 8, 12, 16, 24, 32, 48, 64, 96, 128, 256, 512)
SIDES = {1: (100, 256, 1000, 4096, 16_000), 2: (7, 14, 16, 28, 32, 56, 64, 100, 128, 160, 256), 3: (8, 14, 16, 32)}
WINDOWS = {1: (1, 3, 5, 7, 11, 31), 2: (1, 1, 3, 3, 3, 5, 7), 3: (1, 3, 3)}
MULTIPLY_ADDS = range(2_000_000, 1_000_000_000)
MOST_ELEMENTS = 4_000_000
PAUSE = 0.06


def draw(generator: random.Random) -> Stack:
    pick = generator.choice
    while True:
        rank, channels = pick((1, 1, 2, 2, 2, 2, 3)), pick(CHANNELS)
        kind = pick(("plain", "plain", "plain", "depthwise", "depthwise", "grouped", "transposed"))
        filters = channels if kind == "depthwise" or generator.random() < 0.4 else pick(CHANNELS)
        groups = {"depthwise": channels, "grouped": pick((2, 4, 8, 32))}.get(kind, 1)
        window, stride = pick(WINDOWS[rank]), pick((1, 1, 1, 2))
        if kind == "transposed":
            window, stride = pick(((2, 2), (3, 2), (4, 2), (3, 1), *[(16, 8), (8, 4)] * (rank == 1)))
        dilation = pick((1, 1, 1, 2, 4)) if window > 1 and stride == 1 else 1
        layer = Layer(filters, window, stride, dilation, groups, kind == "transposed")
        count = pick((1, 3)) if filters == channels and stride == 1 else 1
        stack = Stack((pick((1, 1, 1, 4)), channels, *[pick(SIDES[rank])] * rank), (layer,) * count)
        elements = (
            stack.shape[0] * max(channels, filters) * max(stack.shape[2], layer.side_after(stack.shape[2])) ** rank
        )
        if (
            channels % groups == filters % groups == 0
            and stack.multiply_adds in MULTIPLY_ADDS
            and elements <= MOST_ELEMENTS
        ):
            return stack


def measure(stack: Stack, threads: int) -> np.ndarray:
    """The seconds of tensorweld and of ONNX Runtime."""
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "stack.onnx")).write_bytes(stack.serialised())
        ours, theirs = (each.load.__wrapped__(str(path), threads) for each in (tensorweld, onnxruntime))
    inputs = {"x": np.random.default_rng(0).standard_normal(stack.shape, np.float32)}
    check_close(ours.run(inputs)[0], theirs.run(None, inputs)[0], "ONNX Runtime", None)

    def turn(call: Callable[[], object]) -> float:
        time.sleep(PAUSE)
        return least_seconds([call], seconds=PAUSE)[0]

    return np.min([(turn(lambda: ours.run(inputs)), turn(lambda: theirs.run(None, inputs))) for _ in range(2)], axis=0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--count", type=int, default=120)
    options = parser.parse_args()
    generator, threads = random.Random(options.seed), len(os.sched_getaffinity(0))
    times = {stack: measure(stack, threads) for stack in [draw(generator) for _ in range(options.count)]}
    ratios = {stack: theirs / ours for stack, (ours, theirs) in times.items()}
    rows = [[str(it), *map(duration, times[it]), f"{ratios[it]:.2f}"] for it in sorted(ratios, key=ratios.get)]
    print(table(["Input, and filters, window, stride, dilation, groups", "tensorweld", "ONNX Runtime", "Ratio"], rows))
    mean, least = statistics.geometric_mean(ratios.values()), min(ratios.values())
    print(f"\nRatio: geometric mean **{mean:.2f}**, minimum **{least:.2f}**.")


if __name__ == "__main__":
    main()

"""Looks for sizes at which tensorweld is slower than at others: `python -m benchmarks.cliffs`. It prints Markdown.

Each time is the least of several, taken in turns with those that it is compared with.
"""

import math
import sys
import time
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

import tensorweld as tw
from benchmarks import memory, suites
from benchmarks.contestants.tensorweld import forget_freed_memory
from benchmarks.programs import in_tensorweld
from benchmarks.report import duration, table
from benchmarks.rows import Array, Kernel

Call = Callable[[], object]
ALLOWED_STEP = 1.15
RETRIES = 6


def least_seconds(calls: Sequence[Call], rounds: int = 5, seconds: float = 0) -> np.ndarray:
    times, deadline = [], time.perf_counter() + seconds
    while len(times) < rounds or time.perf_counter() < deadline:
        times.append([])
        for call in calls:
            start = time.perf_counter()
            call()
            times[-1].append(time.perf_counter() - start)
    return np.min(times, axis=0)


# Neighbouring sizes


def sweep(
    name: str, sizes: Sequence[int], call_at: Callable[[int], Call], work_at: Callable[[int], float]
) -> list[str]:
    """A size's step is its time for each operation, against the mean of its two neighbours'."""
    work = np.array([work_at(size) for size in sizes])
    costs = np.array([least_seconds([call_at(size)], 2)[0] for size in sizes]) / work
    steps = {at: 2 * costs[at] / (costs[at - 1] + costs[at + 1]) for at in range(1, len(sizes) - 1) if sizes[at] >= 16}
    for at in steps:
        best = np.full(3, np.inf)
        for _ in range(RETRIES if steps[at] > (1 + ALLOWED_STEP) / 2 else 0):  # Most of these were only disturbed.
            best = np.minimum(best, least_seconds([call_at(size) for size in sizes[at - 1 : at + 2]], 2))
            before, own, after = best / work[at - 1 : at + 2]
            steps[at] = 2 * own / (before + after)
            if steps[at] <= (1 + ALLOWED_STEP) / 2:
                break
    worst = max(steps, key=steps.get)
    return [name, f"{steps[worst]:.2f}x at {sizes[worst]}", str(sum(step > ALLOWED_STEP for step in steps.values()))]


def sweeps() -> str:
    text, image = (tw.load(row.resolved().path) for row in (suites.MODEL_ROWS[0], suites.RESNET))

    def of_length(length: int) -> Call:
        return partial(text.run, suites.minilm(1, length).draw_inputs())

    def of_side(side: int) -> Call:
        return partial(image.run, {"pixel_values": np.ones((1, 3, side, side), np.float32)})

    def image_work(side: int) -> float:
        """Each stage halves the image, rounding up. These are ResNet-50's multiply-adds for a pixel of each."""
        per_pixel = [9_408, 245_760, 1_310_720, 7_471_104, 14_417_920]
        return sum(count * math.ceil(side / 2**stage) ** 2 for stage, count in enumerate(per_pixel, 1))

    rows = [
        sweep("MiniLM, lengths 1 to 512", range(1, 513), of_length, lambda length: suites.minilm(1, length).flops),
        sweep("ResNet-50, odd sides 65 to 289", range(63, 292, 2), of_side, image_work),
    ]
    return table(["Sweep", "Largest step", f"Steps over {ALLOWED_STEP}x"], rows)


# The size of the first call


def after_other_first_calls(row: Kernel) -> list[str]:
    arrays, key = list(row.draw_inputs().values()), [tw.random.key(0)] * row.takes_key

    def first_called_with(shrunk: Callable[[int, int], int]) -> Call:
        function = tw.jit(row.function(in_tensorweld))
        function(
            *(x[tuple(slice(shrunk(x.ndim - axis, n)) for axis, n in enumerate(x.shape))].copy() for x in arrays), *key
        )
        function(*arrays, *key)
        return partial(function, *arrays, *key)

    firsts = (lambda _, n: n), (lambda _, n: min(n, 2)), (lambda _, n: n if n == max(arrays[0].shape) else min(n, 2))
    own, *others = least_seconds([first_called_with(each) for each in firsts], seconds=0.3)
    return [row.name, *(f"{each / own:.2f}x" for each in others)]


def first_calls() -> str:
    programs = {"rms_norm", "dropout_norm", "masked_softmax", "einsum", "total", "softmax", "matmul", "add_transposed"}
    rows = [row for row in (*suites.FUSED_ROWS, *suites.EXTRA_ROWS) if row.program in programs]
    return table(
        ["Time after a first call that was", "tiny", "lopsided"], [after_other_first_calls(row) for row in rows]
    )


# Ten times the size


def encoder_figures(batch: int, length: int, layers: int) -> np.ndarray:
    """Its operations, the seconds of a call, the bytes that a call takes, and the seconds of compiling."""
    generator, row = np.random.default_rng(0), suites.encoder(batch, length)
    parameters = {name: array for name, array in row.inputs.items() if name not in ("x", "cotangent")}
    stack = tw.constant([{name: array.draw(generator) for name, array in parameters.items()} for _ in range(layers)])

    @tw.jit
    def encoder(x):
        for weights in stack:
            x = in_tensorweld.encoder_layer(x, weights, tw.random.key(0), heads=row.constants["heads"], p=0)
        return x

    x = Array(row.inputs["x"].shape).draw(generator)
    (compiling,) = least_seconds([partial(encoder.explain, x)], 1)
    forget_freed_memory()
    memory.return_freed_memory()
    before = memory.anonymous_bytes()
    scratch = memory.peak_anonymous_bytes(partial(encoder, x)) - before
    return np.array([row.flops * layers, *least_seconds([partial(encoder, x)], seconds=1), scratch, compiling])


def growth() -> str:
    usual = {"batch": 4, "length": 256, "layers": 3}
    encoder_figures(**usual)  # The first compile of a process also builds the runtime.
    base = encoder_figures(**usual)
    rows = [["as usual", "", duration(base[1]), f"{base[2] / 1e6:.0f} MB", duration(base[3])]]
    for name, size in usual.items():
        rows.append(
            [f"10x the {name}", *(f"{each:.1f}x" for each in encoder_figures(**usual | {name: 10 * size}) / base)]
        )
    return table(["Encoder of 3 layers, at 4x256", "Work", "Time", "Scratch memory", "Compile time"], rows)


PARTS = {"sweeps": sweeps, "first-calls": first_calls, "growth": growth}

if __name__ == "__main__":
    print("\n\n".join(PARTS[name]() for name in sys.argv[1:] or PARTS))

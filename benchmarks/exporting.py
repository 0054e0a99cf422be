"""MiniLM as an exported library, beside `tw.load` and ONNX Runtime: `python -m benchmarks.exporting`."""

import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download

import tensorweld as tw

ROUNDS = 9
# Prints the median seconds of so many runs at a batch and a length.
PROGRAM = r"""
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include "minilm.h"

static int order(const void *a, const void *b) { return *(double *)a < *(double *)b ? -1 : 1; }

int main(int count, char **arguments) {
    static int64_t ones[4096];
    static double times[1000];
    int runs = atoi(arguments[2]);
    tw_tensor input = {ones, TW_INT64, 2, {atoi(arguments[3]), atoi(arguments[4])}}, output;
    tw_tensor inputs[] = {input, input, input};
    tw_model *model;
    for (int at = 0; at < 4096; at++) ones[at] = 1;
    if (minilm_create(arguments[1], 0, &model)) return 1;
    for (int at = 0; at < runs; at++) {
        struct timespec start, end;
        clock_gettime(CLOCK_MONOTONIC, &start);
        if (minilm_run(model, inputs, 3, &output, 1)) return 1;
        minilm_release(&output, 1);
        clock_gettime(CLOCK_MONOTONIC, &end);
        times[at] = end.tv_sec - start.tv_sec + (end.tv_nsec - start.tv_nsec) * 1e-9;
    }
    qsort(times, runs, sizeof *times, order);
    printf("%g", times[runs / 2]);
}
"""
PEER = """import sys, numpy, onnxruntime
session = onnxruntime.InferenceSession(sys.argv[1])
session.run(None, {each.name: numpy.ones((1, 128), "int64") for each in session.get_inputs()})"""


def seconds(call, runs=1):
    times = []
    for _ in range(runs):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def row(title, ours, theirs):
    first, second = np.median([(ours(), theirs()) for _ in range(ROUNDS)], axis=0)
    print(f"| {title} | {first * 1e3:.3g} ms | {second * 1e3:.3g} ms | {first / second:.2f} |", flush=True)


def main(folder):
    model = tw.load(path := hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    library, _, weights = model.export(folder)
    (source := folder / "timing.c").write_text(PROGRAM)
    link = f"-I{folder}", f"-L{folder}", "-lminilm", f"-Wl,-rpath,{folder}"
    subprocess.run([sys.executable, "-m", "ziglang", "cc", source, *link, "-o", folder / "timing"], check=True)

    def in_c(*numbers):
        return float(subprocess.check_output([folder / "timing", weights, *map(str, numbers)]))

    print(f"Library: {library.stat().st_size / 1e6:.2f} MB. Weights: {weights.stat().st_size / 1e6:.0f} MB.\n")
    print("| MiniLM | Exported | Beside | Its share of that |\n|---|--:|--:|--:|")
    for runs, *shape in ((100, 1, 16), (30, 1, 128), (5, 8, 128), (7, 1, 512)):
        call = partial(model.run, {each.name: np.ones(shape, np.int64) for each in model.inputs})
        call()
        row(f"{shape[0]}x{shape[1]}, beside `tw.load`", partial(in_c, runs, *shape), partial(seconds, call, runs))
    starts = partial(in_c, 1, 1, 128), partial(subprocess.check_call, [sys.executable, "-c", PEER, path])
    row("A new process to its first result, beside ONNX Runtime", *(partial(seconds, each) for each in starts))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary, "minilm"))

"""ONNX Runtime's CPU provider, with its default (full) graph optimisation."""

from functools import cache

import onnxruntime


@cache
def load(path, threads):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])


def prepare(row, inputs, threads):
    session = load(row.path, threads)
    return lambda: session.run(None, inputs)[0]

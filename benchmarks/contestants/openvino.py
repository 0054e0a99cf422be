"""OpenVINO's CPU plugin in latency mode."""

from functools import cache

import openvino


@cache
def load(path, threads):
    settings = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": threads,
        "INFERENCE_PRECISION_HINT": "f32",  # The default is bfloat16 on processors that have it.
    }
    return openvino.Core().compile_model(path, "CPU", settings).create_infer_request()


def prepare(row, inputs, threads):
    request = load(row.path, threads)
    return lambda: request.infer(inputs, share_inputs=True)[0]

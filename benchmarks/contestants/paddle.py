"""Paddle in eager mode. It takes its number of threads from `OMP_NUM_THREADS`."""

import paddle

from benchmarks.programs import in_paddle


def parameter(array):
    return paddle.nn.Parameter(paddle.to_tensor(array))


def prepare(row, inputs, threads):
    batches = [[paddle.to_tensor(ids) for ids in batch] for batch in inputs.pop("batches")]
    params = {name: parameter(array) for name, array in inputs.items()}
    return row.stepper(row.function(in_paddle)(params), batches)

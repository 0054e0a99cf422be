"""PyTorch in eager mode. No tensor requires a gradient."""

import torch

from benchmarks.programs import in_torch


def bind(function, inputs, threads):
    torch.set_num_threads(threads)
    # Copying gives the tensors the alignment of PyTorch's own allocator.
    tensors = [torch.tensor(array) for array in inputs.values()]
    return lambda: function(*tensors)


def prepare(row, inputs, threads):
    return bind(row.function(in_torch), inputs, threads)

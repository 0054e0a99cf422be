"""PyTorch in eager mode. Only the training rows' tensors require a gradient."""

import torch

from benchmarks.programs import in_torch
from benchmarks.rows import Gradients, Module, Steps


def bind(row, function, inputs, threads):
    torch.set_num_threads(threads)
    # Copying gives the tensors the alignment of PyTorch's own allocator.
    tensors = {name: torch.tensor(array) for name, array in inputs.items()}
    if isinstance(row, Steps):
        batches = [batch.unbind() for batch in tensors.pop("batches")]
        return row.stepper(function(as_leaves(tensors)), batches)
    if isinstance(row, Gradients):
        cotangent = tensors.pop("cotangent")
        leaves = as_leaves(tensors)
        return lambda: dict(zip(leaves, torch.autograd.grad(function(leaves, cotangent), list(leaves.values()))))
    arguments = list(tensors.values())
    return lambda: function(*arguments)


def as_leaves(tensors):
    return {name: tensor.requires_grad_() for name, tensor in tensors.items()}


def prepare(row, inputs, threads):
    if isinstance(row, Module):
        return row.bound(lambda function: function, inputs, threads)
    return bind(row, row.function(in_torch), inputs, threads)

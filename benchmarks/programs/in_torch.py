"""The kernels in PyTorch, for eager mode and Inductor."""

import torch
from torch.nn import functional


def rms_norm(x, weight):
    return functional.rms_norm(x, weight.shape, weight, eps=1e-6)


def layer_norm(x, weight, bias):
    return functional.layer_norm(x, weight.shape, weight, bias)


def dropout_norm(x, residual, weight, bias, *, p):
    return layer_norm(functional.dropout(x, p) + residual, weight, bias)


def softmax(x):
    return torch.softmax(x, -1)


def masked_softmax(scores, mask):
    return softmax(torch.where(mask, scores * 0.125, -torch.inf))


def rotary(x, cos, sin, positions):
    cos, sin = cos[positions][:, :, None], sin[positions][:, :, None]
    first, second = x[..., :32], x[..., 32:]
    return torch.cat([first * cos - second * sin, second * cos + first * sin], -1)


def swiglu(gate, up):
    return functional.silu(gate) * up


def einsum(*operands, equation):
    return torch.einsum(equation, *operands)


def total(x, *, axis):
    return torch.sum(x, axis)


def add_transposed(x, y):
    return x + y.T


def multiply_add(x, y, z):
    return torch.addcmul(z, x, y)


def magnitude(x):
    return torch.abs(x)


def matmul(x, y):
    return x @ y

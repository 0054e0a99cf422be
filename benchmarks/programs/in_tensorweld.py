"""The kernels in NumPy and `tw.nn`, for `tw.jit`."""

import numpy as np

import tensorweld as tw


def rms_norm(x, weight):
    return x / np.sqrt(np.mean(x * x, axis=-1, keepdims=True) + 1e-6) * weight


def layer_norm(x, weight, bias):
    return tw.nn.layer_norm(x, weight, bias)


def dropout_norm(x, residual, weight, bias, key, *, p):
    return layer_norm(tw.nn.dropout(x, p, key) + residual, weight, bias)


def softmax(x):
    return tw.nn.softmax(x)


def masked_softmax(scores, mask):
    return softmax(np.where(mask, scores * 0.125, -np.inf))


def rotary(x, cos, sin, positions):
    cos, sin = cos[positions][:, :, None], sin[positions][:, :, None]
    first, second = x[..., :32], x[..., 32:]
    return np.concatenate([first * cos - second * sin, second * cos + first * sin], axis=-1)


def swiglu(gate, up):
    return tw.nn.silu(gate) * up


def einsum(*operands, equation):
    return tw.einsum(equation, *operands)


def total(x, *, axis):
    return np.sum(x, axis=axis)


def add_transposed(x, y):
    return x + y.T


def multiply_add(x, y, z):
    return x * y + z


def magnitude(x):
    return np.abs(x)


def matmul(x, y):
    return x @ y

"""The kernels in JAX, for `jax.jit`."""

import jax
import jax.numpy as jnp


def rms_norm(x, weight):
    return x * jax.lax.rsqrt(jnp.mean(x * x, axis=-1, keepdims=True) + 1e-6) * weight


def layer_norm(x, weight, bias):
    return jax.nn.standardize(x, epsilon=1e-5) * weight + bias


def dropout_norm(x, residual, weight, bias, key, *, p):
    kept = jax.random.bernoulli(key, 1 - p, x.shape)
    return layer_norm(jnp.where(kept, x / (1 - p), 0) + residual, weight, bias)


def softmax(x):
    return jax.nn.softmax(x)


def masked_softmax(scores, mask):
    return softmax(jnp.where(mask, scores * 0.125, -jnp.inf))


def rotary(x, cos, sin, positions):
    cos, sin = cos[positions][:, :, None], sin[positions][:, :, None]
    first, second = x[..., :32], x[..., 32:]
    return jnp.concatenate([first * cos - second * sin, second * cos + first * sin], axis=-1)


def swiglu(gate, up):
    return jax.nn.silu(gate) * up


def einsum(*operands, equation):
    return jnp.einsum(equation, *operands)


def total(x, *, axis):
    return jnp.sum(x, axis=axis)


def add_transposed(x, y):
    return x + y.T


def multiply_add(x, y, z):
    return x * y + z


def magnitude(x):
    return jnp.abs(x)


def matmul(x, y):
    return x @ y

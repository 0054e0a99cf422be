"""The computations in JAX, for `jax.jit`."""

import jax
import jax.numpy as jnp

from benchmarks.programs import scanned_losses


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


def cross_entropy(logits, labels):
    return -jnp.take_along_axis(jax.nn.log_softmax(logits), labels[:, None], axis=-1)[:, 0]


def group_norm(x, weight, bias):
    groups = jax.nn.standardize(x.reshape(x.shape[0], 32, -1), epsilon=1e-5).reshape(x.shape)
    return jax.nn.silu(groups * weight[:, None, None] + bias[:, None, None])


def lstm_gates(gates, cell):
    entering, forgetting, candidate, leaving = jnp.split(gates, 4, axis=-1)
    cell = jax.nn.sigmoid(forgetting) * cell + jax.nn.sigmoid(entering) * jnp.tanh(candidate)
    return jax.nn.sigmoid(leaving) * jnp.tanh(cell)


def stencil(x):
    return x[1:-1, 1:-1] * 0.6 + (x[:-2, 1:-1] + x[2:, 1:-1] + x[1:-1, :-2] + x[1:-1, 2:]) * 0.1


def nearest(x, centres):
    return jnp.sqrt(jnp.min(jnp.sum((x[:, None] - centres) ** 2, axis=-1), axis=-1))


def encoder_layer(x, weights, key, *, heads, p):
    def linear(name, x):
        return x @ weights[f"{name}_weight"].T + weights[f"{name}_bias"]

    def norm(name, x):
        return layer_norm(x, weights[f"{name}_weight"], weights[f"{name}_bias"])

    def dropout(number, x):
        return jnp.where(jax.random.bernoulli(keys[number], 1 - p, x.shape), x / (1 - p), 0)

    keys = jax.random.split(key, 4)
    batch, length, width = x.shape
    q, k, v = linear("qkv", x).reshape(batch, length, 3, heads, width // heads).transpose(2, 0, 3, 1, 4)
    attention = dropout(0, softmax(q @ k.mT * (width // heads) ** -0.5))
    attended = (attention @ v).transpose(0, 2, 1, 3).reshape(batch, length, width)
    x = norm("norm1", x + dropout(1, linear("out", attended)))
    hidden = dropout(2, jax.nn.gelu(linear("up", x), approximate=False))
    return norm("norm2", x + dropout(3, linear("down", hidden)))


def encoder_loss(leaves, cotangent, key, *, heads, p):
    return jnp.sum(encoder_layer(leaves["x"], leaves, key, heads=heads, p=p) * cotangent)


def loop_gradient(*arrays, loss, **constants):
    return jax.grad(getattr(scanned_losses, loss))(*arrays, **constants)

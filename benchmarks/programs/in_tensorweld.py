"""The computations in NumPy and `tw.nn`, for `tw.jit`."""

import numpy as np

import tensorweld as tw
from benchmarks.programs import looped_losses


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


def numpy_function(*arrays, module, name):
    return getattr(getattr(np, module), name)(*arrays)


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


def cross_entropy(logits, labels):
    return -np.take_along_axis(tw.nn.log_softmax(logits), labels[:, None], axis=-1)[:, 0]


def group_norm(x, weight, bias):
    groups = tw.nn.layer_norm(x.reshape(x.shape[0], 32, -1)).reshape(x.shape)
    return tw.nn.silu(groups * weight[:, None, None] + bias[:, None, None])


def lstm_gates(gates, cell):
    entering, forgetting, candidate, leaving = np.split(gates, 4, axis=-1)
    cell = tw.nn.sigmoid(forgetting) * cell + tw.nn.sigmoid(entering) * np.tanh(candidate)
    return tw.nn.sigmoid(leaving) * np.tanh(cell)


def stencil(x):
    return x[1:-1, 1:-1] * 0.6 + (x[:-2, 1:-1] + x[2:, 1:-1] + x[1:-1, :-2] + x[1:-1, 2:]) * 0.1


def nearest(x, centres):
    return np.sqrt(np.min(np.sum((x[:, None] - centres) ** 2, axis=-1), axis=-1))


def simnet_loss(params, query, positive, negative, margin):
    def encode(ids):
        words = tw.nn.embedding(params["table"], ids, sparse=True, padding_idx=0)
        return tw.nn.softsign(np.sum(words, axis=1)) @ params["weight"] + params["bias"]

    def cosine(a, b):
        return np.sum(a * b, axis=1) / np.sqrt(np.maximum(np.sum(a * a, axis=1) * np.sum(b * b, axis=1), 1e-16))

    encoded = encode(query)
    return np.mean(tw.nn.relu(cosine(encoded, encode(negative)) - cosine(encoded, encode(positive)) + margin))


def simnet(params, *, margin, lr, eps):
    """Gives a function that trains on a batch and returns its loss."""
    optimizer = tw.optim.adam(lr, eps=eps, lazy=True)
    state = optimizer.init(params)

    def step(params, state, query, positive, negative):
        loss, grads = tw.value_and_grad(simnet_loss)(params, query, positive, negative, margin)
        return *optimizer.update(params, grads, state), loss

    compiled = tw.jit(step, donate=("params", "state"))

    def train(query, positive, negative):
        nonlocal params, state
        params, state, loss = compiled(params, state, query, positive, negative)
        return loss

    return train


def encoder_layer(x, weights, key, *, heads, p):
    def linear(name, x):
        return x @ weights[f"{name}_weight"].T + weights[f"{name}_bias"]

    def norm(name, x):
        return tw.nn.layer_norm(x, weights[f"{name}_weight"], weights[f"{name}_bias"])

    def dropout(number, x):
        return tw.nn.dropout(x, p, keys[number])

    keys = tw.random.split(key, 4)
    batch, length, width = x.shape
    packed = linear("qkv", x).reshape(batch, length, 3, heads, width // heads).transpose(2, 0, 3, 1, 4)
    q, k, v = packed[0], packed[1], packed[2]
    attention = dropout(0, tw.nn.softmax(q @ k.mT * (width // heads) ** -0.5))
    attended = (attention @ v).transpose(0, 2, 1, 3).reshape(batch, length, width)
    x = norm("norm1", x + dropout(1, linear("out", attended)))
    hidden = dropout(2, tw.nn.gelu(linear("up", x)))
    return norm("norm2", x + dropout(3, linear("down", hidden)))


def encoder_loss(leaves, cotangent, key, *, heads, p):
    return np.sum(encoder_layer(leaves["x"], leaves, key, heads=heads, p=p) * cotangent)


def loop_gradient(*arrays, loss, **constants):
    return tw.grad(getattr(looped_losses, loss))(*arrays, **constants)

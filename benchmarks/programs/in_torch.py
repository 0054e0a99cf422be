"""The computations in PyTorch, for eager mode and Inductor."""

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


def cross_entropy(logits, labels):
    return functional.cross_entropy(logits, labels, reduction="none")


def group_norm(x, weight, bias):
    return functional.silu(functional.group_norm(x, 32, weight, bias))


def lstm_gates(gates, cell):
    entering, forgetting, candidate, leaving = gates.chunk(4, -1)
    return leaving.sigmoid() * (forgetting.sigmoid() * cell + entering.sigmoid() * candidate.tanh()).tanh()


def stencil(x):
    return x[1:-1, 1:-1] * 0.6 + (x[:-2, 1:-1] + x[2:, 1:-1] + x[1:-1, :-2] + x[1:-1, 2:]) * 0.1


def nearest(x, centres):
    return ((x[:, None] - centres) ** 2).sum(-1).amin(-1).sqrt()


def simnet(params, *, margin, lr, eps):
    """Gives a function that trains on a batch and returns its loss."""
    table, weight, bias = params["table"], params["weight"], params["bias"]
    optimizers = [
        torch.optim.SparseAdam([table], lr, eps=eps),
        torch.optim.Adam([weight, bias], lr, eps=eps, fused=True),
    ]

    def encode(ids):
        words = functional.embedding(ids, table, padding_idx=0, sparse=True)
        return functional.softsign(words.sum(1)) @ weight + bias

    def train(query, positive, negative):
        encoded = encode(query)
        right, wrong = (functional.cosine_similarity(encoded, encode(ids)) for ids in (positive, negative))
        loss = torch.relu(wrong - right + margin).mean()
        loss.backward()
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()
        return loss.detach()

    return train


def encoder_layer(x, weights, *, heads, p):
    def linear(name, x):
        return functional.linear(x, weights[f"{name}_weight"], weights[f"{name}_bias"])

    def norm(name, x):
        return layer_norm(x, weights[f"{name}_weight"], weights[f"{name}_bias"])

    q, k, v = linear("qkv", x).unflatten(-1, (3, heads, -1)).permute(2, 0, 3, 1, 4)
    attended = functional.scaled_dot_product_attention(q, k, v, dropout_p=p).transpose(1, 2).flatten(2)
    x = norm("norm1", x + functional.dropout(linear("out", attended), p))
    hidden = functional.dropout(functional.gelu(linear("up", x)), p)
    return norm("norm2", x + functional.dropout(linear("down", hidden), p))


def encoder_loss(leaves, cotangent, *, heads, p):
    return torch.sum(encoder_layer(leaves["x"], leaves, heads=heads, p=p) * cotangent)

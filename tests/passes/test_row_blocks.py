"""The gradient of a long attention goes through blocks of queries, against PyTorch."""

import numpy as np
import pytest
import torch
from torch.nn import functional

import tensorweld as tw
from tensorweld.passes import row_blocks

RANDOM = np.random.default_rng(0)


@pytest.fixture
def for_short_ones(monkeypatch):
    monkeypatch.setattr(row_blocks, "_FEWEST_ELEMENTS", 1000)


def operands(queries, keys):
    shapes = (2, 3, queries, 4), (2, 3, keys, 4), (2, 3, keys, 5), (keys,)
    return [RANDOM.standard_normal(shape, np.float32) for shape in shapes]


def causal(q, k, v, bias):
    return (tw.nn.attention(q, k, v, causal=True) ** 2).sum() + bias.sum()


def written_out(q, k, v, bias):
    scores = q @ np.swapaxes(k, -1, -2) / 2 + bias
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    return ((weights / weights.sum(-1, keepdims=True) @ v) ** 2).sum()


def in_torch(function, arrays):
    q, k, v, bias = leaves = [torch.tensor(each, dtype=torch.float64, requires_grad=True) for each in arrays]
    options = {"is_causal": True} if function is causal else {"attn_mask": bias[None]}
    loss = (functional.scaled_dot_product_attention(q, k, v, **options) ** 2).sum() + bias.sum() * (function is causal)
    return torch.autograd.grad(loss, leaves)


@pytest.mark.parametrize("device", ["cpu", "cuda-sim"])
@pytest.mark.parametrize("function", [causal, written_out])
def test_gradients(function, device, for_short_ones):
    compiled = tw.jit(tw.grad(function, argnums=(0, 1, 2, 3)), device=device)
    for queries, keys in [(130, 70), (256, 256), (300, 129), (100, 400)][: 4 if device == "cpu" else 1]:
        arrays = operands(queries, keys)
        for actual, expected in zip(compiled(*arrays), in_torch(function, arrays)):
            np.testing.assert_allclose(actual, expected, 1e-4, 1e-5 * expected.abs().max().item())
        assert compiled.explain().loops


def test_totals_of_rows_that_are_reshaped(for_short_ones):
    def totals(q, k, v):
        weights = np.exp(q @ np.swapaxes(k, -1, -2))
        return np.swapaxes(weights, -1, -2) @ v, weights.sum(-1, keepdims=True).reshape(-1, q.shape[-2], 1)

    q, k, v = (RANDOM.standard_normal((2, 130, 140, 2), np.float32) for _ in range(3))
    compiled = tw.jit(totals)
    for actual, expected in zip(compiled(q, k, v), totals(q, k, v)):
        np.testing.assert_allclose(actual, expected, 1e-4, 1e-5 * abs(expected).max())
    assert compiled.explain().loops


def test_a_short_attention_has_no_loop():
    compiled = tw.jit(tw.grad(causal))
    compiled(*operands(300, 300))
    assert not compiled.explain().loops


def test_keys_that_several_heads_share(for_short_ones):
    q, k, v, bias = operands(300, 200)
    arrays = q, k[:, :1], v[:, :1], bias
    compiled = tw.jit(tw.grad(causal, argnums=(0, 1, 2, 3)))
    for actual, expected in zip(compiled(*arrays), in_torch(causal, arrays)):
        np.testing.assert_allclose(actual, expected, 1e-4, 1e-5 * expected.abs().max().item())
    assert compiled.explain().loops


@pytest.mark.parametrize("key_heads", [3, 1])
def test_through_torch_compile(key_heads, for_short_ones, monkeypatch):
    def attention(q, k, v):
        return functional.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)

    loops, original = [], row_blocks.repeat
    monkeypatch.setattr(row_blocks, "repeat", lambda *arguments: loops.append(1) or original(*arguments))
    q, k, v, _ = operands(200, 200)
    leaves = [torch.tensor(each.copy(), requires_grad=True) for each in (q, k[:, :key_heads], v[:, :key_heads, :, :4])]
    compiled = torch.compile(attention, backend="tensorweld", options={"strict": True})
    actual, expected = (torch.autograd.grad(each(*leaves).square().sum(), leaves) for each in (compiled, attention))
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-4)
    assert len(loops) >= 2, "one for the rows' totals, and one for the gradients"

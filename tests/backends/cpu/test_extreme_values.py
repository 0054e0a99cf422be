"""Random chains of the formulas that get rewritten, on huge, tiny, exact and non-finite values.

NumPy runs each in float32, and in float64 to tell which float32 results can be trusted. Compiled code must stay
near those, and must fall on the same side of a comparison or a `floor` where they are exact.
"""

import math
import random

import numpy as np
import pytest

import tensorweld as tw


def softmax(x):
    weights = np.exp(x - x.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


def erf(x):
    return np.vectorize(math.erf, [x.dtype])(x)


def centred(x):
    return x - x.mean(-1, keepdims=True)


def by_rms(x):
    return x / np.sqrt(np.mean(x * x, -1, keepdims=True) + 0)


def near(x):
    at = np.arange(x.shape[0])
    return abs(at[:, None] - at) * 49.0 / 49 < 1


NAMES = {"np": np, "math": math} | {each.__name__: each for each in (softmax, centred, by_rms, near)}

# Each takes and gives square matrices.
FORMULAS = [
    "softmax(x)",
    "np.log(softmax(x))",
    "softmax(x * 0) @ y",
    "softmax((x * 0) @ (x * 0).T) @ y",
    "softmax(np.sign(x) @ np.sign(y).T * 45) @ y",
    "softmax(np.where(near(x), np.sign(x) @ np.sign(x).T / 3, -np.inf)) @ y",
    "by_rms(x)",
    "by_rms(centred(x))",
    "x * 0.5 * (1 + erf(x / math.sqrt(2)))",
    "x**2",
    "x**3",
    "x**-1",
    "x / 4",
    "x / 49",
    "x * 1 + 0",
    "np.maximum(x, x)",
    "np.sum(np.stack([x, x], -1) * np.stack([y, -y], -1), -1)",
    "np.sum(np.stack([x, -x]) @ np.stack([y, y]), 0)",
]
EXAMINERS = [np.floor, np.ceil, np.sign, lambda x: x >= 1, lambda x: x < 0, lambda x: x == 0, lambda x: x <= -1]


def matrix(chance, size):
    generator = np.random.default_rng(chance.getrandbits(32))
    signs = generator.choice([-1, 1], (size, size))
    kind = chance.choice(["whole", "level", "level", "spread", "fractions", "huge", "tiny", "not finite"])
    values = {
        "level": signs * generator.choice([41, 47, 49, 55, 6, 7], (size, 1)),
        "spread": generator.choice([0, -87, -90, -100, -120], (size, size)),
        "fractions": generator.normal(size=(size, size)),
        "huge": np.full((size, size), 2.0**126) * generator.integers(1, 4, size),
        "tiny": generator.integers(-3, 4, (size, size)) * 2.0 ** chance.choice([-60, -126, -140]),
    }.get(kind, generator.integers(-9, 10, (size, size)))
    values = values.astype(np.float32)
    if kind == "not finite":
        values[tuple(generator.integers(size, size=(2, 2)))] = chance.choices([np.inf, -np.inf, np.nan], k=2)
    return values


@pytest.mark.parametrize("formula", FORMULAS)
@np.errstate(all="ignore")
def test_a_rewrite_changes_only_rounding(formula, device="cpu"):
    def plain(x, y, text=formula, erf=erf):
        return eval(text, {**NAMES, "erf": erf, "x": x, "y": y})

    def traced(x, y):
        return plain(x, y, erf=tw.erf)

    chance = random.Random(formula)
    alone = tw.jit(traced, device=device)
    examining = tw.jit(lambda x, y: [examine(traced(x, y)) for examine in EXAMINERS], device=device)
    compared = 0
    for _ in range(60):
        size = chance.choice([2, 4, 5, 16, 33])
        x, y = matrix(chance, size), matrix(chance, size)
        expected, precise = plain(x, y), plain(x.astype(np.float64), y.astype(np.float64))
        is_trusted = np.isfinite(expected) & np.isclose(expected, precise, rtol=1e-5, atol=0)
        if "@" in formula or "centred" in formula:  # The order of a sum is free, so its terms set the error.
            is_trusted &= np.isfinite(y).all()
            rounding = 1e-5 * np.abs(expected[is_trusted].astype(np.float64)).max(initial=0) + 1e-44
        else:
            rounding = 1e-6 if "erf" in formula or "log" in formula else 1e-44
        if "stack" in formula:  # So some order may overflow, if the terms' magnitudes do.
            is_trusted &= np.isfinite(2 * abs(x) @ abs(y))
        actual = alone(x, y)
        assert np.isfinite(actual[is_trusted]).all()
        assert not np.isfinite(actual[np.isnan(expected) & np.isnan(precise)]).any()
        if "stack" not in formula:
            np.testing.assert_allclose(actual[is_trusted], expected[is_trusted], rtol=1e-4, atol=rounding)
        is_exact = is_trusted & (expected == precise)
        if (weights := formula.removesuffix(" @ y")) != formula:  # Rounded weights give an exact sum only by luck.
            is_exact &= np.all(
                plain(x, y, weights) == plain(x.astype(float), y.astype(float), weights), 1, keepdims=True
            )
        for examine, result in zip(EXAMINERS, examining(x, y)):
            np.testing.assert_array_equal(result[is_exact], examine(expected)[is_exact])
        compared += is_exact.sum()
    assert compared


@pytest.mark.parametrize("formula", [FORMULAS[1], FORMULAS[4]])
def test_the_same_on_a_gpu(formula, gpu):
    test_a_rewrite_changes_only_rounding(formula, gpu)


@pytest.mark.parametrize("keys", [3, 700])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_attention_averages_huge_values_and_leaves_other_queries_as_they_were(keys, dtype):
    generator = np.random.default_rng(0)
    q, k, v = (generator.normal(size=(count, 8)).astype(dtype) for count in (40, keys, keys))
    allowed = np.ones((40, keys), bool)
    allowed[::2, 1:3] = False
    huge = v.copy()
    huge[1:3] = np.finfo(dtype).max * 0.9
    attention = tw.jit(lambda q, k, v, allowed: tw.nn.attention(q, k, v, mask=allowed, scale=0.1))
    expected = softmax(np.where(allowed, q @ k.T * 0.1, -np.inf)) @ huge
    actual = attention(q, k, huge, allowed)
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-6)
    np.testing.assert_array_equal(actual[::2], attention(q, k, v, allowed)[::2])


def test_attention_keeps_a_subnormal_weight_of_a_huge_value():
    def attention(q, k, v):
        return softmax(q @ k.T) @ v

    for order in (slice(None), slice(None, None, -1)):
        k, v = np.full((600, 2), -500, np.float32), np.zeros((600, 2), np.float32)
        k[0], k[-1], v[0] = -45, 0, 1e38
        arguments = np.ones((3, 2), np.float32), k[order], v[order]
        np.testing.assert_allclose(tw.jit(attention)(*arguments), attention(*arguments), rtol=1e-4)


def test_a_value_that_a_loop_examines_later_keeps_its_division():
    def counted(x):
        return tw.scan(lambda carry, _: ((by_rms(x), np.floor(carry[0])), None), (x, x), x)[0][1]

    np.testing.assert_array_equal(tw.jit(counted)(np.full((2, 4), 41, np.float32)), 1)


def test_an_infinite_update_does_not_spoil_the_gradients_at_other_places(device):
    def total(updates):
        return tw.ones(2).at[np.array([0, 0, 1])].multiply(updates).sum()

    np.testing.assert_array_equal(tw.jit(tw.grad(total), device=device)(np.array([np.inf, 2, 3])), [2, np.inf, 1])


def test_a_running_product_stays_zero_on_a_gpu(gpu):
    x = np.full((2, 3000), 1e30, np.float32)
    x[:, 0] = 0
    np.testing.assert_array_equal(tw.jit(lambda x: np.cumprod(x, 1), device=gpu)(x), 0)

"""What fuses, what does not, and that `explain()` says why."""

import functools

import numpy as np
import pytest

import tensorweld as tw

generator = np.random.default_rng(0)
WEIGHTS = tw.constant(generator.standard_normal((24, 24), np.float32))


def normal(*shape):
    return generator.standard_normal(shape, np.float32)


def explained(function, *arguments):
    """The explanation, once the results have matched NumPy's."""
    compiled = tw.jit(function)
    actual, expected = compiled(*arguments), function(*arguments)
    for got, wanted in zip(*((each if isinstance(each, tuple) else (each,)) for each in (actual, expected))):
        np.testing.assert_allclose(got, wanted, rtol=2e-4, atol=2e-5, strict=True)
    return compiled.explain()


def kinds(function, *arguments):
    return [kernel.kind for kernel in explained(function, *arguments).kernels]


def rms_norm(x, w):
    return x / np.sqrt(np.mean(x * x, axis=-1, keepdims=True) + 1e-6) * w


def softmax(x, axis=-1):
    weights = np.exp(x - x.max(axis, keepdims=True))
    return weights / weights.sum(axis, keepdims=True)


def rotary(x, cos, sin, positions):
    half = x.shape[-1] // 2
    turned = np.concatenate([-x[..., half:], x[..., :half]], axis=-1)
    return x * cos[positions][:, :, None] + turned * sin[positions][:, :, None]


ONE_KERNEL = {
    "rms norm": (rms_norm, normal(9, 24), normal(24)),
    "softmax": (softmax, normal(3, 9, 24)),
    "softmax over a middle axis": (lambda x: softmax(x, 1), normal(3, 9, 24)),
    "residual and norm, both returned": (lambda x, y: (x + y, rms_norm(x + y, 2.0)), normal(9, 24), normal(9, 24)),
    "reductions that share rows": (lambda x: (x.sum(-1), x.max(-1), x.var(-1)), normal(9, 24)),
    "results that share inputs": (lambda x, y: (x + y, x * y), normal(9, 24), normal(9, 24)),
    "views": (lambda x: np.exp(x).T[::-1, 1:] + 1, normal(9, 24)),
    "rotary": (rotary, normal(2, 5, 3, 8), normal(9, 8), normal(9, 8), generator.integers(0, 9, (2, 5))),
    "embedding and norm": (lambda table, ids: rms_norm(table[ids], 2.0), normal(9, 24), np.array([3, 0, -1])),
    "complex plus real": (lambda z, x: abs(z + x) * z, normal(24) * 1j, normal(24)),
    "dropout, residual and layer norm": (
        lambda x, y, key: tw.nn.layer_norm(tw.nn.dropout(x, 0.1, key) + y),
        *(normal(9, 24), normal(9, 24), tw.random.key(0)),
    ),
}


@pytest.mark.parametrize("name", ONE_KERNEL)
def test_one_kernel_without_memory_in_between(name):
    explanation = explained(*ONE_KERNEL[name])
    assert (len(explanation.kernels), explanation.arena_bytes) == (1, "0"), explanation


def test_a_matmul_takes_its_epilogue_and_reads_through_views():
    assert kinds(lambda x, y, b: np.tanh(x.T @ y[1:].T + b).T, normal(24, 9), normal(8, 24), normal(7)) == ["matmul"]


def test_a_matmul_widens_its_operand_as_it_reads():
    assert kinds(lambda x, y: x @ y, normal(9, 24).astype(np.float16), normal(24, 7)) == ["matmul"]


def test_spelled_out_attention_never_stores_its_scores():
    def attention(q, k, v, mask):
        heads = [each.reshape(*each.shape[:2], 3, 8).transpose(0, 2, 1, 3) for each in (q, k, v)]
        scores = np.where(mask, np.tanh(heads[0] @ heads[1].swapaxes(-1, -2) / 3), -1e9)
        return (softmax(scores) @ heads[2]).transpose(0, 2, 1, 3).reshape(q.shape)

    explanation = explained(attention, normal(2, 9, 24), normal(2, 5, 24), normal(2, 5, 24), normal(9, 5) > 0)
    assert ([kernel.kind for kernel in explanation.kernels], explanation.arena_bytes) == (["attention"], "0")


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda x: np.exp(x) @ x.T, "matmul reads its operands from memory"),
        (lambda x: softmax(x @ x.T), "its consumer needs whole rows"),
        (lambda x: x / x.sum(), "every element of its consumer needs all of it"),
        (lambda x: x * np.exp(x[0]), "would compute each element many times"),
        (lambda x: x - x.sum(0) - x.sum(1, keepdims=True), "its consumer's loops follow other rows"),
    ],
)
def test_refusals_are_explained(function, reason):
    explanation = explained(function, normal(9, 24))
    assert len(explanation.kernels) == 2
    assert reason in explanation.kernels[0].writes[0][1]
    assert reason in explanation


def test_a_cheap_value_is_recomputed_rather_than_stored():
    assert kinds(lambda x, w: x * (1 + w), normal(9, 24), normal(24)) == ["elementwise"]


def test_repeated_layers_share_code_and_memory():
    def layers(x):
        for weights in [WEIGHTS] * 12:
            x = np.tanh(x @ weights / 5)
        return x

    explanation = explained(layers, normal(9, 24))
    assert "12 kernels (1 distinct)" in explanation
    assert explanation.arena_bytes == "192*x.0"  # Two rows of 24 floats, used in turn.


def test_a_long_chain_is_cut_into_kernels_of_bounded_size():
    def chain(x):
        for step in tuple(range(600)):  # A loop over a structure is unrolled.
            x = x * 0.5 + step
        return x

    explanation = explained(chain, normal(24))
    assert 2 < len(explanation.kernels) < 60 and not explanation.loops


def test_a_size_found_mid_run_starts_a_new_stage():
    function = tw.jit(lambda x: np.cumsum(np.exp(x[x > 0]))[::-1] * np.count_nonzero(x))
    for x in (normal(40), -abs(normal(7)), normal(0), abs(normal(1))):
        np.testing.assert_allclose(function(x), function.__wrapped__(x), rtol=1e-5)
    assert function.compile_count == 1


def rotary_by_gather_nd(x, cos, sin, positions):
    cos, sin = (tw.gather_nd(tw.squeeze(table, (0, 2)), tw.unsqueeze(positions, -1)) for table in (cos, sin))
    turned = tw.concat([-x[..., x.shape[-1] // 2 :], x[..., : x.shape[-1] // 2]], axis=-1)
    return x * tw.unsqueeze(cos, 2) + turned * tw.unsqueeze(sin, 2)


def test_rotary_by_gather_nd_is_one_kernel_in_the_users_size_names():
    shapes = {"x": ("batch", "length", "heads", "width"), "cos": (None, "most", None, "width")}
    compiled = tw.jit(rotary_by_gather_nd, shapes=shapes)
    cos, sin = normal(1, 9, 1, 8), normal(1, 9, 1, 8)
    for batch, length in [(2, 5), (1, 1), (0, 4), (7, 33)]:
        x, positions = normal(batch, length, 3, 8), generator.integers(-9, 9, (batch, length))
        expected = rotary(x, cos[0, :, 0], sin[0, :, 0], positions)
        np.testing.assert_array_equal(compiled(x, cos, sin, positions), expected, strict=True)
    (kernel,) = compiled.explain().kernels
    assert compiled.compile_count == 1
    assert {"f32[most, width]", "f32[batch, length, width]", "f32[batch, length, 1, width]"} <= set(kernel.holds)
    assert kernel.writes[0][0] == "f32[batch, length, heads, width]"


@pytest.mark.parametrize(
    "scores",
    [
        lambda q, k, pairs: q @ k.mT / np.sqrt(8),
        lambda q, k, pairs: (q.astype(np.float64) @ k.mT).astype(np.float32),
        lambda q, k, pairs: q @ k.mT + np.einsum("hqd,qkd->hqk", q, pairs),
        lambda q, k, pairs: q @ k.mT + (pairs @ k[:, 0].T).transpose(2, 0, 1),
        lambda q, k, pairs: (k @ q.mT).mT * 0.5,
        lambda q, k, pairs: q[:, 0, None] @ k.mT,
    ],
    ids=["widened", "narrowed", "relative positions", "pair bias", "keys first", "one query"],
)
def test_attention_takes_in_only_a_product_that_its_tiles_can_compute(scores):
    arguments = normal(5, 20, 8), normal(5, 30, 8), normal(20, 30, 8), normal(5, 30, 8)
    assert "attention" in kinds(lambda q, k, pairs, v: softmax(scores(q, k, pairs)) @ v, *arguments)


@pytest.mark.parametrize("shape", [(5, 300), (300, 5)])
def test_a_row_kept_in_the_output_is_read_before_it_is_overwritten(shape):
    def function(x):
        weights = np.exp(x)
        return weights * (weights[0] / weights.sum(0))

    def with_first(x):
        weights = np.exp(x)
        first = np.tanh(weights[:, 0])
        return weights * first[:, None] / weights.sum(-1, keepdims=True), first

    explained(function, normal(*shape))
    explained(with_first, normal(*shape))


@pytest.mark.parametrize(
    ("step", "count"),
    [
        (lambda x: np.concatenate([x[1:], x[:1]]), 25),
        (lambda x: np.concatenate([x, x[-1:] + 1]), 25),
        (lambda x: np.roll(x, 1), 25),
        (lambda x: x[1:], 250),
    ],
    ids=["rotate", "append", "roll", "slice"],
)
def test_chains_of_views_do_not_blow_up(step, count):
    assert len(kinds(lambda x: functools.reduce(lambda y, _: step(y), range(count), x), normal(300))) <= count


def test_the_parts_of_a_wide_concatenation_share_their_code():
    parts = [normal(length % 7, 3) for length in range(100)]
    assert "100 kernels (2 distinct)" in explained(lambda parts: np.concatenate([2 * part for part in parts]), parts)

"""Random ops. They draw from Philox, so a seed gives other numbers than in Paddle."""

from __future__ import annotations

from tensorweld.frontends.common.operands import choose
from tensorweld.frontends.common.randomness import Keys
from tensorweld.frontends.paddle.arguments import Scalar
from tensorweld.frontends.paddle.old_names import old
from tensorweld.frontends.paddle.table import operator
from tensorweld.ir.dtypes import DType, float32, float64, int64, uint8
from tensorweld.ir.graph.builder import current_builder
from tensorweld.ir.graph.nodes import Value
from tensorweld.ir.shapes.conditions import at_least
from tensorweld.ir.shapes.symbolic import Size
from tensorweld.ir.shapes.types import Shape
from tensorweld.library import distributions
from tensorweld.library.networks.encodings import is_first_peak
from tensorweld.ops import nn, random, views
from tensorweld.ops.creation import full_like, number
from tensorweld.ops.elementwise import astype
from tensorweld.ops.sorting import argsort
from tensorweld.ops.transcendental import log
from tensorweld.support.errors import ShapeError, UnsupportedError

_MODES: dict[str, random.DropoutMode] = {
    "upscale_in_train": "upscale_in_train",
    "downgrade_in_infer": "downscale_in_infer",
}


def _key(keys: Keys, seed: int) -> Value:
    """A seed other than 0 gives the same numbers in every call."""
    return random.key_from_seed(number(seed, int64)) if seed else keys.new(None)


@operator("dropout")
def dropout(
    x: Value,
    seed_tensor: Value | None,
    p: Scalar,
    *,
    is_test: bool = False,
    mode: str = "downgrade_in_infer",
    seed: int = 0,
    fix_seed: bool = False,
    keys: Keys,
) -> tuple[Value, ...]:
    """Only training gives a mask."""
    share, scaling = p.to(float32), choose("mode", mode, _MODES)
    if is_test:
        return (random.dropout(x, share, None, mode=scaling),)
    if seed_tensor is not None:
        key = random.key_from_seed(views.reshape_to(seed_tensor, ()))
    else:
        key = random.key_from_seed(number(seed, int64)) if fix_seed else keys.new(None)
    mask = random.dropout(full_like(x, 1, float32), share, key, mode="downscale_in_infer")
    return random.dropout(x, share, key, mode=scaling), astype(mask, uint8)


@operator("uniform", ignores="diag_step diag_val")
def uniform(
    shape: Shape,
    min: Scalar,
    max: Scalar,
    *,
    dtype: DType,
    seed: int = 0,
    diag_num: int = 0,
    keys: Keys,
) -> Value:
    if diag_num:
        raise UnsupportedError("uniform numbers with a fixed diagonal are not supported")
    return random.uniform_between(_key(keys, seed), shape, min.to(dtype), max.to(dtype))


@operator("gaussian")
def normal(shape: Shape, *, mean: float = 0, std: float = 1, dtype: DType, seed: int = 0, keys: Keys) -> Value:
    return distributions.normal(_key(keys, seed), shape, dtype, mean, std)


@operator("randint")
def integers(shape: Shape, *, low: Scalar, high: Scalar, dtype: DType, seed: int = 0, keys: Keys) -> Value:
    return random.integers(_key(keys, seed), shape, low.to(int64), high.to(int64), dtype)


@operator("randperm")
def permutation(*, n: int, dtype: DType, seed: int = 0, keys: Keys) -> Value:
    return astype(distributions.permutation(_key(keys, seed), n), dtype)


@operator("bernoulli")
def bernoulli(x: Value, *, keys: Keys) -> Value:
    return astype(random.bernoulli(keys.new(None), x.shape, x), x.dtype)


@operator("multinomial")
def multinomial(x: Value, num_samples: Size = 1, *, replacement: bool = False, keys: Keys) -> Value:
    """`x` has weights, which need not add up to 1."""
    if x.rank not in (1, 2):
        raise ShapeError(f"expected a vector or a matrix of weights, got {x.type}")
    logits = log(astype(x, float64))
    if replacement or num_samples == 1:
        return distributions.categorical(keys.new(None), logits, num_samples)
    message = ("cannot draw ", num_samples, " of ", x.shape[-1], " classes without replacement")
    current_builder().require(at_least(x.shape[-1], num_samples), ShapeError, *message)
    order = argsort(-(logits + distributions.gumbel(keys.new(None), x.shape)))
    return views.slice_axis(order, x.rank - 1, 0, num_samples)


@operator("gumbel_softmax")
def gumbel_softmax(x: Value, *, temperature: float = 1, hard: bool = False, axis: int = -1, keys: Keys) -> Value:
    axis = views.normalize_axis(axis, x.rank)
    noisy = astype(x, float64) + distributions.gumbel(keys.new(None), x.shape)
    if hard:
        return astype(is_first_peak(noisy, axis), x.dtype)
    return astype(nn.softmax(noisy / temperature, axes=[axis]), x.dtype)


old("dropout", seed_tensor="Seed", p="dropout_prob", mode="dropout_implementation", seed="seed", results="Out Mask")
old("uniform_random", "uniform")
old("gaussian_random", "gaussian")

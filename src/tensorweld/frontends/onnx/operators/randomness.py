"""Random operators. They draw from Philox, so a seed gives other numbers than in any other runtime."""

from __future__ import annotations

from tensorweld.frontends.common.known import known_array
from tensorweld.frontends.common.operands import as_scalar, known_integer
from tensorweld.frontends.common.randomness import Keys
from tensorweld.frontends.onnx.table import operator
from tensorweld.frontends.onnx.tensors import dtype_of
from tensorweld.ir.dtypes import Category, DType, bool_, float32, is_a
from tensorweld.ir.graph.nodes import Value
from tensorweld.library import distributions
from tensorweld.ops import random
from tensorweld.ops.creation import full_like, number
from tensorweld.ops.elementwise import astype, select, widened
from tensorweld.support.errors import DTypeError, ShapeError, UnsupportedError


def _float_dtype(code: int | None, default: DType = float32) -> DType:
    dtype = default if code is None else dtype_of(code, "the result")
    if not is_a(dtype, Category.FLOAT):
        raise DTypeError(f"expected a real floating-point dtype for the result, got {dtype}")
    return dtype


@operator("RandomUniform")
def uniform(
    *, keys: Keys, shape: tuple[int, ...], dtype: int, low: float, high: float, seed: float | None = None
) -> Value:
    return distributions.uniform(keys.new(seed), shape, _float_dtype(dtype), low, high)


@operator("RandomUniformLike")
def uniform_like(
    x: Value, *, keys: Keys, low: float, high: float, dtype: int | None = None, seed: float | None = None
) -> Value:
    return distributions.uniform(keys.new(seed), x.shape, _float_dtype(dtype, x.dtype), low, high)


@operator("RandomNormal")
def normal(
    *, keys: Keys, shape: tuple[int, ...], dtype: int, mean: float, scale: float, seed: float | None = None
) -> Value:
    return distributions.normal(keys.new(seed), shape, _float_dtype(dtype), mean, scale)


@operator("RandomNormalLike")
def normal_like(
    x: Value, *, keys: Keys, mean: float, scale: float, dtype: int | None = None, seed: float | None = None
) -> Value:
    return distributions.normal(keys.new(seed), x.shape, _float_dtype(dtype, x.dtype), mean, scale)


@operator("Bernoulli")
def bernoulli(p: Value, *, keys: Keys, dtype: int | None = None, seed: float | None = None) -> Value:
    """The standard's function body gives 1 with probability `1 - p`, against its own text."""
    drawn = random.bernoulli(keys.new(seed), p.shape, p)
    return astype(drawn, p.dtype if dtype is None else dtype_of(dtype, "the result"))


@operator("Multinomial")
def multinomial(logits: Value, *, keys: Keys, dtype: int, sample_size: int, seed: float | None = None) -> Value:
    if logits.rank != 2:
        raise ShapeError(f"expected logits by batch and class, got {logits.type}")
    return astype(distributions.categorical(keys.new(seed), logits, sample_size), dtype_of(dtype, "the result"))


@operator("Dropout")
def dropout(
    x: Value,
    ratio: Value | float = 0.5,
    training_mode: Value | None = None,
    *,
    keys: Keys,
    opset: int,
    seed: int | None = None,
) -> list[Value]:
    unchanged = [x, full_like(x, 1, bool_ if opset >= 10 else x.dtype)]
    if training_mode is None or not known_integer(training_mode, "training modes"):
        return unchanged
    share = widened(as_scalar(ratio)) if isinstance(ratio, Value) else number(0.5, float32)
    if seed is not None:
        if known_array(share, "ratios of a seeded dropout") == 0:
            return unchanged
        raise UnsupportedError("a seeded dropout in training mode is not supported: the standard fixes its mask")
    is_kept, wide = ~random.bernoulli(keys.new(None), x.shape, share), widened(x)
    return [astype(select(is_kept, wide / astype(1 - share, wide.dtype), 0), x.dtype), is_kept]

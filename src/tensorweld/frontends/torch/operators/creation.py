"""Tensors that are made from sizes, and random ones."""

from __future__ import annotations

from collections.abc import Sequence

from tensorweld.frontends.torch.table import Context, Number, as_value, operator
from tensorweld.ir.dtypes import Category, DType, bool_, float32, float64, int64, is_a, is_narrow, part_dtype
from tensorweld.ir.graph.nodes import Value
from tensorweld.ir.shapes.symbolic import Size, Sym
from tensorweld.library import distributions, ordering, ranges
from tensorweld.library.guards import require_none
from tensorweld.ops import arithmetic, logic, random, views
from tensorweld.ops.creation import full, full_like, positions
from tensorweld.ops.elementwise import astype, widened
from tensorweld.ops.reductions import reduce_sum
from tensorweld.ops.transcendental import log
from tensorweld.support.errors import ArgumentError, UnsupportedError


@operator(
    "full",
    "new_full",
    "empty",
    "empty_strided",
    "empty_permuted",
    "_efficientzerotensor",
    ignores="x stride physical_layout",
)
def filled(size: Sequence[Size], dtype: DType, fill_value: Number = 0) -> Value:
    return full(size, as_value(fill_value, dtype), dtype)


@operator("full_like")
def filled_like(x: Value, fill_value: Number, dtype: DType) -> Value:
    return filled(x.shape, dtype, fill_value)


@operator("fill")
def refilled(x: Value, value: Number) -> Value:
    return filled(x.shape, x.dtype, value)


@operator("scalar_tensor")
def scalar(s: Number, dtype: DType) -> Value:
    return as_value(s, dtype)


@operator("arange")
def steps(end: Number, dtype: DType, start: Number = 0, step: Number = 1) -> Value:
    is_whole = all(isinstance(each, Sym | int) for each in (start, end, step)) or dtype == int64
    return ranges.arange(*(as_value(each, int64 if is_whole else float64) for each in (start, end, step)))


@operator("prims.iota")
def counted(length: Size, start: Size, step: Size) -> Value:
    return positions([length], 0, start, step)


# Random numbers. An op that is given a generator of its own is refused.


def _drawn(context: Context, shape: Sequence[Size], dtype: DType, is_normal: bool) -> Value:
    if is_a(dtype, Category.COMPLEX):
        parts = (_drawn(context, shape, part_dtype(dtype), is_normal) * 0.5 ** (is_normal / 2) for _ in range(2))
        return arithmetic.make_complex(*parts)
    if is_normal:
        return random.normal(context.keys.new(None), tuple(shape), float32 if is_narrow(dtype) else dtype)
    return random.uniform(context.keys.new(None), tuple(shape), dtype)


def _define_distribution(name: str, *, is_normal: bool) -> None:
    @operator(name, f"{name}_like", draws=True)
    def translate(dtype: DType, context: Context, size: Sequence[Size] = (), x: Value | None = None) -> Value:
        return _drawn(context, size if x is None else x.shape, dtype, is_normal)


_define_distribution("rand", is_normal=False)
_define_distribution("randn", is_normal=True)


@operator("uniform", draws=True)
def uniform(x: Value, start: Number, to: Number, context: Context) -> Value:
    if isinstance(start, int | float) and isinstance(to, int | float) and start > to:
        raise UnsupportedError("its range is reversed")
    return random.uniform_between(context.keys.new(None), x.shape, *(as_value(each, x.dtype) for each in (start, to)))


@operator("normal", "normal_functional", draws=True)
def normal(
    mean: Number, std: Number, dtype: DType, context: Context, size: Sequence[Size] = (), x: Value | None = None
) -> Value:
    centre, spread = (widened(as_value(each, dtype)) for each in (mean, std))
    shape = x.shape if x is not None else size or views.broadcast_shapes(centre, spread)
    return _drawn(context, shape, dtype, True) * spread + centre


@operator("randint", "randint_like", draws=True)
def integers(
    high: Number, context: Context, low: Number = 0, size: Sequence[Size] = (), x: Value | None = None
) -> Value:
    first, beyond = (as_value(each, int64) for each in (low, high))
    return random.integers(context.keys.new(None), tuple(size) if x is None else x.shape, first, beyond, int64)


@operator("randperm", draws=True)
def permutation(n: Size, context: Context) -> Value:
    return distributions.permutation(context.keys.new(None), n)


@operator("bernoulli", draws=True)
def bernoulli(x: Value, context: Context, p: Number | None = None) -> Value:
    chance = widened(x) if p is None else as_value(p, p.dtype if isinstance(p, Value) else float32)
    return random.bernoulli(context.keys.new(None), x.shape, chance)


@operator("multinomial", draws=True)
def multinomial(x: Value, num_samples: Size, replacement: bool, context: Context) -> Value:
    weights, key = astype(x, float64), context.keys.new(None)
    is_bad = ~(weights >= 0) | logic.isinf(weights) | logic.equal(reduce_sum(weights, axes=[x.rank - 1]), 0)
    require_none(is_bad, ArgumentError, "expected finite weights that are not negative, and not all 0")
    if replacement:
        return distributions.categorical(key, log(weights), num_samples)
    return ordering.top_k(log(weights) + distributions.gumbel(key, x.shape), num_samples)[1]


@operator("native_dropout", draws=True)
def dropout(x: Value, p: float, train: bool | None, context: Context) -> tuple[Value, Value]:
    if train is False or p == 0:
        return x, full_like(x, True, bool_)
    is_kept = _drawn(context, x.shape, float32, False) >= p
    return dropout_gradient(x, is_kept, 0 if p == 1 else 1 / (1 - p)), is_kept


@operator("native_dropout_backward")
def dropout_gradient(grad_output: Value, mask: Value, scale: float) -> Value:
    """As in PyTorch, a NaN that is dropped stays one."""
    wide = widened(grad_output)
    return wide * (astype(mask, wide.dtype) * scale)

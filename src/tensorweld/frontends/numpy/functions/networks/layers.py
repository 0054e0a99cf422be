"""The functions of `tw.nn`. Each computes float16 and bfloat16 in float32, and rounds once at the end."""

from __future__ import annotations

from typing import Any

from tensorweld.frontends.numpy.functions.registry import array_function
from tensorweld.frontends.numpy.functions.statistics.reductions import reduced_axes
from tensorweld.frontends.numpy.lifting import Axes
from tensorweld.frontends.numpy.promotion import apply, convert, numpy_promotion, promote
from tensorweld.ir.graph.nodes import Op, Value
from tensorweld.ir.shapes.symbolic import Size
from tensorweld.library.elementwise.scaling import affine
from tensorweld.library.networks.activations import GELUS
from tensorweld.library.promotion import Operand
from tensorweld.ops import nn, random
from tensorweld.ops.contractions import attend
from tensorweld.ops.elementwise import astype, select, widened
from tensorweld.support.errors import ArgumentError, ShapeError

# Activations


@array_function()
def relu(x: Value) -> Value:
    """`maximum(x, 0)`, with a slope of 0 at 0."""
    return select(x <= 0, 0, x)


@array_function()
def sigmoid(x: Value) -> Value:
    """`1 / (1 + exp(-x))`."""
    return apply(nn.sigmoid, x)


@array_function()
def silu(x: Value) -> Value:
    """`x * sigmoid(x)`."""
    return apply(nn.silu, x)


@array_function()
def softsign(x: Value) -> Value:
    """`x / (1 + abs(x))`."""
    return apply(nn.softsign, x)


@array_function()
def gelu(x: Value, approximate: str = "none") -> Value:
    """`x` times the normal distribution function, or with `"tanh"` the usual approximation of that."""
    if approximate not in list(GELUS):
        raise ArgumentError(f"expected approximate to be 'none' or 'tanh', got {approximate!r}")
    return apply(GELUS[approximate], x)


# Normalising


@array_function()
def softmax(x: Value, axis: Axes | None = (-1,)) -> Value:
    """`exp(x)` divided by its sum over these axes, without overflow."""
    return apply(nn.softmax, x, axes=reduced_axes(x, axis))


@array_function()
def log_softmax(x: Value, axis: Axes | None = (-1,)) -> Value:
    """The logarithm of `softmax`, without underflow."""
    return apply(nn.log_softmax, x, axes=reduced_axes(x, axis))


def _norm(op: Op, x: Value, weight: Any, bias: Any, eps: Any, axis: Axes | None) -> Value:
    dtype = numpy_promotion(op, [each for each in (Operand(x), weight, bias) if each is not None])
    x = widened(astype(x, dtype))
    result = op(x, convert(eps, x.dtype), axes=reduced_axes(x, axis))
    weight, bias = (None if each is None else convert(each, x.dtype) for each in (weight, bias))
    return astype(affine(result, weight, bias), dtype)


@array_function()
def layer_norm(
    x: Value,
    weight: Operand | None = None,
    bias: Operand | None = None,
    eps: Any = 1e-5,
    *,
    axis: Axes | None = (-1,),
) -> Value:
    """`(x - mean) / sqrt(variance + eps) * weight + bias`, over these axes."""
    return _norm(nn.layer_norm, x, weight, bias, eps, axis)


@array_function()
def rms_norm(x: Value, weight: Operand | None = None, eps: Any = 1e-6, *, axis: Axes | None = (-1,)) -> Value:
    """`x / sqrt(mean(x * x) + eps) * weight`, over these axes."""
    return _norm(nn.rms_norm, x, weight, None, eps, axis)


# Layers


@array_function()
def attention(
    query: Value,
    key: Value,
    value: Value,
    mask: Value | None = None,
    *,
    scale: Value | None = None,
    causal: bool = False,
) -> Value:
    """`softmax(query @ key.mT * scale + mask) @ value`, with PyTorch's conventions.

    mask    bool, true for the keys that take part; or float, added to the scores
    scale   by default `1 / sqrt(query.shape[-1])`
    causal  whether query `i` sees only the keys up to `i`

    A query that sees no key gives zeros.
    """
    if scale is not None and scale.rank:
        raise ShapeError(f"attention needs a scalar scale, got {scale.type}")
    query, key, value = promote(attend, query, key, value)
    return nn.attention(query, key, value, mask, scale, causal)


@array_function()
def embedding(table: Value, ids: Value, *, sparse: bool = False, padding_idx: Size | None = None) -> Value:
    """`table[ids]`, with zeros where the id is `padding_idx`. Negative ids raise.

    With `sparse`, the table's gradient is a `tw.RowSparse`. The padding row gets none either way.
    """
    return nn.embedding(table, ids, padding_idx, sparse=sparse)


@array_function()
def dropout(
    x: Value,
    p: Value,
    key: Value | None,
    *,
    axis: Axes | None = None,
    training: bool = True,
    mode: random.DropoutMode = "upscale_in_train",
) -> Value:
    """Zeroes each element with probability `p` in training.

    axis  the axes along which the mask varies; by default all
    mode  `"upscale_in_train"` divides by `1 - p` in training, and `"downscale_in_infer"` multiplies by it
          in evaluation
    """
    if training and key is None:
        raise ArgumentError("dropout needs a key from tw.random.key in training, got None")
    return random.dropout(x, p, key if training else None, axes=axis, mode=mode)

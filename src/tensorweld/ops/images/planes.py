"""Convolutions and pools that stay whole down to a kernel of their own, for back ends that have one."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Unpack

from tensorweld.ir.dtypes import Array, Category
from tensorweld.ir.graph.nodes import Node, Op, Value
from tensorweld.ir.graph.op import Kind
from tensorweld.ir.kernel.loops import Combiner, Taps
from tensorweld.ir.kernel.scalar import Expr
from tensorweld.ir.lowering import Lowering
from tensorweld.ir.shapes.symbolic import product
from tensorweld.ir.shapes.types import Index, TensorType
from tensorweld.ops.creation import constant
from tensorweld.ops.elementwise import shared_dtype
from tensorweld.ops.images.convolution import reference_conv
from tensorweld.ops.images.pooling import max_pool, sum_pool
from tensorweld.ops.images.sliding import Sliding
from tensorweld.ops.memory_order import reordered
from tensorweld.ops.views import reshape

POOLS: dict[Combiner, Op] = {"add": sum_pool, "maximum": max_pool}


def window_of(taps: Sequence[int], sliding: Mapping[str, Any]) -> tuple[Taps, ...]:
    return tuple(map(Taps, taps, sliding["strides"], sliding["dilations"]))


def _infer(x: TensorType, filters: TensorType, **given: Any) -> TensorType:
    return TensorType(shared_dtype("plane_product", (x, filters)), (x.shape[0], filters.shape[0], *given["sizes"]))


def _reference(x: Array, filters: Array, *, taps: tuple[int, ...], flushes: bool, **given: Any) -> Array:
    return reference_conv(x, filters.reshape(len(filters), x.shape[1] // given["groups"], *taps), **given)


def _lower(lowering: Lowering, node: Node, index: Index) -> Expr:
    (x, filters), given = node.operands, node.attributes
    return lowering.convolve(
        index,
        x.shape[1:],
        lambda place: lowering.read(x, (index[0], *place)),
        lambda depth: lowering.read(filters, (index[1], depth)),
        groups=given["groups"],
        window=window_of(given["taps"], given),
        padding=given["padding"],
    )


# Like `conv`, with each filter as one row. Their number, their taps and the channels are fixed.
# With `flushes`, a back end may take subnormal numbers for zero.
plane_product = Op(
    name="plane_product",
    kind=Kind.CONTRACTION,
    contract=None,
    infer=_infer,
    reference=_reference,
    lower=_lower,
    promotes=slice(None),
    accepts=Category.REAL,
)


def conv_by_planes(x: Value, weight: Value, *, groups: int, flushes: bool, **sliding: Unpack[Sliding]) -> Value:
    in_order = weight if weight.op is constant else reordered(weight, tuple(range(weight.rank)))
    filters = reshape(in_order, shape=(weight.shape[0], product(weight.shape[1:])))
    return plane_product(x, filters, taps=weight.shape[2:], groups=groups, flushes=flushes, **sliding)


def _reference_pool(x: Array, *, combiner: Combiner, **given: Any) -> Any:
    reference: Any = POOLS[combiner].reference
    return reference(x, **given)


def _lower_pool(lowering: Lowering, node: Node, index: Index) -> Expr:
    (x,), given, channels = node.operands, node.attributes, node.result.shape[1]
    assert isinstance(channels, int)
    return lowering.convolve(
        index,
        x.shape[1:],
        lambda place: lowering.read(x, (index[0], *place)),
        given["combiner"],
        groups=channels,
        window=window_of(given["taps"], given),
        padding=given["padding"],
    )


# One of the `POOLS`, with fixed channels and taps.
plane_pool = Op(
    name="plane_pool",
    kind=Kind.CONTRACTION,
    contract=None,
    infer=lambda x, **given: TensorType(x.dtype, (*x.shape[:2], *given["sizes"])),
    reference=_reference_pool,
    lower=_lower_pool,
    accepts=Category.FLOAT,
)


def pool_by_planes(pool: Op, x: Value, **given: Any) -> Value:
    return plane_pool(x, combiner=next(name for name, each in POOLS.items() if each is pool), **given)

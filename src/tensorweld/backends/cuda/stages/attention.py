"""Attention as two library products with a generated softmax between them, for a bounded run of queries at a time."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache

from tensorweld.backends.cuda.facts import Facts
from tensorweld.backends.cuda.operations import Gemm, Stage
from tensorweld.backends.cuda.stages.products import dense_place, product_stages
from tensorweld.backends.cuda.stages.rows import as_stage
from tensorweld.fusion.axes import substituted
from tensorweld.ir.kernel.loops import Accumulate, Attention, Body, Contraction, Loop, Order, Product, Store, extent
from tensorweld.ir.kernel.scalar import Load, apply, literal, select
from tensorweld.ir.lowering import Names
from tensorweld.ir.shapes import symbolic

MOST_SCORES = 2**27  # That are held at once, so that memory stays linear in the length.
_START, _COUNT = symbolic.symbol("first query"), symbolic.symbol("queries")


@dataclass(frozen=True)
class _Parts:
    weights: Load
    sums: Load
    scores: Contraction | None
    softmax: Stage
    mixing: Contraction


def attention_stages(attention: Attention, facts: Facts) -> Iterator[Stage | Gemm]:
    parts, rows = _parts(attention), facts(extent(attention.row))
    per_row = facts.count((*attention.batch, attention.key))
    most = max(MOST_SCORES // max(per_row, 1), 1)
    most = most // 128 * 128 or most  # Whole tiles of the library's.
    facts.reserve(parts.weights.buffer, min(rows, most) * per_row)
    facts.reserve(parts.sums.buffer, min(rows, most) * facts.count(attention.batch))
    for start in range(0, rows, most):
        facts.values |= {_START: start, _COUNT: min(most, rows - start)}
        if parts.scores:
            yield from product_stages(parts.scores, facts, "scores")
        yield parts.softmax
        yield from product_stages(parts.mixing, facts, "mixed")


@lru_cache(maxsize=1024)
def _parts(whole: Attention) -> _Parts:
    names = Names("attention")
    row, dtype = names.axis(_COUNT), whole.local.dtype
    product, score, body = substituted((whole.product, whole.score, whole.body), {whole.row: _START + row})
    batch, key = whole.batch, whole.key
    weights, sums = dense_place("weights", dtype, (*batch, row, key)), dense_place("sums", dtype, (*batch, row))
    scores = None
    if product is not None:
        scores = Contraction(batch, row, key, product, (Store(weights.buffer, weights.offset, product.local),))
        score = substituted(score, {product.local: weights})

    peak, total, zero = names.local(dtype), names.local(dtype), literal(0, dtype)
    # A row that is all masked then sums to 0, and one with a NaN to NaN.
    weight = apply("softmax_weight", score - select(apply("equal", peak, -float("inf")), zero, peak))
    statements: Body = (
        Loop(Order.REDUCE, (key,), (Accumulate(peak, "fmax", score),)),
        Loop(Order.REDUCE, (key,), (Accumulate(total, "add", weight),)),
        Loop(Order.PARALLEL, (key,), (Store(weights.buffer, weights.offset, weight * (1 / total)),)),
    )
    mixing = Contraction(batch, row, whole.column, Product(key, weights, whole.value, whole.local), body)
    if whole.zero_if_masked:
        statements += (Store(sums.buffer, sums.offset, total),)
        mixing = replace(
            mixing, body=substituted(body, {whole.local: select(apply("equal", sums, 0), zero, whole.local)})
        )
    return _Parts(weights, sums, scores, as_stage((Loop(Order.PARALLEL, (*batch, row), statements),)), mixing)

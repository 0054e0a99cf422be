"""Turns a contraction into a cuBLASLt call, with a stage before or after for what that call cannot do.

An operand that is not plain strided memory is first written to the workspace. So is the product, when its
consumers are more than a scale, a bias and a residual. cuBLASLt's activations are not used: its GELU is the
tanh approximation, and nothing promises that its ReLU keeps NaN.
"""

from __future__ import annotations

from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import pairwise
from math import prod
from typing import NamedTuple

from tensorweld.backends.cuda.facts import Facts
from tensorweld.backends.cuda.operations import Gemm, Matrix, Stage
from tensorweld.backends.cuda.stages.rows import as_stage, turn_of
from tensorweld.fusion.axes import normalise, substituted
from tensorweld.ir.dtypes import DType, is_narrow
from tensorweld.ir.kernel.loops import Body, Contraction, Loop, Order, Store, expressions
from tensorweld.ir.kernel.scalar import Apply, Buffer, Expr, Literal, Load, cast, is_direct, uncast
from tensorweld.ir.lowering import Names
from tensorweld.ir.shapes.symbolic import Symbol

MOST_WORK_AS_REDUCTION = 4096  # Per matrix. cuBLASLt's smallest tiles would be mostly padding.
_LARGEST_SIDE = 2**31 - 1
_FEW_ROWS = 8


def product_stages(contraction: Contraction, facts: Facts, name: str = "product") -> Iterator[Stage | Gemm]:
    product, batch = contraction.product, contraction.batch
    row, column, depth = contraction.row, contraction.column, product.depth
    sides = [facts.count([axis]) for axis in (row, column, depth)]
    is_tiny, is_huge = prod(sides) <= MOST_WORK_AS_REDUCTION, max(*sides, facts.count(batch)) > _LARGEST_SIDE
    if is_tiny or is_huge or _is_cheaper_to_recompute(contraction, facts):
        yield as_stage((contraction.as_reduction(),))
        return
    if not facts.count(batch):
        return
    (left, right), dtype = _stored_operands(contraction), product.local.dtype
    epilogue = _library_epilogue(contraction, left.dtype)
    # The library's result is column-major, so its first axis is the one along which ours is contiguous.
    first, second, a, b, after = column, row, right, left, None
    result = epilogue.placed(batch, column, row, facts) if epilogue else None
    if epilogue and result is None and (result := epilogue.placed(batch, row, column, facts)):
        first, second, a, b = row, column, left, right
    if result is None:
        place, after = _with_stored_product(contraction, left.dtype, name)
        facts.reserve(place.buffer, facts.count((*batch, row, column)))
        result = _Epilogue(place).placed(batch, column, row, facts)
        assert result is not None
    matrix_a = yield from _operand(a, batch, first, depth, depth, facts, f"{name}.a")
    matrix_b = yield from _operand(b, batch, depth, second, depth, facts, f"{name}.b")
    m, n = facts.count([first]), facts.count([second])
    yield Gemm(facts.count(batch), m, n, sides[2], matrix_a, matrix_b, result.d, dtype, *result[1:])
    if after:
        yield after


def _is_cheaper_to_recompute(contraction: Contraction, facts: Facts) -> bool:
    """An operand that is unpacked from fewer bytes would be written out whole, only to be read by a few rows."""
    operands, others = _stored_operands(contraction), (contraction.column, contraction.row)
    for operand, own, other in zip(operands, reversed(others), others):
        whole = [
            each
            for each in expressions(operand)
            if isinstance(each, Load) and {own, contraction.product.depth} <= each.free
        ]
        is_packed = bool(whole) and min(each.dtype.itemsize for each in whole) < operand.dtype.itemsize
        if is_packed and facts.count([other, *(it for it in contraction.batch if it not in operand.free)]) <= _FEW_ROWS:
            return True
    return False


def _stored_operands(contraction: Contraction) -> tuple[Expr, Expr]:
    """Two float16 or two bfloat16 operands go in as they are. The sum is still made in float32."""
    left, right = contraction.product.left, contraction.product.right
    narrow = uncast(left), uncast(right)
    is_narrow_product = is_narrow(narrow[0].dtype) and narrow[0].dtype == narrow[1].dtype and left.dtype.itemsize == 4
    return narrow if is_narrow_product else (left, right)


def _matrix(expr: Expr, batch: Sequence[Symbol], first: Symbol, second: Symbol, facts: Facts) -> Matrix | None:
    """The memory that `expr` reads, as a matrix with rows along `first`, if cuBLASLt can address it."""
    if not isinstance(expr, Load) or not is_direct(expr.offset):
        return None
    strides: dict[Symbol, int] = {}
    for axis in (*batch, first, second):
        if facts.count([axis]) > 1:
            if (stride := facts.stride(expr.offset, axis)) is None or stride < 0:
                return None
            strides[axis] = stride
    outer = [axis for axis in batch if axis in strides]
    if any(strides[axis] != strides[inner] * facts.count([inner]) for axis, inner in pairwise(outer)):
        return None
    for along, across in ((first, second), (second, first)):
        length = facts.count([along])
        if strides.get(along, 1) == 1 and length <= (leading := strides.get(across, length)) <= _LARGEST_SIDE:
            return Matrix(expr.buffer, facts(expr.offset), leading, strides[outer[-1]] if outer else 0, along is second)
    return None


def _operand(
    expr: Expr, batch: tuple[Symbol, ...], first: Symbol, second: Symbol, depth: Symbol, facts: Facts, name: str
) -> Generator[Stage, None, Matrix]:
    if (matrix := _matrix(expr, batch, first, second, facts)) is None:
        source, other = uncast(expr), first if depth is second else second
        is_along_other = isinstance(source, Load) and facts.stride(source.offset, other) in (1, 2)
        outer = () if expr.free.isdisjoint(batch) else batch
        axes = (*outer, depth, other) if is_along_other else (*outer, other, depth)
        place, copy = _copied(expr, axes, name)
        facts.reserve(place.buffer, facts.count(axes))
        yield copy
        matrix = _matrix(place, batch, first, second, facts)
        assert matrix is not None
    return matrix


def dense_place(name: str, dtype: DType, axes: Sequence[Symbol]) -> Load:
    return Load(Buffer(name, dtype), turn_of(axes))


def _elementwise(axes: tuple[Symbol, ...], body: Body) -> Stage:
    return as_stage(normalise((Loop(Order.PARALLEL, axes, body),), Names("copy")))


@lru_cache(maxsize=1024)
def _copied(expr: Expr, axes: tuple[Symbol, ...], name: str) -> tuple[Load, Stage]:
    place = dense_place(name, expr.dtype, axes)
    return place, _elementwise(axes, (Store(place.buffer, place.offset, expr),))


@lru_cache(maxsize=1024)
def _with_stored_product(contraction: Contraction, operand_dtype: DType, name: str) -> tuple[Load, Stage]:
    axes, total = (*contraction.batch, contraction.row, contraction.column), contraction.product.local
    place = dense_place(name, operand_dtype, axes)
    body = substituted(contraction.body, {cast(total, operand_dtype): place})
    if total in expressions(body):  # It is not rounded to the operands' dtype first.
        place = dense_place(name, total.dtype, axes)
        body = substituted(contraction.body, {total: place})
    return place, _elementwise(axes, body)


class _Placed(NamedTuple):
    d: Matrix
    alpha: float
    c: Matrix | None
    bias: Matrix | None


@dataclass(frozen=True)
class _Epilogue:
    """`target = alpha * product + sum(addends)`."""

    target: Load
    alpha: float = 1.0
    addends: tuple[Load, ...] = ()

    def placed(self, batch: tuple[Symbol, ...], first: Symbol, second: Symbol, facts: Facts) -> _Placed | None:
        d = _matrix(self.target, batch, first, second, facts)
        if d is None or d.is_transposed:
            return None
        c = bias = None
        for addend in self.addends:
            is_vector = addend.free.isdisjoint((*batch, second)) and facts.stride(addend.offset, first) == 1
            matrix = _matrix(addend, batch, first, second, facts)
            if is_vector and is_direct(addend.offset) and bias is None and addend.buffer is not d.buffer:
                bias = Matrix(addend.buffer, facts(addend.offset), 0)
            elif c is None and matrix and replace(matrix, buffer=d.buffer, offset=d.offset) == d:
                c = matrix
            else:
                return None
        return _Placed(d, self.alpha, c, bias)


@lru_cache(maxsize=1024)
def _library_epilogue(contraction: Contraction, operand_dtype: DType) -> _Epilogue | None:
    store, total = contraction.body[0], contraction.product.local
    if len(contraction.body) > 1 or not isinstance(store, Store):
        return None
    target, value = Load(store.buffer, store.offset), store.value
    if value is cast(total, operand_dtype):
        return _Epilogue(target)
    addends: tuple[Load, ...] = ()
    while isinstance(value, Apply) and value.function == "add":
        value, addend = sorted(value.arguments, key=lambda each: isinstance(each, Load))
        if not isinstance(addend, Load):
            return None
        addends += (addend,)
    alpha = 1.0
    if isinstance(value, Apply) and value.function == "multiply":
        value, factor = sorted(value.arguments, key=lambda each: isinstance(each, Literal))
        # With a factor of 0, the library would not even read the operands, whose NaN must show.
        if not isinstance(factor, Literal) or not 0 < abs(alpha := float(factor.value)) < float("inf"):
            return None
    return _Epilogue(target, alpha, addends) if value is total else None

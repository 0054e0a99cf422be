"""The elementwise family, and its two members that are not arithmetic: `cast` and `select`.

Calling one of these ops broadcasts its operands, and gives Python numbers the dtype of the others.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from tensorweld.ir.dtypes import Array, Category, DType, bool_, float32, is_a, is_narrow, part_dtype
from tensorweld.ir.graph.builder import current_builder
from tensorweld.ir.graph.contracts import DTYPE, Contract
from tensorweld.ir.graph.nodes import REGISTRY, Node, Op, Value, sizes_in
from tensorweld.ir.graph.op import Effect, Kind
from tensorweld.ir.kernel import scalar
from tensorweld.ir.lowering import Lowering
from tensorweld.ir.shapes.types import Index, TensorType
from tensorweld.ops.creation import full_like, number
from tensorweld.ops.parts import Parts, each_part
from tensorweld.ops.views import broadcast_together
from tensorweld.support.errors import DTypeError, ShapeError


def shared_dtype(name: str, operands: tuple[TensorType, ...]) -> DType:
    """The one dtype of the operands that the op promotes together, which must be one that it accepts."""
    op = REGISTRY[name]
    dtype, *others = dict.fromkeys(operands[position].dtype for position in op.promoted_positions(len(operands)))
    if others:
        raise DTypeError(f"{name} needs operands of one dtype, got {', '.join(map(str, operands))}")
    if not is_a(dtype, op.accepts):
        raise DTypeError(f"{name} does not take {dtype}; expected {str(op.accepts.name).lower()} operands")
    return dtype


def _build(op: Op, *operands: Any, **attributes: Any) -> Value:
    promoted = [operands[position] for position in op.promoted_positions(len(operands))]
    like = next(operand for operand in (*promoted, *operands) if isinstance(operand, Value))
    values = [item if isinstance(item, Value) else number(item, like.dtype) for item in operands]
    return current_builder().emit(op, broadcast_together(*values), **attributes)


def _operand_count(reference: Callable[..., Any]) -> int:
    if isinstance(reference, np.ufunc):
        return reference.nin
    return sum(each.default is each.empty for each in inspect.signature(reference).parameters.values())


def define_elementwise(
    name: str,
    reference: Callable[..., Any],
    accepts: Category = Category.ANY,
    *,
    result: Callable[[DType], DType] = lambda dtype: dtype,
    formula: Callable[..., scalar.Expr] | None = None,
    on_complex: Callable[..., Value | Parts] | None = None,
    slopes: Callable[..., Any] | None = None,
    **rest: Any,
) -> Op:
    """Without a `formula` or a decomposition, the op is the back ends' scalar function of the same name.

    `slopes(result, *operands)` gives the partial derivative, or a tuple of them, each a value or a number.
    """

    def infer(*operands: TensorType) -> TensorType:
        if any(operand.shape != operands[0].shape for operand in operands):
            raise ShapeError(f"{name} needs operands of one shape, got {', '.join(map(str, operands))}")
        return TensorType(result(shared_dtype(name, operands)), operands[0].shape)

    def lower(lowering: Lowering, node: Node, index: Index) -> scalar.Expr:
        elements = [lowering.read(operand, index) for operand in node.operands]
        return formula(*elements) if formula else scalar.apply(name, *elements)

    defaults: dict[str, Any] = {
        "contract": None if "contract" in rest else Contract(_operand_count(reference)),
        "infer": infer,
        "lower": lower,
        "promotes": slice(None),
        "widens": True,
        "cost": 1,
    }
    if slopes:
        defaults["derivative"] = lambda gradient, *values: chain_rule(gradient, slopes(*values))
    if on_complex:
        defaults["on_parts"] = lambda op, *operands: on_complex(*operands)
    return Op(
        name=name,
        kind=Kind.ELEMENTWISE,
        reference=reference,
        accepts=accepts,
        build=_build,
        **(defaults | rest),
    )


def conjugate(x: Value) -> Value:
    return REGISTRY["conj"](x) if is_a(x.dtype, Category.COMPLEX) else x


def chain_rule(gradient: Value, slopes: Any) -> list[Value | None]:
    return [
        gradient * conjugate(slope) if isinstance(slope, Value) else {0: None, 1: gradient}.get(slope, gradient * slope)
        for slope in (slopes if isinstance(slopes, tuple) else (slopes,))
    ]


def flat(*_: Value) -> int:
    """The slope of a step function."""
    return 0


def to_bool(dtype: DType) -> DType:
    return bool_


def _infer_select(condition: TensorType, if_true: TensorType, if_false: TensorType) -> TensorType:
    if condition != TensorType(bool_, if_true.shape) or if_true != if_false:
        raise DTypeError(f"select needs a bool and two equal types, got {condition}, {if_true} and {if_false}")
    return if_true


select: Op = define_elementwise(
    "select",
    np.where,
    contract=Contract(3),
    infer=_infer_select,
    formula=scalar.select,
    promotes=slice(1, None),
    widens=False,
    on_parts=each_part,
    on_sizes=np.where,
    derivative=lambda gradient, _, chosen, *__: (None, select(chosen, gradient, 0), select(chosen, 0, gradient)),
)


def cast_array(x: Array, *, dtype: DType) -> Array:
    drops_imaginary = is_a(x.dtype, Category.COMPLEX) and is_a(dtype, Category.REAL)
    return (x.real if drops_imaginary else x).astype(dtype)


def _cast_parts(op: Op, x: Value | Parts, *, dtype: DType) -> Value | Parts:
    part = part_dtype(dtype)
    if not isinstance(x, Parts):
        return Parts(astype(x, part), full_like(x, 0, part))
    if dtype == bool_:
        return astype(x.real, bool_) | astype(x.imag, bool_)
    return astype(x.real, part) if part == dtype else Parts(astype(x.real, part), astype(x.imag, part))


cast = Op(
    name="cast",
    kind=Kind.ELEMENTWISE,
    contract=Contract(1, {"dtype": DTYPE}),
    infer=lambda x, dtype: TensorType(dtype, x.shape),
    reference=cast_array,
    lower=lambda lowering, node, index: scalar.cast(lowering.read(node.operands[0], index), node.result.dtype),
    on_parts=_cast_parts,
    derivative=lambda gradient, _, x, dtype: astype(gradient, x.dtype),
    on_sizes=lambda x, dtype: x if dtype.kind == "i" and dtype.itemsize >= 4 else None,
    cost=1,
)


def astype(x: Value, dtype: DType) -> Value:
    return x if x.dtype == dtype else cast(x, dtype=dtype)


def widened(x: Value) -> Value:
    """float16 and bfloat16 as float32, for a computation of several steps that must round only once."""
    return astype(x, float32) if is_narrow(x.dtype) else x


def is_plainly_elementwise(node: Node) -> bool:
    """Whether it can just as well be applied to more of its operands' elements, or to fewer."""
    is_pure = node.op.kind is Kind.ELEMENTWISE and node.op.effect is Effect.NONE and not node.op.is_users
    has_sizes = sizes_in(tuple(node.attributes.values()))
    return is_pure and not has_sizes and {each.shape for each in node.operands} == {node.result.shape}

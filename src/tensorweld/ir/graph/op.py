"""What defines an op. `nodes.Op` adds calling it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum
from typing import Any

from tensorweld.ir.dtypes import Category
from tensorweld.ir.graph.contracts import Contract
from tensorweld.ir.kernel.scalar import Expr
from tensorweld.support.errors import TensorweldError


class Kind(Enum):
    """How an op's result depends on its operands, which is all that fusion knows about it."""

    ELEMENTWISE = "elementwise"  # On the same element of each operand, if it has any.
    BROADCAST = "broadcast"  # On one element, which others read too.
    INJECTIVE = "injective"  # On one element, found by index arithmetic.
    REDUCTION = "reduction"  # On a whole row.
    CONTRACTION = "contraction"  # On rows of two operands, each read many times.
    OPAQUE = "opaque"  # In any other way. The op writes its own loops, or is a step of the plan.
    COMPOSITE = "composite"  # As its decomposition says.


class Effect(Enum):
    """What an op does besides giving results. A node with any effect stays even if nothing uses those."""

    NONE = "none"
    CHECK = "check"  # It may raise. Two equal nodes are one.
    ORDERED = "ordered"  # The outside sees it. Each node runs, in order, after every check that comes before it.


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Definition:
    """Everything that the compiler knows about an op. Each callable also gets attributes and `regions`, by name.

    contract    what it takes for granted; None for an op that only passes make, which no file may hold
    infer       operand types -> result type, or a tuple of any number of them; raises if the operands do not fit
    reference   NumPy arrays -> NumPy result, with sizes in attributes already evaluated
    lower       (Lowering, node, index) -> the element at that index; if opaque, (KernelWriter, node) -> None
    decompose   operand values -> the result, made of simpler ops; None or returning None keeps the op
    derivative  (gradient, result, operands) -> each operand's gradient, or None where that is zero;
                with several results, the first two are tuples, and a result without a gradient has None;
                ops with regions have none, since `passes/reversal/` differentiates their nodes
    on_parts    (op, operands) -> result, where each complex operand and result is a pair of real values
    on_sizes    like `reference`, for object arrays of symbolic sizes
    promotes    the operands that share one dtype; others (conditions, indices, keys) are never cast
    accepts     what that dtype may be
    widens      whether float16 and bfloat16 operands are computed in float32
    cost        the work per element, in additions
    """

    name: str
    kind: Kind
    contract: Contract | None
    infer: Callable[..., Any]
    reference: Callable[..., Any] | None = None
    lower: Callable[..., Expr | None] | None = None
    decompose: Callable[..., Any] | None = None
    derivative: Callable[..., Any] | None = None
    on_parts: Callable[..., Any] | None = None
    on_sizes: Callable[..., Any] | None = None
    promotes: slice | None = None
    accepts: Category = Category.ANY
    widens: bool = False
    cost: int = 0
    commutative: bool = False
    jumps: bool = False  # Its float result can leap when an operand moves by a rounding error, as `floor`'s does.
    takes_sparse: bool = False
    keeps_complex: bool = False  # Its complex operands and results stay whole, with their parts side by side in memory.
    effect: Effect = Effect.NONE
    is_users: bool = False  # It is defined outside tensorweld, where the disk cache would not see it change.
    failure: Callable[[int, int], TensorweldError] | None = None  # For an index that fails its check.
    updates_first_operand: bool = False  # Its kernel finds a copy of that operand in the first result.

    def __repr__(self) -> str:
        return self.name

    def promoted_positions(self, operand_count: int) -> range:
        return range(operand_count)[self.promotes or slice(0)]

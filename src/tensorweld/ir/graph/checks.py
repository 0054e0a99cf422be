"""The two ops that the IR itself needs: one that checks a size, and one that gives a name to a new one."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, TypeAlias

from tensorweld.ir.dtypes import int64
from tensorweld.ir.graph.contracts import SYMBOL, Contract, instance_of, one_of
from tensorweld.ir.graph.nodes import Op
from tensorweld.ir.graph.op import Effect, Kind
from tensorweld.ir.shapes.conditions import Condition
from tensorweld.ir.shapes.symbolic import Symbol
from tensorweld.ir.shapes.types import TensorType
from tensorweld.support import errors
from tensorweld.support.errors import DTypeError, TensorweldError

# Pieces of text, and the sizes or shapes to print between them once they are known.
Message: TypeAlias = tuple[Any, ...]

_ERRORS = [name for name, each in vars(errors).items() if isinstance(each, type) and issubclass(each, TensorweldError)]
_ERRORS.remove(errors.InternalError.__name__)
_CHECK_ATTRIBUTES = {
    "condition": instance_of(Condition, "a comparison of sizes"),
    "error": one_of(*_ERRORS),
    "message": instance_of(tuple, "a tuple"),
}


def error_type(name: str) -> type[TensorweldError]:
    found: type[TensorweldError] = getattr(errors, name)
    return found


def failure(error: str, message: Iterable[Any]) -> TensorweldError:
    return error_type(error)("".join(map(str, message)))


def _run_check(*, condition: Condition, error: str, message: Message) -> tuple[()]:
    if not condition.truth():
        raise failure(error, message)
    return ()


def _infer_define_size(source: TensorType, *, symbol: Symbol) -> tuple[()]:
    if source != TensorType(int64, ()):
        raise DTypeError(f"a size is read from an i64[] value, got {source}")
    return ()


# A check of sizes that are known on entry is a guard: a call that fails it is traced again, which either
# raises at the user's line or gives another program. Any other check raises `error` with `message`.
check = Op(
    name="check",
    kind=Kind.OPAQUE,
    contract=Contract(0, _CHECK_ATTRIBUTES),
    infer=lambda **_: (),
    reference=_run_check,
    effect=Effect.CHECK,
)

# From here on, `symbol` is the operand's value.
define_size = Op(
    name="define_size",
    kind=Kind.OPAQUE,
    contract=Contract(1, {"symbol": SYMBOL}),
    infer=_infer_define_size,
    effect=Effect.CHECK,
)

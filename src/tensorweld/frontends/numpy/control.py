"""`tw.cond`, `tw.while_loop` and `tw.scan`: regions inside a trace, and ordinary Python outside one.

A graph's values never alias, so outside a trace the functions get and give copies. Both then mean the same.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import optree

from tensorweld.frontends.numpy.carrying import Carried, retraced_until_settled
from tensorweld.frontends.numpy.functions.registry import in_a_trace
from tensorweld.frontends.numpy.lifting import as_int, as_size, as_value
from tensorweld.frontends.numpy.nested import NestedArrays, is_numeric
from tensorweld.frontends.numpy.trace import current_trace
from tensorweld.ir.dtypes import bool_
from tensorweld.ir.graph.builder import current_builder
from tensorweld.ir.graph.nodes import Value
from tensorweld.ir.shapes.conditions import at_least
from tensorweld.ops.control import branch, repeat, scan_along
from tensorweld.ops.elementwise import astype
from tensorweld.runtime.locations import user_location
from tensorweld.support.errors import ArgumentError, DTypeError, ShapeError

Function = Callable[..., Any]


def _require_callable(**functions: Any) -> None:
    for name, function in functions.items():
        if not callable(function):
            raise ArgumentError(f"expected {name} to be a function, got {type(function).__name__}", user_location())


def _call(function: Function, *arguments: Any) -> Any:
    """The function's own lines locate its nodes."""
    with current_builder().at(None):
        return function(*arguments)


def _copied(nested: Any) -> Any:
    return optree.tree_map(lambda leaf: leaf.copy() if isinstance(leaf, np.ndarray) else leaf, nested)


def _checked_predicate(item: Any, name: str) -> Any:
    if not is_numeric(item):
        raise DTypeError(f"expected {name} to be a bool or a number, got {type(item).__name__}", user_location())
    if rank := getattr(item, "ndim", 0):
        message = f"expected {name} to be a scalar, got an array of rank {rank}; use .any(), .all() or tw.where"
        raise ShapeError(message, user_location())
    return item


def _flag(item: Any, name: str) -> Value:
    return astype(as_value(_checked_predicate(item, name)), bool_)


def cond(predicate: Any, if_true: Function, if_false: Function, *operands: Any) -> Any:
    """`if_true(*operands)` or `if_false(*operands)`, as the scalar `predicate` says. Only that one runs.

    The two must give the same nesting, dtypes and ranks. Their sizes may differ.
    """
    _require_callable(if_true=if_true, if_false=if_false)
    if current_trace() is None:
        return _copied((if_true if _checked_predicate(predicate, "the predicate") else if_false)(*operands))
    return _traced_cond(predicate, if_true, if_false, operands)


@in_a_trace
def _traced_cond(predicate: Any, if_true: Function, if_false: Function, operands: Sequence[Any]) -> Any:
    flag, carried = _flag(predicate, "the predicate"), Carried("result", "both branches to give")

    def side(function: Function) -> list[Value]:
        return carried.values_of(_call(function, *operands))

    results = retraced_until_settled(lambda: branch(flag, partial(side, if_true), partial(side, if_false)))
    return carried.stand_ins(results)


def while_loop(keeps_going: Function, body: Function, initial: Any) -> Any:
    """Replaces `carry`, at first `initial`, with `body(carry)` while `keeps_going(carry)`, and returns it.

    The body must keep the nesting, dtypes and ranks. It may change sizes.
    """
    _require_callable(keeps_going=keeps_going, body=body)
    if current_trace() is not None:
        return _traced_while_loop(keeps_going, body, initial)
    carry = _copied(initial)
    while _checked_predicate(keeps_going(_copied(carry)), "the result of keeps_going"):
        carry = _copied(body(carry))
    return carry


@in_a_trace
def _traced_while_loop(keeps_going: Function, body: Function, initial: Any) -> Any:
    carried = Carried("carry", "the body to keep")

    def with_flag(values: Sequence[Value]) -> list[Value]:
        return [_flag(_call(keeps_going, carried.stand_ins(values)), "the result of keeps_going"), *values]

    def step(_: Any, flag: Value, *values: Value) -> list[Value]:
        return with_flag(carried.values_of(_call(body, carried.stand_ins(values))))

    return carried.stand_ins(retraced_until_settled(lambda: repeat(with_flag(carried.values_of(initial)), step))[1:])


def scan(step: Function, initial: Any, xs: Any = None, *, length: Any = None, reverse: bool = False) -> Any:
    """Runs `carry, y = step(carry, x)` for each row `x` of `xs`, and returns the last `carry` and the stacked `y`.

    xs       arrays with equal first sizes, in any nesting, or None
    length   the number of steps, which is needed only without `xs`
    reverse  whether to start from the last row; each `y` is still stacked at the position of its `x`
    """
    _require_callable(step=step)
    rows, tree = optree.tree_flatten(xs)
    if not rows and length is None:
        raise ArgumentError("scan needs xs to walk along, or a length", user_location())
    for each in rows:
        if not getattr(each, "ndim", 0):
            raise ShapeError(f"expected xs to hold arrays of rank 1 or more, got {each!r}", user_location())
    if current_trace() is None:
        lengths = {each.shape[0] for each in rows} | (set() if length is None else {as_int(length)})
        # Without a step, only a trace can tell the stacks' shapes. It also words the errors.
        if len(lengths) == 1 and (count := lengths.pop()) > 0:
            return _plain_scan(step, initial, lambda at: tree.unflatten(each[at] for each in rows), count, reverse)
    return _traced_scan(step, initial, xs, length, bool(reverse))


def _pair(returned: Any) -> Sequence[Any]:
    if not isinstance(returned, tuple | list) or len(returned) != 2:
        raise ArgumentError("expected step to return a pair (carry, y), where y may be None", user_location())
    return returned


def _plain_scan(step: Function, initial: Any, row_at: Function, length: int, reverse: bool) -> Any:
    carry, outputs = _copied(initial), []
    order = slice(None, None, -1 if reverse else 1)
    for position in range(length)[order]:
        carry, output = _copied(_pair(step(carry, _copied(row_at(position)))))
        outputs.append(output)
    return carry, optree.tree_map(_stacked, *outputs[order])


def _stacked(*rows: Any) -> Any:
    """A Python number, such as a total that has not been added to yet, takes the other rows' dtype."""
    return np.stack([np.asarray(each) for each in rows], dtype=np.result_type(*rows), casting="unsafe")


@in_a_trace
def _traced_scan(step: Function, initial: Any, xs: Any, length: Any, reverse: bool) -> Any:
    builder, carried, rows = current_builder(), Carried("carry", "the step to keep"), NestedArrays([xs], ["xs"])
    count = rows.values[0].shape[0] if length is None else as_size(length)
    builder.require(at_least(count, 0), ShapeError, "expected a length of at least 0, got ", count)
    outputs: list[NestedArrays] = []

    def one_step(*values: Value) -> list[Value]:
        width = len(values) - len(rows.values)
        carry, output = _pair(_call(step, carried.stand_ins(values[:width]), *rows.arrays(values[width:])))
        outputs[:] = [NestedArrays([output], ["y"])]
        return carried.values_of(carry) + outputs[0].values

    results = retraced_until_settled(
        lambda: scan_along(builder, carried.values_of(initial), rows.values, one_step, count, reverse=reverse)
    )
    width = len(results) - len(outputs[0].values)
    return carried.stand_ins(results[:width]), *outputs[0].arrays(results[width:])

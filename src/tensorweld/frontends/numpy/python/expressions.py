"""Expressions."""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from tensorweld.frontends.numpy.flow.branching import Flag, as_bool, fork, negated
from tensorweld.frontends.numpy.flow.items import MISSING, Closure
from tensorweld.frontends.numpy.flow.python_trace import python_trace
from tensorweld.frontends.numpy.python import calling, iteration, natives, objects, operations, statements
from tensorweld.frontends.numpy.python.frames import Frame
from tensorweld.frontends.numpy.python.liveness import assigned

OPERATORS: dict[type, Any] = {
    ast.Add: operator.add,
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.BitXor: operator.xor,
    ast.Div: operator.truediv,
    ast.Eq: operator.eq,
    ast.FloorDiv: operator.floordiv,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Invert: operator.invert,
    ast.LShift: operator.lshift,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.MatMult: operator.matmul,
    ast.Mod: operator.mod,
    ast.Mult: operator.mul,
    ast.NotEq: operator.ne,
    ast.Pow: operator.pow,
    ast.RShift: operator.rshift,
    ast.Sub: operator.sub,
    ast.UAdd: operator.pos,
    ast.USub: operator.neg,
}


def evaluate(frame: Frame, node: ast.expr) -> Any:
    if type(node) not in _EXPRESSIONS:
        statements.refuse(node)
    if node.lineno == frame.line_number:
        return _EXPRESSIONS[type(node)](frame, node)
    return frame.at(node, _EXPRESSIONS[type(node)], frame, node)


def load(frame: Frame, name: str) -> Any:
    def unbound() -> Any:
        if name in frame.variables:
            kind = NameError if name in frame.closure.cells else UnboundLocalError
            natives.throw(kind(f"cannot access variable {name!r} where it is not associated with a value"))
        if (found := frame.builtin(name)) is MISSING:
            natives.throw(NameError(f"name {name!r} is not defined"))
        return found

    return objects.read(frame.place(name), unbound)


# Decisions


def test(frame: Frame, node: ast.expr) -> Flag:
    """The truth of an expression, of which nothing else is needed."""
    if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
        return negated(test(frame, node.operand))
    if not isinstance(node, ast.BoolOp):
        return operations.truth(evaluate(frame, node))
    sense: Any = negated if isinstance(node.op, ast.Or) else lambda flag: flag

    def all_from(position: int) -> Flag:
        flag: Flag = sense(test(frame, node.values[position]))
        is_last = position == len(node.values) - 1
        return flag if is_last else operations.first_and(flag, partial(all_from, position + 1), frame.site(node))

    return sense(all_from(0))  # type: ignore[no-any-return]


def _either(frame: Frame, node: ast.BoolOp, position: int = 0) -> Any:
    item = evaluate(frame, node.values[position])
    if position == len(node.values) - 1:
        return item
    goes_on = operations.truth(item) if isinstance(node.op, ast.And) else negated(operations.truth(item))
    return fork(goes_on, partial(_either, frame, node, position + 1), lambda: item, frame.site(node))


def _conditional(frame: Frame, node: ast.IfExp) -> Any:
    sides = (partial(evaluate, frame, each) for each in (node.body, node.orelse))
    return fork(test(frame, node.test), next(sides), next(sides), frame.site(node))


def _compared(op: ast.cmpop, left: Any, right: Any) -> Any:
    if type(op) in OPERATORS:
        return operations.operate(OPERATORS[type(op)], left, right)
    found = operations.is_same(left, right) if isinstance(op, ast.Is | ast.IsNot) else operations.contains(right, left)
    return found if isinstance(op, ast.Is | ast.In) else as_bool(negated(operations.truth(found)))


def _compare(frame: Frame, node: ast.Compare) -> Any:
    def from_pair(left: Any, position: int) -> Any:
        result = _compared(node.ops[position], left, right := evaluate(frame, node.comparators[position]))
        if position == len(node.ops) - 1:
            return result
        return fork(operations.truth(result), partial(from_pair, right, position + 1), lambda: result, frame.site(node))

    return from_pair(evaluate(frame, node.left), 0)


def _unary(frame: Frame, node: ast.UnaryOp) -> Any:
    if isinstance(node.op, ast.Not):
        return as_bool(test(frame, node))
    return operations.operate(OPERATORS[type(node.op)], evaluate(frame, node.operand))


def _named(frame: Frame, node: ast.NamedExpr) -> Any:
    statements.assign(frame, node.target, item := evaluate(frame, node.value))
    return item


# Containers


def _spread(frame: Frame, nodes: Sequence[ast.expr]) -> list[Any]:
    items = []
    for node in nodes:
        is_starred = isinstance(node, ast.Starred)
        items += iteration.listed(evaluate(frame, node.value)) if is_starred else [evaluate(frame, node)]  # type: ignore[attr-defined]
    return items


def _entries(frame: Frame, pairs: Any) -> list[tuple[Any, Any]]:
    """A key of None spreads a mapping."""
    entries: list[tuple[Any, Any]] = []
    for key, value in pairs:
        if key is None:
            entries += natives.settled_now(calling.call(dict, (evaluate(frame, value),))).items()
        else:
            entries.append(
                (key if isinstance(key, str) else natives.as_key(evaluate(frame, key)), evaluate(frame, value))
            )
    return entries


def _comprehend(
    frame: Frame, node: Any, first: Any, consume: Callable[[Frame], Any], consumer: Frame | None = None
) -> None:
    names = assigned(*(each.target for each in node.generators))
    inner = frame.nested(names)
    if consumer:
        inner.stop_with(consumer)
    is_captured = any(isinstance(each, ast.Lambda | ast.GeneratorExp) for each in ast.walk(node) if each is not node)

    def from_clause(position: int, iterable: Any) -> None:
        clause = node.generators[position]

        def from_condition(number: int) -> None:
            if number < len(clause.ifs):
                flag = test(inner, clause.ifs[number])
                fork(flag, partial(from_condition, number + 1), lambda: None, inner.site(clause.ifs[number]))
            elif position + 1 < len(node.generators):
                from_clause(position + 1, evaluate(inner, node.generators[position + 1].iter))
            else:
                consume(inner)

        def body(item: Any) -> None:
            statements.assign(inner, clause.target, item)
            from_condition(0)
            inner.forget(() if is_captured else assigned(clause.target))

        iteration.for_each(inner, iterable, body, inner.site(clause))

    inner.at(node, from_clause, 0, first)


def _collect(frame: Frame, node: ast.ListComp | ast.SetComp | ast.DictComp) -> Any:
    made: Any = python_trace().born({} if isinstance(node, ast.DictComp) else [])

    def add(inner: Frame) -> None:
        if isinstance(node, ast.DictComp):
            operations.set_item(made, evaluate(inner, node.key), evaluate(inner, node.value))
        else:
            calling.call(made.append, (evaluate(inner, node.elt),))

    _comprehend(frame, node, evaluate(frame, node.generators[0].iter), add)
    return calling.call(set, (made,)) if isinstance(node, ast.SetComp) else made


def _generator(frame: Frame, node: ast.GeneratorExp) -> Any:
    first = evaluate(frame, node.generators[0].iter)

    def run(consumer: Frame | None, consume: Callable[[Any], None]) -> None:
        _comprehend(frame, node, first, lambda inner: consume(evaluate(inner, node.elt)), consumer)

    return iteration.as_iterator(iteration.Generator(run))


def _yield(frame: Frame, node: ast.Yield | ast.YieldFrom) -> Any:
    assert frame.on_yield is not None
    item = None if node.value is None else evaluate(frame, node.value)
    if isinstance(node, ast.Yield):
        return frame.on_yield(item)
    iteration.for_each(frame, item, frame.on_yield, frame.site(node))
    return item.result if type(item) is iteration.Generator else None


# Text


def _formatted(frame: Frame, node: ast.FormattedValue) -> Any:
    item = evaluate(frame, node.value)
    if node.conversion >= 0:
        item = calling.call({"s": str, "r": repr, "a": ascii}[chr(node.conversion)], (item,))
    return calling.call(format, (item, "" if node.format_spec is None else evaluate(frame, node.format_spec)))


# Functions


def closure(frame: Frame, node: ast.FunctionDef | ast.Lambda) -> Closure:
    definition, outer = frame.definition.inner(node), frame.closure
    positional = tuple(evaluate(frame, each) for each in node.args.defaults)
    pairs = zip(node.args.kwonlyargs, node.args.kw_defaults)
    named = {parameter.arg: evaluate(frame, each) for parameter, each in pairs if each is not None}
    cells = {name: frame.variables[name] for name in definition.code.co_freevars}
    region = python_trace().region
    return Closure(
        definition.code,
        outer.module,
        outer.namespace,
        cells,
        lambda: (positional, named),
        region,
        definition=definition,
    )


def call(frame: Frame, node: ast.Call, *, is_unused: bool = False) -> Any:
    function = evaluate(frame, node.func)
    args = tuple(_spread(frame, node.args))
    entries = _entries(frame, ((each.arg, each.value) for each in node.keywords))
    if len(kwargs := dict(entries)) < len(entries):
        natives.throw(TypeError("a call got multiple values for one keyword argument"))
    if function is globals and not args:
        return frame.closure.namespace
    if function is super and not args:
        args = load(frame, "__class__"), load(frame, frame.definition.code.co_varnames[0])
    return calling.call(function, args, kwargs, is_unused=is_unused)


def _optional(frame: Frame, node: ast.expr | None) -> Any:
    return None if node is None else evaluate(frame, node)


_EXPRESSIONS: dict[type, Callable[[Frame, Any], Any]] = {
    ast.Attribute: lambda frame, node: objects.get_attribute(evaluate(frame, node.value), node.attr),
    ast.BinOp: lambda frame, node: operations.operate(
        OPERATORS[type(node.op)], evaluate(frame, node.left), evaluate(frame, node.right)
    ),
    ast.BoolOp: _either,
    ast.Call: call,
    ast.Compare: _compare,
    ast.Constant: lambda _, node: node.value,
    ast.Dict: lambda frame, node: python_trace().born(dict(_entries(frame, zip(node.keys, node.values)))),
    ast.FormattedValue: _formatted,
    ast.GeneratorExp: _generator,
    ast.IfExp: _conditional,
    ast.JoinedStr: lambda frame, node: calling.call("".join, (tuple(_spread(frame, node.values)),)),
    ast.Lambda: closure,
    ast.List: lambda frame, node: python_trace().born(_spread(frame, node.elts)),
    ast.Name: lambda frame, node: load(frame, node.id),
    ast.NamedExpr: _named,
    ast.Set: lambda frame, node: calling.call(set, (tuple(_spread(frame, node.elts)),)),
    ast.Slice: lambda frame, node: slice(*(_optional(frame, each) for each in (node.lower, node.upper, node.step))),
    ast.Subscript: lambda frame, node: operations.get_item(evaluate(frame, node.value), evaluate(frame, node.slice)),
    ast.Tuple: lambda frame, node: tuple(_spread(frame, node.elts)),
    ast.UnaryOp: _unary,
    **dict.fromkeys([ast.DictComp, ast.ListComp, ast.SetComp], _collect),
    **dict.fromkeys([ast.Yield, ast.YieldFrom], _yield),
}

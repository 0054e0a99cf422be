"""Statements. Where a jump has been taken on some paths only, the rest of a block runs in a branch of the others."""

from __future__ import annotations

import ast
import builtins
import operator
from collections.abc import Callable
from functools import partial
from typing import Any, NoReturn

from tensorweld.frontends.numpy.flow.branching import Flag, for_each_option, fork, negated, unless_raising
from tensorweld.frontends.numpy.flow.items import MISSING, Choice, Deferred, class_of, is_kind, rows_in
from tensorweld.frontends.numpy.flow.python_trace import Thrown, python_trace
from tensorweld.frontends.numpy.outside import float_errors
from tensorweld.frontends.numpy.outside.effects import world
from tensorweld.frontends.numpy.python import calling, expressions, iteration, natives, objects, operations
from tensorweld.frontends.numpy.python.frames import BREAK, CONTINUE, RETURN, Frame
from tensorweld.frontends.numpy.python.liveness import always_jumps
from tensorweld.ir.graph.nodes import Value
from tensorweld.runtime.locations import user_location
from tensorweld.support.errors import UnsupportedError

_BROKEN = "broken"  # A loop was left by `break`, and its `else` is being skipped.


def refuse(node: ast.AST) -> NoReturn:
    names = {ast.ClassDef: "class", ast.TryStar: "except*", ast.Await: "await"}
    later = {"TypeAlias": "type", "TemplateStr": 't"..."'}  # Not every version of Python has these.
    name = names.get(type(node)) or later.get(type(node).__name__, type(node).__name__)
    raise UnsupportedError(f"`{name}` is not supported in a compiled function", user_location())


def run_block(frame: Frame, block: list[ast.stmt], start: int = 0) -> None:
    for position in range(start, len(block)):
        node = block[position]
        if any(stop.get() is not None for stop in frame.stops):
            frame.while_running(partial(run_block, frame, block, position), (frame.site(node), "after a jump"))
            break
        if isinstance(node, ast.If) and _leaves(node.body) != _leaves(node.orelse):
            frame.at(node, _if, frame, node, partial(run_block, frame, block, position + 1))
            break
        if type(node) not in _STATEMENTS:
            frame.at(node, refuse, node)
        frame.at(node, _STATEMENTS[type(node)], frame, node)
    frame.forget(frame.definition.liveness.dying.get(id(block), ()))


def _leaves(block: list[ast.stmt]) -> bool:
    return always_jumps(block) and not isinstance(block[-1], ast.Raise)


def _guarding(flag: Flag) -> Flag:
    """A test of sizes that only serves to raise costs nothing as a guard."""
    trace = python_trace()
    condition = trace.conditions.get(flag) if isinstance(flag, Value) else None
    if condition is None or trace.region is not trace.builder.graph:
        return flag
    return trace.builder.decide(condition) if trace.builder.is_known_on_entry(condition.size) else flag


def _if(frame: Frame, node: ast.If, rest: Callable[[], None] | None = None) -> None:
    """`rest` is what follows the statement, if only one of its sides gets there."""

    def side(block: list[ast.stmt]) -> None:
        run_block(frame, block)
        if rest and not _leaves(block):
            rest()

    flag = expressions.test(frame, node.test)
    if isinstance(node.body[-1], ast.Raise):
        flag = _guarding(flag)
    fork(flag, partial(side, node.body), partial(side, node.orelse), frame.site(node))


# Assignments


def assign(frame: Frame, target: ast.expr, item: Any) -> None:
    if isinstance(target, ast.Name):
        unless_raising(partial(frame.place(target.id).set, item))
    elif isinstance(target, ast.Attribute):
        objects.set_attribute(expressions.evaluate(frame, target.value), target.attr, item)
    elif isinstance(target, ast.Subscript):
        owner = expressions.evaluate(frame, target.value)
        operations.set_item(owner, expressions.evaluate(frame, target.slice), item)
    else:
        assert isinstance(target, ast.Tuple | ast.List)
        star = next((at for at, each in enumerate(target.elts) if isinstance(each, ast.Starred)), None)
        for inner, part in zip(target.elts, iteration.unpack(item, len(target.elts), star)):
            assign(frame, inner.value if isinstance(inner, ast.Starred) else inner, part)


def _assign(frame: Frame, node: ast.Assign | ast.AnnAssign) -> None:
    if node.value is not None:
        item = expressions.evaluate(frame, node.value)
        for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
            assign(frame, target, item)


def _augmented(frame: Frame, node: ast.AugAssign) -> None:
    target, plain = node.target, expressions.OPERATORS[type(node.op)]
    function = getattr(operator, f"i{plain.__name__.rstrip('_')}")

    def combined(old: Any) -> Any:
        return operations.operate(function, old, expressions.evaluate(frame, node.value))

    if isinstance(target, ast.Name):
        assign(frame, target, combined(expressions.load(frame, target.id)))
    elif isinstance(target, ast.Attribute):
        owner = expressions.evaluate(frame, target.value)
        objects.set_attribute(owner, target.attr, combined(objects.get_attribute(owner, target.attr)))
    else:
        owner, index = expressions.evaluate(frame, target.value), expressions.evaluate(frame, target.slice)
        operations.set_item(owner, index, combined(operations.get_item(owner, index)))


def _delete(frame: Frame, node: ast.Delete | ast.Tuple | ast.List) -> None:
    for target in node.targets if isinstance(node, ast.Delete) else node.elts:
        if isinstance(target, ast.Tuple | ast.List):
            _delete(frame, target)
        elif isinstance(target, ast.Subscript):
            owner = expressions.evaluate(frame, target.value)
            operations.operate(operator.delitem, owner, expressions.evaluate(frame, target.slice))
        else:
            expressions.evaluate(frame, target)  # It must exist.
            assign(frame, target, MISSING)


def _define(frame: Frame, node: ast.FunctionDef) -> None:
    decorators = [expressions.evaluate(frame, each) for each in node.decorator_list]
    function = expressions.closure(frame, node)
    for decorator in reversed(decorators):
        function = calling.call(decorator, (function,))
    frame.place(node.name).set(function)


def _import(frame: Frame, node: ast.Import | ast.ImportFrom) -> None:
    """The module is loaded while tracing."""
    load = partial(builtins.__import__, globals=frame.closure.module)
    for alias in node.names:
        if isinstance(node, ast.ImportFrom):
            module = natives.natively(partial(load, node.module or "", fromlist=[alias.name], level=node.level))
            frame.place(alias.asname or alias.name).set(objects.get_attribute(module, alias.name))
        else:
            module = natives.natively(partial(load, alias.name, fromlist=["__name__"] if alias.asname else []))
            frame.place(alias.asname or alias.name.partition(".")[0]).set(module)


# Loops


def _renamed(frame: Frame, old: str, new: str | None) -> None:
    way = frame.exit.get()
    if type(way) is not Choice:
        frame.exit.set(new if way is old else way)
    elif any(each is old for each in way.options):
        frame.exit.set(Choice(way.tag, tuple(new if each is old else each for each in way.options)))


def _iteration(frame: Frame, node: ast.For | ast.While) -> None:
    run_block(frame, node.body)
    _renamed(frame, CONTINUE, None)


def _after_loop(frame: Frame, node: ast.For | ast.While) -> None:
    _renamed(frame, BREAK, _BROKEN)
    run_block(frame, node.orelse)
    _renamed(frame, _BROKEN, None)


def _for(frame: Frame, node: ast.For) -> None:
    def body(item: Any) -> None:
        frame.at(node, assign, frame, node.target, item)
        _iteration(frame, node)

    iteration.for_each(frame, expressions.evaluate(frame, node.iter), body, frame.site(node))
    _after_loop(frame, node)


def _while(frame: Frame, node: ast.While) -> None:
    test = partial(expressions.test, frame, node.test)
    iteration.as_long_as(frame, test, partial(_iteration, frame, node), frame.site(node))
    _after_loop(frame, node)


def leave(frame: Frame, result: Any) -> None:
    frame.result.set(result)
    frame.exit.set(RETURN)


def _return(frame: Frame, node: ast.Return) -> None:
    result = None if node.value is None else expressions.evaluate(frame, node.value)
    unless_raising(partial(leave, frame, result))


# Exceptions


def _instance(error: Any) -> Any:
    error = calling.call(error, ()) if isinstance(error, type) else error
    if not issubclass(class_of(error), BaseException):
        natives.throw(TypeError("exceptions must derive from BaseException"))
    return error


def _chained(error: BaseException, link: str, earlier: BaseException | None) -> BaseException:
    setattr(error, link, earlier)
    return error


def _raise(frame: Frame, node: ast.Raise) -> None:
    def throw(error: Any) -> None:
        error = _instance(error)
        links = {"__context__": handled[-1]} if handled and handled[-1] is not error else {}
        if node.cause is not None:
            links["__cause__"] = (
                None if (cause := expressions.evaluate(frame, node.cause)) is None else _instance(cause)
            )
        for link, earlier in links.items():
            error = Deferred(_chained, (world().again(error), link, world().again(earlier)), kind=class_of(error))
        natives.throw(error)

    handled = python_trace().handled
    if node.exc is None:
        error = handled[-1] if handled else RuntimeError("No active exception to reraise")
    else:
        error = expressions.evaluate(frame, node.exc)
    unless_raising(partial(for_each_option, error, throw))


def _assert(frame: Frame, node: ast.Assert) -> None:
    def fail() -> None:
        message = () if node.msg is None else (expressions.evaluate(frame, node.msg),)
        natives.throw(calling.call(AssertionError, message))

    if __debug__:
        flag = _guarding(negated(expressions.test(frame, node.test)))
        fork(flag, partial(unless_raising, fail), lambda: None, frame.site(node))


def caught(kinds: tuple[type, ...], action: Callable[[], Any]) -> Any:
    """The exception that the action raises, or None. It may differ between paths."""
    trace = python_trace()
    trace.handlers.append(kinds)
    try:
        action()
    except Thrown as thrown:
        trace.pending.set(thrown.error)
    finally:
        trace.handlers.pop()
    error = trace.pending.get()
    trace.pending.set(None)
    return error


def _classes(item: Any) -> tuple[type, ...]:
    return tuple(each for part in item for each in _classes(part)) if type(item) is tuple else (item,)


def _try_except(frame: Frame, node: ast.Try) -> None:
    kinds = [
        _classes(expressions.evaluate(frame, each.type)) if each.type else (BaseException,) for each in node.handlers
    ]

    def handle(error: Any) -> None:
        if error is None:
            return run_block(frame, node.orelse)
        handler = next((each for each, kind in zip(node.handlers, kinds) if issubclass(class_of(error), kind)), None)
        if handler is None:
            natives.throw(error)
        frame.exit.set(None)
        python_trace().handled.append(error)
        if handler.name:
            frame.place(handler.name).set(error)
        try:
            run_block(frame, handler.body)
        finally:
            python_trace().handled.pop()
        if handler.name:
            frame.place(handler.name).set(MISSING)

    for_each_option(caught(sum(kinds, ()), partial(run_block, frame, node.body)), handle, frame.site(node))


def _finally(frame: Frame, body: Callable[[], None], last: Callable[[Any], Any]) -> None:
    """`last` gets the exception, or None, and gives the one that goes on."""
    error, way = caught((BaseException,), body), frame.exit.get()
    frame.exit.set(None)
    error = last(error)

    def go_on(error: Any) -> None:
        frame.exit.set(way) if error is None else natives.throw(error)

    frame.while_running(partial(for_each_option, error, go_on))


def _try(frame: Frame, node: ast.Try) -> None:
    def last(error: Any) -> Any:
        run_block(frame, node.finalbody)
        return error

    if node.finalbody:
        _finally(frame, partial(_try_except, frame, node), last)
    else:
        _try_except(frame, node)


def _with(frame: Frame, node: ast.With, position: int = 0) -> None:
    if position == len(node.items):
        return run_block(frame, node.body)
    target, manager = node.items[position].optional_vars, expressions.evaluate(frame, node.items[position].context_expr)

    def body(entered: Any) -> None:
        if target is not None:
            assign(frame, target, entered)
        _with(frame, node, position + 1)

    def leave_with(error: Any) -> Any:
        is_swallowed = calling.call(leaving, (None if error is None else class_of(error), error, None))
        return None if error is None else fork(operations.truth(is_swallowed), lambda: None, lambda: error)

    if type(manager) is float_errors.ErrorState:
        with python_trace().with_error_modes(manager.applied_to(python_trace().error_modes)):
            return body(None)
    if type(manager) is calling.GeneratorContext:
        return manager.run(body)
    leaving = objects.get_attribute(manager, "__exit__")
    entered = calling.call(objects.get_attribute(manager, "__enter__"), ())
    _finally(frame, partial(body, entered), lambda error: for_each_option(error, leave_with))


def _match(frame: Frame, node: ast.Match) -> None:
    subject = expressions.evaluate(frame, node.subject)

    def from_case(position: int) -> None:
        if position < len(node.cases):
            case = node.cases[position]
            flag = _matches(frame, case.pattern, subject)
            if case.guard is not None:
                flag = operations.first_and(flag, partial(expressions.test, frame, case.guard))
            fork(flag, partial(run_block, frame, case.body), partial(from_case, position + 1), frame.site(case))

    from_case(0)


def _matches(frame: Frame, pattern: ast.pattern, subject: Any) -> Flag:
    match pattern:
        case ast.MatchValue(value):
            return operations.truth(operations.operate(operator.eq, subject, expressions.evaluate(frame, value)))
        case ast.MatchSingleton(value):
            return operations.truth(operations.is_same(subject, value))
        case ast.MatchAs(inner, name):
            flag = True if inner is None else _matches(frame, inner, subject)
            if name:
                fork(flag, partial(frame.place(name).set, subject), lambda: None)
            return flag
        case ast.MatchSequence(patterns) if is_kind(subject, tuple | list) and not rows_in(world().filled(subject)):
            star = next((at for at, each in enumerate(patterns) if isinstance(each, ast.MatchStar)), None)
            if len(subject) != len(patterns) if star is None else len(subject) < len(patterns) - 1:
                return False
            flag = True
            for inner, part in zip(patterns, iteration.unpack(subject, len(patterns), star)):
                each = ast.MatchAs(None, inner.name) if isinstance(inner, ast.MatchStar) else inner
                flag = operations.first_and(flag, partial(_matches, frame, each, part))
            return flag
        case ast.MatchOr([first, *others]):
            rest = ast.MatchOr(others) if len(others) > 1 else others[0]
            fails = operations.first_and(
                negated(_matches(frame, first, subject)), lambda: negated(_matches(frame, rest, subject))
            )
            return negated(fails)
    raise UnsupportedError(
        "`match` is supported for values, names, tuples and `|`; write other patterns with `if`", user_location()
    )


def _expression(frame: Frame, node: ast.Expr) -> None:
    if isinstance(node.value, ast.Call):
        expressions.call(frame, node.value, is_unused=True)
    else:
        expressions.evaluate(frame, node.value)


_STATEMENTS: dict[type, Callable[[Frame, Any], Any]] = {
    ast.AnnAssign: _assign,
    ast.Assert: _assert,
    ast.Assign: _assign,
    ast.AugAssign: _augmented,
    ast.Break: lambda frame, _: frame.exit.set(BREAK),
    ast.Continue: lambda frame, _: frame.exit.set(CONTINUE),
    ast.Delete: _delete,
    ast.Expr: _expression,
    ast.For: _for,
    ast.FunctionDef: _define,
    ast.If: _if,
    ast.Import: _import,
    ast.ImportFrom: _import,
    ast.Match: _match,
    ast.Raise: _raise,
    ast.Return: _return,
    ast.Try: _try,
    ast.While: _while,
    ast.With: _with,
    **dict.fromkeys([ast.Global, ast.Nonlocal, ast.Pass], lambda *_: None),
}

"""One call of a function: its variables, how it is being left, and the line that it has reached."""

from __future__ import annotations

import ast
import builtins
import copy
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from types import CodeType, FunctionType
from typing import Any

from tensorweld.frontends.numpy.flow.branching import Flag, both, fork, holds, is_none, narrowed
from tensorweld.frontends.numpy.flow.items import MISSING, NOTHING, Closure
from tensorweld.frontends.numpy.flow.places import Place, Variable
from tensorweld.frontends.numpy.flow.python_trace import python_trace
from tensorweld.frontends.numpy.outside.libraries import is_library
from tensorweld.frontends.numpy.python.definitions import Definition
from tensorweld.runtime.locations import user_location
from tensorweld.support.errors import TensorweldError

BREAK, CONTINUE, RETURN = "break", "continue", "return"


def _line_template() -> CodeType:
    tree = ast.parse("lambda function, /, *args, **kwargs: function(*args, **kwargs)", mode="eval")
    for node in ast.walk(tree):
        vars(node).update(col_offset=-1, end_col_offset=-1)  # So that a traceback underlines nothing.
    return eval(compile(tree, "", "eval")).__code__  # type: ignore[no-any-return]


_LINE = _line_template()


@lru_cache(maxsize=4096)
def _line_code(file: str, name: str, number: int) -> CodeType:
    return _LINE.replace(co_filename=file, co_name=name, co_qualname=name, co_firstlineno=number)


def line_of(code: CodeType, module: dict[str, Any], number: int) -> Callable[..., Any]:
    """Calls a function from a real frame at this line, which tracebacks, warnings and loggers then see."""
    return FunctionType(_line_code(code.co_filename, code.co_name, number), module)


def is_line(code: CodeType) -> bool:
    return code.co_code == _LINE.co_code and code.co_varnames == _LINE.co_varnames


class Frame:
    """`stops` are None while its statements run. A jump sets one, and maybe a result, which are its `exits`."""

    def __init__(self, closure: Closure, definition: Definition, arguments: dict[str, Any]) -> None:
        trace, code = python_trace(), definition.code
        self.closure, self.definition = closure, definition
        self.is_users = not is_library(closure.module.get("__name__", ""))
        self.variables: dict[str, Place] = dict(closure.cells)
        for name in (*code.co_varnames, *code.co_cellvars):
            unbound = MISSING if name in definition.liveness.at_entry else NOTHING
            self.variables[name] = Variable(name, arguments.get(name, unbound))
        self.exit, self.result = Variable("the way out", None), Variable("the result", NOTHING)
        self.stops: tuple[Place, ...] = (self.exit, trace.pending)
        self.exits: tuple[Place, ...] = (*self.stops, self.result)
        self.on_yield: Callable[[Any], None] | None = None
        self.line_number = 0
        self._caller = None if self.is_users else trace.site

    def nested(self, names: Iterable[str]) -> Frame:
        """For a comprehension, which has some variables of its own."""
        inner = copy.copy(self)
        inner.variables = self.variables | {name: Variable(name, MISSING) for name in names}
        inner.stops = inner.exits = (python_trace().pending,)
        return inner

    def stop_with(self, consumer: Frame) -> None:
        """A generator ends when the loop over it does."""
        self.stops = tuple(dict.fromkeys((*self.stops, *consumer.stops)))
        self.exits = tuple(dict.fromkeys((*self.exits, *consumer.exits)))

    def site(self, node: ast.AST) -> Any:
        return node, self._caller

    def at(self, node: Any, function: Callable[..., Any], *args: Any) -> Any:
        trace = python_trace()
        outer = trace.line, trace.site, self.line_number
        trace.site, self.line_number = self.site(node), node.lineno
        try:
            if not self.is_users:
                return function(*args)
            trace.line = line_of(self.definition.code, self.closure.module, node.lineno)
            return trace.line(function, *args)
        except TensorweldError as error:
            if self.is_users and error.location is None:
                error.location = trace.line(user_location)
            raise
        finally:
            trace.line, trace.site, self.line_number = outer

    def place(self, name: str) -> Place:
        return self.variables.get(name) or python_trace().item(self.closure.namespace, name)

    def builtin(self, name: str) -> Any:
        return vars(builtins).get(name, MISSING)

    def forget(self, names: Iterable[str]) -> None:
        for name in names:
            if name in self.variables and name not in self.closure.cells:
                self.variables[name].set(NOTHING)

    def is_running(self) -> Flag:
        flag: Flag = True
        for stop in self.stops:
            flag = both(flag, holds(stop.get(), is_none))
        return flag

    def while_running(self, action: Callable[[], Any], site: Any = None, stops: Sequence[Place] | None = None) -> None:
        """Does it on the paths that have not jumped."""
        stops = self.stops if stops is None else stops
        if (stop := next((each for each in stops if each.get() is not None), None)) is None:
            action()
            return

        def go_on() -> None:
            stop.set(None)
            self.while_running(action, site, stops)

        fork(holds(stop.get(), is_none), go_on, lambda: stop.set(narrowed(stop.get())), site)

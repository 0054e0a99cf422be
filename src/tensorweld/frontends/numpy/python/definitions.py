"""Finds the syntax tree of a function, and makes sure that it is what the function was compiled from."""

from __future__ import annotations
import __future__

import ast
import dis
import inspect
import linecache
from collections.abc import Iterator
from functools import lru_cache, reduce
from types import CodeType
from typing import Any, TypeAlias

from tensorweld.frontends.numpy.python.liveness import Liveness
from tensorweld.support.memo import cached_property

FunctionNode: TypeAlias = ast.FunctionDef | ast.Lambda

_FUTURE_FLAGS = reduce(int.__or__, (getattr(__future__, each).compiler_flag for each in __future__.all_feature_names))
_PADDING = ("EXTENDED_ARG", "JUMP_FORWARD", "NOP")


class Definition:
    """`code` is compiled from `node`."""

    def __init__(self, node: FunctionNode, code: CodeType) -> None:
        self.node, self.code = node, code
        self.is_generator = bool(code.co_flags & inspect.CO_GENERATOR)
        self.body: list[ast.stmt] = (
            node.body if isinstance(node, ast.FunctionDef) else [ast.copy_location(ast.Return(node.body), node.body)]
        )
        self._inner: dict[ast.AST, Definition] = {}

    @cached_property
    def liveness(self) -> Liveness:
        return Liveness(self.body)

    def inner(self, node: FunctionNode) -> Definition:
        """Of a function that this one defines."""
        if node not in self._inner:
            code = next(each for each in _codes_in(self.code) if _node_of(each, self.node) is node)
            self._inner[node] = Definition(node, code)
        return self._inner[node]


def _codes_in(code: CodeType) -> Iterator[CodeType]:
    for each in code.co_consts:
        if isinstance(each, CodeType):
            yield each
            yield from _codes_in(each)


def _first_line(node: Any) -> int:
    return min(each.lineno for each in (node, *getattr(node, "decorator_list", ())))  # type: ignore[no-any-return]


def _node_of(code: CodeType, root: ast.AST) -> FunctionNode | None:
    """Of several lambdas on a line, it is the innermost that holds all of the code."""
    spans = [((a, c), (b, d)) for a, b, c, d in code.co_positions() if c is not None and (a, c) != (b, d)]

    def fits(node: Any) -> bool:
        if not isinstance(node, ast.Lambda):
            return isinstance(node, ast.FunctionDef) and node.name == code.co_name
        start, end = (node.body.lineno, node.body.col_offset), (node.body.end_lineno, node.body.end_col_offset)
        return code.co_name == "<lambda>" and all(start <= first and last <= end for first, last in spans)

    found: list[Any] = [each for each in ast.walk(root) if fits(each) and _first_line(each) == code.co_firstlineno]
    return found[-1] if found else None


def _instructions(code: CodeType, skipped_lines: set[int]) -> set[Any]:
    def argument(each: dis.Instruction) -> Any:
        is_plain = each.opcode not in dis.hasjrel and not isinstance(each.argval, CodeType)
        return (each.argval if isinstance(each.argval, frozenset) else repr(each.argval)) if is_plain else None

    return {
        (each.positions, each.opname, argument(each))
        for part in (code, *_codes_in(code))
        for each in dis.get_instructions(part)
        if each.opname not in _PADDING and each.positions and each.positions.lineno not in skipped_lines
    }


def _is_compiled_from(code: CodeType, ours: CodeType, node: ast.AST) -> bool:
    """pytest rewrites the `assert` statements of the modules that it imports, and keeps their meaning."""
    is_rewritten = any("@pytest_ar" in each.co_names for each in (code, *_codes_in(code)))
    asserts = (each for each in ast.walk(node) if is_rewritten and isinstance(each, ast.Assert))
    lines = {line for each in asserts for line in range(each.lineno, (each.end_lineno or 0) + 1)}
    count = code.co_argcount + code.co_kwonlyargcount
    has_same_parameters = code.co_varnames[:count] == ours.co_varnames[:count] and code.co_freevars == ours.co_freevars
    return has_same_parameters and _instructions(code, lines) == _instructions(ours, lines)


def _mangle(node: ast.AST, prefix: str = "") -> None:
    """Spells a class's private names as its code does."""
    for field in ("id", "attr", "arg") if prefix else ():
        name = getattr(node, field, None)
        if isinstance(name, str) and name.startswith("__") and not name.endswith("__"):
            setattr(node, field, prefix + name)
    for child in ast.iter_child_nodes(node):
        _mangle(child, f"_{node.name.lstrip('_')}" if isinstance(node, ast.ClassDef) else prefix)


@lru_cache(maxsize=32)
def _parsed(text: str) -> ast.Module:
    try:
        return ast.parse(text)
    except (SyntaxError, ValueError):
        return ast.Module([], [])


@lru_cache(maxsize=32)
def _compiled(statements: tuple[ast.stmt, ...], file: str, flags: int) -> list[CodeType]:
    module = ast.Module(list(statements), [])
    return list(_codes_in(compile(module, file, "exec", flags | ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)))


def _from_text(code: CodeType, file: str, text: str) -> Definition | None:
    """A file is compiled as a whole, and a notebook's cell one statement at a time, which gives other code."""
    statements = tuple(_parsed(text).body)
    for own in (each for each in statements if _first_line(each) <= code.co_firstlineno <= (each.end_lineno or 0)):
        for unit in ((own,), statements):
            for ours in _compiled(unit, file, code.co_flags & _FUTURE_FLAGS):
                is_namesake = (ours.co_name, ours.co_firstlineno) == (code.co_name, code.co_firstlineno)
                if is_namesake and (node := _node_of(ours, own)) and _is_compiled_from(code, ours, node):
                    _mangle(own)
                    return Definition(node, ours)
    return None


_known: dict[tuple[CodeType, str], Definition] = {}
_MOST_KNOWN = 4096
received_sources: dict[str, str] = {}  # By file. They came with pickled functions, whose code has lost its file.


def _text_of(code: CodeType, module: dict[str, Any]) -> str:
    return "".join(linecache.getlines(code.co_filename, module))


def _candidates(code: CodeType, module: dict[str, Any]) -> Iterator[tuple[str, str]]:
    yield code.co_filename, _text_of(code, module)
    linecache.checkcache(code.co_filename)
    yield code.co_filename, _text_of(code, module)
    yield from list(received_sources.items())


def definition_of(code: CodeType, module: dict[str, Any]) -> Definition | None:
    """None if the function has no source, or if its file has changed since."""
    if (found := _known.get(key := (code, code.co_filename))) is None:
        found = next(filter(None, (_from_text(code, *each) for each in _candidates(code, module))), None)
        if len(_known) >= _MOST_KNOWN:
            _known.clear()
        _known.update({key: found} if found else {})
    return found


def sources_of(function: Any) -> dict[str, str]:
    """The files of a script's or a notebook's functions, for another process that may get one of them by value."""
    module = getattr(function, "__globals__", {})
    neighbours = module.values() if module.get("__name__") == "__main__" else ()
    functions = (each for each in (function, *map(inspect.unwrap, filter(inspect.isfunction, neighbours))))
    own = (each for each in functions if inspect.isfunction(each) and each.__globals__ is module)
    return {each.__code__.co_filename: _text_of(each.__code__, module) for each in own}

"""Which variables of a function may still be read. The others need not be joined after a branch, or carried by a loop.

It errs towards "may".
"""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

Names = frozenset[str]

_JUMPS = (ast.Break, ast.Continue, ast.Return, ast.Raise)
_CONSUMERS = ("all", "any", "list", "max", "min", "sum", "tuple")


def _walk(nodes: Iterable[Any]) -> Iterator[ast.AST]:
    return (each for node in nodes if node is not None for each in ast.walk(node))


def _reads(*nodes: Any) -> Names:
    found = (each.target if isinstance(each, ast.AugAssign) else each for each in _walk(nodes) if _is_read(each))
    return frozenset(each.id for each in found if isinstance(each, ast.Name))


def _is_read(node: ast.AST) -> bool:
    return isinstance(node, ast.AugAssign) or (isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Store))


def assigned(*nodes: Any) -> Names:
    return frozenset(each.id for each in _walk(nodes) if isinstance(each, ast.Name) and isinstance(each.ctx, ast.Store))


def always_jumps(block: Sequence[ast.stmt]) -> bool:
    last = block[-1] if block else None
    return isinstance(last, _JUMPS) or (
        isinstance(last, ast.If) and always_jumps(last.body) and always_jumps(last.orelse)
    )


def _escaping(body: Sequence[ast.stmt]) -> Names:
    """What inner functions and generators use, which may run at any time."""
    calls = (each for each in _walk(body) if isinstance(each, ast.Call) and getattr(each.func, "id", "") in _CONSUMERS)
    consumed = {argument for each in calls for argument in each.args}
    scopes = (ast.FunctionDef, ast.Lambda, ast.GeneratorExp)
    inner = [each for each in _walk(body) if isinstance(each, scopes) and each not in consumed]
    shared = (name for each in _walk(inner) if isinstance(each, ast.Nonlocal) for name in each.names)
    return _reads(*inner) | frozenset(shared)


class Liveness:
    """`dying` has, for the id of each block, the variables that it assigns and that nothing reads after it."""

    def __init__(self, body: list[ast.stmt]) -> None:
        self.dying: dict[int, Names] = {}
        self._summaries: dict[ast.stmt, tuple[Names, Names]] = {}
        escaping = _escaping(body)
        self.at_entry = self._of_block(body)[0] | escaping
        self._visit(body, frozenset(), escaping, frozenset())

    def _of_block(self, block: Sequence[ast.stmt]) -> tuple[Names, Names]:
        """What it may read before assigning it, and what it has surely assigned when it ends without a jump."""
        read: Names = frozenset()
        defined: Names = frozenset()
        for statement in block:
            if statement not in self._summaries:
                self._summaries[statement] = self._of_statement(statement)
            read, defined = read | (self._summaries[statement][0] - defined), defined | self._summaries[statement][1]
        return read, defined

    def _of_statement(self, node: ast.stmt) -> tuple[Names, Names]:
        if isinstance(node, ast.If):
            sides = [self._of_block(each) for each in (node.body, node.orelse)]
            ending = [side[1] for side, each in zip(sides, (node.body, node.orelse)) if not always_jumps(each)]
            return _reads(node.test) | sides[0][0] | sides[1][0], frozenset.intersection(*ending or [frozenset()])
        if isinstance(node, ast.For):
            repeated = (self._of_block(node.body)[0] - assigned(node.target)) | _reads(node.target)
            return _reads(node.iter) | repeated | self._of_block(node.orelse)[0], frozenset()
        if isinstance(node, ast.While):
            return _reads(node.test) | self._of_block(node.body)[0] | self._of_block(node.orelse)[0], frozenset()
        targets = node.targets if isinstance(node, ast.Assign) else []
        plain = (
            each for each in targets if not any(isinstance(it, ast.Subscript | ast.Attribute) for it in ast.walk(each))
        )
        return _reads(node), assigned(*plain)

    def _visit(
        self, block: list[ast.stmt], after: Names, always: Names, at_jumps: Names, also: Names = frozenset()
    ) -> None:
        self.dying[id(block)] = (assigned(*block) | also) - after - always - at_jumps
        for node in reversed(block):
            read, defined = self._of_block([node])
            if isinstance(node, ast.For | ast.While):
                self._visit(node.body, after | read, always, after | read, assigned(getattr(node, "target", None)))
                self._visit(node.orelse, after, always, at_jumps)
            else:
                # Any statement of a `try` may be followed by its handlers.
                unwinding = frozenset() if isinstance(node, ast.If) else read | after | at_jumps
                holders = [node, *getattr(node, "handlers", ()), *getattr(node, "cases", ())]
                inner = (getattr(each, name, None) for each in holders for name in ("body", "orelse", "finalbody"))
                for each in () if isinstance(node, ast.FunctionDef | ast.ClassDef) else filter(None, inner):
                    self._visit(each, after, always | unwinding, at_jumps)
            after = read | (after - defined)

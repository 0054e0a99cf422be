"""Computes the sizes and guards that an archive holds as Python source, without running that source."""

from __future__ import annotations

import ast
import math
import operator
from collections.abc import Callable, Mapping
from functools import reduce
from typing import Any

import torch

from tensorweld.ir import limits
from tensorweld.support.errors import UnsupportedError


def _power(base: Any, exponent: Any) -> Any:
    limits.SIZE_DEGREE.enforce(abs(exponent))
    limits.ELEMENTS.enforce(abs(base) if isinstance(base, int) else 0)
    return base**exponent


_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: _power,
    ast.USub: operator.neg,
    ast.Not: operator.not_,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "Integer": int,
    "Add": lambda *terms: sum(terms),
    "Mul": lambda *factors: math.prod(factors),
    "Pow": _power,
    "FloorDiv": operator.floordiv,
    **dict.fromkeys(("Mod", "PythonMod"), operator.mod),
    **dict.fromkeys(("Max", "max", "torch.sym_max"), lambda *sizes: reduce(torch.sym_max, sizes)),
    **dict.fromkeys(("Min", "min", "torch.sym_min"), lambda *sizes: reduce(torch.sym_min, sizes)),
    **dict.fromkeys(("float", "torch.sym_float"), torch.sym_float),
    **{f"math.{each.__name__}": each for each in (math.floor, math.ceil, math.trunc)},
    "abs": abs,
    "round": round,
}


def symbol_name(source: str) -> str | None:
    """If the expression is just a symbol."""
    match ast.parse(source, mode="eval").body:
        case ast.Call(ast.Name("Symbol"), [ast.Constant(str(name))]) | ast.Name(name):
            return name
    return None


def computed(source: str, names: Mapping[str, Any]) -> Any:
    def value_of(node: ast.expr) -> Any:
        match node:
            case ast.Constant(int() | float() as number):
                return number
            case ast.Name(name) | ast.Call(ast.Name("Symbol"), [ast.Constant(str(name))]):
                return names[name]
            case ast.Subscript(whole, ast.Constant(key)):
                return value_of(whole)[key]
            case ast.Call(ast.Attribute(tensor, "size" | "stride" | "storage_offset" as method), []):
                return getattr(torch.Tensor, method)(value_of(tensor))
            case ast.Call(function, arguments) if ast.unparse(function) in _FUNCTIONS:
                return _FUNCTIONS[ast.unparse(function)](*map(number_of, arguments))
            case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]) if type(op) in _OPERATORS:
                return _OPERATORS[type(op)](number_of(left), number_of(right))
            case ast.Compare(low, [first, second], [middle, high]):
                pairs = ast.Compare(low, [first], [middle]), ast.Compare(middle, [second], [high])
                return all(map(value_of, pairs))
            case ast.UnaryOp(op, operand) if type(op) in _OPERATORS:
                return _OPERATORS[type(op)](number_of(operand))
            case ast.BoolOp(op, parts):
                return (all if isinstance(op, ast.And) else any)(map(value_of, parts))
        raise UnsupportedError(f"the expression {source[:200]!r} is not supported")

    def number_of(node: ast.expr) -> Any:
        if not isinstance(number := value_of(node), (int, float, *torch.types.py_sym_types)):
            raise UnsupportedError(f"the expression {source[:200]!r} computes with more than numbers")
        return number

    return value_of(ast.parse(source, mode="eval").body)

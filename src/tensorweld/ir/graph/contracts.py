"""What an op takes for granted. Whoever builds a graph sees to it, and a graph from a file is held to it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tensorweld.ir.shapes.conditions import Condition
from tensorweld.ir.shapes.symbolic import Size, Sym, Symbol

# Each is what must hold, and words for it that follow "slice needs".
Needs: TypeAlias = Iterable[tuple[Condition | bool, str]]


class Form(NamedTuple):
    """What an attribute may be."""

    description: str
    admits: Callable[[Any], bool]


def instance_of(kind: type, description: str) -> Form:
    return Form(description, lambda item: isinstance(item, kind))


def one_of(*words: str) -> Form:
    return Form(f"one of {', '.join(words)}", lambda item: isinstance(item, str) and item in words)


def or_none(form: Form) -> Form:
    return Form(f"None or {form.description}", lambda item: item is None or form.admits(item))


def tuple_of(form: Form) -> Form:
    description = f"a tuple in which each is {form.description}"
    return Form(description, lambda item: isinstance(item, tuple) and all(map(form.admits, item)))


INTEGER = Form("an integer of 64 bits", lambda item: type(item) is int and -(2**63) <= item < 2**63)
NATURAL = Form("an integer from 0", lambda item: INTEGER.admits(item) and item >= 0)
POSITIVE = Form("an integer from 1", lambda item: INTEGER.admits(item) and item >= 1)
SIZE = Form("a size", lambda item: isinstance(item, Sym) or INTEGER.admits(item))
SIZES = tuple_of(SIZE)
AXES = Form("ascending axes", lambda item: tuple_of(NATURAL).admits(item) and list(item) == sorted(set(item)))
FLAG = instance_of(bool, "True or False")
DTYPE = instance_of(np.dtype, "a dtype")
SYMBOL = instance_of(Symbol, "a symbol")


@dataclass(frozen=True)
class Contract:
    """The callables take what the op's `infer` takes, and may count on all that it checks.

    operands    how many there are; with `is_variadic`, at least
    attributes  the form of each; all must be there but the `optional` ones
    needs       -> what else must hold of the types and attributes
    indexes     -> for each operand whose elements are indices, by position, the extent that they lie below
    is_claim    the op hands on its operand with a promise about the data, which nothing checks
    """

    operands: int
    attributes: Mapping[str, Form] = field(default_factory=dict)
    needs: Callable[..., Needs] = lambda *_, **__: ()
    indexes: Callable[..., Mapping[int, Size]] = lambda *_, **__: {}
    is_variadic: bool = False
    optional: tuple[str, ...] = ()
    regions: int = 0
    is_claim: bool = False

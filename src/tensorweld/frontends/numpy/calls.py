"""Takes a call's nested arguments apart, and makes the stand-ins that the function sees in their place."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Hashable
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import numpy as np
import optree

from tensorweld.frontends.numpy.row_sparse import expose_fields
from tensorweld.frontends.numpy.stand_in import StandIn
from tensorweld.frontends.numpy.storage import Storage
from tensorweld.frontends.numpy.trace import Trace
from tensorweld.frontends.numpy.tracer import TracedInt, Tracer
from tensorweld.ir.dtypes import as_dtype, float64, int64
from tensorweld.ir.graph.signature import is_row_major
from tensorweld.ir.shapes.types import TensorType
from tensorweld.runtime.arguments import RUN_TIME_TYPES, ByIdentity, as_argument, has_hash, is_array
from tensorweld.runtime.shape_pins import ShapePins
from tensorweld.support.errors import ArgumentError, TracingError

# A function can see the order of a dict's keys, so that order is part of what a trace depends on.
_NAMESPACE = "tensorweld"
_for_the_process = ExitStack()
_for_the_process.enter_context(optree.dict_insertion_ordered(True, namespace=_NAMESPACE))
expose_fields(_NAMESPACE)

_SCALAR = "a NumPy scalar"


def flatten(args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Hashable, Any]:
    """Splits a call into what is compiled in, and the arrays and numbers that are passed at run time.

    The first is None for a flat call. Otherwise it is the nesting, and a note on each unusual leaf.
    """
    if not kwargs:
        for each in args:
            if type(each) not in RUN_TIME_TYPES and not (type(each) is int and each.bit_length() < 64):
                break
        else:
            return None, args
    call: Any = args, kwargs
    leaves, tree = optree.tree_flatten(call, namespace=_NAMESPACE)
    if RUN_TIME_TYPES.issuperset(map(type, leaves)):
        return (tree, ()), leaves
    arguments = []
    notes: list[tuple[int, Any, Any]] = []
    for position, leaf in enumerate(leaves):
        if type(leaf) in RUN_TIME_TYPES or (type(leaf) is int and leaf.bit_length() < 64):
            arguments.append(leaf)
        elif type(leaf) in (str, bool):
            notes.append((position, leaf, type(leaf)))
        elif isinstance(leaf, StandIn):
            raise TracingError("a traced value was used outside the call that made it")
        elif not isinstance(leaf, type | str) and is_array(leaf):
            arguments.append(as_argument(leaf))
            if isinstance(leaf, np.generic):
                notes.append((position, None, _SCALAR))
        elif has_hash(leaf):
            # 1, True and 1+0j are equal, and so are zeros of either sign.
            notes.append((position, leaf, repr(leaf) if isinstance(leaf, complex) else type(leaf)))
        else:
            raise ArgumentError(f"expected arrays, numbers or hashable constants, got a {type(leaf).__name__}")
    is_flat = not notes and not kwargs and len(leaves) == len(args) and tree.child(0).is_one_level()
    return None if is_flat else (tree, tuple(notes)), arguments


def parameters_of(function: Callable[..., Any]) -> list[inspect.Parameter]:
    try:
        return list(inspect.signature(function).parameters.values())
    except ValueError:  # Builtins have no signature.
        return []


def positional_names(function: Callable[..., Any], count: int) -> list[str]:
    """A name for each positional parameter, and for each of `count` arguments beyond those."""
    parameters = parameters_of(function)
    names = [each.name for each in parameters if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)]
    return names + [f"arg{position}" for position in range(len(names), count)]


@dataclass(frozen=True)
class Slot:
    """A parameter of the function."""

    name: str
    is_donated: bool


class NestedArguments:
    """The inverse of `flatten`."""

    def __init__(self, structure: Any, arguments: Any) -> None:
        flat: Any = tuple(arguments), {}
        self._tree: optree.PyTreeSpec
        self._tree, notes = structure or (optree.tree_structure(flat, namespace=_NAMESPACE), ())
        self._arguments = arguments
        self._scalars = {position for position, _, kind in notes if kind is _SCALAR}
        self._constants = {position: leaf for position, leaf, kind in notes if kind is not _SCALAR}
        self.positional_count: int = self._tree.child(0).num_children
        self.keywords: list[str] = self._tree.child(1).entries()

    def stand_ins(self, trace: Trace, pins: ShapePins, slots: dict[int | str, Slot]) -> Any:
        """The `(args, kwargs)` to trace with."""
        remaining = iter(self._arguments)
        leaves = []
        for position, (_, key, *path) in enumerate(self._tree.paths()):
            if position in self._constants:
                leaf = self._constants[position]
                leaves.append(leaf.item if isinstance(leaf, ByIdentity) else leaf)
            else:
                name = slots[key].name + "".join(f".{step}" for step in path)
                is_scalar = position in self._scalars
                leaves.append(_stand_in(trace, pins, name, next(remaining), slots[key], is_scalar))
        pins.require_all_used()
        return self._tree.unflatten(leaves)


def _stand_in(trace: Trace, pins: ShapePins, name: str, argument: Any, slot: Slot, is_scalar: bool) -> StandIn:
    builder = trace.builder
    if type(argument) is int:
        source = builder.parameter(name, TensorType(int64, ()))
        return TracedInt(trace, builder.define_size(source, name, hint=argument, lower=None))
    if type(argument) is float:
        value = builder.parameter(name, TensorType(float64, ()))
        trace.float_arguments[value] = argument
        return Tracer(trace, value, is_weak=True)
    shape = pins.shape(name, (None,) * argument.ndim, argument.shape)
    value = builder.parameter(name, TensorType(as_dtype(argument.dtype), shape))
    refusal = (
        f"{name} is the caller's array, which is written only if it is donated; pass "
        f"donate=[{slot.name!r}] to jit, or use {name}.copy() or {name}.at[index].set(value)"
    )
    storage = Storage(value, None if slot.is_donated else refusal, is_callers=True)
    # A trace serves only calls with the same layouts.
    return Tracer(trace, storage, is_scalar=is_scalar, is_row_major=is_row_major(argument))

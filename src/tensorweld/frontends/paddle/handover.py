"""Turns the variables that a branch or a loop hands on into tensors of one dtype and rank each, and back.

A variable may still be unassigned on one path, or an empty array. Only another path shows what it will hold, and
then the region is built again, with a blank of that kind in its place.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

from tensorweld.frontends.paddle.items import PLACEHOLDER, Item, Missing, kind_of
from tensorweld.frontends.paddle.program import Variable
from tensorweld.frontends.paddle.tensor_arrays import Empty, Ragged, Stack, as_ragged
from tensorweld.ir.graph.builder import current_builder
from tensorweld.ir.graph.nodes import Value
from tensorweld.ops.creation import full
from tensorweld.support.errors import UnsupportedError

_Result = TypeVar("_Result")
# Each kind can stand for those before it.
_GENERALITY: dict[type, int] = {Missing: 0, Empty: 1, Value: 2, Stack: 2, Ragged: 3}


class _KindLearnedError(Exception):
    def __init__(self, handover: Handover) -> None:
        self.handover = handover


class Handover:
    def __init__(self, variables: Sequence[Variable]) -> None:
        self._examples: dict[Variable, Item] = dict.fromkeys(variables, PLACEHOLDER)
        self._is_in_use = False

    def settled(self, build: Callable[[], _Result]) -> _Result:
        """Builds as often as it takes for all paths to agree."""
        while True:
            self._is_in_use = False
            try:
                return build()
            except _KindLearnedError as learned:
                if learned.handover is not self:
                    raise

    def packed(self, items: Mapping[Variable, Item]) -> list[Value]:
        found = {each: items.get(each, PLACEHOLDER) for each in self._examples}
        for variable, item in found.items():
            if isinstance(item, list) or (isinstance(item, Missing) and item is not PLACEHOLDER):
                raise UnsupportedError(f"a branch or loop cannot hand on {variable.name}, which is {kind_of(item)}")
        learned = {each: item for each, item in found.items() if _generality(item) > _generality(self._examples[each])}
        self._examples |= learned
        if learned and self._is_in_use:
            raise _KindLearnedError(self)
        self._is_in_use = True
        return [tensor for each, item in found.items() for tensor in _tensors(item, self._examples[each])]

    def unpacked(self, tensors: Sequence[Value]) -> dict[Variable, Item]:
        rest = iter(tensors)

        def like(example: Item) -> Item:
            match example:
                case Value():
                    return next(rest)
                case Stack():
                    return Stack(next(rest))
                case Ragged():
                    return Ragged(next(rest), next(rest))
            return example

        return {each: like(example) for each, example in self._examples.items()}


def _generality(item: Item) -> int:
    return _GENERALITY[type(item)]


def _tensors(item: Item, example: Item) -> list[Value]:
    is_blank = isinstance(item, Missing | Empty)
    match example:
        case Value() if is_blank or isinstance(item, Value):
            return [item if isinstance(item, Value) else _blank(example, 0)]
        case Stack() if is_blank or isinstance(item, Stack):
            return [item.rows if isinstance(item, Stack) else _blank(example.rows, 1)]
        case Ragged() if is_blank:
            return [_blank(example.rows, 1), _blank(example.ends, 1)]
        case Ragged() if isinstance(item, Stack | Ragged):
            ragged = as_ragged(item)
            return [ragged.rows, ragged.ends]
        case Missing() | Empty():
            return []
    raise UnsupportedError(f"a variable cannot be {kind_of(item)} on one path and {kind_of(example)} on another")


def _blank(example: Value, empty_axes: int) -> Value:
    """The example comes from another region, so only its sizes that are known on entry mean anything here."""
    builder = current_builder()
    shape = [
        size if axis >= empty_axes and builder.is_known_on_entry(size) else 0 for axis, size in enumerate(example.shape)
    ]
    return full(shape, 0, example.dtype)

"""What fusion decides: which nodes each kernel computes, and where in its loops."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, IntEnum, auto
from typing import Any, NamedTuple

from tensorweld.fusion.regions import Bodies
from tensorweld.ir.graph.nodes import Node, Value
from tensorweld.ir.kernel.loops import extent
from tensorweld.ir.lowering import Names, axes_of
from tensorweld.ir.shapes.symbolic import Symbol, free, substitute
from tensorweld.ir.shapes.types import Index


class Phase(IntEnum):
    BEFORE = -1  # The copies that a node starts from.
    AT = 0
    AFTER = 1


class Moment(NamedTuple):
    """A place in the order of a run: at a node, by its position in the graph, or just before or after it."""

    node: int
    phase: Phase = Phase.AT
    part: int = 0


END = Moment(sys.maxsize)


@dataclass
class Output:
    """Each iteration of the main loop writes `source[index]` to `target[index]`.

    A part of a concatenation goes to `corner + index` instead, and an indexed update to `places[index]`.
    """

    target: Value
    source: Value
    index: Index
    corner: Index | None = None
    places: list[Value] = field(default_factory=list)


@dataclass
class RowValue:
    """A value that is computed once per row. `index` has the row's axes, and axes of its own for the rest.

    Its elements live in `home`, a stored value of the same shape, or else in scratch memory.
    """

    index: Index
    home: Value | None = None


@dataclass(eq=False)
class Group:
    """One kernel. Its main loop ranges over `axes`."""

    moment: Moment
    axes: tuple[Symbol, ...]
    outputs: list[Output] = field(default_factory=list)
    members: dict[Node, None] = field(default_factory=dict)  # Consumers first.
    row_axes: frozenset[Symbol] | None = None  # The outer loops, once a reduction has chosen them.
    rows: dict[Value, RowValue] = field(default_factory=dict)
    anchor: Node | None = None  # The contraction or opaque op that owns the loops.
    score_product: Node | None = None  # The matmul inside an attention.

    @classmethod
    def writing(cls, target: Value, source: Value, moment: Moment, names: Names, order: Sequence[int] = ()) -> Group:
        """Its loops follow the order of the target's axes in memory, which is row-major unless one is given."""
        index = names.index(source.shape)
        return cls(moment, axes_of(tuple(index[axis] for axis in order) or index), [Output(target, source, index)])

    def renamed(self, names: Names) -> Group:
        """With fresh loop variables, which are as old relative to each other as its own."""
        indices = [self.axes, *(each.index for each in self.outputs), *(each.index for each in self.rows.values())]
        own = {
            each for index in indices for each in free(*index) if isinstance(each, Symbol) and each.extent is not None
        }
        fresh: dict[Any, Any] = {}
        for axis in sorted(own, key=lambda axis: axis.name):
            fresh[axis] = names.axis(substitute(extent(axis), fresh))

        def spelled(index: Index) -> Any:
            return tuple(substitute(position, fresh) for position in index)

        return replace(
            self,
            axes=spelled(self.axes),
            outputs=[replace(each, index=spelled(each.index)) for each in self.outputs],
            row_axes=None if self.row_axes is None else frozenset(map(fresh.__getitem__, self.row_axes)),
            rows={value: replace(row, index=spelled(row.index)) for value, row in self.rows.items()},
        )


class Role(Enum):
    MAIN = auto()  # In the main loop.
    INNER = auto()  # In the loop of a reduction or of a row value.
    SCORE = auto()  # In an attention's scores.
    OPERAND = auto()  # By register tiles or an opaque op's own loops, which want to read memory.


@dataclass(frozen=True)
class Use:
    """A read of a value: the element, and the loops around the read, outermost first."""

    group: Group
    index: Index
    axes: tuple[Symbol, ...]
    role: Role = Role.MAIN
    is_conditional: bool = False
    depth: int = field(default=0, compare=False)  # How many inlined nodes lie between it and a store.


@dataclass(frozen=True)
class Nesting:
    """A branch, a loop or an `unwind`. `inputs` are stored by the time that it runs, and are its bodies' parameters."""

    moment: Moment
    bodies: Bodies
    inputs: tuple[Value, ...]


@dataclass
class Fusion:
    """`aliases` are stored values that are another's memory. `reasons` say why a value is in memory at all."""

    groups: list[Group]
    aliases: dict[Value, Value]
    reasons: dict[Value, str]
    names: Names
    nested: list[Nesting] = field(default_factory=list)
    host_calls: list[tuple[Moment, Node]] = field(default_factory=list)

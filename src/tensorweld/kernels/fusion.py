"""Decides which values are stored, and which kernel computes each of the others.

A value is an expression of loop indices. Walking from results to inputs, we know every index at which each
value is read, and put it in one of three places:

  inline   recomputed wherever it is read
  row      computed once per iteration of its kernel's outer loops: every reduction, and costly values that
           several of the row's loops read
  memory   written by the first kernel that needs it, if that one visits all of it, or else by a new kernel

For `softmax(x)`, the result starts a kernel with loops (i, j). The sum is read at (i), which makes `i` the
row. The exponentials are read at (i, j) and at (i, k) inside the sum, so they become a row value.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace

from tensorweld.ir.checks import define_size
from tensorweld.ir.graph import Graph, Node, Value
from tensorweld.ir.lowering import Names, axes_of
from tensorweld.ir.op import Kind
from tensorweld.ir.scalar import Indirect
from tensorweld.ir.symbolic import (
    Size,
    Symbol,
    atoms_in,
    free,
    product,
)
from tensorweld.ir.types import Index, with_entry
from tensorweld.kernels import costs
from tensorweld.kernels.groups import Fusion, Group, Nesting, Output, Role, RowValue, Use
from tensorweld.kernels.probe import reads_of
from tensorweld.kernels.reading import (
    covers,
    irregular_atoms,
    is_repeated,
    is_row_sized,
    multiplies_queries_by_keys,
    overlaps,
    splits_a_loop,
)
from tensorweld.kernels.regions import bodies_of
from tensorweld.kernels.updates import donated_memory, would_force_a_copy
from tensorweld.ops.control import loop
from tensorweld.ops.creation import constant, uniform_value
from tensorweld.ops.indexing import cannot_collide, scatter
from tensorweld.ops.rearranging import dense
from tensorweld.ops.views import concat, reshape

_SIBLINGS_CONSIDERED = 8


def fuse(
    graph: Graph,
    strided: Collection[Value],
    donated: Collection[Value],
    orders: Mapping[Value, Sequence[int]],
    *,
    checks_early: bool,
) -> Fusion:
    """Requires primitives only. `strided` values are not row-major in memory, and some have `orders` for their axes.

    If any are `donated`, data is checked by kernels of its own, which can run before anything is overwritten.
    With `checks_early`, so is an index that picks whole rows, and a caller who waits for checks waits for little.
    """
    return _Fuser(graph, strided, donated, orders, checks_early).run()


class _Fuser:
    def __init__(
        self,
        graph: Graph,
        strided: Collection[Value],
        donated: Collection[Value],
        orders: Mapping[Value, Sequence[int]],
        checks_early: bool,
    ) -> None:
        self._orders = orders
        self._checks_early = checks_early
        self._graph = graph
        self._strided = strided
        self._donated = donated_memory(graph, donated)
        self._cones = costs.cones(graph)
        self._names = Names()
        self._fusion = Fusion([], {}, {}, self._names)
        self._uses: dict[Value, dict[Use, None]] = defaultdict(dict)
        self._deadlines: dict[Value, float] = {}  # When a value must be in memory, for a reader without a Use.

    def run(self) -> Fusion:
        for result in self._graph.results:
            self._require(result, "it is a result", math.inf)
        for position, node in reversed(list(enumerate(self._graph.nodes))):
            if node.op is define_size:
                self._require(node.operands[0], "a size is read from it", position)
            elif node.regions:
                self._place_nested(node, position)
            elif node.op is constant or not node.results:
                continue
            elif node.op is scatter and node.attributes["mode"] == "set" and cannot_collide(node.operands[2:]):
                self._place_update(node, position)
            elif node.op.kind is Kind.OPAQUE:
                self._place_opaque(node, position)
            elif node.op is concat and len(node.operands) > costs.MOST_BRANCHES:
                self._place_by_parts(node, position)
            elif self._uses[node.result] or node.result in self._deadlines:
                self._place(node, position)
        self._fusion.groups.sort(key=lambda group: group.position)
        return self._fusion

    def _require(self, value: Value, reason: str, deadline: float) -> None:
        self._fusion.reasons.setdefault(value, reason)
        self._deadlines[value] = min(deadline, self._deadlines.get(value, math.inf))

    def _place_opaque(self, node: Node, position: int) -> None:
        group = Group(position, (), members={node: None}, anchor=node)
        self._fusion.groups.append(group)
        self._fusion.reasons.setdefault(node.result, f"{node.op} has loops of its own")
        for number, operand in enumerate(node.operands):
            if number == 0 and node.op.updates_first_operand:
                self._fill(node.result, operand, position - 0.5)
                continue
            # Loops that run in order may compute their updates, as long as that is cheap.
            cone = self._cones.get(operand)
            is_cheap = cone is not None and cone.recomputation <= costs.MEMORY_ROUND_TRIP
            role = Role.INNER if node.op is scatter and number == 1 and is_cheap else Role.OPERAND
            index = self._names.index(operand.shape)
            self._uses[operand][Use(group, index, axes_of(index), role)] = None

    def _place_nested(self, node: Node, position: int) -> None:
        """A loop starts from copies of its operands: in its results' memory, unless their sizes change."""
        bodies, starts = bodies_of(node, self._graph.hints), list(node.operands)
        changing = {at for at, _, _ in node.attributes.get("defines", ())}
        for at, operand in enumerate(node.operands if node.op is loop else ()):
            starts[at] = Value(operand.type, operand.builder) if at in changing else node.results[at]
            self._fusion.reasons[starts[at]] = "a loop starts from it"
            self._fill(starts[at], operand, position - 0.5)
        for value in (*(() if node.op is loop else node.operands), *bodies.captured):
            self._require(value, f"a {'loop' if node.op is loop else 'branch'} reads it", position)
        self._fusion.nested.append(Nesting(position, bodies, (*starts, *bodies.captured)))

    def _place_update(self, node: Node, position: int) -> None:
        """Writes that cannot collide are an ordinary kernel's output. Those at the same places share one."""
        base, updates, *places = node.operands
        self._fusion.reasons.setdefault(node.result, "it is updated at some indices")
        deadline = min(
            [self._deadlines.get(node.result, math.inf), *(use.group.position for use in self._uses[node.result])]
        )
        recent = (group for group in self._fusion.groups[-_SIBLINGS_CONSIDERED:] if group.position < deadline)
        group = next((each for each in recent if each.outputs and each.outputs[0].places == places), None)
        if group is None:
            group = self._fill(node.result, updates, position)
        else:
            group.outputs.append(Output(node.result, updates, group.outputs[0].index))
        group.members[node], group.outputs[-1].places = None, places
        for operand in node.operands[1:]:
            self._uses[operand][Use(group, group.outputs[0].index, group.axes)] = None
        self._fill(node.result, base, position - 0.5)

    def _place_by_parts(self, node: Node, position: int) -> None:
        self._fusion.reasons.setdefault(node.result, "it joins many parts, which are written one by one")
        axis = node.attributes["axis"]
        start: Size = 0
        for number, part in enumerate(node.operands):
            corner = with_entry((0,) * part.rank, axis, start)
            self._fill(node.result, part, position - 1 / (number + 2)).outputs[0].corner = corner
            start += part.shape[axis]

    def _fill(self, target: Value, source: Value, position: float) -> Group:
        group = Group.writing(target, source, position, self._names, self._orders.get(target, ()))
        self._fusion.groups.append(group)
        self._uses[source][Use(group, group.outputs[0].index, group.axes)] = None
        return group

    def _place(self, node: Node, position: int) -> None:
        value, uses = node.result, list(self._uses[node.result])
        if node.op.failure and self._donated:
            self._require(value, "it is checked before any donated array is written", position + 0.25)
        if node.op.failure and self._checks_early and any(not free(*use.index).issuperset(use.axes) for use in uses):
            self._require(value, "it is checked ahead of the rows that it picks", position + 0.25)
        if node.op is dense:
            self._require(value, "its consumer reads it in this order", math.inf)
        if any(would_force_a_copy(node, use, self._donated) for use in uses):
            self._require(value, "it is read before a donated array is updated", position + 0.25)
        reason = self._fusion.reasons.get(value) or self._absorb(node, uses)
        if reason is None:
            return
        self._fusion.reasons[value] = reason
        deadline = self._deadlines.get(value, math.inf)
        first_use = min((use.group.position for use in uses), default=math.inf)
        if node.op is reshape and self._keeps_its_bytes(node):
            self._fusion.aliases[value] = node.operands[0]
            self._require(node.operands[0], reason, min(deadline, first_use))
        elif not (first_use < deadline and self._store_from_consumer(node, uses, first_use)):
            self._store_anew(node, position, min(deadline, first_use))

    def _keeps_its_bytes(self, reshaping: Node) -> bool:
        """Whether the reshape moves nothing in memory. With channels last, they and what is before them must stay."""
        source, result = reshaping.operands[0], reshaping.result
        if source not in self._orders or result not in self._orders:
            return source not in self._strided and result not in self._strided
        first, second = (
            (product(each.shape[: self._orders[each][-1]]), each.shape[self._orders[each][-1]])
            for each in (source, result)
        )
        return first == second

    # Computing a value inside its consumers. Each of these either does it, or says why not.

    def _absorb(self, node: Node, uses: Sequence[Use]) -> str | None:
        if any(use.depth > costs.MOST_INLINE_DEPTH or len(use.group.members) > costs.MOST_KERNEL_NODES for use in uses):
            return "its consumer's kernel is large enough already"
        if node.op.kind is Kind.CONTRACTION:
            return self._absorb_contraction(node, uses)
        operand_use = next((use for use in uses if use.role is Role.OPERAND), None)
        is_conversion = len(node.operands) <= 1 and node.op.cost <= 1 and node.op.kind is not Kind.REDUCTION
        is_conversion &= costs.growth(node) >= 0
        if operand_use and operand_use.group.anchor and not is_conversion:
            return f"{operand_use.group.anchor.op} reads its operands from memory"
        if node.op.kind is Kind.REDUCTION:
            return self._absorb_as_row(node, uses)
        if costs.is_view(node) or (costs.growth(node) > 0 and operand_use):
            return self._absorb_view(node, uses)
        if not is_conversion and any(map(overlaps, uses)):
            return "overlapping windows would compute each element many times"
        cost = self._cones[node.result].recomputation
        extra_count = len({(use.group, use.index) for use in uses}) - 1
        repeats = any(map(is_repeated, uses))
        is_hoisted = not any(free(*use.index).intersection(use.axes) for use in uses)
        is_trivial = not repeats and extra_count * cost <= costs.ROW_ROUND_TRIP
        if not (is_hoisted or is_trivial) and self._absorb_as_row(node, uses) is None:
            return None
        if repeats and cost > costs.BROADCAST_BUDGET:
            return "a broadcast or gather would compute each element many times"
        if extra_count * cost > self._cones[node.result].budget and not is_hoisted:
            return f"computing it {extra_count + 1} times would cost more than storing it"
        self._compute(node, uses)
        return None

    def _compute(self, node: Node, uses: Iterable[Use]) -> None:
        self._record(node, [(use, reads_of(node, use, self._names)) for use in uses])

    def _record(self, node: Node, reads: Iterable[tuple[Use, list[tuple[Value, Use]]]]) -> None:
        for use, operand_uses in reads:
            use.group.members[node] = None
            for operand, operand_use in operand_uses:
                self._uses[operand][operand_use] = None

    def _absorb_view(self, node: Node, uses: Sequence[Use]) -> str | None:
        # Each concatenation that is read under another would double the branches.
        if node.op is concat and len({use.index for use in uses}) > 1 and any(use.is_conditional for use in uses):
            return "it is a concatenation that another one reads several times"
        is_more_than_padding = sum(uniform_value(operand) is None for operand in node.operands) > 1
        if node.op is concat and is_more_than_padding and any(map(overlaps, uses)):
            return "overlapping windows would choose among its parts many times"
        reads = [(use, reads_of(node, use, self._names)) for use in uses]
        if node.op is reshape:
            source = node.operands[0]
            is_in_memory = source.op in (None, constant) and source not in self._strided
            for use, ((_, read),) in reads:
                digits = set(irregular_atoms(read.index, use.axes)) - set(irregular_atoms(use.index, use.axes))
                # Dividing once per row is harmless, if the rows are picked by index anyway.
                is_harmless = use.role is not Role.OPERAND and all(
                    splits_a_loop(digit) or (is_repeated(use) and use.axes[-1] not in digit.free) for digit in digits
                )
                if digits and not is_in_memory and not is_harmless:
                    return "it is reshaped across axes that its consumer's loops do not follow"
        self._record(node, reads)
        return None

    def _absorb_contraction(self, node: Node, uses: Sequence[Use]) -> str | None:
        use, group = uses[0], uses[0].group
        if any(other.group is not group for other in uses):
            return "several kernels read it"
        if use.role is Role.SCORE and group.score_product is None and multiplies_queries_by_keys(node, uses):
            group.score_product = node
        elif group.anchor is not None:
            return f"its consumer is already built around {group.anchor.op}"
        elif group.row_axes is not None:
            return "its consumer needs whole rows, and a contraction makes tiles"
        elif use.role is Role.MAIN and covers(node.result, uses):
            group.anchor = node
        else:
            return "its consumer does not read each element exactly once"
        self._compute(node, [replace(use, depth=0)])
        return None

    def _absorb_as_row(self, node: Node, uses: Sequence[Use], *, is_stored: bool = False) -> str | None:
        value, group = node.result, uses[0].group
        if any(use.group is not group for use in uses):
            return "several kernels read it"
        if group.anchor is not None:
            return f"its consumer is built around {group.anchor.op}"
        row_axes = group.row_axes
        if row_axes is None and self._cones[value].follows_reduction and is_row_sized(node, uses):
            row_axes = free(*uses[0].index).intersection(group.axes)
        if row_axes is None or (not row_axes and group.axes):
            return "every element of its consumer needs all of it"
        index = self._row_index(value, uses, row_axes)
        if index is None or any(use.is_conditional for use in uses):
            return "its consumer's loops follow other rows"
        own_axes = tuple(axis for axis in axes_of(index) if axis not in row_axes)
        if own_axes and (node.op.kind is Kind.REDUCTION or not row_axes):
            return "its consumer's loops follow other rows"
        outer = tuple(axis for axis in group.axes if axis in row_axes)
        use = Use(group, index, outer + own_axes, Role.INNER, depth=max(use.depth for use in uses) + 2)
        if is_stored and not covers(value, [use]):
            return "its consumer reads only part of it"
        if is_stored and own_axes and axes_of(index)[-1] in row_axes:
            return "its consumer would write it column by column"
        group.row_axes = row_axes
        group.rows[value] = RowValue(
            index, value if is_stored else _spare_output(value, index, uses) if own_axes else None
        )
        self._compute(node, [use])
        return None

    def _row_index(self, value: Value, uses: Sequence[Use], row_axes: frozenset[Symbol]) -> Index | None:
        """An index over all that one row reads of the value, if each row reads a part of its own."""
        inner_axes = {axis for use in uses for axis in use.axes} - row_axes
        index = []
        for size, (position, *others) in zip(value.shape, zip(*(use.index for use in uses))):
            symbols = free(position, *others)
            if symbols.isdisjoint(inner_axes) and all(other == position for other in others):
                index.append(position)
            elif symbols.isdisjoint(row_axes):
                index.append(self._names.axis(size))
            else:
                return None
        is_picked = any(isinstance(atom, Indirect) for atom in atoms_in(*index))  # The probe only stands in for those.
        is_plain = not is_picked and not irregular_atoms(tuple(index), row_axes)
        return tuple(index) if is_plain and row_axes <= free(*index) else None

    # Storing a value

    def _store_from_consumer(self, node: Node, uses: Sequence[Use], position: float) -> bool:
        """Makes the value one more output of the first kernel that reads it."""
        uses = [use for use in uses if use.group.position == position]
        group = uses[0].group
        if uses[0].role is Role.MAIN and covers(node.result, uses) and self._absorb(node, uses) is None:
            group.outputs.append(Output(node.result, node.result, uses[0].index))
            return True
        is_small = uses[0].depth < costs.MOST_INLINE_DEPTH and len(group.members) < costs.MOST_KERNEL_NODES
        return is_small and node.result in self._cones and self._absorb_as_row(node, uses, is_stored=True) is None

    def _store_anew(self, node: Node, position: int, deadline: float) -> None:
        value = node.result
        for group in self._fusion.groups[-_SIBLINGS_CONSIDERED:]:
            if group.position < deadline and self._are_siblings(value, group):
                index = group.outputs[0].index
                if self._absorb(node, [Use(group, index, group.axes)]) is None:
                    group.outputs.append(Output(value, value, index))
                    return
        group = Group.writing(value, value, position, self._names, self._orders.get(value, ()))
        self._fusion.groups.append(group)
        refusal = self._absorb(node, [Use(group, group.outputs[0].index, group.axes)])
        if refusal is not None:  # Only a reshape of a strided parameter can refuse, and it has no other way.
            self._compute(node, [Use(group, group.outputs[0].index, group.axes)])

    def _are_siblings(self, value: Value, group: Group) -> bool:
        """Whether computing the value in this kernel's main loop saves a pass over an input that they share."""
        first = group.outputs[0] if group.outputs else None
        if first is None or first.target is not first.source or first.target.shape != value.shape:
            return False
        if self._orders.get(value) != self._orders.get(first.target):
            return False
        cone, other = self._cones.get(value), self._cones.get(first.target)
        return cone is not None and other is not None and cone.shares_a_pass_with(other)


def _spare_output(value: Value, index: Index, uses: Sequence[Use]) -> Value | None:
    """An output whose row can hold the value until the main loop overwrites it, element by element."""
    group = uses[0].group
    taken = {row.home for row in group.rows.values()}
    for output in (each for each in group.outputs if each.corner is None and not each.places):
        same_rows = all(
            ours == theirs
            for ours, theirs in zip(index, output.index)
            if not free(ours, theirs).isdisjoint(group.row_axes or ())
        )
        in_step = all(use.index == output.index for use in uses if use.role is Role.MAIN)
        if output.target.type == value.type and output.target not in taken and same_rows and in_step:
            return output.target
    return None

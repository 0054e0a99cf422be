"""Decides which values are stored, and which kernel computes each of the others.

A value is an expression of loop indices. Walking from results to inputs, we know every index at which each
value is read, and put it in one of three places:

  inline   recomputed wherever it is read
  row      computed once per iteration of its kernel's outer loops: every reduction, and costly values that
           several of the row's loops read
  memory   written by the first kernel that needs it, if that one visits all of it, or else by a new kernel

For `softmax(x)`, the result starts a kernel with loops (i, j). The sum is read at (i), which makes `i` the
row. The exponentials are read at (i, j) and at (i, k) inside the sum, so they become a row value.

Each step is taken only if `legality.py` allows it and `profit.py` wants it. This file does the bookkeeping.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial

from tensorweld.fusion import costs, legality
from tensorweld.fusion.coverage import Coverage
from tensorweld.fusion.groups import END, Fusion, Group, Moment, Nesting, Output, Phase, Role, RowValue, Use
from tensorweld.fusion.index_patterns import covers
from tensorweld.fusion.probe import reads_of
from tensorweld.fusion.profit import Profit
from tensorweld.fusion.regions import bodies_of, body_of_unwind
from tensorweld.fusion.updates import Updates
from tensorweld.ir.graph.checks import check, define_size
from tensorweld.ir.graph.nodes import Graph, Node, Value
from tensorweld.ir.graph.op import Effect, Kind
from tensorweld.ir.lowering import Names, axes_of
from tensorweld.ir.shapes.symbolic import Size, free
from tensorweld.ir.shapes.types import with_entry
from tensorweld.ops.control import loop
from tensorweld.ops.creation import constant
from tensorweld.ops.effects import HOST_OPS, unwind
from tensorweld.ops.indexing import cannot_collide, check_index, scatter
from tensorweld.ops.memory_order import dense
from tensorweld.ops.views import assume, concat, reshape
from tensorweld.support.errors import AllocationError, IndexingError, IntegerOverflowError

_SIBLINGS_CONSIDERED = 8
# A bad index may wait for these: the first is of its own class, and Python itself has neither of the others.
_UNORDERED_ERRORS = tuple(each.__name__ for each in (IndexingError, IntegerOverflowError, AllocationError))
Orders = Mapping[Value, Sequence[int]]


def fuse(
    graph: Graph, strided: Collection[Value], donated: Collection[Value], orders: Orders, profit: Profit
) -> Fusion:
    """Requires primitives only. `strided` values are not row-major in memory, and some have `orders` for their axes.

    If any are `donated`, data is checked by kernels of its own, which can run before anything is overwritten.
    """
    return _Fuser(graph, strided, donated, orders, profit).run()


class _Fuser:
    def __init__(
        self, graph: Graph, strided: Collection[Value], donated: Collection[Value], orders: Orders, profit: Profit
    ) -> None:
        self._graph = graph
        self._strided = strided
        self._updates = Updates(graph, donated)
        self._coverage = Coverage(graph)
        self._orders = orders
        self._profit = profit
        self._cones = costs.cones(graph)
        self._names = Names()
        self._fusion = Fusion([], {}, {}, self._names)
        self._uses: dict[Value, dict[Use, None]] = defaultdict(dict)
        self._deadlines: dict[Value, Moment] = {}  # When a value must be in memory, for a reader without a Use.
        self._next_effect: Moment | None = None
        self._next_other_error: Moment | None = None  # One that the data decides, and that is not about an index.
        self._read = {node.attributes["symbol"] for node in graph.nodes if node.op is define_size}

    def run(self) -> Fusion:
        for result in self._graph.results:
            self._require(result, "it is a result", END)
        for position, node in reversed(list(enumerate(self._graph.nodes))):
            now = Moment(position)
            if node.op is define_size:
                self._require(node.operands[0], "a size is read from it", now)
            elif node.regions:
                self._place_nested(node, now)
            elif node.op in HOST_OPS:
                self._place_host_call(node, now)
            elif node.op is check:  # It is a step of the plan.
                is_other = node.attributes["error"] not in _UNORDERED_ERRORS
                if is_other and not self._read.isdisjoint(free(node.attributes["condition"].size)):
                    self._next_other_error = now
            elif node.op.lower is None:  # A constant.
                continue
            elif node.op is scatter and node.attributes["mode"] == "set" and cannot_collide(node.operands[2:]):
                self._place_update(node, now)
            elif node.op.kind is Kind.OPAQUE:
                self._place_opaque(node, now)
            elif node.op is concat and self._profit.joins_by_parts(node):
                self._place_by_parts(node, now)
            elif self._uses[node.result] or node.result in self._deadlines or node.result in self._coverage.wanted:
                self._place(node, now)
            if Effect.ORDERED in node.effects:
                self._next_effect = now
        self._fusion.groups.sort(key=lambda group: group.moment)
        return self._fusion

    def _require(self, value: Value, reason: str, deadline: Moment) -> None:
        self._fusion.reasons.setdefault(value, reason)
        self._deadlines[value] = min(deadline, self._deadlines.get(value, END))

    def _first_use(self, value: Value) -> Moment:
        return min((use.group.moment for use in self._uses[value]), default=END)

    def _recent_groups(self, value: Value) -> list[Group]:
        """The latest kernels that run before anything needs the value."""
        deadline = min(self._deadlines.get(value, END), self._first_use(value))
        return [group for group in self._fusion.groups[-_SIBLINGS_CONSIDERED:] if group.moment < deadline]

    # Nodes that are always stored

    def _place_opaque(self, node: Node, now: Moment) -> None:
        group = Group(now, (), members={node: None}, anchor=node)
        self._fusion.groups.append(group)
        for result in node.results:
            self._fusion.reasons.setdefault(result, f"{node.op} has loops of its own")
        for number, operand in enumerate(node.operands):
            if number == 0 and node.op.updates_first_operand:
                self._fill(node.results[0], operand, Moment(now.node, Phase.BEFORE))
                continue
            are_updates = node.op is scatter and number == 1
            is_computed = are_updates and self._profit.computes_updates_in_order(operand, self._cones)
            index = self._names.index(operand.shape)
            self._uses[operand][Use(group, index, axes_of(index), Role.INNER if is_computed else Role.OPERAND)] = None

    def _place_nested(self, node: Node, now: Moment) -> None:
        """A loop starts from copies of its operands: in its results' memory, unless their sizes change."""
        # A loop still reads its views after its first update. A branch's own plan puts those reads first.
        can_wait = partial(self._updates.can_wait, position=now.node + (node.op is loop))
        bodies, starts = bodies_of(node, self._graph.hints, can_wait), list(node.operands)
        changing = {at for at, _, _ in node.attributes.get("defines", ())}
        for at, operand in enumerate(node.operands if node.op is loop else ()):
            starts[at] = Value(operand.type) if at in changing else node.results[at]
            self._fusion.reasons[starts[at]] = "a loop starts from it"
            self._fill(starts[at], operand, Moment(now.node, Phase.BEFORE))
        for value in (*(() if node.op is loop else node.operands), *bodies.captured):
            self._require(value, f"a {'loop' if node.op is loop else 'branch'} reads it", now)
        self._fusion.nested.append(Nesting(now, bodies, (*starts, *bodies.captured)))

    def _place_host_call(self, node: Node, now: Moment) -> None:
        """An `unwind` that may not happen is a body of its own, so that its operands are put together only then."""
        inputs = node.operands
        if node.op is unwind and node.attributes["condition"].truth() is not False:
            bodies = body_of_unwind(node, self._graph.hints, partial(self._updates.can_wait, position=now.node))
            inputs = bodies.captured
            self._fusion.nested.append(Nesting(now, bodies, inputs))
        else:
            self._fusion.host_calls.append((now, node))
        for value in inputs:
            self._require(value, "an error hands it to Python" if node.op is unwind else "Python reads it", now)

    def _place_update(self, node: Node, now: Moment) -> None:
        """Writes that cannot collide are an ordinary kernel's output. Those at the same places share one."""
        base, updates, *places = node.operands
        self._fusion.reasons.setdefault(node.result, "it is updated at some indices")
        recent = self._recent_groups(node.result)
        group = next((each for each in recent if each.outputs and each.outputs[0].places == places), None)
        if group is None:
            group = self._fill(node.result, updates, now)
        else:
            group.outputs.append(Output(node.result, updates, group.outputs[0].index))
        group.members[node], group.outputs[-1].places = None, places
        for operand in node.operands[1:]:
            self._uses[operand][Use(group, group.outputs[0].index, group.axes)] = None
        self._fill(node.result, base, Moment(now.node, Phase.BEFORE))

    def _place_by_parts(self, node: Node, now: Moment) -> None:
        self._fusion.reasons.setdefault(node.result, "it joins many parts, which are written one by one")
        axis = node.attributes["axis"]
        start: Size = 0
        for number, part in enumerate(node.operands):
            corner = with_entry((0,) * part.rank, axis, start)
            self._fill(node.result, part, Moment(now.node, Phase.BEFORE, number)).outputs[0].corner = corner
            start += part.shape[axis]

    def _fill(self, target: Value, source: Value, moment: Moment) -> Group:
        group = Group.writing(target, source, moment, self._names, self._orders.get(target, ()))
        self._fusion.groups.append(group)
        self._uses[source][Use(group, group.outputs[0].index, group.axes)] = None
        return group

    # Nodes that may be computed inside their consumers

    def _place(self, node: Node, now: Moment) -> None:
        value, uses, soon = node.result, list(self._uses[node.result]), Moment(now.node, Phase.AFTER)
        if node.op.failure and self._updates.donated:
            self._require(value, "it is checked before any donated array is written", soon)
        if node.op.failure and self._next_effect:
            self._require(value, "it is checked before a later effect", self._next_effect)
        if node.op.failure is check_index.failure and self._next_other_error:
            self._require(value, "a bad index is raised before a later error", self._next_other_error)
        if node.op is dense:
            self._require(value, "its consumer reads it in this order", END)
        if any(self._updates.would_force_a_copy(node, now.node, use) for use in uses):
            self._require(value, "it is read before a donated array is updated", soon)
        if reason := self._profit.against_checking_late(node, uses):
            self._require(value, reason, soon)
        is_unsettled = value in self._coverage.wanted and value not in self._deadlines
        if is_unsettled and not self._coverage.is_complete(value, uses):
            self._require(value, "every index is checked, and no kernel reads them all", soon)
        reason = self._fusion.reasons.get(value) or self._absorb(node, uses)
        if reason is None:
            return
        self._fusion.reasons[value] = reason
        deadline, first_use = self._deadlines.get(value, END), self._first_use(value)
        if node.op in (reshape, assume, dense) and legality.keeps_its_bytes(node, self._strided, self._orders):
            self._fusion.aliases[value] = node.operands[0]
            self._require(node.operands[0], reason, min(deadline, first_use))
        elif not (first_use < deadline and self._store_from_consumer(node, first_use)):
            self._store_anew(node, now)

    def _absorb(self, node: Node, uses: Sequence[Use]) -> str | None:
        """Computes the value inside its consumers, or says why not. So do the methods that it calls."""
        if refusal := legality.against_growing(uses) or self._profit.against_fusing(node, uses):
            return refusal
        if node.op.kind is Kind.CONTRACTION:
            return legality.against_epilogue(node, uses) or self._build_around(node, uses)
        if node.op.kind is Kind.REDUCTION:
            return self._absorb_as_row(node, uses)
        if self._profit.prefers_a_row(node, uses, self._cones) and self._absorb_as_row(node, uses) is None:
            return None
        return self._profit.against_recomputing(node, uses, self._cones) or self._inline(node, uses)

    def _inline(self, node: Node, uses: Sequence[Use]) -> str | None:
        reads = [(use, reads_of(node, use, self._names)) for use in uses]
        for use, ((source, read),) in reads if node.op is reshape else ():
            is_in_memory = source.op in (None, constant) and source not in self._strided
            if refusal := self._profit.against_reshaping(node, use, read, is_in_memory=is_in_memory):
                return refusal
        self._record(node, reads)
        return None

    def _build_around(self, contraction: Node, uses: Sequence[Use]) -> str | None:
        if legality.is_score_product(contraction, uses):
            uses[0].group.score_product = contraction
        else:
            uses[0].group.anchor = contraction
        self._compute(contraction, replace(uses[0], depth=0))
        return None

    def _absorb_as_row(self, node: Node, uses: Sequence[Use], *, is_stored: bool = False) -> str | None:
        if refusal := legality.against_rows(uses):
            return refusal
        value, group = node.result, uses[0].group
        row_axes = group.row_axes
        if row_axes is None and self._profit.may_choose_rows(node, uses, self._cones):
            row_axes = free(*uses[0].index).intersection(group.axes)
        if row_axes is None or (not row_axes and group.axes):
            return "every element of its consumer needs all of it"
        if (use := legality.row_use(node, uses, row_axes, self._names)) is None:
            return "its consumer's loops follow other rows"
        if is_stored and not (covers(value, [use]) and self._profit.stores_by_rows(use, row_axes)):
            return "its consumer does not visit it row by row"
        is_one_element = row_axes.issuperset(axes_of(use.index))
        home = value if is_stored else None if is_one_element else legality.spare_output(value, use.index, uses)
        group.row_axes, group.rows[value] = row_axes, RowValue(use.index, home)
        self._compute(node, use)
        return None

    def _compute(self, node: Node, use: Use) -> None:
        self._record(node, [(use, reads_of(node, use, self._names))])

    def _record(self, node: Node, reads: Iterable[tuple[Use, list[tuple[Value, Use]]]]) -> None:
        for use, operand_uses in reads:
            use.group.members[node] = None
            for operand, operand_use in operand_uses:
                self._uses[operand][operand_use] = None

    # Storing a value

    def _store_from_consumer(self, node: Node, moment: Moment) -> bool:
        """Makes the value one more output of the first kernel that reads it."""
        uses = [use for use in self._uses[node.result] if use.group.moment == moment]
        if legality.is_one_more_output(node.result, uses) and self._absorb(node, uses) is None:
            uses[0].group.outputs.append(Output(node.result, node.result, uses[0].index))
            return True
        may_be_a_row = node.op.kind is not Kind.CONTRACTION and not legality.against_growing(uses)
        return may_be_a_row and self._absorb_as_row(node, uses, is_stored=True) is None

    def _store_anew(self, node: Node, now: Moment) -> None:
        """Makes the value an output of a kernel that reads the same inputs, or else of a new one."""
        value = node.result
        for group in self._recent_groups(value):
            if legality.has_same_loops(value, group, self._orders):
                first = group.outputs[0]
                is_wanted = self._profit.shares_a_kernel(value, first.target, self._cones)
                if is_wanted and self._absorb(node, [Use(group, first.index, group.axes)]) is None:
                    group.outputs.append(Output(value, value, first.index))
                    return
        group = Group.writing(value, value, now, self._names, self._orders.get(value, ()))
        self._fusion.groups.append(group)
        use = Use(group, group.outputs[0].index, group.axes)
        if node.op.kind is Kind.CONTRACTION:
            group.anchor = node
        elif node.op.kind is Kind.REDUCTION:
            group.row_axes, group.rows[value] = frozenset(group.axes), RowValue(use.index)
            use = replace(use, role=Role.INNER, depth=2)
        self._compute(node, use)

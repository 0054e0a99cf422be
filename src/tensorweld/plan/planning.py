"""Makes the plan for a fused graph: builds its kernels, orders them, and gives every stored value memory."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from typing import Any

from tensorweld.fusion.building import build_kernel
from tensorweld.fusion.finishing import Draft, Finished
from tensorweld.fusion.grouping import fuse
from tensorweld.fusion.groups import Group, Moment, Nesting
from tensorweld.fusion.layouts import choose_orders
from tensorweld.fusion.profit import Profit
from tensorweld.ir import limits
from tensorweld.ir.graph.checks import check, define_size
from tensorweld.ir.graph.nodes import Graph, Node, Value, sizes_in
from tensorweld.ir.graph.op import Effect
from tensorweld.ir.graph.signature import Signature, stride_symbols
from tensorweld.ir.kernel.loops import Kernel
from tensorweld.ir.shapes.conditions import equal
from tensorweld.ir.shapes.hints import Hints
from tensorweld.ir.shapes.symbolic import Size, Symbol, free
from tensorweld.ir.shapes.types import Shape, row_major_strides, strides_in_order, with_entry
from tensorweld.ops.control import loop
from tensorweld.ops.creation import constant
from tensorweld.ops.effects import unwind
from tensorweld.plan import memory
from tensorweld.plan.chains import join_chains
from tensorweld.plan.nests.ranges import Ranges
from tensorweld.plan.nests.tallies import is_tally, modest_symbols
from tensorweld.plan.ordering import postponing
from tensorweld.plan.sites import Site
from tensorweld.plan.steps import (
    CallHost,
    Check,
    Fork,
    Launch,
    LibraryCall,
    Nested,
    Plan,
    ReadSize,
    Repeat,
    Step,
    Storage,
    Unwind,
)
from tensorweld.support.errors import LinAlgError


@dataclass(frozen=True)
class Habits:
    """How a back end likes its plans. `library_for` names the library to which it gives a kernel's work, if any."""

    profit: Profit = field(default_factory=Profit)
    library_for: Callable[[Kernel], str | None] = lambda kernel: None
    form_nests: Callable[[Plan, Collection[Symbol]], None] | None = None  # Makes single kernels of whole loops.


_PLAIN = Habits()


@limits.within_stack()
def make_plan(
    graph: Graph,
    signature: Signature,
    *,
    share_memory: bool = True,
    habits: Habits = _PLAIN,
    unguarded: Collection[Symbol] = (),
) -> Plan:
    """Requires primitives only. Without `share_memory` there is no arena, which helps to find overruns.

    The trace did not read the sizes in `unguarded` straight from parameters, even if the passes have left them so.
    Their checks raise their errors, since tracing again would not.
    """
    has_nests = habits.form_nests and any(node.op is loop for node in graph.walk())
    modest = modest_symbols(graph) if has_nests else frozenset()
    read = {node.attributes["symbol"] for node in graph.walk() if node.op is define_size}
    lengths = free(*(size for param in graph.params for size in param.shape))
    shared = _Shared(share_memory, habits, unguarded, modest, lengths, Ranges(Hints(), read - modest, may_assume=False))
    plan = _Planner(graph, signature, _strides_of(graph, signature), shared).run(is_outermost=True)
    if has_nests and habits.form_nests:
        habits.form_nests(plan, shared.modest)
    return plan


def _strides_of(graph: Graph, signature: Signature) -> dict[Value, Shape]:
    """The strides of the parameters that are not contiguous."""
    found: dict[Value, Shape] = {}
    for position, (param, order) in enumerate(zip(graph.params, signature.layouts)):
        if order is None:
            strides = stride_symbols(position, param.rank)
            # A slice of a dense array still has rows that vectors can load.
            found[param] = (
                with_entry(strides, param.rank - 1, 1) if graph.hints.assume(equal(strides[-1], 1)) else strides
            )
        elif list(order) != sorted(order):
            found[param] = strides_in_order(param.shape, order)
    return found


@dataclass(frozen=True)
class _Shared:
    """What a program's plan has in common with those of its branches and loops."""

    share_memory: bool
    habits: Habits
    unguarded: Collection[Symbol]
    modest: Collection[Symbol]
    lengths: frozenset[Symbol]
    ranges: Ranges
    sites: list[Site] = field(default_factory=list)
    reasons: dict[Value, str] = field(default_factory=dict)
    finished: dict[Draft, Finished] = field(default_factory=dict)


class _Planner:
    def __init__(self, graph: Graph, signature: Signature, strides: dict[Value, Shape], shared: _Shared) -> None:
        self._graph = graph
        self._signature = signature
        orders = choose_orders(graph)
        self._strides = strides | {value: strides_in_order(value.shape, order) for value, order in orders.items()}
        self._shared = shared
        donated = [graph.params[each] for each in signature.donated.values()]
        self._fusion = fuse(graph, self._strides.keys(), donated, orders, shared.habits.profit)
        self._storages = {param: Storage(param.type, param=at) for at, param in enumerate(graph.params)}
        self._sites: dict[Node, int] = {}

    def run(self, *, is_outermost: bool) -> Plan:
        graph, self._is_outermost = self._graph, is_outermost
        params = list(self._storages.values())
        timed: list[tuple[Moment, Step]] = [(group.moment, self._launch(group)) for group in self._fusion.groups]
        timed += [(each.moment, step) for each in self._fusion.nested for step in self._with_copies(each)]
        timed += [(moment, self._host_call(node)) for moment, node in self._fusion.host_calls]
        scalars, guards = [], []
        known = set(free(*(size for param in graph.params for size in param.shape)))
        for position, node in enumerate(graph.nodes):
            if node.op is define_size and node.operands[0].node is None and is_outermost:
                scalars.append(ReadSize(node.attributes["symbol"], self._storage(node.operands[0])))
                if scalars[-1].symbol not in self._shared.unguarded:
                    known.add(node.attributes["symbol"])
            elif node.op is define_size:
                timed.append((Moment(position), ReadSize(node.attributes["symbol"], self._storage(node.operands[0]))))
            elif node.op is check and free(node.attributes["condition"].size) <= known and is_outermost:
                guards.append(node.attributes["condition"])
            elif node.op is check:
                timed.append((Moment(position), Check(node.attributes["condition"], self._site_of(node))))
        steps = [step for _, step in sorted(timed, key=lambda pair: pair[0])]
        results = self._own_results(steps)
        steps = join_chains(steps, results, () if self._signature.donated else self._matrix_checks(steps), graph.hints)
        steps = self._write_donated(memory.elide_copies(steps, results), results)
        steps = memory.allocate(steps, results, self._shared.share_memory, graph.hints)
        typed = [(storage, value.type) for storage, value in zip(results, graph.results)]
        sites, reasons = self._shared.sites, self._shared.reasons
        reasons |= self._fusion.reasons
        return Plan(params, self._signature, scalars, guards, steps, typed, sites, reasons, graph.hints)

    def _matrix_checks(self, steps: list[Step]) -> list[Step]:
        """Those that raise for a singular matrix, and the like."""
        return [
            it for it in steps if isinstance(it, Check) and self._shared.sites[it.site].error == LinAlgError.__name__
        ]

    def _site_of(self, node: Node) -> int:
        if node not in self._sites:
            self._sites[node] = len(self._shared.sites)
            self._shared.sites.append(Site.of(node))
        return self._sites[node]

    def _host_call(self, node: Node) -> CallHost:
        self._shared.sites.append(Site.of_call(node))
        values = (*node.operands, *node.results)
        strides = tuple(self._strides.get(each) or row_major_strides(each.shape) for each in values)
        storages, types = tuple(map(self._storage, values)), tuple(each.type for each in values)
        return CallHost(len(self._shared.sites) - 1, storages, types, strides, len(node.operands))

    def _with_copies(self, nesting: Nesting) -> list[Step]:
        """A branch that updates an array does so in a copy, which is dropped later if the original can serve."""
        node, updated, inputs = nesting.bodies.node, nesting.bodies.updated_params(), list(nesting.inputs)
        copies: list[Step] = []
        for at, position in () if node.op is loop else updated.items():
            copies.append(self._copy(node.results[at], inputs[position]))
            inputs[position] = node.results[at]
        return [*copies, self._nested(replace(nesting, inputs=tuple(inputs)), updated)]

    def _nested(self, nesting: Nesting, updated: dict[int, int]) -> Nested:
        node, storages = nesting.bodies.node, tuple(map(self._storage, nesting.inputs))
        defines, changing = node.attributes.get("defines", ()), set(range(len(node.results))) - updated.keys()
        bodies = []
        for graph in nesting.bodies.graphs:
            pairs = zip(graph.params, nesting.inputs)
            strides = {param: self._strides[value] for param, value in pairs if value in self._strides}
            signature = replace(Signature.contiguous(graph), donated=updated)
            bodies.append(_Planner(graph, signature, strides, self._shared).run(is_outermost=False))
        inner = [each for graph in nesting.bodies.graphs for each in graph.walk()]
        values = [*(result for each in inner for result in each.results), *nesting.inputs]
        spelled = [item for each in inner for item in each.attributes.values()] + [value.type for value in values]
        common: dict[str, Any] = {
            "bodies": tuple(bodies),
            "storages": storages,
            "values": nesting.inputs,
            "adopted": {at: self._storage(node.results[at]) for at in sorted(changing)},
            "defines": defines,
            "uses": free(*sizes_in((*spelled, node.attributes.get("limit"), node.attributes.get("condition")))),
            "location": node.location,
        }
        if node.op is unwind:
            return Unwind(**common, condition=node.attributes["condition"])
        if node.op is not loop:
            return Fork(**common)
        for at in changing:
            storages[at].is_apart = True
        first_sizes = tuple(node.operands[at].shape[axis] for at, axis, _ in defines)
        tallies = tuple(at for at in updated if is_tally(nesting.bodies.graphs[0], at, self._shared.modest))
        return Repeat(
            **common,
            tallies=tallies,
            counter=node.attributes["counter"],
            limit=node.attributes["limit"],
            first_sizes=first_sizes,
        )

    def _storage(self, value: Value) -> Storage:
        while value in self._fusion.aliases:
            value = self._fusion.aliases[value]
        if value not in self._storages:
            data = value.node.attributes["data"] if value.node and value.op is constant else None
            self._storages[value] = Storage(value.type, constant=data)
        return self._storages[value]

    def _launch(self, group: Group) -> Launch:
        bound = build_kernel(group, self._strides, self._site_of, self._shared.finished)
        storages = tuple(map(self._storage, bound.values))
        parts = bound.kernel, storages, bound.sizes, bound.values, tuple(reversed(group.members))
        library = ", ".join(map(str, bound.kernel.library_functions)) or self._shared.habits.library_for(bound.kernel)
        places = () if self._is_outermost else bound.places()
        launch = LibraryCall(*parts, library, places=places) if library else Launch(*parts, places=places)
        launch.fragile = self._fragile_sizes(launch)
        return launch

    def _fragile_sizes(self, launch: Launch) -> tuple[Size, ...]:
        """As in `x[i * k % n]`. A sum may wrap on the way and still end right, unlike a function's argument."""
        if (passed := free(*launch.sizes)) <= self._shared.lengths:
            return ()
        spelled = (
            each for node in launch.nodes for each in (*node.attributes.values(), *(it.type for it in node.results))
        )
        return tuple(
            size
            for size in dict.fromkeys(size for each in spelled for size in sizes_in(each))
            if size.free <= passed and not size.free <= self._shared.lengths and self._shared.ranges.unfit_calls(size)
        )

    def _copy(self, target: Value, source: Value) -> Launch:
        return self._launch(Group.writing(target, source, Moment(0), self._fusion.names))

    def _own_results(self, steps: list[Step]) -> list[Storage]:
        """Memory for each result that nothing else owns. One that is an input, or is repeated, is copied."""
        results = []
        for position, value in enumerate(self._graph.results):
            storage = self._storage(value)
            is_untouched = position in self._signature.donated and storage.param == self._signature.donated[position]
            if not storage.is_temporary and not is_untouched:
                fresh = Value(value.type)
                steps.append(self._copy(fresh, value))
                storage = self._storage(fresh)
            storage.is_result = not is_untouched
            results.append(storage)
        return results

    def _write_donated(self, steps: list[Step], results: list[Storage]) -> list[Step]:
        """Computes each donated result in its argument's memory where that is safe, and else copies it there."""
        pairs = {at: self._graph.params[param] for at, param in self._signature.donated.items()}
        pairs = {at: param for at, param in pairs.items() if results[at] is not self._storage(param)}
        if not pairs:
            return steps
        has_effects = any(Effect.ORDERED in node.effects for node in self._graph.nodes)
        steps = postponing({results[at] for at in pairs}, steps, has_effects=has_effects)
        copies: list[Step] = []
        for at, param in pairs.items():
            computed, results[at] = results[at], self._storage(param)
            computed.is_result = False
            if param in self._strides or not memory.take_over(steps, results[at], computed):
                source = Value(param.type)
                self._storages[source] = computed
                copies.append(self._copy(param, source))
        return memory.without_self_copies(steps) + copies

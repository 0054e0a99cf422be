"""Walks back over nodes, and turns the cotangents of their results into shares for what they read.

A loop is reversed in four steps: it is tidied, its backward pass is drafted as if every forward value were still at
hand, the loop is made to record what the draft reads, and the draft is built with those values recalled.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from tensorweld.ir.dtypes import is_narrow
from tensorweld.ir.graph.builder import current_builder
from tensorweld.ir.graph.copying import Unnester
from tensorweld.ir.graph.nodes import Node, Region, Value
from tensorweld.ir.shapes.types import TensorType
from tensorweld.ops.control import branch, cond, loop, scan
from tensorweld.ops.creation import full_like
from tensorweld.ops.custom_derivatives import checkpoint, custom_vjp
from tensorweld.ops.effects import python_call
from tensorweld.ops.elementwise import astype, widened
from tensorweld.ops.indexing import cannot_collide, scatter
from tensorweld.ops.markers import watch
from tensorweld.ops.sparse import is_sparse
from tensorweld.ops.views import conform, respell
from tensorweld.passes.reversal.activity import flowing, spread
from tensorweld.passes.reversal.cotangents import (
    PICKING_OPS,
    Cotangents,
    Pick,
    behind_views,
    overwritten,
    pick_of,
    summing_dtype,
)
from tensorweld.passes.reversal.frames import ENTRY, Draft, Frame
from tensorweld.passes.reversal.recording import Recording, answers_from_python, record, recording_of
from tensorweld.passes.reversal.replaying import Replayer
from tensorweld.passes.reversal.rewinding import rewind
from tensorweld.passes.reversal.tidying import as_one_iteration, resized_in, tidied, without_scans
from tensorweld.support.errors import Location, UnsupportedError


class Sweep:
    """Over nodes of the open regions, whose values the backward pass can read as they are."""

    def __init__(self, active: set[Value], cotangents: Cotangents) -> None:
        self.active, self.cotangents = active, cotangents

    def credit(self, value: Value, share: Value | Pick | None) -> None:
        if share is not None and value in self.active:
            self.cotangents.add(value, share)

    def run(self, nodes: Sequence[Node], inputs: Collection[Value] = (), *, is_tidy: bool = False) -> None:
        """No gradient goes on beyond the `inputs`."""
        for node in reversed(nodes):
            if any(result in self.cotangents and result not in inputs for result in node.results):
                location = node.location or Location("")
                name = f"gradient of {location.composite or node.op}"
                with current_builder().at(replace(location, composite=name)):
                    self._step(node, is_tidy)

    def _step(self, node: Node, is_tidy: bool) -> None:
        if (earlier := recording_of(node)) and self._by_recording(earlier):
            return
        if node.op is cond and not is_tidy and any(map(answers_from_python, node.regions)):
            spread(nodes := as_one_iteration(node), self.active)  # A loop saves them, where a branch would ask again.
            self.run(nodes)
        elif node.op in (loop, scan) and not is_tidy:
            expanded = without_scans(node)
            spread(nodes := expanded or tidied(node), self.active)
            self.run(nodes, is_tidy=not expanded)
        elif node.op is loop:
            self._through_loop(node)
        elif node.op is cond:
            self._through_cond(node)
        elif node.op is checkpoint:
            self._replay(node.regions[0], self._given(node), self._reached(node), is_afresh=True)
        elif node.op is custom_vjp:
            self._by_own_pullback(node)
        elif self.cotangents.in_place and _may_write_twice(node):
            self._credit_all(node.operands, overwritten(self.cotangents.dense(node.result), node.operands[2:]))
        elif not (self.cotangents.in_place and node.op in PICKING_OPS and self._by_picks(node)):
            self._by_rule(node)

    def _given(self, node: Node) -> dict[int, Value]:
        return {at: self.cotangents.dense(each) for at, each in enumerate(node.results) if each in self.cotangents}

    def _reached(self, node: Node) -> list[Value]:
        """Of the values that the node's regions capture, those that get a gradient."""
        reached = flowing(node, (each for each in node.results if each in self.cotangents), self.active)
        return [each for each in node.captured() if each in reached]

    # Single nodes

    def _by_picks(self, node: Node) -> bool:
        if not node.operands[0].rank:
            return False
        picks = [each.before(node) for each in self.cotangents.only_picks(node.result)]
        if not picks and (own := pick_of(node, self.cotangents.dense(node.result))):
            picks = [own]
        for pick in picks:
            self.credit(node.operands[0], pick)
        return bool(picks)

    def _by_rule(self, node: Node) -> None:
        op = node.op
        if op is python_call:
            raise UnsupportedError(
                f"a gradient cannot flow through {node.attributes['label']}, which runs in Python; "
                "use tw.stop_gradient on what it reads, or give it a derivative with tw.custom_vjp"
            )
        if op.derivative is None:
            raise UnsupportedError(f"{op} has no derivative")
        if op is watch:  # So that a row-sparse gradient stays one on its way to an enclosing derivative.
            return self.credit(node.operands[0], self.cotangents.total(node.result))
        gradients = tuple(map(self._given(node).get, range(len(node.results))))
        values: list[Any] = [gradients, node.results] if len(gradients) > 1 else [*gradients, node.result]
        values += node.operands
        found = op.derivative(
            *map(widened, values) if op.widens else values, **current_builder().resolve_attributes(node)
        )
        for share, operand in zip([found] if found is None or isinstance(found, Value) else found, node.operands):
            self.credit(operand, share if share is None or is_sparse(share) else astype(share, operand.dtype))

    def _by_own_pullback(self, node: Node) -> None:
        (pullback,), inputs = node.regions, node.operands[len(node.results) :]
        if not self.active.isdisjoint(inputs[len(pullback.results) :]):
            raise UnsupportedError(
                "a tw.custom_vjp function reads a value that is being differentiated, and that is not one of its "
                "differentiable arguments; pass it as one"
            )
        gradients = Unnester(current_builder()).inline(pullback, list(map(self.cotangents.dense, node.results)))
        for value, gradient in zip(inputs, gradients):
            self.credit(value, gradient)

    # Regions that are run again

    def _replay(self, region: Region, given: dict[int, Value], wanted: Sequence[Value], *, is_afresh: bool) -> None:
        """Builds the region again, and walks back over the copy."""
        builder = current_builder()
        copier, nodes = Replayer(builder), builder.open_regions[-1].nodes
        start = len(nodes)
        if is_afresh:
            copier.hide_inputs_of(region)
        own = [watch(each) for each in copier.copies_of(wanted)]
        copier.copies.update(zip(wanted, own))
        results = copier.inline(region, [])
        copied, inner = nodes[start:], Sweep(set(own), Cotangents(in_place=self.cotangents.in_place))
        spread(copied, inner.active)
        for value, copy in zip(wanted, own):
            inner.credit(copy, self.cotangents.take(value))
        for at, cotangent in given.items():
            message = "a size changed between the forward and the backward pass"
            inner.credit(results[at], conform(cotangent, results[at].shape, message))
        inner.run(copied, own)
        for value, copy in zip(wanted, own):
            if copy in inner.cotangents:
                self.credit(value, inner.cotangents.total(copy))

    def _through_cond(self, node: Node) -> None:
        given, wanted = self._given(node), self._reached(node)
        totals = [self.cotangents.take(each) for each in wanted]

        def side(region: Region) -> list[Value]:
            inner = Sweep(self.active, Cotangents(in_place=self.cotangents.in_place))
            inner._credit_all(wanted, totals)
            inner._replay(region, given, wanted, is_afresh=False)
            return inner._totals(wanted, totals)

        self._credit_all(wanted, branch(node.operands[0], *(partial(side, each) for each in node.regions)))

    def _totals(self, wanted: Sequence[Value], before: Sequence[Value | None]) -> list[Value]:
        """Each in the dtype that it had before."""
        return [
            self.cotangents.dense(each) if total is None else astype(self.cotangents.total(each), total.dtype)
            for each, total in zip(wanted, before)
        ]

    def _credit_all(self, values: Iterable[Value], shares: Iterable[Value | None]) -> None:
        for value, share in zip(values, shares):
            is_wide = share is not None and self.cotangents.in_place
            self.credit(value, share if is_wide or share is None else astype(share, value.dtype))

    # Loops

    def _through_loop(self, node: Node) -> None:
        drafted, receivers = self._served(frame := Frame(node.regions[0], node, None, {}))
        self._credit_all(receivers, rewind(record(frame), drafted))

    def _by_recording(self, recording: Recording) -> bool:
        """For a pullback that is called again. Says whether the tapes from the first time have all that it needs."""
        if self.cotangents.in_place or any(each in self.cotangents for each in recording.tapes.values()):
            return False
        frame, as_before = recording.track.frame, Sweep(self.active, Cotangents(in_place=False))
        spread([frame.owner], self.active)
        for old, new in zip(frame.owner.results, recording.results):
            if new in self.cotangents:
                as_before.credit(old, respell(self.cotangents.dense(new), old.shape))
        drafted, receivers = as_before._served(frame)
        if is_enough := recording.track.covers_its_frame():
            self._credit_all(receivers, rewind(recording, drafted))
        return is_enough

    def _served(self, frame: Frame) -> tuple[Node, list[Value]]:
        drafted, receivers = self._draft_loop(frame.owner)
        current_builder().prune(draft := drafted.regions[0])
        assert isinstance(draft, Draft)
        frame.serve(draft)
        return drafted, receivers

    def _draft_loop(self, node: Node) -> tuple[Node, list[Value]]:
        """It carries the cotangents of the carried values, and the totals of the captured. Also gives those values."""
        (body,), builder = node.regions, current_builder()
        reached = flowing(node, (each for each in node.results if each in self.cotangents), self.active)
        followed = [at for at, each in enumerate(body.params) if each in reached or node.results[at] in reached]
        captured, views = behind_views(each for each in node.captured() if each in reached)
        initials = [self.cotangents.dense(node.results[at]) for at in followed]
        totals = [
            full_like(each, 0, summing_dtype(each)) if (total := self.cotangents.take(each)) is None else total
            for each in captured
        ]
        draft = Draft(resized=[(followed.index(at), axis) for at, axis in resized_in(node) if at in followed])
        # A size that the loop changes means one thing after the loop and another inside it.
        with builder.region(draft, shares_nodes=False):
            ends = [builder.parameter(None, body.results[at].type) for at in followed]
            sums = [builder.parameter(None, each.type) for each in totals]
            inner = _Drafting(self.active, Cotangents(in_place=True))
            inner._credit_all([*captured, *(body.results[at] for at in followed)], [*sums, *ends])
            inner.fill(draft, body, views, [*(body.params[at] for at in followed), *captured], [*ends, *sums])
        receivers = [*(node.operands[at] for at in followed), *captured]
        return _drafted(node, [*initials, *totals], [draft], receivers), receivers


def _drafted(node: Node, operands: Sequence[Value], drafts: Sequence[Draft], receivers: Sequence[Value]) -> Node:
    builder = current_builder()
    drafted = Node(node.op, tuple(operands), {}, tuple(drafts), builder.location)
    types = (TensorType(result.dtype, each.shape) for result, each in zip(drafts[0].results, receivers))
    drafted.results = tuple(builder.new_value(type, drafted) for type in types)
    return drafted


def _may_write_twice(node: Node) -> bool:
    is_write = node.op is scatter and node.attributes["mode"] == "set" and not is_narrow(node.result.dtype)
    return is_write and not cannot_collide(node.operands[2:])


class _Drafting(Sweep):
    """Over a region inside a loop, whose values are gone by the time of the backward pass."""

    def fill(
        self,
        draft: Draft,
        region: Region,
        views: Sequence[Node],
        wanted: Sequence[Value],
        before: Sequence[Value | None],
    ) -> None:
        """`views` lie outside the region, between it and what is `wanted`."""

        def note(time: int) -> None:
            draft.times |= dict.fromkeys(draft.nodes[len(draft.times) :], time)

        note(len(region.nodes))
        for position in reversed(range(len(region.nodes))):
            self.run([region.nodes[position]], is_tidy=True)
            note(position)
        self.run(views)
        draft.results = self._totals(wanted, before)
        note(ENTRY)

    def _through_loop(self, node: Node) -> None:
        drafted, receivers = self._draft_loop(node)
        self._credit_all(receivers, current_builder().insert(drafted))

    def _through_cond(self, node: Node) -> None:
        builder, given, (wanted, views) = current_builder(), self._given(node), behind_views(self._reached(node))
        totals, drafts = [self.cotangents.take(each) for each in wanted], [Draft() for _ in node.regions]
        for region, draft in zip(node.regions, drafts):
            with builder.region(draft):
                inner = _Drafting(self.active, Cotangents(in_place=True))
                inner._credit_all(wanted, totals)
                for at, cotangent in given.items():
                    inner.credit(region.results[at], respell(cotangent, region.results[at].shape))
                inner.fill(draft, region, views, wanted, totals)
        self._credit_all(wanted, builder.insert(_drafted(node, [], drafts, wanted)))

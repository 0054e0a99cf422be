"""Builds the backward loop from its draft, with each value of the forward pass recalled as its frame has decided."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import pairwise

from tensorweld.ir.dtypes import bool_
from tensorweld.ir.graph.builder import current_builder
from tensorweld.ir.graph.copying import Copier
from tensorweld.ir.graph.nodes import Node, Region, Value
from tensorweld.ir.shapes.symbolic import Size, Symbol, product
from tensorweld.ir.shapes.types import Shape
from tensorweld.ops.control import branch, loop, repeat
from tensorweld.ops.creation import from_size, number
from tensorweld.ops.indexing import scatter
from tensorweld.ops.views import narrow, reshape, respell
from tensorweld.passes.reversal.frames import ENTRY, Draft, Frame, Item, is_drafted, symbols_in
from tensorweld.passes.reversal.recording import Recording
from tensorweld.passes.reversal.tapes import Cursor, Entry, Tape, Track, row_of
from tensorweld.passes.reversal.tidying import known_count


def rewind(recording: Recording, drafted: Node) -> Sequence[Value]:
    """The results of the node whose region is the draft for the recorded loop."""
    track = recording.track
    return _Rewinder(recording.tapes, None, 0).through_loop(track.frame, track, drafted)[: len(drafted.results)]


def _is_in_a_shape(counter: Symbol, frame: Frame, draft: Draft) -> bool:
    nodes = (*frame.region.walk(), *draft.walk())
    return counter in symbols_in(result for node in nodes for result in node.results)


class _Rewinder(Copier):
    """For one run of a frame, which has this slot on its track."""

    def __init__(self, tapes: Mapping[Tape, Value], track: Track | None, slot: Size) -> None:
        super().__init__(current_builder())
        self._tapes, self._track, self._slot = tapes, track, slot

    def _within(self, frame: Frame, track: Track | None, slot: Size) -> _Rewinder:
        inner = _Rewinder(self._tapes, track, slot)
        inner.copies = {old: new for old, new in self.copies.items() if old not in frame.positions}
        inner.symbols = {old: new for old, new in self.symbols.items() if old not in frame.positions}
        return inner

    def _first_slot(self, track: Track | None) -> Size:
        if track is None:
            return 0
        return self._start(track.cursor) if track.cursor else self._slot * track.stride

    def _start(self, cursor: Cursor) -> Size:
        if cursor.starts is None:
            return 0
        return self.builder.define_size(row_of(self._tapes[cursor.starts], self._slot, ()), "slot")

    def _load(self, entry: Entry, shape: Shape) -> Value:
        assert self._track is not None
        tape = self._track.tapes[entry]
        if tape.is_flat and tape.cursor:
            return reshape(narrow(self._tapes[tape], 0, self._start(tape.cursor), product(shape)), shape=shape)
        return row_of(self._tapes[tape], self._slot, shape)

    def _recall(self, frame: Frame, item: Item) -> None:
        if item in frame.saved and isinstance(item, Symbol):
            self.symbols[item] = self.builder.define_size(self._load(item, ()), item.name)
        elif item in frame.saved and isinstance(item, Value):
            self.copies[item] = self._load(item, self.respelled(item.shape))
        elif frame.positions[item] != ENTRY and not frame.is_version(item):
            self.copy_nodes([frame.region.nodes[frame.positions[item]]])

    def _run(self, frame: Frame, draft: Draft, params: Sequence[Value], ends: Sequence[Value]) -> list[Value]:
        """From the cotangents and the restored arrays at the frame's end to those at its start."""
        restored, due, nodes = sorted(frame.restored), frame.schedule(), frame.region.nodes
        self.copies.update((frame.chains[at][-1], end) for at, end in zip(restored, ends) if frame.chains[at])
        earlier = {after: before for at in restored for before, after in pairwise(frame.chains[at])}
        drafted: dict[int, list[Node]] = defaultdict(list)
        for node in draft.nodes:
            drafted[draft.times[node]].append(node)
        for time in range(len(nodes), ENTRY - 1, -1):
            for item in due.get(time, ()):
                self._recall(frame, item)
            if time == len(nodes):
                self.copies.update(zip(draft.params, self._shaped_like(params, draft.params)))
            if time in (len(nodes), ENTRY):
                self.copy_nodes(drafted[time])
            else:
                with self.builder.at(nodes[time].location):
                    self._step_back(frame, nodes[time], drafted[time], earlier)
        starts = ((frame.chains[at] or [frame.bases[at]])[0] for at in restored)
        return self.copies_of([*draft.results, *starts])

    def _shaped_like(self, values: Sequence[Value], models: Sequence[Value]) -> list[Value]:
        return [respell(value, self.respelled(model.shape)) for value, model in zip(values, models)]

    def _step_back(self, frame: Frame, node: Node, drafted: Sequence[Node], earlier: Mapping[Value, Value]) -> None:
        frames = frame.inner.get(node, [])
        for each in drafted:
            if is_drafted(each):
                self._through(frames, each, earlier)
            else:
                self.copy_nodes([each])
        if frames and not any(map(is_drafted, drafted)) and not earlier.keys().isdisjoint(node.results):
            self._through(frames, Node(node.op, (), {}, tuple(Draft() for _ in frames), node.location), earlier)
        if node in frame.undone:
            after, *indices = self.copies_of([node.result, *node.operands[2:]])
            self.copies[node.operands[0]] = scatter(after, self._load(node, indices[0].shape), *indices, mode="set")

    def _through(self, frames: Sequence[Frame], drafted: Node, earlier: Mapping[Value, Value]) -> None:
        owner, tracks = frames[0].owner, [self._track and self._track.inner.get(each) for each in frames]
        if owner.op is loop:
            results = self.through_loop(frames[0], tracks[0], drafted)
        else:
            results = self._through_branch(frames, tracks, drafted)
        self.copies.update(zip(drafted.results, results))
        for at, start in zip(sorted(frames[0].restored), results[len(drafted.results) :]):
            if owner.results[at] in earlier:
                self.copies[earlier[owner.results[at]]] = start

    def _ends(self, frame: Frame) -> list[Value]:
        return self.copies_of(frame.owner.results[at] for at in sorted(frame.restored))

    def _through_branch(self, frames: Sequence[Frame], tracks: Sequence[Track | None], drafted: Node) -> list[Value]:
        def side(frame: Frame, track: Track | None, draft: Region) -> list[Value]:
            assert isinstance(draft, Draft)
            return self._within(frame, track, self._first_slot(track))._run(frame, draft, [], self._ends(frame))

        (flag,) = self.copies_of(frames[0].owner.operands)
        return list(branch(flag, *(partial(side, *each) for each in zip(frames, tracks, drafted.regions))))

    def through_loop(self, frame: Frame, track: Track | None, drafted: Node) -> list[Value]:
        node, (draft,), first = frame.owner, drafted.regions, self._first_slot(track)
        assert isinstance(draft, Draft)
        if (count := self.respelled(known_count(node))) is None:
            count = self.builder.define_size(self.copies_of(node.results[-1:])[0], "trips")
        counter, width = node.attributes["counter"], len(drafted.operands)
        # Shapes simplify by what is known of a symbol, so one that they are made of must stay a symbol.
        is_named = _is_in_a_shape(counter, frame, draft)

        def step(taken: Symbol, go: Value, *params: Value) -> list[Value]:
            iteration = count - 1 - taken
            inner = self._within(frame, track, first + iteration)
            inner.symbols[counter] = self.builder.define_size(from_size(iteration), "back") if is_named else iteration
            return [go, *inner._run(frame, draft, params[:width], params[width:])]

        initials = [number(True, bool_), *self.copies_of(drafted.operands), *self._ends(frame)]
        results = repeat(initials, step, count, [(1 + at, axis) for at, axis in draft.resized])[1:]
        return [*self._shaped_like(results, drafted.results), *results[width:]]

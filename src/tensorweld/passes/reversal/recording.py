"""Replaces a loop by one that also fills its tapes. How they get their memory depends on what is known beforehand:

    all their lengths                    they are allocated once
    all but the number of iterations     the loop runs in stretches, and the tapes double before each
    less                                 the loop runs twice: first to measure the tapes, and then to fill them

Either way, nothing is allocated inside the loop itself.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from weakref import WeakKeyDictionary

from tensorweld.ir.dtypes import bool_, int64
from tensorweld.ir.graph.builder import Builder, current_builder
from tensorweld.ir.graph.nodes import Node, Region, Value
from tensorweld.ir.shapes import symbolic
from tensorweld.ir.shapes.conditions import at_least
from tensorweld.ir.shapes.symbolic import Size, Symbol
from tensorweld.ops.control import branch, loop, repeat
from tensorweld.ops.creation import from_size, full, number, positions
from tensorweld.ops.effects import python_call
from tensorweld.ops.elementwise import astype
from tensorweld.ops.indexing import gather, scatter
from tensorweld.ops.logic import equal
from tensorweld.ops.views import concat, flatten
from tensorweld.passes.reversal.frames import Frame
from tensorweld.passes.reversal.tapes import Cursor, Entry, Tape, Track, lay_out, with_row
from tensorweld.passes.reversal.tidying import Reshaper, known_count, replace_node, resized_in
from tensorweld.support.errors import TracingError, UnsupportedError

State = dict[Tape | Cursor, Value]

_FIRST_STRETCH = 4  # In iterations. A row of a tape may be large.


class _Recorder(Reshaper):
    """`round` counts the runs of a loop that runs twice. In the first, the tapes are too short for their writes."""

    def __init__(self, state: State, round: Symbol | None = None) -> None:
        super().__init__(current_builder())
        self.state, self._round = state, round

    def run_loop(
        self, track: Track, initials: Sequence[Value], limit: Size | None, first: Size, done: Size = 0
    ) -> None:
        """`first` is the slot of the loop's iteration 0, and `done` the iteration to start with."""
        node, body, carried = track.frame.owner, track.frame.region, list(track.state())

        def step(counter: Symbol, *params: Value) -> list[Value]:
            self.symbols[node.attributes["counter"]] = done + counter
            self.bind(node, body.params, params)
            self.state.update(zip(carried, params[len(initials) :]))
            return self._run(track, first + done + counter) + [self.state[each] for each in carried]

        results = repeat([*initials, *(self.state[each] for each in carried)], step, limit, resized_in(node))
        self.bind(node, node.results, results)
        self.state.update(zip(carried, results[len(initials) :]))

    def _run(self, track: Track, slot: Size) -> list[Value]:
        frame = track.frame
        saved_after: dict[int, list[Entry]] = {}
        for item in frame.saved:
            saved_after.setdefault(frame.positions[item], []).append(item)
        for position, node in enumerate([None, *frame.region.nodes], -1):
            if node is not None:
                with self.builder.at(node.location):
                    self._run_node(track, slot, node)
            for entry in saved_after.get(position, ()):
                is_size = isinstance(entry, Symbol)
                value = from_size(self.respelled(entry)) if is_size else self.copies.get(entry, entry)  # type: ignore[arg-type]
                self._save(track.tapes[entry], slot, value)
        return self.copies_of(frame.region.results)

    def _run_node(self, track: Track, slot: Size, node: Node) -> None:
        operands, frames = self.copies_of(node.operands), track.frame.inner.get(node, ())
        if node in track.tapes:
            self._save(track.tapes[node], slot, gather(operands[0], *operands[2:]))
        inner = [track.inner.get(frame) for frame in frames]
        firsts = [self._first_slot(each, slot) if each else 0 for each in inner]
        if not any(inner):
            self.copy_nodes([node])
        elif node.op is loop and (own := inner[0]):
            self.run_loop(own, operands, self.respelled(node.attributes["limit"]), firsts[0])
            if own.cursor:
                self.state[own.cursor] += self.trips_of(node)
        else:
            self._run_branch(node, inner, firsts)

    def trips_of(self, node: Node) -> Value:
        count = known_count(node)
        return self.copies[node.results[-1]] if count is None else from_size(self.respelled(count))

    def _first_slot(self, track: Track, slot: Size) -> Size:
        return self._start(track.cursor, slot) if track.cursor else slot * track.stride

    def _start(self, cursor: Cursor, slot: Size) -> Size:
        assert cursor.starts is not None
        self._save(cursor.starts, slot, self.state[cursor])
        return self.builder.define_size(self.state[cursor], "slot")

    def _run_branch(self, node: Node, tracks: Sequence[Track | None], slots: Sequence[Size]) -> None:
        (flag,), before = self.copies_of(node.operands), dict(self.state)
        carried = [each for track in tracks if track for each in track.state()]

        def side(region: Region, track: Track | None, slot: Size) -> list[Value]:
            self.state.update(before)
            results = self._run(track, slot) if track else self.inline(region, [])
            return results + [self.state[each] for each in carried]

        results = branch(flag, *(partial(side, *each) for each in zip(node.regions, tracks, slots)))
        self.bind(node, node.results, results)
        self.state.update(zip(carried, results[len(node.results) :]))
        for track, is_taken in zip(tracks, (flag, ~flag)):
            if track and track.cursor:
                self.state[track.cursor] += astype(is_taken, int64)

    def _save(self, tape: Tape, slot: Size, value: Value) -> None:
        old = self.state[tape]
        if not (tape.is_flat and tape.cursor):
            place = symbolic.minimum(slot, old.shape[0] - 1) if tape.cursor and self._round is not None else slot
            self.state[tape] = with_row(old, place, value)
            return
        start, flat = self._start(tape.cursor, slot), flatten(value)
        self.state[tape.cursor] = end = from_size(start + flat.shape[0])
        (self.state[tape],) = branch(
            end <= from_size(old.shape[0]),
            lambda: [scatter(old, flat, positions(flat.shape, 0, start), mode="set")],
            lambda: [old],
        )

    def copy_node(self, node: Node) -> Sequence[Value]:
        if node.op is not python_call or self._round is None:
            return super().copy_node(node)
        once = partial(super().copy_node, node)
        branch(equal(from_size(self._round), 0), lambda: once()[:0], list)
        return ()


def _blank(tape: Tape, lengths: Mapping[Cursor, Size]) -> Value:
    return full(tape.shape(lengths), 0, tape.dtype)


def _at_once(track: Track, tapes: Sequence[Tape]) -> list[Value]:
    node, recorder = track.frame.owner, _Recorder({each: _blank(each, {}) for each in tapes})
    recorder.run_loop(track, node.operands, node.attributes["limit"], 0)
    return [*recorder.copies_of(node.results), *(recorder.state[each] for each in tapes)]


def _in_stretches(track: Track, tapes: Sequence[Tape]) -> list[Value]:
    node, builder, cursor = track.frame.owner, current_builder(), track.cursor
    width, limit = len(node.operands), node.attributes["limit"]
    assert cursor is not None

    def stretch(_: Symbol, __: Value, *params: Value) -> list[Value]:
        done = builder.define_size(params[width - 1], "done")
        length = done + _FIRST_STRETCH
        if limit is not None:
            length = symbolic.maximum(symbolic.minimum(length, limit - done), 0)
        grown = (concat(old, _blank(each, {cursor: length}), axis=0) for each, old in zip(tapes, params[width:]))
        recorder = _Recorder(dict(zip(tapes, grown)))
        recorder.run_loop(track, params[:width], length, 0, done)
        results = recorder.copies_of(node.results)
        go = results[0] if limit is None else results[0] & (results[-1] < from_size(limit))
        return [go, *results, *(recorder.state[each] for each in tapes)]

    initials = [node.operands[0], *node.operands, *(_blank(each, {cursor: 0}) for each in tapes)]
    resized = [(1 + at, axis) for at, axis in resized_in(node)] + [(1 + width + at, 0) for at in range(len(tapes))]
    return list(repeat(initials, stretch, None, resized)[1:])


def _in_two_rounds(track: Track, tapes: Sequence[Tape]) -> list[Value]:
    """Both rounds run the same code, so they take the same path even where that hangs on the rounding of a sum."""
    node, builder = track.frame.owner, current_builder()
    inner = [each for each in track.state() if isinstance(each, Cursor)]
    cursors = [*inner, *filter(None, [track.cursor])]
    width = len(node.operands)

    def one_round(round: Symbol, go: Value, *params: Value) -> list[Value]:
        measured = [builder.define_size(each, "length") for each in params[: len(cursors)]]
        lengths = {cursor: symbolic.maximum(size, 1) for cursor, size in zip(cursors, measured)}
        state: State = {each: _blank(each, lengths) for each in tapes}
        recorder = _Recorder(state | dict.fromkeys(inner, number(0, int64)), round)
        recorder.run_loop(track, node.operands, node.attributes["limit"], 0)
        totals = [recorder.state[each] for each in inner] + [recorder.trips_of(node)] * bool(track.cursor)
        for total, length in zip(totals, lengths.values()):
            fits = at_least(length, round * builder.define_size(total, "length"))
            builder.require(fits, UnsupportedError, "an array changed while a gradient was being taken through it")
        return [go, *totals, *recorder.copies_of(node.results), *(recorder.state[each] for each in tapes)]

    empty = [_blank(each, dict.fromkeys(cursors, 0)) for each in tapes]
    initials = [number(True, bool_), *(number(0, int64) for _ in cursors), *node.operands, *empty]
    skipped = 1 + len(cursors)
    resized = [(skipped + at, axis) for at, axis in resized_in(node)]
    resized += [(skipped + width + at, 0) for at, each in enumerate(tapes) if each.cursor]
    return list(repeat(initials, one_round, 2, resized)[skipped:])


def answers_from_python(body: Region) -> list[Node]:
    read = {*body.results, *(each for node in body.nodes for each in node.inputs())}
    return [node for node in body.walk() if node.op is python_call and not read.isdisjoint(node.results)]


@dataclass(frozen=True)
class Recording:
    """`results` are those that stand for the old loop's."""

    track: Track
    results: Sequence[Value]
    tapes: dict[Tape, Value]


_RECORDINGS: WeakKeyDictionary[Builder, dict[Node | None, Recording]] = WeakKeyDictionary()


def recording_of(node: Node) -> Recording | None:
    """If the node is a loop that `record` has made."""
    return _RECORDINGS.get(current_builder(), {}).get(node) if node.op is loop else None


def record(root: Frame) -> Recording:
    """Replaces the frame's loop."""
    answers = answers_from_python(root.region)
    track = lay_out(root, is_generous=bool(answers))
    tapes = [each for each in track.state() if isinstance(each, Tape)]
    strategy: Callable[[Track, Sequence[Tape]], list[Value]] = _in_stretches if track.cursor else _at_once
    if any(isinstance(each, Cursor) for each in track.state()):
        strategy = _in_two_rounds
        if answers:
            raise TracingError(
                "a gradient through a loop whose inner loops or arrays change their lengths has to run it twice, so "
                f"it cannot use a result of {answers[0].attributes['label']}; make that call before the loop",
                answers[0].location,
            )
    if not tapes:
        return Recording(track, root.owner.results, {})
    _, results = replace_node(root.owner, partial(strategy, track, tapes))
    width = len(root.owner.results)
    recording = Recording(track, results[:width], dict(zip(tapes, results[width:])))
    _RECORDINGS.setdefault(current_builder(), {})[results[-1].node] = recording
    return recording

"""Tracing the best sequences back through a search."""

from __future__ import annotations

from tensorweld.ir.dtypes import int64
from tensorweld.ir.graph.builder import current_builder
from tensorweld.ir.graph.nodes import Value
from tensorweld.library.guards import largest_size, require_between
from tensorweld.library.ordering import in_order, top_k
from tensorweld.ops import indexing, views
from tensorweld.ops.control import scan_along
from tensorweld.ops.creation import positions
from tensorweld.ops.elementwise import astype, select
from tensorweld.support.errors import ShapeError


def beam_sequences(ids: Value, parents: Value) -> Value:
    """The whole sequence of each beam, from its tokens and parents by time, batch and beam."""
    if ids.rank != 3:
        raise ShapeError(f"expected ids by time, batch and beam, got {ids.type}")
    parents = views.conform(parents, ids.shape, "expected parents of shape ", ids.shape, ", got ", parents.shape)

    def step(beams: Value, tokens: Value, sources: Value) -> list[Value]:
        beams = indexing.check_index(beams, extent=ids.shape[2], wraps=False)
        return [astype(in_order(sources, beams), int64), in_order(tokens, beams)]

    last = positions(ids.shape[1:], 1)
    return scan_along(current_builder(), [last], [ids, parents], step, ids.shape[0], reverse=True)[1]


def viterbi(potentials: Value, transitions: Value, lengths: Value, *, scores_ends: bool) -> tuple[Value, Value]:
    """The best score of each sequence, and its tags, with zeros up to the greatest length.

    With `scores_ends`, the last row of the transitions scores a first tag, and the row before it a last one.
    """
    builder = current_builder()
    if potentials.rank != 3:
        raise ShapeError(f"expected potentials by batch, time and tag, got {potentials.type}")
    batch, steps, tags = potentials.shape
    transitions = views.conform(transitions, (tags, tags), "expected transitions between ", tags, " tags")
    lengths = views.conform(astype(lengths, int64), (batch,), "expected ", batch, " lengths, got ", lengths.shape)
    longest = largest_size(lengths, "longest")
    require_between(longest, 1, steps, ShapeError, "expected a longest length from 1 to ", steps, ", got ", longest)
    lengths = views.expand_dims(lengths, [1])

    def forward(scores: Value, time: Value, emitted: Value) -> list[Value]:
        best, sources = (views.squeeze(each, [1]) for each in top_k(views.expand_dims(scores, [2]) + transitions, 1, 1))
        return [select(time < lengths, best + emitted, scores), sources]

    def backward(tag: Value, time: Value, sources: Value) -> list[Value]:
        return [select(time < lengths, in_order(sources, tag), tag), select(time < lengths, tag, 0)]

    scores, times = indexing.element_at(potentials, 1, 0), positions([longest - 1], 0, 1)
    if scores_ends:
        scores += indexing.element_at(transitions, 0, -1)
    later = views.move_axis(views.narrow(potentials, 1, 1, longest - 1), 1, 0)
    scores, history = scan_along(builder, [scores], [times, later], forward, longest - 1)
    if scores_ends:
        scores = select(lengths > 0, scores + indexing.element_at(transitions, 0, -2), scores)
    score, last = top_k(scores, 1)
    first, rest = scan_along(builder, [last], [times, history], backward, longest - 1, reverse=True)
    path = views.concat(select(lengths > 0, first, 0), views.move_axis(views.squeeze(rest, [2]), 0, 1), axis=1)
    return views.flatten(score), path

"""Ops that search or sum over the paths through a sequence."""

from __future__ import annotations

from tensorweld.frontends.paddle.old_names import old
from tensorweld.frontends.paddle.table import operator
from tensorweld.ir.graph.nodes import Value
from tensorweld.library.networks import alignment, decoding
from tensorweld.ops import logic, nn, views
from tensorweld.ops.elementwise import select


@operator("gather_tree")
def gather_tree(ids: Value, parents: Value) -> Value:
    return decoding.beam_sequences(ids, parents)


@operator("viterbi_decode")
def viterbi_decode(
    potentials: Value, transitions: Value, lengths: Value, *, include_bos_eos_tag: bool = True
) -> tuple[Value, Value]:
    return decoding.viterbi(potentials, transitions, lengths, scores_ends=include_bos_eos_tag)


@operator("warpctc", ignores="norm_by_times")
def ctc_loss(logits: Value, label: Value, logits_length: Value, label_length: Value, *, blank: int = 0) -> Value:
    """A sequence that is too short for its labels costs 0."""
    losses = alignment.ctc_loss(nn.log_softmax(logits, axes=[-1]), label, logits_length, label_length, blank)
    return views.expand_dims(select(logic.isinf(losses), 0, losses), [1])


old("warpctc", results="Loss")
old("viterbi_decode", potentials="Input", transitions="Transition", lengths="Length", results="Scores Path")

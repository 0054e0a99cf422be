"""Ops that trace the best sequences back through a search."""

from __future__ import annotations

from tensorweld.frontends.paddle.old_names import old
from tensorweld.frontends.paddle.table import operator
from tensorweld.ir.graph.nodes import Value
from tensorweld.library.networks import decoding


@operator("gather_tree")
def gather_tree(ids: Value, parents: Value) -> Value:
    return decoding.beam_sequences(ids, parents)


@operator("viterbi_decode")
def viterbi_decode(
    potentials: Value, transitions: Value, lengths: Value, *, include_bos_eos_tag: bool = True
) -> tuple[Value, Value]:
    return decoding.viterbi(potentials, transitions, lengths, scores_ends=include_bos_eos_tag)


old("viterbi_decode", potentials="Input", transitions="Transition", lengths="Length", results="Scores Path")

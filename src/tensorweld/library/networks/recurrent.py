"""Recurrent layers: one product for the inputs of all steps, and then a scan. Time is the first axis."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from tensorweld.ir.graph.builder import current_builder
from tensorweld.ir.graph.nodes import Value
from tensorweld.ops import views
from tensorweld.ops.contractions import matmul
from tensorweld.ops.control import scan_along
from tensorweld.ops.creation import positions
from tensorweld.ops.elementwise import select, widened
from tensorweld.ops.indexing import check_index
from tensorweld.ops.nn import sigmoid
from tensorweld.ops.transcendental import tanh


def scan_sequences(
    step: Callable[..., Sequence[Value]], states: Sequence[Value], rows: Value, lengths: Value | None, *, reverse: bool
) -> Sequence[Value]:
    """The last states, and then the first state of each step. `step(row, *states)` gives the next ones.

    Past its length, a sequence keeps its states and gives zeros.
    """
    builder, steps = current_builder(), rows.shape[0]
    ends = None if lengths is None else views.expand_dims(check_index(lengths, extent=steps + 1, wraps=False), [1])

    def masked_step(*inputs: Value) -> list[Value]:
        *old, row, time = inputs
        new = step(row, *old)
        if ends is None:
            return [*new, new[0]]
        return [*(select(time < ends, *pair) for pair in zip(new, old)), select(time < ends, new[0], 0)]

    return scan_along(builder, states, [rows, positions([steps], 0)], masked_step, steps, reverse=reverse)


# One step of each kind of cell. A gate is given as its sum, before its activation.

Activation: TypeAlias = Callable[[Value], Value]


class Activations(NamedTuple):
    gate: Activation = sigmoid
    candidate: Activation = tanh
    output: Activation = tanh


class Peepholes(NamedTuple):
    """The weights with which the gates of an LSTM see its memory."""

    admitted: Value
    kept: Value
    shown: Value


def lstm_step(
    admitted: Value,
    kept: Value | None,
    candidate: Value,
    shown: Value,
    memory: Value,
    activations: Activations,
    peepholes: Peepholes | None = None,
) -> list[Value]:
    """The next hidden state and memory. Without `kept`, the cell forgets as much as it admits."""

    def opening(total: Value, peephole: Value | None, seen: Value) -> Value:
        return activations.gate(total if peephole is None else total + peephole * seen)

    to_admitted, to_kept, to_shown = peepholes or (None, None, None)
    admitted = opening(admitted, to_admitted, memory)
    kept = 1 - admitted if kept is None else opening(kept, to_kept, memory)
    memory = kept * memory + admitted * activations.candidate(candidate)
    return [opening(shown, to_shown, memory) * activations.output(memory), memory]


def gru_step(
    reset: Value, kept: Value, candidate: Callable[[Value], Value], hidden: Value, activations: Activations
) -> list[Value]:
    """`candidate` gives its sum from the reset gate's opening, which acts before or after the recurrent product."""
    reset, kept = activations.gate(reset), activations.gate(kept)
    return [(1 - kept) * activations.candidate(candidate(reset)) + kept * hidden]


# Layers with cuDNN's order of gates, which Paddle and PyTorch share


class Weights(NamedTuple):
    """Of one direction of one layer, as cuDNN has them: a row for each unit of each gate."""

    input: Value
    recurrent: Value
    input_bias: Value
    recurrent_bias: Value


@dataclass(frozen=True)
class Cell:
    """`advance` gets each gate's share from the input, each one's from the hidden state, and the states."""

    gate_count: int
    state_count: int
    advance: Callable[..., Sequence[Value]]

    def _gates(self, x: Value) -> list[Value]:
        size = x.shape[1] // self.gate_count
        return [views.narrow(x, 1, gate * size, size) for gate in range(self.gate_count)]

    def run(
        self, x: Value, states: Sequence[Value], weights: Weights, lengths: Value | None, *, reverse: bool
    ) -> Sequence[Value]:
        """Gives what `scan_sequences` does."""

        def step(row: Value, *old: Value) -> Sequence[Value]:
            recalled = _linear(old[0], weights.recurrent, weights.recurrent_bias)
            return self.advance(self._gates(row), self._gates(recalled), *old)

        return scan_sequences(step, states, _linear(x, weights.input, weights.input_bias), lengths, reverse=reverse)


def _linear(x: Value, weight: Value, bias: Value) -> Value:
    """The weight stays a view of the model's constant, so it is packed once."""
    return matmul(x, widened(views.move_axis(weight, 0, 1))) + widened(bias)


def _long_short_term(seen: list[Value], recalled: list[Value], _: Value, memory: Value) -> list[Value]:
    admitted, kept, candidate, shown = (first + second for first, second in zip(seen, recalled))
    return lstm_step(admitted, kept, candidate, shown, memory, Activations())


def _gated(seen: list[Value], recalled: list[Value], hidden: Value) -> list[Value]:
    reset, kept = (seen[gate] + recalled[gate] for gate in (0, 1))
    return gru_step(reset, kept, lambda opening: seen[2] + opening * recalled[2], hidden, Activations())


def _simple(activate: Activation) -> Cell:
    return Cell(1, 1, lambda seen, recalled, _: [activate(seen[0] + recalled[0])])


CELLS = {
    "LSTM": Cell(4, 2, _long_short_term),
    "GRU": Cell(3, 1, _gated),
    "RNN_TANH": _simple(tanh),
    "RNN_RELU": _simple(lambda x: select(x > 0, x, 0)),
}

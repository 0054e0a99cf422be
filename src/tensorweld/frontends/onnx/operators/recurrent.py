"""`RNN`, `GRU` and `LSTM`: one product for the inputs of all steps, and then a scan for each direction."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

from tensorweld.frontends.common.operands import choose, shaped
from tensorweld.frontends.onnx.table import OPERATORS, operator
from tensorweld.ir.graph.nodes import Value
from tensorweld.ir.shapes.symbolic import Size
from tensorweld.library.elementwise.extremes import clip as clipped
from tensorweld.library.networks.activations import scaled_tanh
from tensorweld.library.networks.recurrent import (
    Activation,
    Activations,
    Peepholes,
    gru_step,
    lstm_step,
    scan_sequences,
)
from tensorweld.library.splitting import stack
from tensorweld.ops import views
from tensorweld.ops.contractions import matmul
from tensorweld.ops.creation import from_size, full, positions
from tensorweld.ops.elementwise import astype, select, widened
from tensorweld.ops.indexing import element_at
from tensorweld.support.errors import FileFormatError, ShapeError

# Each activation's parameters, with their defaults. Most are the operators of the same names.
_PARAMETERS: dict[str, dict[str, float | None]] = {
    "Relu": {},
    "Tanh": {},
    "Sigmoid": {},
    "Softsign": {},
    "Softplus": {},
    "LeakyRelu": {"alpha": 0.01},
    "ThresholdedRelu": {"alpha": 1.0},
    "Elu": {"alpha": 1.0},
    "HardSigmoid": {"alpha": 0.2, "beta": 0.5},
    "Affine": {"alpha": None, "beta": None},
    "ScaledTanh": {"alpha": None, "beta": None},
}
_FORMULAS: dict[str, Callable[..., Any]] = {
    "Affine": lambda x, alpha, beta: x * alpha + beta,
    "ScaledTanh": lambda x, alpha, beta: scaled_tanh(x, beta, alpha),
}


def _activations(names: Sequence[str], alphas: Sequence[float], betas: Sequence[float]) -> Iterator[Activation]:
    """Only the functions that have an alpha or a beta use one up."""
    given = {"alpha": iter(alphas), "beta": iter(betas)}
    spellings = {each.lower(): each for each in _PARAMETERS}
    for spelled in names:
        name = spellings.get(spelled.lower(), spelled)
        values = {key: next(given[key], usual) for key, usual in choose("an activation", name, _PARAMETERS).items()}
        if None in values.values():
            raise FileFormatError(f"the activation {name} needs an activation_alpha and an activation_beta")
        function: Callable[..., Any] = _FORMULAS.get(name) or OPERATORS[name]
        yield partial(function, **values)


# Of rows and a matrix. The last two say which matrix: "W" or "R", and its direction.
Multiply: TypeAlias = Callable[[Value, Value, str, int], Value]


def _in_floats(rows: Value, weights: Value, name: str, direction: int) -> Value:
    return matmul(rows, widened(weights))


@dataclass(frozen=True)
class _Direction:
    """The weights and functions of one direction. A gate is `size` columns of a product."""

    number: int
    size: Size
    recurrence: Value
    functions: Sequence[Activation]
    clip: float | None
    multiply: Multiply

    def gates(self, x: Value, first: int, count: int = 1) -> Value:
        return views.narrow(x, x.rank - 1, first * self.size, count * self.size)

    def product(self, hidden: Value, first: int, count: int) -> Value:
        """The weights stay a view of the model's constant, so they are packed once."""
        return self.multiply(hidden, self.gates(self.recurrence, first, count), "R", self.number)

    @property
    def activations(self) -> Activations:
        """The last is not clipped, since it sees the memory and not a sum."""
        return Activations(partial(self.activate, 0), partial(self.activate, 1), *self.functions[2:3])

    def activate(self, which: int, x: Value) -> Value:
        return self.functions[which](x if self.clip is None else clipped(x, -self.clip, self.clip))


# From a direction, a step's projected input and the states to the next states. The hidden state comes first.
_Cell: TypeAlias = Callable[..., Sequence[Value]]


@dataclass(frozen=True)
class _Layer:
    """What the three operators share. `functions` are those of every direction, in turn."""

    x: Value
    weights: Value
    recurrence: Value
    bias: Value | None
    lengths: Value | None
    functions: Sequence[Activation]
    clip: float | None
    direction: str
    hidden_size: int | None
    layout: int
    multiply: Multiply = _in_floats

    def __post_init__(self) -> None:
        for name, value in (("X", self.x), ("W", self.weights), ("R", self.recurrence)):
            if value.rank != 3:
                raise ShapeError(f"expected {name} to have rank 3, got rank {value.rank}")

    @property
    def reversals(self) -> Sequence[bool]:
        options = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}
        return choose("direction", self.direction, options)

    @property
    def size(self) -> Size:
        return self.recurrence.shape[2] if self.hidden_size is None else self.hidden_size

    def per_direction(self, name: str, x: Value, number: int, gate_count: int) -> Value:
        return widened(element_at(shaped(name, x, len(self.reversals), gate_count * self.size), 0, number))

    def _swapped(self, x: Value) -> Value:
        """Between the operator's layout and the one with the batch second."""
        return views.move_axis(x, 0, 1) if choose("layout", self.layout, {0: False, 1: True}) else x

    def run(
        self, cell: _Cell, initials: dict[str, Value | None], gate_count: int, function_count: int, late_biases: int = 0
    ) -> list[Value]:
        """The cell itself adds the recurrent bias of the last `late_biases` gates."""
        x, size, count = widened(self._swapped(self.x)), self.size, len(self.reversals)
        (steps, batch, features), width = x.shape, gate_count * size
        if len(self.functions) < count * function_count:
            raise FileFormatError(f"expected {count * function_count} activations, got {len(self.functions)}")
        weights = shaped("W", self.weights, count, width, features)
        recurrence = shaped("R", self.recurrence, count, width, size)
        starts = [
            full((count, batch, size), 0, x.dtype)
            if each is None
            else widened(shaped(name, self._swapped(each), count, batch, size))
            for name, each in initials.items()
        ]
        outputs = []
        for number, reverse in enumerate(self.reversals):
            own_weights, own_recurrence = (
                views.move_axis(element_at(w, 0, number), 0, 1) for w in (weights, recurrence)
            )
            functions = self.functions[number * function_count :]
            direction = _Direction(number, size, own_recurrence, functions, self.clip, self.multiply)
            projected = self.multiply(views.reshape(x, shape=(steps * batch, features)), own_weights, "W", number)
            if self.bias is not None:
                bias = self.per_direction("B", self.bias, number, 2 * gate_count)
                is_early = positions([width], 0) < from_size(width - late_biases * size)
                recurrent = select(is_early, direction.gates(bias, gate_count, gate_count), 0)
                projected += direction.gates(bias, 0, gate_count) + recurrent
            rows = views.reshape(projected, shape=(steps, batch, width))
            states = [element_at(each, 0, number) for each in starts]
            outputs.append(self._scanned(partial(cell, direction), states, rows, reverse))
        *finals, y = (stack(both, -3) for both in zip(*outputs))
        results = [views.move_axis(y, 2, 0) if self.layout else y, *map(self._swapped, finals)]
        return [astype(each, self.x.dtype) for each in results]

    def _scanned(self, cell: _Cell, states: Sequence[Value], rows: Value, reverse: bool) -> Sequence[Value]:
        lengths = None if self.lengths is None else shaped("sequence_lens", self.lengths, rows.shape[1])
        *finals, y = scan_sequences(cell, states, rows, lengths, reverse=reverse)
        if lengths is None:
            return [*finals, y]
        # As in ONNX Runtime, an empty sequence ends in zeros and not in its initial states.
        return [*(select(views.expand_dims(lengths, [1]) > 0, each, 0) for each in finals), y]


@operator("RNN")
def simple(
    x: Value,
    weights: Value,
    recurrence: Value,
    bias: Value | None = None,
    lengths: Value | None = None,
    initial_h: Value | None = None,
    *,
    activations: Sequence[str],
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    clip: float | None = None,
    direction: str,
    hidden_size: int | None = None,
    layout: int = 0,
) -> list[Value]:
    def cell(own: _Direction, row: Value, hidden: Value) -> list[Value]:
        return [own.activate(0, row + own.product(hidden, 0, 1))]

    functions = list(_activations(activations, activation_alpha, activation_beta))
    layer = _Layer(x, weights, recurrence, bias, lengths, functions, clip, direction, hidden_size, layout)
    return layer.run(cell, {"initial_h": initial_h}, gate_count=1, function_count=1)


@operator("GRU")
def gated(
    x: Value,
    weights: Value,
    recurrence: Value,
    bias: Value | None = None,
    lengths: Value | None = None,
    initial_h: Value | None = None,
    *,
    activations: Sequence[str] = ("Sigmoid", "Tanh") * 2,
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    clip: float | None = None,
    direction: str,
    hidden_size: int | None = None,
    layout: int = 0,
    linear_before_reset: int,
) -> list[Value]:
    def cell(own: _Direction, row: Value, hidden: Value) -> list[Value]:
        product = own.product(hidden, 0, 3 if linear_before_reset else 2)
        kept, reset = (own.gates(row, gate) + own.gates(product, gate) for gate in (0, 1))

        def recalled(opening: Value) -> Value:
            if not linear_before_reset:
                return own.product(opening * hidden, 2, 1)
            if bias is None:
                return opening * own.gates(product, 2)
            return opening * (own.gates(product, 2) + own.gates(layer.per_direction("B", bias, own.number, 6), 5))

        return gru_step(reset, kept, lambda opening: own.gates(row, 2) + recalled(opening), hidden, own.activations)

    functions = list(_activations(activations, activation_alpha, activation_beta))
    layer = _Layer(x, weights, recurrence, bias, lengths, functions, clip, direction, hidden_size, layout)
    late_biases = 1 if linear_before_reset else 0
    return layer.run(cell, {"initial_h": initial_h}, gate_count=3, function_count=2, late_biases=late_biases)


@operator("LSTM")
def long_short_term(
    x: Value,
    weights: Value,
    recurrence: Value,
    bias: Value | None = None,
    lengths: Value | None = None,
    initial_h: Value | None = None,
    initial_c: Value | None = None,
    peepholes: Value | None = None,
    *,
    activations: Sequence[str] = ("Sigmoid", "Tanh", "Tanh") * 2,
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    clip: float | None = None,
    direction: str,
    hidden_size: int | None = None,
    input_forget: int,
    layout: int = 0,
    multiply: Multiply = _in_floats,
) -> list[Value]:
    def cell(own: _Direction, row: Value, hidden: Value, memory: Value) -> list[Value]:
        sums = row + own.product(hidden, 0, 4)
        admitted, shown, kept, candidate = (own.gates(sums, gate) for gate in range(4))
        seeing = None
        if peepholes is not None:
            listed = layer.per_direction("P", peepholes, own.number, 3)
            seeing = Peepholes(admitted=own.gates(listed, 0), shown=own.gates(listed, 1), kept=own.gates(listed, 2))
        return lstm_step(admitted, None if input_forget else kept, candidate, shown, memory, own.activations, seeing)

    functions = list(_activations(activations, activation_alpha, activation_beta))
    layer = _Layer(x, weights, recurrence, bias, lengths, functions, clip, direction, hidden_size, layout, multiply)
    return layer.run(cell, {"initial_h": initial_h, "initial_c": initial_c}, gate_count=4, function_count=3)

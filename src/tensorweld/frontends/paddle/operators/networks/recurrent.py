"""The one op that `nn.LSTM`, `nn.GRU` and `nn.SimpleRNN` become."""

from __future__ import annotations

from tensorweld.frontends.common.operands import choose, shaped
from tensorweld.frontends.paddle.items import Item
from tensorweld.frontends.paddle.old_names import old
from tensorweld.frontends.paddle.table import operator
from tensorweld.ir.dtypes import uint8
from tensorweld.ir.graph.nodes import Value
from tensorweld.ir.shapes.symbolic import Size
from tensorweld.library.networks.recurrent import CELLS, Weights
from tensorweld.library.splitting import stack
from tensorweld.ops import views
from tensorweld.ops.creation import full
from tensorweld.ops.elementwise import astype, widened
from tensorweld.ops.indexing import element_at
from tensorweld.support.errors import FileFormatError, ShapeError, UnsupportedError


def _weights(listed: list[Value], number: int, width: int, features: Size, size: int) -> Weights:
    """The list has a pair of matrices for each direction of each layer, and then their pairs of biases."""
    matrices, biases = (listed[start + 2 * number :] for start in (0, len(listed) // 2))
    return Weights(
        shaped("the input weights", matrices[0], width, features),
        shaped("the recurrent weights", matrices[1], width, size),
        *(shaped("a bias", each, width) for each in biases[:2]),
    )


@operator("rnn", ignores="input_size seed")
def recurrent(
    x: Value,
    pre_state: list[Value],
    weight_list: list[Value],
    sequence_length: Value | None,
    _dropout_state: None,
    *,
    mode: str,
    hidden_size: int,
    num_layers: int = 1,
    is_bidirec: bool = False,
    dropout_prob: float = 0,
    is_test: bool = False,
) -> tuple[Item, ...]:
    """Gives the last layer's outputs, an empty state of dropout, and the last states of every layer."""
    cell, directions = choose("mode", mode, CELLS), 2 if is_bidirec else 1
    count, dtype = num_layers * directions, x.dtype
    if dropout_prob and num_layers > 1 and not is_test:
        raise UnsupportedError("dropout between recurrent layers in training mode is not supported")
    if (len(pre_state), len(weight_list)) != (cell.state_count, 4 * count):
        expected = f"{cell.state_count} states and {4 * count} weights"
        raise FileFormatError(f"expected {expected}, got {len(pre_state)} and {len(weight_list)}")
    if x.rank != 3:
        raise ShapeError(f"expected an input by step, sample and feature, got {x.type}")
    starts = [widened(shaped("an initial state", each, count, x.shape[1], hidden_size)) for each in pre_state]
    lengths = None if sequence_length is None else shaped("sequence_length", sequence_length, x.shape[1])
    x, finals = widened(x), []
    for layer in range(num_layers):
        outputs = []
        for direction in range(directions):
            number = layer * directions + direction
            weights = _weights(weight_list, number, cell.gate_count * hidden_size, x.shape[2], hidden_size)
            states = [element_at(each, 0, number) for each in starts]
            *last, output = cell.run(x, states, weights, lengths, reverse=direction == 1)
            finals.append(last)
            outputs.append(output)
        x = views.concat(*outputs, axis=2)
    stacked = [astype(stack(each, 0), dtype) for each in zip(*finals)]
    return astype(x, dtype), full((0,), 0, uint8), stacked


# No slot is named `-`: the state of dropout is a stored variable, which is left as it is.
old("rnn", x="Input", results="Out - State")

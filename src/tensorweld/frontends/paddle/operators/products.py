"""Matrix products and einsum."""

from __future__ import annotations

from typing import Any

from tensorweld.frontends.common.operands import choose
from tensorweld.frontends.paddle.old_names import old
from tensorweld.frontends.paddle.promotion import complex_promotion
from tensorweld.frontends.paddle.table import operator
from tensorweld.ir.graph.nodes import Value
from tensorweld.ir.shapes.symbolic import product
from tensorweld.library import promotion
from tensorweld.library.elementwise.scaling import scaled
from tensorweld.library.promotion import Operand
from tensorweld.ops import contractions, logic, nn, views
from tensorweld.ops.arithmetic import maximum
from tensorweld.ops.creation import positions
from tensorweld.ops.einsum.op import einsum
from tensorweld.ops.elementwise import select
from tensorweld.support.errors import ShapeError, UnsupportedError

_ACTIVATIONS: dict[str, Any] = {"": lambda x: x, "none": lambda x: x, "relu": lambda x: maximum(x, 0), "gelu": nn.gelu}


@operator("matmul")
def matmul(x: Value, y: Value, *, transpose_x: bool = False, transpose_y: bool = False, alpha: float = 1) -> Value:
    """Exports leave a real operand of a complex product uncast."""
    pairs = ((x, transpose_x), (y, transpose_y))
    operands = [Operand(views.move_axis(each, -1, -2) if flips and each.rank > 1 else each) for each, flips in pairs]
    return scaled(promotion.call(contractions.matmul, operands, complex_promotion), alpha)


@operator("matmul_with_flatten")
def flattened_matmul(x: Value, y: Value, *, x_num_col_dims: int = 1, y_num_col_dims: int = 1) -> Value:
    """Each operand's leading axes are its rows, and the others its columns."""
    if not (0 < x_num_col_dims < x.rank and 0 < y_num_col_dims < y.rank):
        raise ShapeError(f"cannot make matrices of {x.type} and {y.type} at axes {x_num_col_dims} and {y_num_col_dims}")
    rows, columns = x.shape[:x_num_col_dims], y.shape[y_num_col_dims:]
    left = views.reshape(x, shape=(*rows, product(x.shape[x_num_col_dims:])))
    right = views.reshape(y, shape=(product(y.shape[:y_num_col_dims]), product(columns)))
    return views.reshape(matmul(left, right), shape=rows + columns)


@operator("linear_v2")
def linear(input: Value, weight: Value, bias: Value, *, transpose_weight: bool = False) -> Value:
    return matmul(input, weight, transpose_y=transpose_weight) + bias


@operator("fc")
def fully_connected(
    input: Value,
    w: Value,
    bias: Value | None,
    *,
    in_num_col_dims: int = 1,
    activation_type: str = "",
    padding_weights: bool = False,
) -> Value:
    if padding_weights:
        raise UnsupportedError("padded weights are not supported")
    result = flattened_matmul(input, w, x_num_col_dims=in_num_col_dims)
    activate = choose("activation_type", activation_type, _ACTIVATIONS)
    activated: Value = activate(result if bias is None else result + views.flatten(bias))
    return activated


@operator("einsum")
def contract(x: list[Value], *, equation: str) -> Value:
    """Labels are of either case, and one that is repeated in the output builds a diagonal."""
    inputs, arrow, output = equation.lower().replace(" ", "").partition("->")
    distinct = "".join(label for at, label in enumerate(output) if not label.isalpha() or output.index(label) == at)
    result = promotion.call(einsum, list(map(Operand, x)), promotion.same_dtype, equation=inputs + arrow + distinct)
    labels = output.replace("...", "." * (result.rank - len(distinct) + 3))
    for axis, label in enumerate(labels):
        if label != "." and (first := labels.index(label)) < axis:
            column = views.expand_dims(result, [axis])
            shape = (*column.shape[:axis], column.shape[first], *column.shape[axis + 1 :])
            result = select(logic.equal(*(positions(shape, each) for each in (first, axis))), column, 0)
    return result


def _one_head(given: dict[str, Any]) -> None:
    if given.get("head_number") == 1:
        del given["head_number"]


old("matmul", adapt=_one_head)
old("matmul_v2", "matmul", transpose_x="trans_x", transpose_y="trans_y")
old("mul", "matmul_with_flatten", ignores="scale_x scale_y scale_out")
old("einsum", x="Operands")

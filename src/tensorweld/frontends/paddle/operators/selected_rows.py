"""Sums of many tensors, and the ops that make and take apart SelectedRows, which are row-sparse tensors."""

from __future__ import annotations

from tensorweld.frontends.paddle.old_names import old
from tensorweld.frontends.paddle.table import operator
from tensorweld.ir.graph.nodes import Value
from tensorweld.ir.shapes.symbolic import product
from tensorweld.ops import logic, sparse, views
from tensorweld.ops.creation import positions
from tensorweld.ops.elementwise import select
from tensorweld.support.errors import DTypeError, ShapeError


@operator("add_n")
def add_n(inputs: list[Value]) -> Value:
    """Terms that are known to be empty are passed over. A sum of SelectedRows alone is merged."""
    terms = [term for term in inputs if term.type.element_count != 0] or inputs[:1]
    # Paddle lets a scalar meet a tensor of any rank, but adds it to the first element alone.
    single = (1,) * max(term.rank for term in terms)
    total = sparse.add_n(*(term if term.rank else views.reshape(term, shape=single) for term in terms))
    return sparse.merged(total) if sparse.is_sparse(total) else total


def _require_sparse(x: Value) -> Value:
    if not sparse.is_sparse(x):
        raise DTypeError(f"expected SelectedRows, got {x.type}")
    return x


@operator("merge_selected_rows")
def merge(x: Value) -> Value:
    return sparse.merged(_require_sparse(x))


@operator("get_tensor_from_selected_rows")
def values_of(x: Value) -> Value:
    return sparse.parts(_require_sparse(x))[1]


@operator("embedding_grad")
def embedding_gradient(
    x: Value, weight: Value, out_grad: Value, *, padding_idx: int = -1, is_sparse: bool = False
) -> Value:
    """Only the dense gradient leaves out the padding row."""
    if weight.rank != 2:
        raise ShapeError(f"expected a table of rank 2, got {weight.type}")
    values = views.reshape_to(out_grad, (product(x.shape), weight.shape[1]))
    gradient = sparse.row_sparse(views.flatten(x), values, height=weight.shape[0])
    if is_sparse:
        return gradient
    return select(logic.equal(positions(weight.shape, 0), padding_idx), 0, sparse.to_dense(gradient))


old("sum", "add_n", inputs="X")
old("lookup_table_v2_grad", "embedding_grad", x="Ids", weight="W", out_grad="Out@GRAD", results="W@GRAD")

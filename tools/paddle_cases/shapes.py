"""Reshaping, joining, slicing and products."""

import paddle
from paddle import nn

from paddle_cases import complexes, floats, function, given, integers, layer, raw_op

CUBE, MATRIX = floats("n", "m", 6), floats("n", "m")
COUNTED = given([1, 0, 1], [1, 1, 1, 0, 1])
ONE_ABOVE_4 = given([1, 5], [7, 2, 3], "float32")
LEGACY = {"formats": "legacy"}


def old_op(name, *unused, **attributes):
    return lambda *operands: raw_op(name, dict(zip("XY", operands)), " ".join(["Out", *unused]), **attributes)[0]


def selected_rows(ids, other_ids, table):
    """The sparse gradients of two lookups, summed with each other and with a dense one."""
    helper, kinds = paddle.base.layer_helper.LayerHelper("rows"), paddle.base.core.VarDesc.VarType

    def append(name, is_sparse, slot="Out", attributes=None, **inputs):
        kind = kinds.SELECTED_ROWS if is_sparse else kinds.LOD_TENSOR
        result = helper.create_variable(name=paddle.utils.unique_name.generate(name), dtype="float32", type=kind)
        op = helper.append_op(type="assign", inputs={"X": table}, outputs={"Out": result}).desc
        op.set_type(name)  # Python refuses to append the ops of a backward pass.
        result.desc.set_type(kind)
        op.remove_input("X")
        op.remove_output("Out")
        op.set_output(slot, [result.name])
        for key, slot_inputs in inputs.items():
            op.set_input(key, [each.name for each in paddle.utils.flatten(slot_inputs)])
        for key, value in (attributes or {}).items():
            (op._set_attr if isinstance(value, bool) else op._set_int64_attr)(key, value)
        return result

    def gradient(ids, is_sparse):
        inputs = {"Ids": ids, "W": table, "Out@GRAD": paddle.nn.functional.embedding(ids, table) * 2}
        return append("lookup_table_v2_grad", is_sparse, "W@GRAD", {"is_sparse": is_sparse, "padding_idx": 1}, **inputs)

    first, second, dense = gradient(ids, True), gradient(other_ids, True), gradient(ids, False)
    sparse = append("sum", True, X=[first, second]), append("merge_selected_rows", True, X=first), second
    values = [append("get_tensor_from_selected_rows", False, X=each) for each in sparse]
    return *values, append("sum", False, X=[first, dense, second])


def einsum(equation, *inputs, **options):
    return function(f"einsum, {equation}", lambda *operands: paddle.einsum(equation, *operands), *inputs, **options)


CASES = [
    function("reshape", lambda x: [x.reshape([0, -1]), x.reshape([-1, 3]), x.reshape([0, 0, 2, 3])], CUBE),
    function("reshape, by sizes", lambda x: x.reshape([paddle.shape(x)[1], -1, paddle.shape(x)[0]]), CUBE),
    function("reshape, by a tensor", lambda x, shape: x.reshape(shape), CUBE, given([0, -1], [9, 8], "int32")),
    function("reshape, one size from data", lambda x, n: x.reshape([1, n, -1]), floats("n", 6), given(3, 2)),
    function("reshape, one size from a vector", lambda x, n: x.reshape([1, n, -1]), floats(4, 6), given([3], [0])),
    function("reshape, one size counted", lambda x, on: x.reshape([1, on.sum(), -1]), floats(4, 6), COUNTED),
    function("reshape, a new axis inferred by data", lambda x, n: x.reshape([1, 2, n]), floats("n", 6), given(-1, 9)),
    function("flatten", lambda x: [x.flatten(), x.flatten(1), x.flatten(0, -2), x[0, 0, 0].flatten()], CUBE),
    layer("nn.Flatten", nn.Flatten, CUBE),
    function("squeeze", lambda x: [x.squeeze(), x.squeeze([1, 2]), x.squeeze([-1, 3])], floats("n", 1, 3, 1)),
    function("squeeze, dynamic", lambda x: x.squeeze(0) * 2, given([[1, 2]], [[1, 2], [3, 4]]), programs=2),
    function("unsqueeze", lambda x: [x.unsqueeze([2, 0]), x.unsqueeze([-1, -1]), x.unsqueeze(1)], MATRIX),
    function("transpose", lambda x: [x.transpose([2, 0, 1]), x.T], CUBE),
    function("concat", lambda x, y: [paddle.concat([x, y, x], -2), paddle.concat([x])], CUBE, floats("n", "k", 6)),
    function("stack", lambda x, y: [paddle.stack([x, y]), paddle.stack([x, y, x], -1)], MATRIX, MATRIX),
    function("slice", lambda x: paddle.slice(x, [1, 2], [1, -4], [100, -1]), CUBE),
    function(
        "slice, by tensors",
        lambda x, a, b: paddle.slice(x, [0, 2], a, b),
        CUBE,
        given([1, -3], [0, 4]),
        given([9, 5], [-1, 6]),
    ),
    function("strided_slice", lambda x: paddle.strided_slice(x, [1, 2], [0, -1], [9, 1], [2, -2]), CUBE),
    function("Tensor.__getitem__, by a number", lambda x, i: [x[-1], x[:, i], x[1:, -2, ::2]], CUBE, given(2, -1)),
    function("add_n", lambda x, y: paddle.add_n([x, y, x]), MATRIX, MATRIX),
    function(
        "add_n, of one element in several ranks",
        lambda x, y, z: [paddle.add_n([x, y]), paddle.add_n([y, x, x]), paddle.add_n([x, z])],
        floats(),
        floats(1),
        floats(1, 1),
    ),
    function("add_n, of a scalar and a dynamic size", lambda x, y: paddle.add_n([x, y[y > 4]]), floats(), ONE_ABOVE_4),
    function("matmul", lambda x, y: [x @ y, x[0, 0] @ y, x @ y[:, 0], y[:, 0] @ y[:, 1]], CUBE, floats(6, "k")),
    function("matmul, transposed", lambda x, y: paddle.matmul(x, y, True, True), CUBE, floats("n", "k", "m")),
    function("matmul, integers", lambda x, y: x @ y, integers("n", "m"), integers("m", 2)),
    function("matmul, complex by real", lambda z, y: z @ y, complexes("n", "m"), floats("m", 2), formats="pir"),
    layer("nn.Linear", lambda: nn.Linear(6, 4), CUBE),
    layer("nn.Linear, frozen", lambda: nn.Linear(6, 4, paddle.ParamAttr(trainable=False)), CUBE),
    function("legacy op, mul", old_op("mul", x_num_col_dims=2, y_num_col_dims=1), CUBE, floats(6, 2, 2), **LEGACY),
    function("legacy op, matmul", old_op("matmul", transpose_Y=True, alpha=0.5), CUBE, floats("k", 6), **LEGACY),
    function("legacy op, elementwise_add", old_op("elementwise_add", axis=1), CUBE, floats("m"), **LEGACY),
    function("legacy op, elementwise_sub", old_op("elementwise_sub", axis=0), MATRIX, CUBE, **LEGACY),
    function("legacy op, flatten2", old_op("flatten2", "XShape", axis=2), CUBE, **LEGACY),
    function(
        "legacy op, SelectedRows",
        paddle.jit.not_to_static(selected_rows),
        integers("n", "m"),
        integers("k"),
        floats(10, 3),
        **LEGACY,
    ),
    einsum("nmi,nki->nmk", CUBE, floats("n", "k", 6)),
    einsum("...J, jK", CUBE, floats(6, 2)),
    einsum("ii", floats("n", "n")),
    einsum("iji->ij", floats("n", "m", "n")),
    einsum("i->ii", floats("m")),
    einsum("ij->jii", MATRIX),
    einsum("ij,jk,kl->il", floats("n", 3), floats(3, 4), floats(4, "m")),
    einsum("ij,ij->ij", floats("n", 1), floats("n", 4), formats="pir"),
]

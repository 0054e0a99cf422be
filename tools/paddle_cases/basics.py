"""Constants, and the elementwise ops of two operands."""

import numpy as np
import paddle

from paddle_cases import complexes, flags, floats, function, given, integers, raw_op

MATRIX, ROW = floats("n", "m"), floats("m")
WHOLE, DIVISOR = integers("n", "m", low=-9), given([3, -2, 4, -5, 1], [-3, 2, 7, -1])
WITH_NAN = given([np.nan, 1, -np.inf, np.nan, 0], [2, np.nan, np.inf], "float32")
OTHER_NAN = given([1, np.nan, 2, np.nan, -1], [np.nan, np.nan, 3], "float32")
COMPARISONS = ["equal", "not_equal", "less_than", "less_equal", "greater_than", "greater_equal"]


def named(names, *inputs, note="", **options):
    return [
        function(name + note, lambda *xs, name=name: getattr(paddle, name)(*xs), *inputs, **options) for name in names
    ]


def older_ops(x, weight, bias):
    batch_like = {"shape": [-1, 2], "value": 2.0, "dtype": 5}
    return [
        *raw_op("fill_constant_batch_size_like", {"Input": x}, **batch_like),
        *raw_op("fill_zeros_like", {"X": x}),
        *raw_op("share_data", {"X": x}),
        *raw_op("memcpy", {"X": x}, dst_place_type=0),
        *raw_op("fc", {"Input": x, "W": weight, "Bias": bias}, activation_type="relu"),
    ]


def newer_ops(x, weight, bias):
    ops, place = paddle._C_ops, paddle.CPUPlace()
    return [
        ops.full_batch_size_like(x, [-1, 2], paddle.float32, 2.0, 0, 0, place),
        ops.linear_v2(x, weight, bias, False),
        ops.fill(x * 1, 3.0),
        ops.empty_like(x, paddle.float32, place)[:0],
    ]


LINEAR = floats("n", 3), floats(3, 2), floats(2)

CASES = [
    function("legacy op, filling and copying", older_ops, *LINEAR, formats="legacy"),
    function("op, filling and copying", newer_ops, *LINEAR, formats="pir"),
    function("static.Print", lambda x: paddle.static.Print(x, summarize=0) * 2, floats("n")),
    *named(["add", "subtract", "multiply", "divide", "remainder", "maximum", "minimum"], MATRIX, ROW),
    *named(["add", "subtract", "multiply", "divide"], complexes("n", "m"), complexes("m"), note=", complex"),
    *named(["divide", "remainder", "floor_divide", "maximum"], WHOLE, DIVISOR, note=", integers"),
    *named(["floor_divide"], MATRIX, ROW, formats="pir"),
    *named(["atan2", "nextafter", "hypot"], MATRIX, MATRIX),
    *named(["copysign"], MATRIX, ROW, formats="pir"),
    *named(["fmax", "fmin"], WITH_NAN, OTHER_NAN),
    *named(COMPARISONS, integers("n", "m", high=3), integers("m", high=3)),
    *named(["bitwise_and", "bitwise_or", "bitwise_xor"], WHOLE, DIVISOR),
    *named(["logical_and", "logical_or", "logical_xor"], flags("n", "m"), flags("m")),
    *named(["logical_and"], integers("n", "m", high=3), integers("m", high=3), note=", integers"),
    *named(["logical_not", "zeros_like", "ones_like", "shape", "numel", "assign", "clone"], WHOLE),
    function("divide, truncated", lambda x, y: paddle.divide(x, y, rounding_mode="trunc"), MATRIX, ROW, formats="pir"),
    function("heaviside", lambda x, y: paddle.heaviside(x.cast("float32"), y), integers("n", "m", low=-1, high=2), ROW),
    function("pow, tensors", lambda x, y: paddle.pow(x, y), floats("n", "m", low=0.1), ROW),
    function("where", lambda c, x, y: paddle.where(c, x, y), flags("n", "m"), MATRIX, MATRIX),
    function("where, broadcast", lambda c, x: paddle.where(c, x, -x[0]), flags("n", 1), MATRIX),
    function("scale", lambda x: [paddle.scale(x, 3, 2), paddle.scale(x, 3, 2, bias_after_scale=False)], MATRIX),
    function("scale, integers", lambda x: [x * 3 + 1, paddle.scale(x, 2.5, 1.5), 7 - x], WHOLE),
    function("scale, by a tensor", lambda x, s: paddle.scale(x, s, 1.0), floats("n", dtype="float64"), floats(1)),
    function("increment", lambda x: [paddle.increment(x + 0, 2.0)], floats(1)),
    function("Tensor.__truediv__, integers", lambda x, y: [x / y, x / 2], WHOLE, DIVISOR),
    function(
        "Tensor.__add__, promoting", lambda x, y: [x + y, x * 1.5], MATRIX, floats("m", dtype="float64"), formats="pir"
    ),
    function("cast", lambda x: [(x * 9).cast(each) for each in ("int32", "bool", "float64", "int64")], MATRIX),
    function("full", lambda x: paddle.full([paddle.shape(x)[1], 2], 2.5) + x[0, 0], MATRIX),
    function("full, exact", lambda x: [x + paddle.full([1], 2**50 + 1, "int64"), paddle.full([2], -np.inf)], WHOLE),
    function("full, from tensors", lambda s, v: paddle.full(s, v), given([2, 3], [4, 1], "int32"), floats(1)),
    function("full_like", lambda x: [paddle.full_like(x, 3.5), paddle.full_like(x, 2, "int32")], MATRIX),
    function("empty", lambda x: [paddle.empty(paddle.shape(x)), paddle.empty_like(x)], MATRIX, is_random=True),
    function(
        "to_tensor", lambda x: [x + paddle.to_tensor([[1.0, np.inf]]), paddle.to_tensor([True, False])], floats("n", 2)
    ),
    function("arange", lambda x: [paddle.arange(paddle.shape(x)[1]), paddle.arange(7, 1, -2, "int32")], MATRIX),
    function("arange, floats", lambda end: paddle.arange(0.5, end, 0.75, "float32"), given([4], [2.1], "float32")),
]

"""Branches, loops, and the lists that loops append to."""

import paddle
from paddle import nn

from paddle_cases import floats, function, given, integers, layer

MATRIX = floats("n", 3)
EITHER = given(1.5, -0.5, "float32")


def branches(x, c):
    if c > 0:
        y, z = x + 1, x.sum(0)
    else:
        y, z = paddle.concat([x, x]), x.max(0)
    return y, z


def nested_branches(x, c):
    y = x * 2
    if c > 1:
        y = y + 1
    elif c > -1:
        if x.sum() > 0:
            y = y - x
    else:
        y = -y
    return y


def early_return(x, c):
    if c > 0:
        return x * 2
    return x - 1


def assigned_on_one_side(x, c):
    if c > 0:
        y = x * 3
        x = x + y
    return x + 1


def branch_on_a_size(x):
    return x[:2] if paddle.shape(x)[0] > 2 else x * 2


def update_in_a_branch(x, c):
    y = x * 2
    if c > 0:
        y[0] = 7
    return y


def counted(x, steps):
    total, i = paddle.zeros_like(x), paddle.zeros([1], "int64")
    while i < steps:
        total, x, i = total + x, x * 0.5, i + 1
    return total, x, i


def swapping(x, steps):
    a, b = x, x + 1
    for _ in range(steps):
        a, b = b, a + b
    return a, b


def growing(x, steps):
    for _ in range(steps):
        x = paddle.concat([x, x[-1:] * 2])
    return x


def last_of_a_loop(x):
    for i in range(paddle.shape(x)[0]):
        row = x[i] * 2
    return row


def total_from_a_scalar(x):
    total = paddle.zeros([])
    for i in range(paddle.shape(x)[0]):
        total = total + x[i]
    return total


def leaving_early(x):
    total = paddle.zeros([3])
    for i in range(paddle.shape(x)[0]):
        if x[i, 0] > 1.2:
            break
        total = total + x[i]
    return total


def nested_loops(x, steps):
    for i in range(steps):
        for j in range(i):
            x = x * 0.9 + j.cast("float32")
    return x


def update_in_a_loop(x):
    y = paddle.zeros_like(x)
    for i in range(paddle.shape(x)[0]):
        y[i] = x[i] * 2
    return y


def appending(x):
    rows = [x[0] * 2]
    for i in range(paddle.shape(x)[0]):
        rows.append(x[i] + rows[-1])
    return paddle.stack(rows, 1), paddle.concat(rows[1:3]), rows[1]


def appending_unevenly(x):
    found = []
    for i in range(paddle.shape(x)[0]):
        found.append(paddle.masked_select(x[i], x[i] > 0))
    return paddle.concat(found), found[1]


def appending_sometimes(x):
    rows = []
    for i in range(paddle.shape(x)[0]):
        if x[i, 0] > -1:
            rows.append(x[i : i + 1])
    return paddle.concat(rows, 1)


def popping(x):
    rows = []
    for i in range(paddle.shape(x)[0]):
        rows.append(x[i])
    first = rows.pop(0)
    return first, paddle.stack(rows)


def explicit_array(x, y):
    array = paddle.tensor.create_array("float32")
    for at, item in ((0, x), (1, y), (2, x * 2), (0, y + 1)):
        paddle.tensor.array_write(item, paddle.full([1], at, "int64"), array)
    reads = [paddle.tensor.array_read(array, paddle.full([1], at, "int64")) for at in range(3)]
    return *reads, paddle.tensor.array_length(array)


def switching(x, index):
    return paddle.static.nn.switch_case(index, {0: lambda: x + 1, 2: lambda: x * 2}, default=lambda: -x)


def asserting(x):
    for i in range(paddle.shape(x)[0]):  # Outside a region, the export drops it.
        assert x[i, 0] < 100
        x = x + 1
    return x


STEPS = given([3], [6])
SEQUENCE = floats("n", "t", 3)

CASES = [
    function("jit.to_static, if", branches, MATRIX, EITHER),
    function("jit.to_static, nested if", nested_branches, MATRIX, EITHER),
    function("jit.to_static, early return", early_return, MATRIX, EITHER),
    function("jit.to_static, assigned on one side", assigned_on_one_side, MATRIX, EITHER),
    function("jit.to_static, if on a size", branch_on_a_size, MATRIX, programs=2),
    function("jit.to_static, update in a branch", update_in_a_branch, MATRIX, EITHER, formats="pir"),
    function("jit.to_static, while", counted, MATRIX, given([0], [5])),
    function("jit.to_static, swapping", swapping, MATRIX, STEPS),
    function("jit.to_static, growing", growing, MATRIX, STEPS),
    function("jit.to_static, last of a loop", last_of_a_loop, MATRIX),
    function("jit.to_static, total from a scalar", total_from_a_scalar, MATRIX),
    function("jit.to_static, break", leaving_early, floats("h", 3)),
    function("jit.to_static, nested loops", nested_loops, MATRIX, STEPS),
    function("jit.to_static, update in a loop", update_in_a_loop, MATRIX),
    function("jit.to_static, appending", appending, floats("t", "m"), formats="pir"),
    function("jit.to_static, appending unevenly", appending_unevenly, floats("t", "m"), formats="legacy"),
    function("jit.to_static, appending sometimes", appending_sometimes, floats("h", 3)),
    function("jit.to_static, popping", popping, floats("t", 3)),
    function("jit.to_static, assert", asserting, MATRIX),
    function("tensor.array_write", explicit_array, MATRIX, floats("m", 3)),
    function("static.nn.switch_case", switching, MATRIX, given([2], [1], "int32")),
    layer("nn.RNN", lambda: nn.RNN(nn.SimpleRNNCell(3, 4)), SEQUENCE),
    layer(
        "nn.RNN, reversed with lengths",
        lambda: nn.RNN(nn.LSTMCell(3, 4), is_reverse=True),
        SEQUENCE,
        integers("n", low=1, high=5),
        call=lambda rnn, x, lengths: rnn(x, sequence_length=lengths),
    ),
    layer("nn.BiRNN", lambda: nn.BiRNN(nn.GRUCell(3, 4), nn.GRUCell(3, 4)), SEQUENCE),
]

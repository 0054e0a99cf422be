"""Models for the tests of the commands."""

import numpy as np
from frontends.onnx.models import save
from onnx import TensorProto, helper, numpy_helper

PAIR = "(float[n, 3] x, float[n, 3] y) => (float[n, 3] sum, float[n, 3] low) { sum = Add(x, y) low = Min(x, y) }"
NEGATION = "(float[n, m] x) => (float[n, m] y) { y = Neg(x) }"
HOSTILE = '</script><img src=x onerror="window.hacked=1"><!-- [bold]$data[/red] \x1b[2J\x9b\u202e'


def layers(folder, count, name="{}"):
    """Residual layers of three kernels each. `name` is the pattern for every name in the model."""
    random, nodes, weights, value = np.random.default_rng(0), [], [], name.format("x")

    def add(kind, title, *inputs):
        nodes.append(helper.make_node(kind, inputs, [name.format(f"{title}.out")], name.format(title)))
        return nodes[-1].output[0]

    def weight(*shape):
        weights.append(numpy_helper.from_array(random.normal(0, 0.3, shape).astype(np.float32), f"w{len(weights)}"))
        return weights[-1].name

    for at in range(count):
        hidden = add("Tanh" if at < count - 1 else "Sin", f"act{at}", add("MatMul", f"up{at}", value, weight(16, 24)))
        total = add("Add", f"add{at}", add("MatMul", f"down{at}", hidden, weight(24, 16)), value)
        value = add("LogSoftmax", f"norm{at}", total)
    shape = [name.format("batch"), 16]
    first, last = (helper.make_tensor_value_info(each, TensorProto.FLOAT, shape) for each in (name.format("x"), value))
    graph = helper.make_graph(nodes, "layers", [first], [last], weights)
    return save(folder, helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 18)]))

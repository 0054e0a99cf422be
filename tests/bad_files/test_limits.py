"""Small files that ask for too much. Without the limits, most of these would run out of time or memory."""

import json
import struct
from pathlib import Path

import numpy as np
import onnx
import pytest
from frontends.onnx import models
from frontends.paddle import recordings

import tensorweld as tw
from tensorweld.frontends.paddle.formats import legacy, messages, pir, weights
from tensorweld.frontends.paddle.program import Declaration, Variable
from tensorweld.ir import limits
from tensorweld.ir.text.parser import parse_graph
from tensorweld.passes.admit import admit
from tensorweld.passes.decompose import decompose
from tensorweld.runtime.models.files import ModelFiles
from tensorweld.support.errors import FileFormatError, UnsupportedError


def test_the_page_states_every_limit():
    page = (Path(__file__).parents[2] / "docs" / "limits.md").read_text()
    assert all(f"| {each.most:,} |" in page for each in vars(limits).values() if isinstance(each, limits.Limit))


def sized(expression):
    return f"%y = size size={expression}"


SUMS = [f"(a{each} + 1)" for each in range(40)]
TEXTS = {
    "bytes in a program": lambda: " " * limits.PROGRAM_BYTES.most + sized(1),
    "nodes": lambda: "%y = exp %x;" * 300_000 + sized(1),
    "axes": lambda: f"%y = reshape %x, shape=({'1, ' * 65})",
    "levels of branches": lambda: "cond %p {" * 5000 + "return" + "} { return }; return" * 4999 + "} { return }",
    "levels in an attribute": lambda: sized("(" * 5000 + "1" + ",)" * 5000),
    "levels in an attribute or a size": lambda: sized("n" + "//n" * 5000),
    "terms": lambda: sized("*".join(SUMS)),
    "factors": lambda: sized("*".join([f"({'*'.join('n' * 50)})"] * 6)),
    "expected a size": lambda: sized('"a"*99999999999'),
    "does not fit in 64 bits": lambda: sized("*".join([str(2**63)] * 50)),
}


@pytest.mark.parametrize("message", TEXTS)
def test_graph_text(message):
    with pytest.raises(FileFormatError, match=message):
        admit(parse_graph(f"fn(%x: f32[n], %p: bool[]) {{ {TEXTS[message]()}; return }}"))


def test_a_long_sum_is_not_deep():
    params = ", ".join(f"%x{each}: f32[n{each}]" for each in range(300))
    total = " + ".join(f"n{each}" for each in range(300))
    (node,) = parse_graph(f"fn({params}) {{ {sized(total)}; return %y }}").nodes
    assert len(node.attributes["size"].terms) == 300


@pytest.mark.parametrize(
    ("first", "step", "count", "message"),
    [
        ("exp %x", "slice {0}, starts=(3,), steps=(-1,), shape=(4,)", 2000, "too long a chain"),
        ("row_sparse %i, %x, height=4", "add_n {0}, {0}", 40, "nodes"),
    ],
)
def test_chains(first, step, count, message):
    chain = "; ".join(f"%{each + 1} = {step.format(f'%{each}')}" for each in range(count))
    body = f"%0 = {first}; {chain}; %y = add_n %{count}, %x; return %y"
    graph = admit(parse_graph(f"fn(%x: f32[4], %i: i64[4]) {{ {body} }}"))
    with pytest.raises(UnsupportedError, match=message):
        decompose(graph)


def recorded(format, name):
    return recordings.files_of(*next(each for each in recordings.listed() if each[0].endswith(format)))[name]


def changed_json(change):
    root = json.loads(recorded("pir", "model.json"))
    ops = root["program"]["regions"][0]["blocks"][0]["ops"]
    change(ops, next(op for op in ops if op["#"] == "1.data"))
    return json.dumps(root).encode()


def nested_ifs(ops, data):
    inner = []
    for _ in range(20):
        inner = [{"#": "1.if", "A": [], "I": data["O"], "O": [], "regions": [{"blocks": [{"ops": inner}]}]}]
    ops += inner


def nested_attribute(_, data):
    for _ in range(150):
        data["A"][0]["AT"] = {"#": "0.a_array", "D": [data["A"][0]["AT"]]}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda ops, _: ops.extend([{}] * 300_000), "nodes"),
        (lambda _, data: data["O"][0]["TT"]["D"][1].extend([1] * 65), "axes"),
        (lambda _, data: data["O"][0]["TT"]["D"][1].extend([2**40] * 2), "elements"),
        (nested_ifs, "levels of branches"),
        (nested_attribute, "levels in an attribute"),
    ],
)
def test_paddle_json(change, message):
    with pytest.raises(UnsupportedError, match=message):
        pir.read_program(changed_json(change))


def test_deep_json():
    with pytest.raises(FileFormatError, match="not JSON"):
        pir.read_program(b"[" * 1_000_000)


@pytest.mark.parametrize("reader", [pir, legacy])
def test_a_huge_paddle_program(reader):
    with pytest.raises(UnsupportedError, match="bytes in a program"):
        reader.read_program(bytes(limits.PROGRAM_BYTES.most + 1))


def test_many_legacy_ops():
    program = messages.parse("Program", recorded("legacy", "model.pdmodel"))
    program.blocks[0].MergeFromString(b"\x22\x00" * 300_000)
    with pytest.raises(UnsupportedError, match="nodes"):
        legacy.read_program(program.SerializeToString())


def test_a_legacy_name_that_is_not_text():
    with pytest.raises(FileFormatError, match="damaged"):
        legacy.read_program(recorded("legacy", "model.pdmodel").replace(b"Out", b"O\xfft"))


def test_a_paddle_bool_is_0_or_1(tmp_path):
    described = messages.CLASSES["Tensor"](dtype=0, shape=[3]).SerializeToString()
    data = struct.pack("<IQIi", 0, 0, 0, len(described)) + described + bytes([0, 2, 255])
    (path := tmp_path / "w").write_bytes(data)
    weight = weights._Record(ModelFiles(path).span("w"), Declaration(Variable("w"), np.dtype(bool), (3,))).weight()
    assert weight.array.tobytes() == bytes([0, 1, 1])


def calling(depth, body):
    """Each function has this body, in which `next` is the one below it."""
    header = '<domain: "com.example", opset_import: ["" : 18, "com.example" : 1]>'
    bodies = [body.replace("next", f"com.example.f{level + 1}") for level in range(depth)] + ["y = Neg(x)"]
    functions = "".join(f"{header} f{level} (x) => (y) {{ {each} }}" for level, each in enumerate(bodies))
    return f"(float[n] x) => (float[n] y) {{ y = com.example.f0(x) }} {functions}"


SQUARES = " ".join(f"s{each + 1} = Mul(s{each}, s{each})" for each in range(40))


@pytest.mark.parametrize(
    ("graph", "message"),
    [
        pytest.param(calling(40, "t = next(x) y = next(t)"), "nodes", id="functions that double"),
        pytest.param(calling(2000, "y = next(x)"), "levels of function calls", id="a chain of functions"),
        pytest.param(f"(float[{','.join('1' * 65)}] x) => (float y) {{ y = Neg(x) }}", "axes", id="rank"),
        pytest.param(
            f"(float[n] x) => (float[m] y) {{ s0 = Shape(x) {SQUARES} y = ConstantOfShape(s40) }}",
            "factors",
            id="a size that is squared again and again",
        ),
        pytest.param(
            """(float[n] x) => (float[m] y) <int64[1] size = {4000000000}> {
                ones = ConstantOfShape<value = int64[1] {1}>(size) axes = ReduceMin(ones) y = Unsqueeze(x, axes) }""",
            "only describes",
            id="axes from a huge constant",
        ),
        pytest.param("(float[n] x, int64[900000] s) => (float y) { y = Reshape(x, s) }", "axes", id="a long shape"),
        pytest.param("(int64[900000] s) => (float y) { y = ConstantOfShape(s) }", "sizes read", id="sizes"),
        pytest.param(
            "(float[4000000000] x) => (int64 y) { s = SplitToSequence(x) y = SequenceLength(s) }",
            "nodes",
            id="a long sequence",
        ),
    ],
)
def test_onnx(graph, message, tmp_path):
    with pytest.raises(UnsupportedError, match=message):
        tw.load(models.save(tmp_path, graph))


def test_a_huge_sparse_initializer(tmp_path):
    model = models.parse("(float[n] x) => (float[n] y) { y = Add(x, w) }")
    parts = (onnx.numpy_helper.from_array(np.zeros(1, dtype), "w") for dtype in (np.float32, np.int64))
    model.graph.sparse_initializer.append(onnx.helper.make_sparse_tensor(*parts, [2**31]))
    with pytest.raises(UnsupportedError, match="only describes"):
        tw.load(models.save(tmp_path, model))

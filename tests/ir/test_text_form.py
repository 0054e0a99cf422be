import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from ir.graphs import new_builder

from tensorweld.backends.reference.interpreter import ReferenceExecutable
from tensorweld.ir import dtypes
from tensorweld.ir.dtypes import bool_, float32, int64
from tensorweld.ir.graph.signature import Signature
from tensorweld.ir.shapes.types import TensorType
from tensorweld.ir.text.parser import parse_graph
from tensorweld.ir.text.printer import large_constants, print_graph
from tensorweld.ops import contractions, control, creation, indexing, nn, sequences, views
from tensorweld.support.errors import FileFormatError, Location


def round_trip(graph):
    text = print_graph(graph)
    parsed = parse_graph(text, large_constants(graph))
    assert print_graph(parsed) == text
    return parsed


def test_handwritten_text_is_normalised():
    graph = parse_graph("fn(%x: f32[n]) { %y = maximum %x, %x; return %y }")
    assert print_graph(graph) == "fn(%x: f32[n]) {\n  %0: f32[n] = maximum %x, %x\n  return %0\n}"


def test_comments_blank_lines_and_wrapped_lists_are_allowed():
    graph = parse_graph("""
        # Before the graph.
        fn(
            %x: f32[n, 2*m], %y: f32[m]
        ) {
            # Before a node.
            %flat = reshape %x,
                shape=(2*n*m,)  # After one.

            %unused = exp %y
            return %flat
        }
    """)
    assert [node.op.name for node in graph.nodes] == ["reshape", "exp"]


def test_every_kind_of_attribute_survives():
    text = """\
fn(%x: f32[n], %k: i64[]) where k >= -inf, n >= 1 {
  define_size %k, symbol=k
  check condition=k - n%4 != 0, error="ShapeError", message=("a \\"b\\"\\n", (n//2, max(k, 3)), (), (1,))
  check condition=n - 3 >= 0, error="ShapeError", message=(True, None, -1.5e-07, -inf, f32, i8[n, 2])
  %0: bf16[n] = cast %x, dtype=bf16 @ "model.py:3"
  %1: c64[] = literal value=c64((-0.0, nan))
  %2: bool[2, 1] = constant data=bool[2, 1](True, False)
  %3: u64[0] = constant data=u64[0]()
  return
}"""
    assert print_graph(parse_graph(text)) == text
    assert "model.py" not in print_graph(parse_graph(text), locations=False)


def test_a_built_graph_runs_the_same_after_a_round_trip():
    builder = new_builder()
    x = builder.parameter("x", TensorType(float32, (builder.new_symbol("rows"), 16)))
    flag = builder.parameter("flag", TensorType(bool_, ()))
    start = builder.define_size(builder.parameter("start", TensorType(int64, ())), "start", lower=None)
    weights = np.random.default_rng(0).normal(size=(16, 16)).astype(float32)
    with builder.at(Location("node 'a' (Gemm)")):
        product = contractions.matmul(x, creation.from_array(weights))
    (chosen,) = control.branch(flag, lambda: [nn.softmax(product, axes=[1])], lambda: [product * 0.1])
    sliced = views.slice_axis(chosen, 0, start, None, -2)
    graph = builder.finish([sequences.cumulative(sliced, axis=0, combiner="add"), *indexing.nonzero(x > 0)])
    parsed = round_trip(graph)
    assert large_constants(parsed) == large_constants(graph) != []
    arguments = (weights[:7], np.array(True), -2)
    first, second = (ReferenceExecutable(each, Signature.contiguous(each)).run(*arguments) for each in (graph, parsed))
    for left, right in zip(first, second, strict=True):
        np.testing.assert_array_equal(left, right)


@pytest.mark.parametrize("dtype", dtypes.SHORT_NAMES, ids=str)
def test_numbers_keep_their_bits(dtype):
    data = np.frombuffer(np.random.default_rng(0).bytes(48 * dtype.itemsize), dtype).copy()
    if dtype == bool_:
        data = data.view(np.uint8) > 127
    elif dtypes.is_a(dtype, dtypes.Category.INEXACT):
        parts = data.view(dtypes.part_dtype(dtype))
        with np.errstate(invalid="ignore"):
            parts[np.isnan(parts)] = np.nan
        parts[:6] = [np.nan, -np.nan, np.inf, -np.inf, -0.0, 0.1]
    builder = new_builder()
    values = [creation.from_array(each) for each in (data, *data[:6].reshape(-1, 1))]
    nodes = round_trip(builder.finish(values)).nodes
    assert nodes[0].attributes["data"].array.tobytes() == data.tobytes()
    literals = [node.attributes["value"].tobytes() for node in nodes if node.op is creation.literal]
    assert literals == list(dict.fromkeys(each.tobytes() for each in data[:6]))


NAMES = st.text(max_size=6) | st.sampled_from(["x", "0", "f32", "inf", "min", "fn", "return", "where", "True"])


@settings(max_examples=60, derandomize=True, database=None, deadline=None)
@given(st.lists(st.none() | NAMES, max_size=4), NAMES)
def test_users_text_stays_text(names, location):
    builder = new_builder()
    params = [builder.parameter(name, TensorType(float32, (builder.new_symbol(name or ""),))) for name in names]
    with builder.at(Location(location)):
        parsed = round_trip(builder.finish([-param for param in params]))
    assert [(param.name, param.type) for param in parsed.params] == [(each.name, each.type) for each in params]
    assert all(node.location == Location(location) for node in parsed.nodes)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("%y = exp %x return %y", "line 2: cannot parse"),
        ("%y = exp %z; return %y", "line 2: %z is not defined"),
        ("%x = exp %x; return %x", "%x is defined twice"),
        ("%y = explode %x; return %y", "no op called explode"),
        ("%y: f32[3] = exp %x; return %y", r"%y is declared as f32\[3\], but is f32\[n\]"),
        ("%y: f8[n] = exp %x; return %y", "expected one of the dtypes"),
        ("exp %x; return", "exp gives 1 results, but the text names 0"),
        ("%y = reshape %x; return %y", "shape"),
        ("%y = reshape %x, shape=(m,); return %y", "the size m is not defined"),
        ("%y = add %x, %p; return %y", "add needs operands of one shape"),
        ("%y = constant data=f32[99] $0; return %y", r"refers to \$0, but 0 constants"),
        ("%y = literal value=u8(256); return %y", "256"),
        ("%y = cond %p { %z = exp %x; return %z } { return %z }; return %y", "%z is not defined"),
    ],
)
def test_faults_are_named(body, message):
    with pytest.raises(FileFormatError, match=message):
        parse_graph(f"fn(%x: f32[n], %p: bool[]) {{\n{body}\n}}")

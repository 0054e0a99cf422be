import pytest

from tensorweld.ir.dtypes import float32, float64
from tensorweld.ir.shapes.symbolic import symbol
from tensorweld.ir.shapes.types import TensorType
from tensorweld.ir.text.parser import parse_graph
from tensorweld.ir.verifier import verify
from tensorweld.support.errors import InternalError


@pytest.fixture
def graph():
    return parse_graph("""
        fn(%x: f32[n], %k: i64[], %p: bool[]) {
            %a = exp %x
            %b = cond %p { %inner = log %a; return %inner } { return %x }
            define_size %k, symbol=k
            %c = iota length=k, start=0, step=1
            return %b, %c
        }
    """)


def assert_broken(graph, fault, marked_line):
    with pytest.raises(InternalError, match=f"after folding: .*{fault}") as caught:
        verify(graph, "folding")
    (marked,) = (line for line in str(caught.value).splitlines() if line.startswith(">"))
    assert marked_line in marked


def test_a_use_before_the_definition(graph):
    graph.nodes[:2] = graph.nodes[1::-1]
    assert_broken(graph, "is used where it is not defined", "= log")


def test_a_value_that_escapes_its_region(graph):
    graph.results[0] = graph.nodes[1].regions[0].results[0]
    assert_broken(graph, "%2 is used where it is not defined", "return %2, %3")


def test_a_node_that_is_listed_twice(graph):
    graph.nodes.insert(0, graph.nodes[0])
    assert_broken(graph, "%0 is defined twice", "= exp")


def test_a_result_that_disowns_its_node(graph):
    graph.nodes[0].result.node = graph.nodes[1]
    assert_broken(graph, "claims to come from <cond", "= exp")


def test_a_stale_type(graph):
    graph.nodes[0].result.type = TensorType(float64, graph.params[0].shape)
    assert_broken(graph, r"exp gives \(f32\[n\]\), but its results are \(f64\[n\]\)", "= exp")


def test_a_missing_attribute(graph):
    del graph.nodes[3].attributes["step"]
    assert_broken(graph, "iota does not take .* 'step'", "= iota")


def test_a_size_before_its_definition(graph):
    graph.nodes[2:] = graph.nodes[:1:-1]
    assert_broken(graph, "the size k is not defined", "= iota")


def test_a_size_that_is_defined_twice(graph):
    graph.nodes[2].attributes["symbol"] = symbol("n")
    assert_broken(graph, "needs a new symbol, got n", "define_size")


def test_two_symbols_with_one_name(graph):
    graph.nodes[2].attributes["symbol"] = symbol("k", None)
    assert_broken(graph, "two different symbols are called k", "= iota")


def test_a_parameters_symbol_must_stand_alone_somewhere(graph):
    graph.params[0].type = TensorType(float32, (2 * symbol("n"),))
    assert_broken(graph, "the size n is not defined", "fn(")

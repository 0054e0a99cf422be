import pytest
from passes.texts import assert_rewrites, ops_after

from tensorweld import DTypeError
from tensorweld.ir.text.parser import parse_graph
from tensorweld.passes.decompose import decompose


def test_a_composite_becomes_primitives():
    assert_rewrites(
        decompose,
        "fn(%x: f32[n]) { %y = gelu %x; return %y }",
        "fn(%x: f32[n]) { %p = normal_cdf %x; %y = multiply %x, %p; return %y }",
    )


def test_a_narrow_composite_widens_once():
    assert ops_after(decompose, "fn(%x: bf16[n]) { %y = gelu %x; return %y }") == [
        "cast",
        "normal_cdf",
        "multiply",
        "cast",
    ]


def test_each_narrow_op_rounds_its_result():
    text = "fn(%x: f16[n]) { %a = add %x, %x; %y = exp %a; return %y }"
    assert ops_after(decompose, text) == ["cast", "add", "cast", "cast", "exp", "cast"]


def test_complex_values_are_pairs_until_they_are_stored():
    assert_rewrites(
        decompose,
        "fn(%z: c64[n]) { %c = conj %z; %y = add %c, %z; return %y }",
        """fn(%z: c64[n]) { %re = real %z; %im = imag %z; %minus = negative %im
           %a = add %re, %re; %b = add %minus, %im; %y = complex %a, %b; return %y }""",
    )


def test_a_real_operand_halves_a_complex_matmul():
    text = "fn(%z: c64[n, k], %w: f32[k, m]) { %c = cast %w, dtype=c64; %y = matmul %z, %c; return %y }"
    assert ops_after(decompose, text).count("matmul") == 2


def test_regions_are_decomposed_too():
    text = """fn(%p: bool[], %x: f32[n]) { %y = cond %p { %a = gelu %x; return %a } { return %x }; return %y }"""
    assert "normal_cdf" in [node.op.name for node in decompose(parse_graph(text)).walk()]


def test_an_op_without_a_complex_rule_is_refused_by_name():
    with pytest.raises(DTypeError, match="running maximum does not take complex"):
        ops_after(decompose, """fn(%z: c64[n]) { %y = cumulative %z, axis=0, combiner="maximum"; return %y }""")

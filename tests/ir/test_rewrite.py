import pytest

from tensorweld.ir.dtypes import int64
from tensorweld.ir.graph.builder import current_builder
from tensorweld.ir.graph.rewrite import Match, Var, rewrite, rule
from tensorweld.ir.text.parser import parse_graph
from tensorweld.ir.text.printer import print_graph
from tensorweld.ir.verifier import verify
from tensorweld.ops.arithmetic import absolute, maximum, minimum, negative
from tensorweld.ops.creation import from_size
from tensorweld.ops.elementwise import astype
from tensorweld.ops.views import transpose
from tensorweld.support.errors import InternalError

x, y = Var("x"), Var("y")
DOUBLE_NEGATION = rule(Match(negative, Match(negative, x)), lambda x: x)


def assert_rewrites(rules, before, after=None, params="%x: f32[n, n], %y: f32[n, n], %p: bool[]"):
    """Without `after`, the body must stay as it is."""
    source, expected = (parse_graph(f"fn({params}) {{ {body} }}") for body in (before, after or before))
    text = print_graph(source)
    rewritten = rewrite(source, rules)
    verify(rewritten, "rewriting")
    assert print_graph(rewritten) == print_graph(expected)
    assert print_graph(source) == text


def test_a_repeated_name_means_the_same_value():
    rules = [rule(Match(maximum, x, x) | Match(minimum, x, x), lambda x: x)]
    assert_rewrites(rules, "%a = maximum %x, %x; %b = minimum %a, %x; return %b", "return %x")
    assert_rewrites(rules, "%a = maximum %x, %y; return %a")


def test_only_commutative_ops_match_either_way_round():
    rules = [rule(x + Match(negative, y), lambda x, y: x - y), rule(x / Match(negative, y), lambda x: x)]
    assert_rewrites(rules, "%a = negative %y; %b = add %a, %x; return %b", "%b = subtract %x, %y; return %b")
    assert_rewrites(rules, "%a = negative %y; %b = divide %a, %x; return %b")


def test_attributes_are_bound_and_conditions_heeded():
    twice = Match(transpose, Match(transpose, x, order="order"), order="order")
    rules = [rule(twice, lambda x: x, when=lambda order: order == (1, 0))]
    body = "%a = transpose %x, order={}; %b = transpose %a, order={}; return %b"
    assert_rewrites(rules, body.format((1, 0), (1, 0)), "return %x")
    assert_rewrites(rules, body.format((0, 1), (1, 0)))
    assert_rewrites(rules, body.format((0, 1), (0, 1)))


def test_what_a_rule_builds_is_rewritten_too_and_keeps_the_location():
    rules = [rule(x - y, lambda x, y: x + -y), DOUBLE_NEGATION]
    before = '%a = negative %y; %b = subtract %x, %a @ "f.py:2"; return %b'
    assert_rewrites(rules, before, '%b = add %x, %y @ "f.py:2"; return %b')


def test_equal_nodes_merge_and_checks_survive():
    check = 'check condition=n >= 1, error="ShapeError", message=()'
    before = f"{check}; %a = exp %x; %b = exp %x; %dead = log %y; return %a, %b"
    assert_rewrites([], before, f"{check}; %a = exp %x; return %a, %a")


def test_rules_reach_into_regions():
    before = "%a = negative %x; %r = cond %p { %b = negative %a; return %b } { return %y }; return %r"
    assert_rewrites([DOUBLE_NEGATION], before, "%r = cond %p { return %x } { return %y }; return %r")


def test_a_rule_does_not_reuse_the_name_of_a_later_size():
    graph = parse_graph("fn(%x: i64[]) { %a = absolute %x; %b = negative %x; define_size %b, symbol=k; return %a }")
    through_size = rule(Match(absolute, x), lambda x: from_size(current_builder().define_size(x, "k")))
    verify(rewrite(graph, [through_size]), "rewriting")


def test_a_rule_may_not_change_the_type():
    with pytest.raises(InternalError, match="a rewrite of negative"):
        assert_rewrites([rule(Match(negative, x), lambda x: astype(x, int64))], "%a = negative %x; return %a")

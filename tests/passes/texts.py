"""Compares a pass's output with IR text."""

from tensorweld.ir.text.parser import parse_graph
from tensorweld.ir.text.printer import print_graph
from tensorweld.ir.verifier import verify


def assert_rewrites(apply, before, after):
    graph = apply(parse_graph(before))
    verify(graph, apply.__name__)
    assert print_graph(graph, locations=False) == print_graph(parse_graph(after), locations=False)


def assert_keeps(apply, text):
    assert_rewrites(apply, text, text)


def ops_after(apply, text):
    return [node.op.name for node in apply(parse_graph(text)).nodes]

"""`check`: compiled code against the reference device.

The node at fault is found by bisection. The graph is cut after one of the model's nodes, and the values that cross
the cut become its results. Making every value a result would take one compile, but would undo the fusion that may
be the cause.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any

from tensorweld.cli import internals
from tensorweld.cli.comparing import Difference, compare_all, report_outputs
from tensorweld.cli.model_run import ModelRun
from tensorweld.cli.rounding import rounding_noise
from tensorweld.cli.terminal import Report, progress
from tensorweld.compiler.options import Options
from tensorweld.ir.graph.nodes import Graph
from tensorweld.ir.shapes.types import RowSparseType
from tensorweld.support.errors import ArgumentError

_REFERENCE = Options("reference")


def check_call(call: ModelRun, tolerance: float | None) -> Report:
    if call.options.device == _REFERENCE.device:
        raise ArgumentError("check compares a device with the reference; choose another --device")
    call.run()
    variant, arguments = call.compile()  # Both devices get these arguments, so they draw the same random numbers.
    traced = variant.traced
    actual = traced.finish(variant.run(*arguments) or ())
    with progress("running the reference"):
        expected = traced.finish(internals.run_graph(traced.graph, arguments, _REFERENCE))
        differences = compare_all(actual, expected, tolerance, partial(rounding_noise, traced.graph, arguments))
    report = report_outputs([port.name for port in call.model.outputs], differences)
    if report.facts["agrees"]:
        return report + Report({"first_difference": None}, ["The compiled model agrees with the reference."])
    with progress("looking for the first node that differs"):
        found = _first_difference(traced.graph, arguments, call.options, tolerance)
    if found is None:
        failure = "the outputs differ from the reference, but not when compiled anew; try `tensorweld cache --clear`"
        return report + Report({"first_difference": None}, failure=failure)
    node, difference = found
    facts = {"node": node, "error": difference.error, "detail": difference.detail}
    return report + Report({"first_difference": facts}, failure=f"{node} is the first to differ: {difference.detail}")


def _first_difference(
    graph: Graph, arguments: Sequence[Any], options: Options, tolerance: float | None
) -> tuple[str, Difference] | None:
    @cache
    def difference_at(cut: int) -> Difference | None:
        part = _up_to(graph, cut)
        if not part.results:
            return None
        actual, expected = (internals.run_graph(part, arguments, each) for each in (options, _REFERENCE))
        found = compare_all(actual, expected, tolerance, partial(rounding_noise, part, arguments))
        return next((each for each in found if not each.agrees), None)

    located = [(at + 1, node.location) for at, node in enumerate(graph.nodes) if node.location]
    following = [location for _, location in located[1:]] + [None]
    cuts = [(cut, location) for (cut, location), after in zip(located, following) if location != after]
    first = bisect_left(cuts, True, key=lambda each: difference_at(each[0]) is not None)
    if first == len(cuts) or (difference := difference_at(cuts[first][0])) is None:
        return None
    return cuts[first][1].text, difference


def _up_to(graph: Graph, cut: int) -> Graph:
    needed = {*graph.results, *(value for node in graph.nodes[cut:] for value in node.inputs())}
    computed = (value for node in graph.nodes[:cut] if node.operands for value in node.results)
    results = [value for value in computed if value in needed and not isinstance(value.type, RowSparseType)]
    return replace(graph, nodes=graph.nodes[:cut], results=results)

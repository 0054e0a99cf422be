"""`inspect`: what a model takes and gives, and what it needs that tensorweld lacks."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path

from tensorweld._loading import load
from tensorweld.cli import internals
from tensorweld.cli.terminal import Report, progress, shape_text, table
from tensorweld.frontends.common.refusals import MissingOperatorsError
from tensorweld.ir.graph.nodes import Graph
from tensorweld.runtime.models.model import typical_trace
from tensorweld.runtime.models.ports import Port
from tensorweld.runtime.shape_pins import ShapesArgument


def inspect_model(path: Path, pins: ShapesArgument, *, with_nodes: bool) -> Report:
    graph, missing = None, dict[str, Sequence[str]]()
    optional: Sequence[Port] = []
    with progress(f"reading {path.name}"):
        try:
            model = load(path, shapes=pins)
            inputs, optional, outputs = model.inputs, model.optional_inputs, model.outputs
            graph = traced.graph if (traced := typical_trace(model)) else None
        except MissingOperatorsError as error:
            inputs, outputs = internals.declared_ports(path)
            missing.update(sorted(error.users.items()))
    report = Report({"model": str(path), "inferred": graph is not None})
    report += _ports("input", inputs) + _ports("optional input", optional) + _ports("output", outputs)
    if with_nodes:
        report += _nodes(graph)
    if graph is None:
        cause = "operators are missing" if missing else "they depend on the call"
        report += Report(parts=[f"Shapes are as the file declares them. None were inferred, since {cause}."])
    return report + _missing(missing)


def _ports(title: str, ports: Sequence[Port]) -> Report:
    dtypes = [port.dtype.name if port.dtype.itemsize else None for port in ports]  # An output need not declare one.
    facts = [{"name": port.name, "dtype": dtype, "shape": port.shape} for port, dtype in zip(ports, dtypes)]
    rows = [[port.name, dtype or "?", shape_text(port.shape)] for port, dtype in zip(ports, dtypes)]
    return Report({f"{title.replace(' ', '_')}s": facts}, [table([title, "dtype", "shape"], rows)] if rows else [])


def _nodes(graph: Graph | None) -> Report:
    """Each of the model's nodes becomes some ops. Its results are those of theirs that something else reads."""
    nodes = list(graph.walk()) if graph else []
    leaving = {each for node in nodes for each in node.operands if each.node and each.node.location != node.location}
    leaving.update(graph.results if graph else (), *(region.results for node in nodes for region in node.regions))
    types: dict[str, list[str]] = {}
    for node in nodes:
        if node.location and node.operands and (own := [str(each.type) for each in node.results if each in leaving]):
            types.setdefault(node.location.text, []).extend(own)
    facts = [{"node": name, "types": each} for name, each in types.items()]
    rows = [[name, ", ".join(each)] for name, each in types.items()]
    return Report({"nodes": facts}, [table(["node", "gives"], rows)] if rows else [])


def _missing(users: Mapping[str, Sequence[str]]) -> Report:
    rows = [[name, len(nodes), nodes[0]] for name, nodes in users.items()]
    shown = table(["unsupported operator", ">uses", "first use"], rows) if rows else "Every operator is supported."
    return Report({"unsupported": users}, [shown])

"""What the commands need of models and of the compiler, beyond running them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from tensorweld.compiler.options import Options
from tensorweld.compiler.pipeline import build
from tensorweld.frontends.paddle.files import find_export
from tensorweld.ir.dtypes import Array
from tensorweld.ir.graph.nodes import Graph
from tensorweld.ir.graph.signature import Interface, Signature
from tensorweld.ir.shapes.hints import Hints
from tensorweld.ir.shapes.symbolic import Size
from tensorweld.runtime.dispatch import compile_lock
from tensorweld.runtime.models.model import Model, typical_trace
from tensorweld.runtime.models.ports import Port
from tensorweld.runtime.saving.container import is_saved_program
from tensorweld.runtime.weights import STORE
from tensorweld.support.errors import InternalError


def size_formulas(model: Model) -> dict[str, Size]:
    """The named sizes of inputs that the import found to follow from others."""
    types = traced.interface.types if (traced := typical_trace(model)) else ()
    pairs = (pair for port, type in zip(model.inputs, types) for pair in zip(port.shape or (), type.shape))
    return {name: size for name, size in pairs if isinstance(name, str) and name != str(size)}


def run_graph(graph: Graph, arguments: Sequence[Any], options: Options) -> tuple[Array, ...]:
    """Compiles it for these arguments' class of sizes, past the cache."""
    hinted = replace(graph, hints=Hints(Interface.of(graph).bind(arguments)))
    with compile_lock:
        executable = build("check", hinted, Signature.contiguous(graph), options, STORE)
    if (results := executable.run(*arguments)) is None:
        raise InternalError("a part of the model refused a call that the whole accepts")
    return results


def is_onnx(path: Path) -> bool:
    return not is_saved_program(path) and find_export(path) is None


def declared_ports(path: Path) -> tuple[list[Port], list[Port]]:
    """The inputs and outputs of a model that cannot be loaded."""
    if (export := find_export(path)) is not None:
        from tensorweld.frontends.paddle.formats import legacy, pir

        program = (legacy if export.is_legacy else pir).read_program(export.program.read_bytes())
        inputs = [Port(name, each.dtype, each.shape) for name, each in program.inputs.items()]
        return inputs, [Port(name, each.dtype, each.shape) for name, each in program.outputs]
    from tensorweld.frontends.onnx import parsing, reader

    graph = parsing.parse(path.read_bytes()).model.graph
    weights = {each.name for each in graph.initializer}
    inputs = [reader.read_port(each) for each in graph.input if each.name not in weights]
    return inputs, list(map(reader.read_output_port, graph.output))

"""Runs functions over graph values, without the Python front end."""

from dataclasses import replace

import numpy as np

from tensorweld.backends.reference.interpreter import ReferenceExecutable
from tensorweld.compiler.options import Options
from tensorweld.compiler.traced import Traced
from tensorweld.ir.graph.builder import Builder
from tensorweld.ir.graph.signature import Signature
from tensorweld.ir.shapes.hints import Hints
from tensorweld.ir.shapes.types import TensorType
from tensorweld.passes.decompose import decompose
from tensorweld.runtime.dispatch import Dispatcher


def build_graph(function, arrays):
    """The graph of `function`, which returns a list of values, with every size symbolic."""
    builder = Builder()
    params = []
    for position, array in enumerate(arrays):
        shape = tuple(builder.new_symbol(f"x{position}.{axis}", size) for axis, size in enumerate(array.shape))
        params.append(builder.parameter(f"x{position}", TensorType(array.dtype, shape)))
    with builder.active():
        return builder.finish(function(*params))


def run(function, arrays, device):
    dispatcher = Dispatcher(lambda *_: Traced("test", build_graph(function, arrays), list), Options(device))
    return dispatcher.call(None, arrays)


def decomposed(graph):
    """The graph in primitives, as for its hinted sizes. Its own hints record the choices that were made."""
    return decompose(replace(graph, hints=Hints(graph.hints.sizes)))


def run_decomposed(function, arrays):
    """Checks decompositions on NumPy, which is far quicker than compiling them."""
    graph = decomposed(build_graph(function, arrays))
    return [np.asarray(array) for array in ReferenceExecutable(graph, Signature.contiguous(graph)).run(*arrays)]

"""Short ways to build and run graphs."""

from contextlib import ExitStack

import numpy as np

from tensorweld.backends.reference.interpreter import ReferenceExecutable
from tensorweld.ir.dtypes import float32
from tensorweld.ir.graph.builder import Builder
from tensorweld.ir.graph.signature import Signature
from tensorweld.ir.shapes.types import TensorType
from tensorweld.ir.verifier import verify

OPEN_BUILDERS = ExitStack()


def new_builder():
    """One that is active until the test ends."""
    return OPEN_BUILDERS.enter_context(Builder().active())


def vectors(**hints):
    """A builder, then a float32 vector for each keyword, which names its length and gives the hint."""
    builder = new_builder()
    sizes = [builder.new_symbol(name, hint) for name, hint in hints.items()]
    return builder, *(builder.parameter(None, TensorType(float32, (size,))) for size in sizes)


def ramps(*lengths):
    return [np.arange(1, length + 1, dtype=float32) for length in lengths]


def run(graph, *arguments):
    """The results as lists, or None if the arguments fail a guard."""
    verify(graph, "building")
    results = ReferenceExecutable(graph, Signature.contiguous(graph)).run(*arguments)
    return None if results is None else [result.tolist() for result in results]


def op_names(graph):
    return [node.op.name for node in graph.walk()]

"""A Paddle export as a source of graph IR."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Mapping

from tensorweld.frontends.common.operands import from_weight
from tensorweld.frontends.common.randomness import Keys
from tensorweld.frontends.common.refusals import refuse_operators
from tensorweld.frontends.paddle.files import Export
from tensorweld.frontends.paddle.formats import legacy, pir
from tensorweld.frontends.paddle.formats.weights import SelectedRows, Weight, read_weights
from tensorweld.frontends.paddle.items import Item
from tensorweld.frontends.paddle.program import Program, Statement, Variable, assigned, pruned
from tensorweld.frontends.paddle.scope import Scope
from tensorweld.ir.dtypes import Array
from tensorweld.ir.graph.builder import Builder
from tensorweld.ir.graph.nodes import Value
from tensorweld.ops.sparse import row_sparse, to_dense
from tensorweld.runtime.models.demands import RANDOM_STATE
from tensorweld.runtime.models.files import ModelFiles
from tensorweld.runtime.models.ports import Port
from tensorweld.runtime.models.sources import Description, ModelSource
from tensorweld.support.errors import FileFormatError, UnsupportedError


class PaddleSource(ModelSource):
    def __init__(self, export: Export, files: ModelFiles) -> None:
        name = export.program.name
        self.program = program = (legacy if export.is_legacy else pir).read_program(bytes(files.read(name)))
        refuse_operators(program.unsupported)
        self._statements, needed = _needed_part(program)
        weights = read_weights(export, files, program.weights)
        self._weights = {variable: weight for variable, weight in weights.items() if variable in needed}
        inputs, outputs = (
            [Port(name, each.dtype, each.shape) for name, each in ports]
            for ports in (program.inputs.items(), program.outputs)
        )
        self.description = Description(name, inputs, outputs)

    def build(self, builder: Builder, inputs: Mapping[str, Value], arrays: Mapping[str, Array]) -> list[Value]:
        items: dict[Variable, Item] = {each: _weight_value(weight) for each, weight in self._weights.items()}
        items |= {each.variable: inputs[name] for name, each in self.program.inputs.items()}
        scope = Scope(builder, Keys(inputs.get(RANDOM_STATE)), ChainMap(items)).run(self._statements)
        return [to_dense(scope.tensor(each.variable)) for _, each in self.program.outputs]


def _needed_part(program: Program) -> tuple[list[Statement], set[Variable]]:
    """The statements that matter to the outputs, and the inputs and weights that they read."""
    if not program.outputs:
        raise FileFormatError("expected a program with outputs, as paddle.jit.save and save_inference_model write")
    needed = {each.variable for _, each in program.outputs}
    statements = pruned(program.statements, needed)
    changed = needed.intersection(assigned(program.statements))
    if stateful := [each.variable.name for each in program.weights if each.variable in changed]:
        raise UnsupportedError(f"a model that keeps state between calls is not supported: it changes {stateful}")
    return statements, needed


def _weight_value(weight: Weight) -> Value:
    if isinstance(weight, SelectedRows):
        return row_sparse(from_weight(weight.rows), from_weight(weight.values), height=weight.height)
    return from_weight(weight)

"""One compiled piece of a graph: tensors and numbers in, tensors and numbers out."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch.fx import Node
from torch.fx.node import map_arg

from tensorweld.compiler.traced import Traced
from tensorweld.frontends.torch.cut_graph import CutGraph
from tensorweld.frontends.torch.fallbacks import report_ops
from tensorweld.frontends.torch.gpus import call_on, gpus_of
from tensorweld.frontends.torch.nodes import (
    attribute_of,
    base_of,
    example_of,
    hint_of,
    is_mutation,
    is_number,
    memory_order,
    name_of,
    place_of,
    source_of,
)
from tensorweld.frontends.torch.observing import OBSERVATION
from tensorweld.frontends.torch.settings import Settings
from tensorweld.frontends.torch.stages import Cut
from tensorweld.frontends.torch.tensors import as_array, as_tensor, reflagged
from tensorweld.ir.graph.constant import Constant
from tensorweld.runtime.dispatch import Dispatcher
from tensorweld.support.errors import LinAlgError

_Reader = Callable[[Any, list[torch.Tensor]], Any]  # It keeps any copy that it makes alive in the list.


class _RefusedError(Exception):
    """Nodes that were translated for the traced call cannot be for this one."""

    def __init__(self, nodes: Mapping[Node, str]) -> None:
        self.nodes = nodes


class Piece:
    """It is translated at once, for the sizes that PyTorch traced, to learn which nodes it must refuse.

    `frozen` has the inputs that are constants. They are still among the arguments, and are not looked at.
    """

    def __init__(self, cut: Cut, settings: Settings, frozen: Mapping[Node, Constant] | None = None) -> None:
        self.cut, self.settings, self._frozen = cut, settings, frozen or {}
        self._gpu = next(iter(gpus_of(map(example_of, (*cut.inputs, *cut.nodes)))), None)
        written = {source_of(node) for node in cut.outputs if is_mutation(node)}
        self._passed = [(at, _reader(node, written)) for at, node in enumerate(cut.inputs) if node not in self._frozen]
        self._dispatcher = Dispatcher(self._trace, settings.options(self._gpu))
        built = CutGraph(cut, self._frozen, [_hints(example_of(cut.inputs[at])) for at, _ in self._passed])
        for node in cut.nodes if self._gpu else ():
            if set(gpus_of(map(example_of, (node, *node.all_input_nodes)))) - {self._gpu}:
                built.refused[node] = f"it uses a second GPU besides {self._gpu}"
        self.refused, self._first = built.refused, built.traced()
        self._draws = built.draws
        self._writers = [self._writer(node) for node in cut.outputs] if not self.refused else []

    @property
    def compile_count(self) -> int:
        return self._dispatcher.compile_count

    def run(self, arguments: Sequence[Any]) -> list[Any]:
        copies: list[torch.Tensor] = []
        arrays = [read(arguments[position], copies) for position, read in self._passed]
        if self._draws:  # From PyTorch's generator, so that `torch.manual_seed` decides it.
            arrays.append(torch.randint(2**62, (2,), device="cpu").numpy())
        try:
            call = self._dispatcher.call
            results = iter(call(None, arrays) if self._gpu is None else call_on(self._gpu, call, None, arrays))
        except _RefusedError as error:
            refused = error.nodes
        except LinAlgError as error:
            raise torch.linalg.LinAlgError(str(error)) from None
        else:
            if seen := OBSERVATION.get():
                seen.pieces.append(seen.report(*self._dispatcher.prepare(None, arrays)))
            return [write(results, arguments) for write in self._writers]
        users = {name_of(node): [f"{place_of(node)}, where {reason}"] for node, reason in refused.items()}
        report_ops(users, self.settings)
        return self._run_in_pytorch(arguments)

    def _run_in_pytorch(self, arguments: Sequence[Any]) -> list[Any]:
        values = dict(zip(self.cut.inputs, arguments))
        for node in self.cut.nodes:
            operands, keywords = map_arg((node.args, node.kwargs), values.__getitem__)
            values[node] = node.target(*operands, **keywords) if callable(node.target) else attribute_of(node)
        return [values[node] for node in self.cut.outputs]

    def _trace(self, _: None, arguments: Sequence[Any], earlier: Sequence[Traced]) -> Traced:
        if not earlier and self._first.interface.bind(arguments) is not None:
            return self._first
        hints = [each if isinstance(each, int | float) else each.shape for each in arguments]
        built = CutGraph(self.cut, self._frozen, hints)
        traced = built.traced()
        if built.refused:
            raise _RefusedError(built.refused)
        return traced

    def _writer(self, node: Node) -> Callable[[Any, Sequence[Any]], Any]:
        """What makes the node's value of the next results."""
        example = example_of(node)
        if is_mutation(node):
            position = self.cut.inputs.index(source_of(node))
            return lambda results, arguments: (next(results), arguments[position])[1]
        if is_number(node):
            return lambda results, _: next(results).item()
        order, device = memory_order(example) if not example.is_sparse else (), example.device

        def dense(array: Any, order: Sequence[int]) -> torch.Tensor:
            return as_tensor(array, order).to(device) if self._gpu else as_tensor(array, order)

        def sparse(results: Any, _: Sequence[Any]) -> torch.Tensor:
            rows, values, height = next(results), next(results), next(results).item()
            parts = (dense(each, range(each.ndim)) for each in (rows, values))
            return torch.sparse_coo_tensor(*parts, (height, *values.shape[1:]), check_invariants=False)

        return sparse if example.is_sparse else lambda results, _: dense(next(results), order)


def _reader(node: Node, written: Collection[Node]) -> _Reader:
    example = example_of(node)
    if is_number(node):
        is_flag, is_float = isinstance(example, torch.SymBool | bool), isinstance(example, torch.SymFloat | float)
        convert: Callable[[Any], Any] = np.asarray if is_flag else float if is_float else int
        return lambda number, _: convert(number)
    if node in written:  # Dynamo guards the flags of a graph's own arguments.
        return lambda tensor, _: as_array(tensor, is_written=True)
    is_conj, is_neg = (example.is_conj(), example.is_neg()) if isinstance(example, torch.Tensor) else (False, False)
    sees_writes = base_of(node) in written

    def read(tensor: torch.Tensor, copies: list[torch.Tensor]) -> Any:
        """The program applies the flags that tracing saw. A gradient or another piece's result may have others."""
        if sees_writes or tensor.is_conj() != is_conj or tensor.is_neg() != is_neg:
            stored = reflagged(tensor, is_conj=tensor.is_conj() != is_conj, is_neg=tensor.is_neg() != is_neg)
            copies.append(tensor := stored.clone())
        return as_array(tensor)

    return read


def _hints(example: Any) -> Any:
    return tuple(map(hint_of, example.shape)) if isinstance(example, torch.Tensor) else hint_of(example)

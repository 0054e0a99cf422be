"""One compiled piece of a graph: tensors and numbers in, tensors and numbers out."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch.fx import Node
from torch.utils.weak import WeakIdKeyDictionary

from tensorweld.compiler.dispatch import Dispatcher
from tensorweld.compiler.traced import Traced
from tensorweld.frontends.torch.nodes import example_of, hint_of, is_mutation, is_number, memory_order, source_of
from tensorweld.frontends.torch.settings import Settings
from tensorweld.frontends.torch.stages import Cut
from tensorweld.frontends.torch.tensors import as_array, as_tensor
from tensorweld.frontends.torch.translator import Translator
from tensorweld.ir.constant import Constant

_Run = Callable[[Sequence[Any]], list[Any]]


class Piece:
    """It is translated at once, for the sizes that PyTorch traced, to learn which nodes it must refuse.

    `frozen` has the inputs that are constants. They are still among the arguments, and are not looked at.
    """

    def __init__(self, cut: Cut, settings: Settings, frozen: Mapping[Node, Constant] | None = None) -> None:
        self.cut, self.settings, self._frozen = cut, settings, frozen or {}
        examples = [example_of(node) for node in (*cut.inputs, *cut.nodes)]
        self._is_on_gpu = any(isinstance(each, torch.Tensor) and each.is_cuda for each in examples)
        self._passed = [(at, _reader(node)) for at, node in enumerate(cut.inputs) if node not in self._frozen]
        self._dispatcher = Dispatcher(self._trace, settings.options(is_on_gpu=self._is_on_gpu))
        translator = Translator(cut, self._frozen, [_hints(example_of(cut.inputs[at])) for at, _ in self._passed])
        self.refused, self._first = translator.refused, translator.traced()
        self._draws = translator.draws
        self._writers = [self._writer(node) for node in cut.outputs] if not self.refused else []

    @property
    def compile_count(self) -> int:
        return self._dispatcher.compile_count

    def run(self, arguments: Sequence[Any]) -> list[Any]:
        arrays = [read(arguments[position]) for position, read in self._passed]
        if self._draws:  # From PyTorch's generator, so that `torch.manual_seed` decides it.
            arrays.append(torch.randint(2**62, (2,), device="cpu").numpy())
        results = iter(self._dispatcher.call(None, arrays))
        return [write(results, arguments) for write in self._writers]

    def _trace(self, _: None, arguments: Sequence[Any], earlier: Sequence[Traced]) -> Traced:
        if not earlier and self._first.interface.bind(arguments) is not None:
            return self._first
        hints = [each if isinstance(each, int | float) else each.shape for each in arguments]
        translator = Translator(self.cut, self._frozen, hints)
        return translator.traced(must_succeed=True)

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
            return as_tensor(array, order).to(device) if self._is_on_gpu else as_tensor(array, order)

        def sparse(results: Any, _: Sequence[Any]) -> torch.Tensor:
            rows, values, height = next(results), next(results), next(results).item()
            parts = (dense(each, range(each.ndim)) for each in (rows, values))
            return torch.sparse_coo_tensor(*parts, (height, *values.shape[1:]), check_invariants=False)

        return sparse if example.is_sparse else lambda results, _: dense(next(results), order)


def _reader(node: Node) -> Callable[[Any], Any]:
    example = example_of(node)
    if isinstance(example, torch.SymBool | bool):
        return np.asarray
    return (float if isinstance(example, torch.SymFloat | float) else int) if is_number(node) else as_array


def _hints(example: Any) -> Any:
    return tuple(map(hint_of, example.shape)) if isinstance(example, torch.Tensor) else hint_of(example)


def frozen_piece(piece: Piece, weights: Collection[Node]) -> _Run:
    """Dynamo shares one graph between modules that are alike, so there is a frozen piece for each set of weights."""
    changed = {source_of(node) for node in piece.cut.outputs if is_mutation(node)}
    chosen = {at: node for at, node in enumerate(piece.cut.inputs) if node in weights and node not in changed}
    chosen = {at: node for at, node in chosen.items() if not is_number(node)}
    if not chosen:
        return piece.run
    by_first_weight = WeakIdKeyDictionary()

    def run(arguments: Sequence[Any]) -> list[Any]:
        tensors = [arguments[position] for position in chosen]
        state = [(each.data_ptr(), each.shape, each.is_inference() or each._version) for each in tensors]
        frozen: Piece
        known_state, frozen = by_first_weight.get(tensors[0], (None, piece))
        if state != known_state:
            constants = {node: _constant(each) for node, each in zip(chosen.values(), tensors)}
            by_first_weight[tensors[0]] = state, (frozen := Piece(piece.cut, piece.settings, constants))
        return frozen.run(arguments)

    return run


def _constant(tensor: torch.Tensor) -> Constant:
    return Constant(np.array(as_array(tensor.resolve_conj().resolve_neg()), order="C"))

"""Weights as constants, for as long as they provably stay the same.

A version counter misses many writes: those of fused optimizers and batch norms, and any through `.data` or NumPy. So a
frozen weight shares its memory with a copy-on-write clone. PyTorch moves the weight to new memory before it hands
out any pointer that can write, and the clone keeps the old address from being used again. A weight that is still
at that address is therefore unchanged.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch.autograd.graph import get_gradient_edge
from torch.fx import Node
from torch.utils.weak import WeakIdKeyDictionary

from tensorweld.frontends.torch.nodes import example_of
from tensorweld.frontends.torch.piece import Piece
from tensorweld.frontends.torch.tensors import as_array, as_constant, reflagged, resolved
from tensorweld.support.hashing import bytes_of


def frozen_piece(piece: Piece, weights: Collection[Node]) -> Callable[[Sequence[Any]], list[Any]]:
    """Dynamo shares one graph between modules that are alike, so there is a frozen piece for each set of weights."""
    positions = [
        position
        for position, node in enumerate(piece.cut.inputs)
        if node in weights and isinstance(example_of(node), torch.Tensor)
    ]
    if not positions:
        return piece.run
    by_first_weight = WeakIdKeyDictionary()

    def run(arguments: Sequence[Any]) -> list[Any]:
        frozen: _Frozen | None = by_first_weight.get(arguments[positions[0]])
        if frozen is None or not frozen.is_current(arguments):
            frozen = _Frozen(piece, {position: arguments[position] for position in positions}, frozen)
            by_first_weight[arguments[positions[0]]] = frozen
        return frozen.piece.run(arguments)

    return run


class _Frozen:
    """A weight can move without changing, as when it is saved. Then the `earlier` piece is kept."""

    def __init__(self, general: Piece, weights: Mapping[int, torch.Tensor], earlier: _Frozen | None) -> None:
        self._clones = {at: clone for at, weight in weights.items() if (clone := _watching_clone(weight)) is not None}
        self._positions, self._places = list(self._clones), list(map(_place, self._clones.values()))
        self.piece: Piece = general
        if earlier and earlier._has_contents(self._clones):
            self.piece = earlier.piece
        elif self._clones:
            constants = {general.cut.inputs[at]: as_constant(clone) for at, clone in self._clones.items()}
            self.piece = Piece(general.cut, general.settings, constants)

    def is_current(self, arguments: Sequence[Any]) -> bool:
        return [_place(arguments[position]) for position in self._positions] == self._places

    def _has_contents(self, clones: Mapping[int, torch.Tensor]) -> bool:
        return clones.keys() == self._clones.keys() and all(
            _has_same_bits(clone, self._clones[position]) for position, clone in clones.items()
        )


def _place(tensor: torch.Tensor) -> tuple[Any, ...]:
    """Dynamo guards the dtype, and the flags for a lazy conjugate or sign."""
    return tensor.const_data_ptr(), tensor.shape, tensor.stride()


def _watching_clone(weight: torch.Tensor) -> torch.Tensor | None:
    """None if the weight could change unseen. On a GPU, a replayed CUDA graph writes without asking PyTorch."""
    if not weight.is_cpu or weight.layout != torch.strided or _has_other_holders(weight):
        return None
    # PyTorch 2.13 breaks a copy-on-write storage that grows, as the statistics of quantisation's observers do.
    if weight.numel() < 2:
        return None
    try:
        clone = torch._lazy_clone(reflagged(weight.detach(), is_conj=False, is_neg=False))
    except RuntimeError:  # The memory is not PyTorch's own: it is NumPy's, a file's, or shared between processes.
        return None
    clone = reflagged(clone, is_conj=weight.is_conj(), is_neg=weight.is_neg())
    return clone if _place(clone) == _place(weight) else None


def _has_other_holders(weight: torch.Tensor) -> bool:
    """Such as a NumPy array or a DLPack capsule, which has a pointer already."""
    storage = weight.untyped_storage()
    if torch._C._storage_Use_Count(storage._cdata) > 2:  # The weight, and `storage`.
        return True
    if weight._use_count() == 2 and weight.requires_grad and weight.is_leaf and not weight.is_inference():
        # The second holder may be the node that sums its gradient. If not, making that node adds a third.
        with torch.inference_mode(False), torch.enable_grad():
            edge = get_gradient_edge(weight)
        return bool(edge.node.variable._use_count() > 2)
    return bool(weight._use_count() > 1)


def _has_same_bits(first: torch.Tensor, second: torch.Tensor) -> bool:
    if _place(first) == _place(second):
        return True
    first, second = resolved(first), resolved(second)
    return first.shape == second.shape and np.array_equal(bytes_of(as_array(first)), bytes_of(as_array(second)))

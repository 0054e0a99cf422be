"""Arguments that share memory with one that the graph writes.

A traced graph reads the old contents of all its inputs and writes at its end, which is right only if they lie apart.
Dynamo has no guard for that. Where they share a storage during tracing, AOTAutograd also builds in their offsets.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from typing import Any

import torch

from tensorweld.frontends.torch.fallbacks import warn_once

_Call = Callable[..., Any]
_CERTAIN_OVERLAP = 1  # Of a tensor with itself, as after `expand`.


def guard_aliasing(compiled: _Call, in_pytorch: _Call, examples: Sequence[Any], written: Collection[int]) -> _Call:
    """`written` has the positions of the arguments that change."""
    positions = [at for at, each in enumerate(examples) if _has_memory(each)]
    storages = defaultdict(list)
    for position in positions:
        storages[examples[position].untyped_storage()._cdata].append(position)
    groups = [group for group in storages.values() if len(group) > 1 and any(each in written for each in group)]
    traced_offsets = _offsets(examples, groups)

    def call(*arguments: Any) -> Any:
        if _offsets(arguments, groups) == traced_offsets and not _any_overlap(arguments, positions, written):
            return compiled(*arguments)
        warn_once("overlap", "a call that writes an argument whose memory another shares, so it runs in PyTorch")
        return in_pytorch(*arguments)

    return call


def _has_memory(item: Any) -> bool:
    is_plain = isinstance(item, torch.Tensor) and not torch.utils._python_dispatch.is_traceable_wrapper_subclass(item)
    return is_plain and item.layout == torch.strided and torch._C._has_storage(item) and not item.is_meta


def _offsets(arguments: Sequence[Any], groups: Sequence[Sequence[int]]) -> list[tuple[bool, int]]:
    """Whether each still lies in the storage of its group's first, and where."""
    return [
        (arguments[at].untyped_storage() is arguments[group[0]].untyped_storage(), arguments[at].storage_offset())
        for group in groups
        for at in group
    ]


def _any_overlap(arguments: Sequence[Any], positions: Sequence[int], written: Collection[int]) -> bool:
    """By the first and last address of each, so interleaved tensors count too."""
    end_of_any = end_of_written = 0
    for start, position in sorted([(arguments[at].const_data_ptr(), at) for at in positions]):
        tensor = arguments[position]
        if not (length := tensor.nbytes):
            continue
        if not tensor.is_contiguous():
            if position in written and torch._debug_has_internal_overlap(tensor) == _CERTAIN_OVERLAP:
                return True
            last = sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride()))
            length = (last + 1) * tensor.itemsize
        if start < (end_of_any if position in written else end_of_written):
            return True
        end_of_any = max(end_of_any, start + length)
        if position in written:
            end_of_written = start + length
    return False

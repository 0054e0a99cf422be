"""The ops that PyTorch is to break into others while it traces."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch._decomp import core_aten_decompositions, decomposition_table

from tensorweld.frontends.torch.operators import translation_of

# PyTorch can decompose these too, though they are in its core set or beside it.
_FURTHER_DECOMPOSED = (
    "addmv bucketize cauchy dist exponential geometric hardtanh isneginf ldexp linalg_vector_norm log_normal "
    "narrow_copy new_empty_strided normal permute_copy tril_indices triu_indices unbind_copy uniform view_copy "
    "as_strided_copy rrelu_with_noise_backward _addmm_activation batch_norm_backward".split()
)


@cache
def decompositions() -> dict[Any, Callable[..., Any]]:
    """An op that we translate stays whole. That is what reaches the tuned kernels, and it is also quicker to trace."""
    packets = {getattr(torch.ops.aten, name) for name in _FURTHER_DECOMPOSED}
    further = {op: each for op, each in decomposition_table.items() if getattr(op, "overloadpacket", None) in packets}
    return {
        op: each for op, each in (further | dict(core_aten_decompositions().items())).items() if not translation_of(op)
    }

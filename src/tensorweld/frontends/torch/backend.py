"""What Dynamo calls: has AOTAutograd trace the forward and backward graphs, and compiles each."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from typing import Any

import torch
from torch._decomp import core_aten_decompositions, decomposition_table
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch._guards import TracingContext
from torch.fx import GraphModule

from tensorweld.frontends.torch.assembly import assemble
from tensorweld.frontends.torch.operators import translation_of
from tensorweld.frontends.torch.settings import Settings
from tensorweld.frontends.torch.sparse_gradients import make_sparse_lookups_traceable

# PyTorch can decompose these too, though they are in its core set or beside it.
_FURTHER_DECOMPOSED = (
    "addmv bucketize dist exponential hardtanh isneginf ldexp linalg_vector_norm narrow_copy "
    "new_empty_strided normal permute_copy tril_indices triu_indices unbind_copy uniform view_copy "
    "as_strided_copy rrelu_with_noise_backward _addmm_activation batch_norm_backward".split()
)


def compile_graph(
    graph: GraphModule,
    example_inputs: Sequence[Any],
    *,
    options: Mapping[str, Any] | None = None,
    mode: str | None = None,
) -> Any:
    """Inductor's modes choose how hard it tunes, and mean nothing here."""
    settings = Settings.read(options or {})
    make_sparse_lookups_traceable(graph)
    for_training = partial(_compile, settings, is_frozen=False)
    return aot_autograd(
        fw_compiler=for_training,
        bw_compiler=for_training,
        inference_compiler=partial(_compile, settings, is_frozen=settings.freeze),
        decompositions=_decompositions(),
        partition_fn=min_cut_rematerialization_partition,
        keep_inference_input_mutations=True,
    )(graph, example_inputs)


def _compile(
    settings: Settings, module: GraphModule, _: Sequence[Any], *, is_frozen: bool
) -> Callable[[list[Any]], Any]:
    inputs, metadata = (
        module.graph.find_nodes(op="placeholder"),
        TracingContext.get().fw_metadata if is_frozen else None,
    )
    weights = {inputs[position] for position in metadata.static_input_indices} if metadata else set()
    host = assemble(module, settings, weights).forward

    def run(arguments: list[Any]) -> Any:
        return host(arguments)

    vars(run)["_boxed_call"] = True  # The list is ours to empty, so that saved tensors are freed early.
    return run


@cache
def _decompositions() -> dict[Any, Callable[..., Any]]:
    """An op that we translate stays whole. That is what reaches the tuned kernels, and it is also quicker to trace."""
    packets = {getattr(torch.ops.aten, name) for name in _FURTHER_DECOMPOSED}
    further = {op: each for op, each in decomposition_table.items() if getattr(op, "overloadpacket", None) in packets}
    return {
        op: each for op, each in (further | dict(core_aten_decompositions().items())).items() if not translation_of(op)
    }

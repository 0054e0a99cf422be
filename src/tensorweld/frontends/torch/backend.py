"""What Dynamo calls: has AOTAutograd trace the forward and backward graphs, and compiles each."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from torch._dynamo.backends.common import aot_autograd
from torch._dynamo.exc import TorchDynamoException
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch._guards import TracingContext
from torch.fx import GraphModule

from tensorweld.frontends.torch.aliasing import guard_aliasing
from tensorweld.frontends.torch.assembly import assemble
from tensorweld.frontends.torch.decompositions import decompositions
from tensorweld.frontends.torch.dtype_refusals import first_dtype_refusal
from tensorweld.frontends.torch.fallbacks import report_graph
from tensorweld.frontends.torch.nodes import is_mutation, source_of
from tensorweld.frontends.torch.observing import OBSERVATION
from tensorweld.frontends.torch.raw_memory import pin_layouts, storage_owners
from tensorweld.frontends.torch.settings import Settings
from tensorweld.frontends.torch.sparse_gradients import make_sparse_lookups_traceable

_Call = Callable[..., Any]


def compile_graph(
    graph: GraphModule,
    example_inputs: Sequence[Any],
    *,
    options: Mapping[str, Any] | None = None,
    mode: str | None = None,
) -> Any:
    """Inductor's modes choose how hard it tunes, and mean nothing here."""
    settings = Settings.read(options or {})
    try:
        return _compile_whole(graph, example_inputs, settings)
    except _UncompilableError as error:
        report_graph(str(error), settings)
        return graph.forward


class _UncompilableError(Exception):
    """What keeps a whole graph in PyTorch."""


def _compile_whole(graph: GraphModule, examples: Sequence[Any], settings: Settings) -> _Call:
    if refusal := first_dtype_refusal(graph):
        raise _UncompilableError(f"a call that eager mode refuses ({refusal})")
    inputs, owners = graph.graph.find_nodes(op="placeholder"), storage_owners(graph)
    if not pin_layouts(graph, owners):
        raise _UncompilableError("as_strided of a tensor that may not be row-major")
    make_sparse_lookups_traceable(graph)
    compiled, writes = _through_autograd(graph, examples, settings)
    if not any(writes):
        return compiled
    # Where AOTAutograd has merged or split the inputs, its positions are not Dynamo's.
    written = {at for at in range(len(inputs)) if len(writes) != len(inputs) or writes[at]}
    if any(inputs[position] in owners for position in written):
        raise _UncompilableError("as_strided of an argument that is written")
    return guard_aliasing(compiled, graph.forward, examples, written)


def _through_autograd(graph: GraphModule, examples: Sequence[Any], settings: Settings) -> tuple[_Call, list[bool]]:
    """With whether each of AOTAutograd's inputs is written."""
    writes: list[bool] | None = None

    def forward(module: GraphModule, _: Sequence[Any], *, is_frozen: bool) -> Callable[[list[Any]], Any]:
        nonlocal writes
        inputs, metadata = module.graph.find_nodes(op="placeholder"), TracingContext.get().fw_metadata
        writes = [each.mutates_data for each in metadata.input_info]
        weights = {inputs[position] for position in metadata.static_input_indices} if is_frozen else set()
        written = {source_of(node) for node in module.graph.nodes if is_mutation(node)}
        return _boxed(assemble(module, settings, weights - written))

    backend = aot_autograd(
        fw_compiler=partial(forward, is_frozen=False),
        bw_compiler=lambda module, _: _boxed(assemble(module, settings, ())),
        inference_compiler=partial(forward, is_frozen=settings.freeze),
        decompositions=decompositions(),
        partition_fn=min_cut_rematerialization_partition,
        keep_inference_input_mutations=True,
    )
    try:
        return backend(graph, examples), writes or []
    except Exception as error:
        if writes is not None or isinstance(error, TorchDynamoException):  # It is ours, or a signal to Dynamo.
            raise
        reason = str(error).partition("\n")[0]
        raise _UncompilableError(f"what AOTAutograd cannot trace ({reason})") from error


def _boxed(module: GraphModule) -> Callable[[list[Any]], Any]:
    host, fallbacks = module.forward, module.meta["fallbacks"]

    def run(arguments: list[Any]) -> Any:
        seen = OBSERVATION.get()
        return seen.graph(host, arguments, fallbacks) if seen else host(arguments)

    vars(run)["_boxed_call"] = True  # The list is ours to empty, so that saved tensors are freed early.
    return run

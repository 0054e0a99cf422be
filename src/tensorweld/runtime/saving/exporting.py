"""Chooses the variants of a standalone library, from the graphs that a saved program would have."""

from __future__ import annotations

import os
import re
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from tensorweld.backends.protocol import Exported, ExportJob, Port, Tuning
from tensorweld.backends.table import backend_named
from tensorweld.compiler import pipeline
from tensorweld.ir.dtypes import SHORT_NAMES
from tensorweld.ir.graph.signature import Signature
from tensorweld.ir.shapes.hints import Hints, Sizes
from tensorweld.ir.shapes.symbolic import free
from tensorweld.ir.text.printer import large_constants, print_graph
from tensorweld.runtime.dispatch import compile_lock
from tensorweld.runtime.models.demands import RANDOM_STATE
from tensorweld.runtime.models.files import ModelFiles
from tensorweld.runtime.models.sources import Description, SavedGraph
from tensorweld.runtime.saving.program import parse_program, read_contents
from tensorweld.runtime.weights import WeightStore
from tensorweld.support.errors import ArgumentError, UnsupportedError


def export_program(
    folder: str | os.PathLike[str],
    target: str | None,
    description: Description,
    graphs: Sequence[SavedGraph],
    calls: Sequence[Sizes],
    *,
    is_served: bool,
) -> list[Path]:
    """Each graph gets a variant for the sizes of each of the `calls` that it knows, and one that leans on none."""
    if not isinstance(folder, str | os.PathLike):
        raise ArgumentError(f"expected a folder to export to, got a {type(folder).__name__}")
    positions: dict[str | None, int] = {port.name: at for at, port in enumerate(description.inputs)}
    usable = [each for each in graphs if {param.name for param in each.graph.params} <= {*positions, RANDOM_STATE}]
    distinct = list({_identity(each): each for each in usable}.values())
    if not distinct:
        raise ArgumentError(f"{description.name} depends on its inputs; run it without optional ones before the export")
    results = distinct[0].graph.results
    inputs = [Port(port.name, port.dtype, port.shape) for port in description.inputs]
    outputs = [
        Port(port.name, port.dtype if port.is_coded else value.dtype, port.shape)
        for port, value in zip(description.outputs, results)
    ]
    if others := [port.name for port in (*inputs, *outputs) if port.dtype not in SHORT_NAMES]:
        raise UnsupportedError(f"an exported library has no dtype for {others}")

    def variants(tuning: Tuning) -> Iterator[Exported]:
        for saved in distinct:
            graph, pinned = saved.graph, {positions[name]: array.tobytes() for name, array in saved.pinned.items()}
            sizes = free(*(size for param in graph.params for size in param.shape))
            known = [{each: call[each] for each in sizes} for call in calls if sizes and sizes <= call.keys()]
            for hints in (*known, {}):
                hinted = replace(graph, hints=Hints(hints, is_served=is_served))
                plan = pipeline.planned(description.name, hinted, Signature.contiguous(graph), tuning)
                yield Exported(plan, [positions.get(param.name) for param in graph.params], pinned)

    job = ExportJob(Path(folder), _name_for(Path(folder)), target, inputs, outputs, variants, WeightStore())
    with compile_lock:
        return backend_named("cpu").export(job)


def read_back(name: str, save: Callable[[Path], None]) -> tuple[Description, list[SavedGraph]]:
    """Saving is what takes Python out of a function, or names the line that needs it."""
    with tempfile.TemporaryDirectory() as folder:
        save(path := Path(folder, "function.twm"))
        return parse_program(name, *read_contents(ModelFiles(path).span(path.name)))


def _identity(saved: SavedGraph) -> tuple[object, ...]:
    pinned = ((name, array.tobytes()) for name, array in saved.pinned.items())
    return print_graph(saved.graph), *(each.digest for each in large_constants(saved.graph)), *pinned


def _name_for(folder: Path) -> str:
    """An identifier of C that is none of the library's own."""
    name = re.sub(r"[^A-Za-z0-9]+", "_", folder.resolve().name).strip("_")
    return name if re.match("(?!(tw|tensorweld)$)[A-Za-z]", name) else f"model_{name}".rstrip("_")

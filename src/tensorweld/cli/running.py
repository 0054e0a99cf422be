"""`run` and `compile`."""

from __future__ import annotations

import sys
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from tensorweld.cli.files import as_stored, require_writable, write_archive, write_array
from tensorweld.cli.inputs import split_name
from tensorweld.cli.model_run import ModelRun
from tensorweld.cli.terminal import Report, byte_size, duration, progress, shape_text, table
from tensorweld.ir.dtypes import Array
from tensorweld.support.errors import ArgumentError

_SHOWN_VALUES = 6


def run_to_files(call: ModelRun, output_texts: Sequence[str]) -> Report:
    names = [port.name for port in call.model.outputs]
    targets = _targets(output_texts, names, call.path)
    outputs = dict(zip(names, map(np.asarray, call.run())))
    written: dict[str, Array] = {}
    for path, chosen in targets.items():
        arrays = {name: outputs[name] for name in chosen}
        written |= arrays
        if path.suffix.lower() == ".npz":
            write_archive(path, arrays)
        else:
            write_array(path, *arrays.values())
    facts = [{"name": name, "dtype": array.dtype.name, "shape": array.shape} for name, array in outputs.items()]
    rows = ([name, array.dtype, shape_text(array.shape), _first_values(array)] for name, array in outputs.items())
    notes = [f"wrote {path}" for path in targets]
    notes += [
        f"{name!r} is stored as raw bytes: read it with .view(ml_dtypes.{array.dtype})"
        for name, array in written.items()
        if as_stored(array) is not array
    ]
    listed, footer = table(["output", "dtype", "shape", "values"], rows), "\n".join(notes or ["-o FILE.npz saves them"])
    return Report({"outputs": facts, "files": list(map(str, targets))}, [listed, footer])


def _targets(texts: Sequence[str], names: Sequence[str], model: Path) -> dict[Path, list[str]]:
    """The outputs that go in each file."""
    targets: dict[Path, list[str]] = {}
    for text in texts:
        name, path = split_name(text, names)
        suffix = path.suffix.lower()
        can_hold_all = path.parent.is_dir() and (suffix != ".npy" or len(names) == 1)
        if name is None and "=" in text and not can_hold_all:
            reason = f"{path} cannot hold them all" if path.parent.is_dir() else f"there is no folder {path.parent}"
            raise ArgumentError(f"the model has no output {text.partition('=')[0]!r}: expected {names}; and {reason}")
        if suffix not in (".npy", ".npz"):
            raise ArgumentError(f"expected an output file that ends in .npy or .npz, got {path}")
        require_writable(path, model)
        chosen = targets.setdefault(path, [])
        chosen += names if name is None else [name]
        if suffix == ".npy" and len(set(chosen)) > 1:
            raise ArgumentError(f"{path} cannot hold all of {chosen}; write a .npz, or choose one as NAME={path}")
    return targets


def _first_values(array: Array) -> str:
    shown = np.array2string(array.flat[:_SHOWN_VALUES], max_line_width=sys.maxsize, precision=4)[1:-1]
    return " ".join(shown.split() + ["..."] * (array.size > _SHOWN_VALUES))


def compile_and_save(call: ModelRun, output: Path | None) -> Report:
    if output is not None:
        if output.suffix.lower() != ".twm":
            raise ArgumentError(f"expected an output file that ends in .twm, got {output}")
        require_writable(output, call.path)
    start = time.perf_counter()
    call.compile()
    seconds = call.load_seconds + time.perf_counter() - start
    lines = [f"read and compiled in {duration(seconds)}"]
    if output is not None:
        with progress(f"saving {output.name}"):
            call.model.save(output)
        lines.append(f"wrote {output} ({byte_size(output.stat().st_size)})")
    return Report({"seconds": seconds, "files": [str(output)] if output else []}, ["\n".join(lines)])

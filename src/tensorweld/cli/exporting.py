"""The command `export`."""

from __future__ import annotations

from pathlib import Path

from tensorweld._loading import load
from tensorweld.cli.terminal import Report, byte_size, progress
from tensorweld.runtime.shape_pins import ShapesArgument


def export_model(path: Path, shapes: ShapesArgument, folder: Path, target: str | None) -> Report:
    with progress(f"exporting {path.name}"):
        files = load(path, shapes=shapes).export(folder, target=target)
    lines = (f"wrote {each} ({byte_size(each.stat().st_size)})" for each in files)
    return Report({"files": list(map(str, files))}, ["\n".join(lines)])

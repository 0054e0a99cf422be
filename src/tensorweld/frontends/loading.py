"""`tw.load`: picks the reader for a model's file."""

from __future__ import annotations

import os
from pathlib import Path

from tensorweld.compiler.options import Options
from tensorweld.frontends.model import Model
from tensorweld.frontends.shapes import ShapesArgument
from tensorweld.ir.errors import ArgumentError


def load(
    path: str | os.PathLike[str],
    *,
    device: str = "cpu",
    shapes: ShapesArgument = None,
    threads: int | None = None,
    tf32: bool = False,
) -> Model:
    """Reads an ONNX file. The model is compiled on its first run, for all sizes.

    shapes   sizes that are known: `{"batch_size": 1}` by a size's name, `{"input_ids": (1, None)}` by input
    threads  how many threads kernels use; by default `TENSORWELD_THREADS`, or the cores available
    tf32     whether a GPU may round the operands of float32 matrix products to 11 bits, for its tensor cores
    """
    options = Options(device, threads, tf32)
    if not isinstance(path, str | os.PathLike):
        raise ArgumentError(f"expected the path of a model, got a {type(path).__name__}")
    # Imported here, so that only those who read ONNX files wait for the onnx package.
    from tensorweld.frontends.onnx.importer import OnnxSource

    return Model(OnnxSource(Path(path)), options, shapes)

"""`tw.load`: picks the reader for a model's file."""

from __future__ import annotations

import os
from pathlib import Path

from tensorweld.compiler.options import Options
from tensorweld.frontends.model import Model, ModelSource
from tensorweld.frontends.paddle.files import find_export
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
    """Reads an ONNX file or a Paddle export. The model is compiled on its first run, for all sizes.

    path     for Paddle: the folder, the program's or the weights' file, or the prefix given to `paddle.jit.save`
    shapes   sizes that are known: `{"batch_size": 1}` by a size's name, `{"input_ids": (1, None)}` by input
    threads  how many threads kernels use; by default `TENSORWELD_THREADS`, or the cores available
    tf32     whether a GPU may round the operands of float32 matrix products to 11 bits, for its tensor cores
    """
    options = Options(device, threads, tf32)
    if not isinstance(path, str | os.PathLike):
        raise ArgumentError(f"expected the path of a model, got a {type(path).__name__}")
    return Model(_source(Path(path)), options, shapes)


def _source(path: Path) -> ModelSource:
    """The readers are imported here, so that nobody waits for one that they do not use."""
    if (export := find_export(path)) is not None:
        from tensorweld.frontends.paddle.importer import PaddleSource

        return PaddleSource(export)
    from tensorweld.frontends.onnx.importer import OnnxSource

    return OnnxSource(path)

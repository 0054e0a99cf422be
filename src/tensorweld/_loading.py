"""`tw.load`: picks the reader for a model's file."""

from __future__ import annotations

import importlib.util
import os
from collections.abc import Callable
from functools import partial
from pathlib import Path

from tensorweld.compiler.options import Options
from tensorweld.frontends.paddle.files import Export, find_export
from tensorweld.runtime.models.files import ModelFiles
from tensorweld.runtime.models.growing import GrowingModel
from tensorweld.runtime.models.model import Model
from tensorweld.runtime.models.remembered import open_source
from tensorweld.runtime.models.sources import ModelSource
from tensorweld.runtime.saving import container
from tensorweld.runtime.shape_pins import ShapesArgument
from tensorweld.support.errors import ArgumentError, UnsupportedError
from tensorweld.system.files import is_readable_file


def load(
    path: str | os.PathLike[str],
    *,
    device: str = "cpu",
    shapes: ShapesArgument = None,
    threads: int | None = None,
    tf32: bool = False,
    grow_caches: bool = False,
) -> Model:
    """Reads an ONNX file, a Paddle export, a `.pt2` or a `.twm`. It is compiled on its first run, for all sizes.

    path     for Paddle: the folder, the program's or the weights' file, or the prefix given to `paddle.jit.save`
    shapes   sizes that are known: `{"batch_size": 1}` by a size's name, `{"input_ids": (1, None)}` by input
    threads  how many threads kernels use; by default `TENSORWELD_THREADS`, or the cores available
    tf32     whether a GPU may round the operands of float32 matrix products to 11 bits, for its tensor cores
    grow_caches  whether a key-value cache that is fed back grows in place, as a read-only view, instead of being copied
    """
    options = Options(device, threads, tf32)
    if not isinstance(path, str | os.PathLike):
        raise ArgumentError(f"expected the path of a model, got a {type(path).__name__}")
    return (GrowingModel if grow_caches else Model)(_source(Path(path), options.uses_cache), options, shapes)


def _source(path: Path, uses_cache: bool) -> ModelSource:
    if container.is_saved_program(path):
        return open_source(path, _saved_reader, uses_cache=uses_cache)
    if _is_archive(path):
        return open_source(path, _archive_reader, uses_cache=uses_cache)
    if (export := find_export(path)) is not None:
        return paddle_source(export, uses_cache)
    return open_source(path, _onnx_reader, uses_cache=uses_cache)


def paddle_source(export: Export, uses_cache: bool) -> ModelSource:
    return open_source(export.program, partial(_paddle_reader, export), export.weights.name, uses_cache=uses_cache)


def _is_archive(path: Path) -> bool:
    """All of PyTorch's files are zip archives, and its reader knows what to say of the other kinds."""
    if not is_readable_file(path):
        return False
    with path.open("rb") as file:
        return path.suffix.lower() == ".pt2" or file.read(4) == b"PK\x03\x04"


# The readers are imported here, so that nobody waits for one that they do not use.


def _saved_reader() -> Callable[[ModelFiles], ModelSource]:
    from tensorweld.frontends.twm.importer import SavedSource

    return SavedSource


def _paddle_reader(export: Export) -> Callable[[ModelFiles], ModelSource]:
    from tensorweld.frontends.paddle.importer import PaddleSource

    return partial(PaddleSource, export)


def _archive_reader() -> Callable[[ModelFiles], ModelSource]:
    if importlib.util.find_spec("torch") is None:
        raise UnsupportedError('reading an archive of PyTorch needs PyTorch: pip install "tensorweld[torch]"')
    from tensorweld.frontends.torch.archives.importer import ArchiveSource

    return ArchiveSource


def _onnx_reader() -> Callable[[ModelFiles], ModelSource]:
    from tensorweld.frontends.onnx.importer import OnnxSource

    return OnnxSource

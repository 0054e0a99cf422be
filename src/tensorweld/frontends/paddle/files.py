"""Finds the files of a Paddle export, from whichever path a user has at hand."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from tensorweld.support.errors import FileFormatError, Location, blaming

_PIR, _LEGACY, _WEIGHTS = ".json", ".pdmodel", ".pdiparams"
_OLDEST_PROGRAM, _OLDEST_WEIGHTS = "__model__", "__params__"
_CHECKPOINTS = (".pdparams", ".pdopt", ".pdstates", ".pdema")
_HEAD_BYTES = 256


@dataclass(frozen=True)
class Export:
    """`weights` need not exist, since a model may have none. It is a folder where each weight has its own file."""

    program: Path
    weights: Path

    @property
    def is_legacy(self) -> bool:
        return self.program.suffix.lower() != _PIR


def find_export(path: Path) -> Export | None:
    """None if the path has nothing to do with Paddle."""
    with blaming(Location(str(path))), _reporting_failures():
        if path.is_dir():
            return _in_folder(path)
        if not path.exists():
            return _with_prefix(path)
        if path.suffix.lower() in _CHECKPOINTS:
            raise _checkpoint(path)
        if path.suffix.lower() in (_PIR, _LEGACY) or path.name == _OLDEST_PROGRAM:
            return _export(path)
        if path.name == _OLDEST_WEIGHTS:
            return _export(path.with_name(_OLDEST_PROGRAM))
        weights = path.with_suffix("") if path.suffix.lower() == ".info" else path
        if weights.suffix.lower() != _WEIGHTS:
            return None
        prefix = weights.with_suffix("")
        if (export := _with_prefix(prefix)) is None:
            raise FileFormatError(f"these weights need their program, {prefix.name}{_PIR} or {prefix.name}{_LEGACY}")
        return export


def _export(program: Path) -> Export:
    if program.name != _OLDEST_PROGRAM:
        return Export(program, _weights_beside(program))
    combined = program.with_name(_OLDEST_WEIGHTS)
    return Export(program, combined if combined.exists() else program.parent)


def _with_prefix(prefix: Path) -> Export | None:
    return _only(_files_named(prefix, _PIR, _LEGACY, *_CHECKPOINTS))


def _weights_beside(program: Path) -> Path:
    return next(iter(_files_named(program.with_suffix(""), _WEIGHTS)), program.with_suffix(_WEIGHTS))


def _files_named(prefix: Path, *suffixes: str) -> list[Path]:
    """One file at most for each suffix, which may be in lower or in upper case."""
    spellings = ([Path(f"{prefix}{suffix}"), Path(f"{prefix}{suffix.upper()}")] for suffix in suffixes)
    return [found for paths in spellings if (found := next(filter(Path.is_file, paths), None))]


def _in_folder(folder: Path) -> Export:
    # macOS leaves a `._name` beside each file that it archives.
    files = [each for each in sorted(folder.iterdir()) if each.is_file() and not each.name.startswith("._")]
    if (export := _only(files) or _with_prefix(folder)) is None:
        expected = f"a program such as model{_PIR}, model{_LEGACY} or {_OLDEST_PROGRAM}"
        raise FileFormatError(f"this folder has no Paddle export: expected {expected}, or the path of an ONNX file")
    return export


def _only(files: list[Path]) -> Export | None:
    programs = list(filter(_is_program, files))
    if len(programs) > 1:
        raise FileFormatError(f"this could mean {' or '.join(each.name for each in programs)}; pass the path of one")
    if programs:
        return _export(programs[0])
    for each in files:
        if each.suffix.lower() in _CHECKPOINTS:
            raise _checkpoint(each)
    return None


def _is_program(path: Path) -> bool:
    """Exports come with other JSON files, such as configurations and vocabularies."""
    if path.suffix.lower() != _PIR:
        return path.suffix.lower() == _LEGACY or path.name == _OLDEST_PROGRAM
    with path.open("rb") as file:
        return _weights_beside(path).exists() or b'"base_code"' in file.read(_HEAD_BYTES)


def _checkpoint(path: Path) -> FileFormatError:
    return FileFormatError(
        f"{path.name} is a training checkpoint: a pickle without a program, which is never opened. "
        "Export the model with paddle.jit.save"
    )


@contextmanager
def _reporting_failures() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise FileFormatError(f"cannot read the model: {error.strerror}") from error

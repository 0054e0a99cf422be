"""The entry point, which turns every failure into a few lines and an exit status."""

from __future__ import annotations

import io
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import NoReturn

from tensorweld.cli.commands import app
from tensorweld.cli.terminal import show_error
from tensorweld.support.errors import TensorweldError
from tensorweld.system.files import discard_writes, is_closed_pipe

_INTERRUPTED = 130


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A name may have letters that the locale lacks.
    try:
        app(arguments, prog_name="tensorweld")
    except KeyboardInterrupt:
        sys.exit(_INTERRUPTED)
    except Exception as error:
        if sys.flags.dev_mode:
            raise
        if is_closed_pipe(error):
            sys.exit(1)
        show_error("\n".join([_explained(error), *getattr(error, "__notes__", ())]))
    finally:
        _drop_unwritable_output()
    sys.exit(1)


def _explained(error: Exception) -> str:
    if isinstance(error, TensorweldError):
        return str(error)
    if isinstance(error, OSError):
        return ": ".join(str(part) for part in (error.filename, error.strerror or error) if part)
    if isinstance(error, MemoryError):
        return f"out of memory: {error}".removesuffix(": ")
    return f"a bug in tensorweld: {error!r}\n`python -X dev -m tensorweld ...` shows where"


def _drop_unwritable_output() -> None:
    """Python would try again as it exits, and complain."""
    try:
        if sys.stdout is not None:
            sys.stdout.flush()
    except OSError:
        with suppress(OSError):
            discard_writes(sys.stdout)

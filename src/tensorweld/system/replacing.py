"""Writing a user's file so that a save that fails, or is killed, leaves the earlier one whole."""

from __future__ import annotations

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """A path to write to, whose file takes the target's place once it is wholly on the disk."""
    target = Path(path).resolve()
    try:
        with tempfile.TemporaryDirectory(prefix=".saving-", dir=target.parent) as folder:
            draft = Path(folder, "draft")
            draft.touch()
            usual_mode = draft.stat().st_mode
            yield draft
            with draft.open("r+b") as file:
                os.fsync(file.fileno())
            draft.chmod(usual_mode)  # safetensors makes files that only their owner can read.
            if target.exists():
                shutil.copymode(target, draft)
            draft.replace(target)
    except OSError as error:
        if error.errno is None:
            raise
        raise OSError(error.errno, error.strerror, os.fspath(path)) from error  # Not the draft's name.

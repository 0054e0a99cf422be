"""What the system knows of files and their descriptors."""

from __future__ import annotations

import os
import resource
from pathlib import Path
from typing import IO, Any, NamedTuple


class Stamp(NamedTuple):
    """The size, and all else that tells of a write or of another file in this one's place."""

    size: int
    modified_at: int
    identity: int


def stamp_of(file: IO[Any]) -> Stamp:
    status = os.fstat(file.fileno())
    return Stamp(status.st_size, status.st_mtime_ns, status.st_ino)


def is_readable_file(path: Path) -> bool:
    return os.path.isfile(path) and os.access(path, os.R_OK)


def most_open_files() -> int | None:
    """None if there is no limit."""
    limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return None if limit == resource.RLIM_INFINITY else limit


def discard_writes(file: IO[Any]) -> None:
    """From now on they succeed and go nowhere."""
    with open(os.devnull, "wb") as nowhere:
        os.dup2(nowhere.fileno(), file.fileno())

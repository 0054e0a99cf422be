"""What the system knows of files and their descriptors."""

from __future__ import annotations

import errno
import os
import stat
import sys
from pathlib import Path
from typing import IO, Any, BinaryIO, NamedTuple

if sys.platform == "win32":
    from tensorweld.system import windows
else:
    import resource

_MOST_WINDOWS_DESCRIPTORS = 8192


class Stamp(NamedTuple):
    """The size, and all else that tells of a write or of another file in this one's place."""

    size: int
    modified_at: int
    identity: int


def stamp_of(file: IO[Any]) -> Stamp:
    status = os.fstat(file.fileno())
    return Stamp(status.st_size, status.st_mtime_ns, status.st_ino)


def open_for_reading(path: Path) -> BinaryIO:
    """Others may delete the file meanwhile, on any system."""
    if sys.platform == "win32":
        return windows.open_shared(path)
    return path.open("rb")


def user_name() -> str:
    if sys.platform == "win32":
        return windows.user()
    return str(os.geteuid())


def is_private_folder(folder: Path) -> bool:
    if sys.platform == "win32":
        return windows.is_private(folder)
    status = folder.stat()
    return status.st_uid == os.geteuid() and not status.st_mode & (stat.S_IRWXG | stat.S_IRWXO)


def is_own(file: IO[Any], path: Path) -> bool:
    """Whether nobody else could have written it."""
    if sys.platform == "win32":
        return windows.is_private(path, others_may_read=True)
    status = os.fstat(file.fileno())
    return status.st_uid == os.geteuid() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


def is_readable_file(path: Path) -> bool:
    return os.path.isfile(path) and os.access(path, os.R_OK)


def most_open_files() -> int | None:
    """None if there is no limit."""
    if sys.platform == "win32":
        return _MOST_WINDOWS_DESCRIPTORS
    limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return None if limit == resource.RLIM_INFINITY else limit


def is_closed_pipe(error: BaseException) -> bool:
    """Windows calls it an invalid argument."""
    is_invalid = isinstance(error, OSError) and error.errno == errno.EINVAL and error.filename is None
    return isinstance(error, BrokenPipeError) or (sys.platform == "win32" and is_invalid)


def discard_writes(file: IO[Any]) -> None:
    """From now on they succeed and go nowhere."""
    with open(os.devnull, "wb") as nowhere:
        os.dup2(nowhere.fileno(), file.fileno())

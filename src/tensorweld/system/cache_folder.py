"""The cache's folder: where it is, that it is private, and that it stays within its bound."""

from __future__ import annotations

import contextlib
import os
import tempfile
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from tensorweld.support.errors import ArgumentError
from tensorweld.system.files import is_own, is_private_folder, open_for_reading, user_name

# The user may name a folder that has other files, so only these are ever counted or deleted.
RECORD, PACK, _DRAFT = _SUFFIXES = ".twrecord", ".twpack", ".twdraft"

_DEFAULT_MEGABYTES = 10_000
_MOST_FILES = 4096
_SCANS_PER_FILL = 32  # Listing the folder takes as long as a small compile, so not every write does.

_room_until_scan: Counter[Path] = Counter()


class Usage(NamedTuple):
    folder: Path
    files: int
    bytes: int
    limit_bytes: int


def limit_bytes() -> int:
    setting = os.environ.get("TENSORWELD_CACHE_MB") or str(_DEFAULT_MEGABYTES)
    if not setting.isdecimal():
        raise ArgumentError(f"expected TENSORWELD_CACHE_MB to be a whole number of megabytes, got {setting!r}")
    return int(setting) * 10**6


def location() -> Path:
    """In a folder that others can enter, such as a container's volume, we keep to a private one inside it."""
    if named := os.environ.get("TENSORWELD_CACHE"):
        folder = Path(named).expanduser().absolute()
    else:
        import platformdirs

        folder = platformdirs.user_cache_path("tensorweld")
    with contextlib.suppress(OSError):
        if not is_private_folder(folder):
            return folder / f"tensorweld-{user_name()}"
    return folder


def open_file(path: Path) -> BinaryIO:
    """Marks the file as used. It holds code that will be run, so it must be one that nobody else could write."""
    if not is_own(file := open_for_reading(path), path):
        file.close()
        raise PermissionError(f"{path} is not private")
    with contextlib.suppress(OSError):  # The disk may be read-only.
        os.utime(path)
    return file


def write_file(path: Path, pieces: Iterable[Any]) -> None:
    """The file appears whole or not at all. It is not synced: what a power cut spoils fails its checksum."""
    path.parent.mkdir(0o700, parents=True, exist_ok=True)
    if not is_private_folder(path.parent):
        raise PermissionError(f"{path.parent} is not private")
    descriptor, draft = tempfile.mkstemp(_DRAFT, dir=path.parent)
    try:
        with open(descriptor, "wb") as file:
            file.writelines(pieces)
            size = file.tell()
        _make_room(path.parent, size)
        os.replace(draft, path)
    except BaseException:
        Path(draft).unlink(missing_ok=True)
        raise


def _make_room(folder: Path, written: int) -> None:
    """Deletes the files that were used longest ago, a killed writer's drafts among them."""
    limit = limit_bytes()
    slack, least = limit // _SCANS_PER_FILL, limit // _MOST_FILES
    _room_until_scan[folder] -= max(written, least)
    if _room_until_scan[folder] >= 0:
        return
    _room_until_scan[folder], room = slack, limit - slack
    for path, status in sorted(_files(folder).items(), key=lambda pair: -pair[1].st_mtime_ns):
        room -= max(status.st_size, least)
        if room < 0:
            _delete(path)


def _delete(path: Path) -> None:
    with contextlib.suppress(FileNotFoundError, PermissionError):  # On Windows, a draft that is still being written.
        path.unlink()


def _files(folder: Path) -> dict[Path, os.stat_result]:
    found = {}
    for path in folder.glob("*.tw*"):
        if path.suffix in _SUFFIXES:
            with contextlib.suppress(FileNotFoundError):  # Another process may be deleting too.
                found[path] = path.stat()
    return found


def usage() -> Usage:
    files = _files(folder := location())
    return Usage(folder, len(files), sum(status.st_size for status in files.values()), limit_bytes())


def clear() -> None:
    """Running programs are not disturbed, since they have read their files or hold them open."""
    for path in _files(location()):
        _delete(path)

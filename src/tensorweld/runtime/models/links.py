"""Where the links in a model's folder may lead.

A model names the files that hold its weights, and can return their bytes as an output. If it came in a stranger's
archive, so did the links beside it, and they must not reach the user's other files.
"""

from __future__ import annotations

import os
import re
from pathlib import Path

_SHARED_BLOB = re.compile(r"([0-9a-f]{2})/\1[0-9a-f]{62}")
_SHARED_STORE_MARKER = ".huggingface-shared-blobs"


def leads_outside(model: Path, name: str) -> bool:
    """Download caches link a model and its weights to files somewhere else, which counts as inside."""
    folder, main, real = (Path(os.path.realpath(model.parent / each)) for each in ("", model.name, name))
    return not (real.is_relative_to(folder) or real.parent == main.parent or _is_blob_of(folder, real))


def _is_blob_of(folder: Path, real: Path) -> bool:
    """Whether the folder is in a snapshot of Hugging Face's cache, and the file in one of that cache's stores.

    `<cache>/<repository>/snapshots/<revision>/...` has links into `<cache>/<repository>/blobs`. Each of those is a
    file, or a link to `<cache>/blobs/<two digits>/<hash>`. Both paths are real, so no store can itself be a link.
    """
    for repository in (each.parent for each in folder.parents if each.name == "snapshots"):
        shared = repository.parent / "blobs"
        is_shared = real.is_relative_to(shared) and _SHARED_BLOB.fullmatch(real.relative_to(shared).as_posix())
        is_stored = real.parent == repository / "blobs" or (is_shared and (shared / _SHARED_STORE_MARKER).is_file())
        if "--" in repository.name and is_stored:
            return True
    return False

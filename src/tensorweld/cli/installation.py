"""`cache` and `info`."""

from __future__ import annotations

import os
import platform
from importlib import metadata
from typing import Any

from tensorweld.backends.table import DEVICES, backend_named
from tensorweld.cli.terminal import Report, byte_size, table
from tensorweld.system import cache_folder

_PACKAGES = ("tensorweld", "numpy", "llvmlite", "onnx", "onnxruntime", "torch", "cuda-bindings", "mpi4py")


def describe_cache(*, clear: bool = False) -> Report:
    if clear:
        cache_folder.clear()
    usage = cache_folder.usage()
    facts = {"folder": str(usage.folder), "files": usage.files, "bytes": usage.bytes, "limit_bytes": usage.limit_bytes}
    limit = byte_size(usage.limit_bytes) if usage.limit_bytes else "0, so the cache is off"
    rows = {"cache folder": usage.folder, "files": usage.files, "size": byte_size(usage.bytes), "limit": limit}
    return Report(facts, [table(["", ""], rows.items())])


def describe_installation() -> Report:
    versions = {name: _version(name) for name in _PACKAGES} | {"python": platform.python_version()}
    machine: dict[str, Any] = {"platform": platform.platform()}
    for device in DEVICES:
        machine |= backend_named(device).describe()
    settings = {name: value for name, value in sorted(os.environ.items()) if name.startswith("TENSORWELD_")}
    rows = [[name, version or "not installed"] for name, version in versions.items()]
    rows += [[name.replace("_", " "), str(value)] for name, value in machine.items()]
    rows += map(list, settings.items())
    stored = describe_cache()
    facts = {"versions": versions, **machine, "environment": settings, "cache": stored.facts}
    return Report(facts, [table(["", ""], rows), *stored.parts])


def _version(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None

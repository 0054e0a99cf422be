"""`cache` and `info`."""

from __future__ import annotations

import os
import platform
from importlib import metadata

from tensorweld.cli.terminal import Report, byte_size, table
from tensorweld.runtime.cache import records
from tensorweld.support.errors import DeviceError

_PACKAGES = ("tensorweld", "numpy", "llvmlite", "onnx", "onnxruntime", "torch", "cuda-bindings", "mpi4py")


def describe_cache(*, clear: bool = False) -> Report:
    if clear:
        records.clear()
    usage = records.usage()
    facts = {"folder": str(usage.folder), "files": usage.files, "bytes": usage.bytes, "limit_bytes": usage.limit_bytes}
    limit = byte_size(usage.limit_bytes) if usage.limit_bytes else "0, so the cache is off"
    rows = {"cache folder": usage.folder, "files": usage.files, "size": byte_size(usage.bytes), "limit": limit}
    return Report(facts, [table(["", ""], rows.items())])


def describe_installation() -> Report:
    from tensorweld.backends.cpu.target import host_target
    from tensorweld.system.cores import default_thread_count

    target = host_target()
    versions = {name: _version(name) for name in _PACKAGES} | {"python": platform.python_version()}
    machine = {
        "platform": platform.platform(),
        "processor": target.cpu,
        "instruction_set": target.name,
        "threads": default_thread_count(),
        "cuda": _gpu(),
    }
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


def _gpu() -> str:
    from tensorweld.backends.cuda.runtime import open_device

    try:
        return f"compute capability {open_device('cuda').capability / 10}"
    except DeviceError as error:
        return f"unavailable: {error.message.splitlines()[0]}"

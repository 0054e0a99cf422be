"""The processor's cores: which ones a process may use, their caches, and how many threads they are worth."""

from __future__ import annotations

import math
import os
import sys
from collections.abc import Iterator
from pathlib import Path

from tensorweld.support.errors import ArgumentError
from tensorweld.system import macos

if sys.platform == "win32":
    from tensorweld.system import windows

_MEMBERSHIPS, _CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
_L2_SIZE = Path("/sys/devices/system/cpu/cpu0/cache/index2/size")

MOST_THREADS = 256


def usable_cores() -> list[int]:
    if sys.platform == "win32":
        return windows.usable_cores()
    if sys.platform == "darwin":
        return list(range(macos.performance_cores() or os.cpu_count() or 1))
    return sorted(os.sched_getaffinity(0))


def pin_this_thread(core: int) -> None:
    """macOS cannot."""
    if sys.platform == "win32":
        windows.pin_this_thread(core)
    elif sys.platform != "darwin":
        os.sched_setaffinity(0, [core])


def processor_features() -> set[str]:
    """As LLVM names them."""
    from llvmlite.binding import get_host_cpu_features

    try:
        return {name for name, is_present in get_host_cpu_features().items() if is_present}
    except RuntimeError:  # LLVM has no way to ask on this system, and goes by the processor's name.
        return set()


def l2_cache_bytes() -> int | None:
    if sys.platform == "darwin":
        return macos.l2_cache_bytes()
    return int(_L2_SIZE.read_text().strip().removesuffix("K")) * 1024 if _L2_SIZE.exists() else None


def default_thread_count() -> int:
    """`TENSORWELD_THREADS`, or else the cores that affinity and a container's quota leave us."""
    if setting := os.environ.get("TENSORWELD_THREADS"):
        if not setting.isdecimal() or not 1 <= int(setting) <= MOST_THREADS:
            raise ArgumentError(f"expected TENSORWELD_THREADS from 1 to {MOST_THREADS}, got {setting!r}")
        return int(setting)
    return min(len(usable_cores()), MOST_THREADS, *_quotas())


def _quotas() -> Iterator[int]:
    """In cores, of our cgroup and of those above it, in both versions of their files."""
    for line in _MEMBERSHIPS.read_text().splitlines() if os.access(_MEMBERSHIPS, os.R_OK) else ():
        _, controllers, group = line.split(":", 2)
        if controllers and "cpu" not in controllers.split(","):
            continue
        names = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)
        own = Path(group.lstrip("/"))
        for level in (own, *own.parents):  # A container may see its own group as the root.
            files = [_CGROUPS / controllers / level / name for name in names]
            if all(os.access(each, os.R_OK) for each in files):
                quota, period = (word for each in files for word in each.read_text().split())
                if quota.isdecimal():
                    yield math.ceil(int(quota) / int(period))

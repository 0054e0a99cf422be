"""How much memory this process holds."""

import ctypes
import gc
from collections.abc import Callable, Sequence
from pathlib import Path


def resident_bytes(weight_paths: Sequence[Path]) -> int:
    """Anonymous resident memory, plus the resident pages of files mapped from at or under `weight_paths`.

    Shared libraries are left out, and mapping weights instead of reading them hides nothing.
    """
    prefixes = tuple(str(path.resolve()) for path in weight_paths)
    kilobytes, counted_field = 0, ""
    for line in Path("/proc/self/smaps").read_text().splitlines():
        fields = line.split(maxsplit=5)
        if not fields[0].endswith(":"):  # A mapping starts, and its line ends with the file's name.
            counted_field = "Rss:" if fields[-1].startswith(prefixes) else "Anonymous:"
        elif fields[0] == counted_field:
            kilobytes += int(fields[1])
    return kilobytes * 1024


def anonymous_bytes() -> int:
    return _status()["RssAnon"]


def peak_anonymous_bytes(work: Callable[[], object]) -> int:
    """The most anonymous memory that is resident during `work`, which must not page in more of any file."""
    Path("/proc/self/clear_refs").write_text("5")  # Lowers the kernel's high-water mark to the present size.
    work()
    status = _status()
    return status["VmHWM"] - status["RssFile"] - status["RssShmem"]


def return_freed_memory() -> None:
    """Hands back the pages that `malloc` keeps for reuse."""
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)


def _status() -> dict[str, int]:
    lines = [line.split() for line in Path("/proc/self/status").read_text().splitlines() if line.endswith(" kB")]
    return {name.rstrip(":"): int(kilobytes) * 1024 for name, kilobytes, _ in lines}

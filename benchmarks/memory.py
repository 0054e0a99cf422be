"""How much memory this process holds."""

from collections.abc import Sequence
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

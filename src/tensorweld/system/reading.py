"""Reading files into private memory, and checking what was read.

No file is ever mapped. A mapping shows what is written to its file later, and kills the process with a bus error
once the file has shrunk or its network disk has lost it.
"""

from __future__ import annotations

import os
import sys
import threading
from dataclasses import dataclass
from itertools import chain
from typing import BinaryIO, Self

from blake3 import blake3

from tensorweld.support.hashing import digest_of
from tensorweld.system.threads import map_on_two_threads

_PIECE = 1 << 18  # What was just read is hashed while the processor's cache still has it.
_MOST_AT_ONCE = 1 << 30  # macOS refuses a read of 2 GiB.
_BLOCK = 1 << 16  # Checking a range costs at most two of these beyond it.
_TASK = 64 * _BLOCK  # What a thread hashes before it asks for more.


_position_lock = threading.Lock()


def _read_some(target: memoryview, file: BinaryIO, offset: int) -> int:
    """Threads and forked children share the file's position. Windows cannot read without it, but has no forks."""
    if sys.platform == "win32":
        with _position_lock, open(file.fileno(), "rb", buffering=0, closefd=False) as raw:
            raw.seek(offset)
            return raw.readinto(target) or 0
    return os.preadv(file.fileno(), [target[:_MOST_AT_ONCE]], offset)


def read_into(target: memoryview, file: BinaryIO, offset: int) -> None:
    while target:
        if not (count := _read_some(target, file, offset)):
            raise ValueError("the file ends early")
        target, offset = target[count:], offset + count


def read_and_hash(target: memoryview, file: BinaryIO, offset: int) -> str:
    """Gives the digest of what it read."""
    hasher = blake3()
    for start in range(0, len(target), _PIECE):
        read_into(piece := target[start : start + _PIECE], file, offset + start)
        hasher.update(piece)
    return hasher.hexdigest()


@dataclass(frozen=True)
class Fingerprint:
    """The digest of each block of a file, by which any range of it can be checked without the rest."""

    size: int
    blocks: list[str]

    @classmethod
    def of(cls, file: BinaryIO, size: int) -> Self:
        def hash_blocks(first: int) -> list[str]:
            block, starts = memoryview(bytearray(min(size, _BLOCK))), range(first, min(first + _TASK, size), _BLOCK)
            return [read_and_hash(block[: size - start], file, start) for start in starts]

        return cls(size, list(chain.from_iterable(map_on_two_threads(hash_blocks, range(0, size, _TASK)))))

    @property
    def digest(self) -> str:
        return digest_of("".join(self.blocks).encode())

    def read_into(self, target: memoryview, file: BinaryIO, offset: int) -> None:
        """Raises `ValueError` unless the file still has these bytes."""
        end = offset + len(target)

        def read_blocks(first: int) -> None:
            for start in range(first, min(first + _TASK, end), _BLOCK):
                stop = min(start + _BLOCK, self.size)
                wanted = target[max(start - offset, 0) : stop - offset]
                block = wanted if len(wanted) == stop - start else memoryview(bytearray(stop - start))
                if read_and_hash(block, file, start) != self.blocks[start // _BLOCK]:
                    raise ValueError("the file has changed")
                if block is not wanted:
                    wanted[:] = block[max(offset - start, 0) : end - start]

        map_on_two_threads(read_blocks, range(offset - offset % _BLOCK, end, _TASK))

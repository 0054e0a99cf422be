"""The bytes of a `.twm` file: a preamble, a JSON header, the arrays' data, and a checksum of all that."""

from __future__ import annotations

import json
import os
import struct
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from blake3 import blake3

from tensorweld.ir import limits
from tensorweld.ir.graph.constant import Constant
from tensorweld.runtime.models.files import Span
from tensorweld.support.errors import FileFormatError
from tensorweld.support.hashing import bytes_of
from tensorweld.system.files import is_readable_file
from tensorweld.system.replacing import replacing

VERSION = 1
SUFFIX = ".twm"
_MAGIC = b"\x89TWM\r\n\x1a\n"  # Like PNG's, it shows a transfer that took the file for text.
_PREAMBLE = struct.Struct("<8sQQ")  # The magic, the version and the header's length.
_ALIGNMENT = 64
_CHECKSUM_BYTES = 32
_CHECKED_PIECE = 1 << 19


def is_saved_program(path: Path) -> bool:
    if path.suffix.lower() == SUFFIX or not is_readable_file(path):
        return path.suffix.lower() == SUFFIX
    with path.open("rb") as file:
        return file.read(len(_MAGIC)) == _MAGIC


def padded(length: int) -> int:
    return length + -length % _ALIGNMENT


def write(path: str | os.PathLike[str], header: Any, arrays: Sequence[Constant]) -> None:
    text, checksum = json.dumps(header, indent=1).encode(), blake3()
    with replacing(path) as draft, draft.open("wb") as file:

        def append(data: bytes | memoryview) -> None:
            for piece in (data, bytes(padded(len(data)) - len(data))):
                file.write(piece)
                checksum.update(piece)

        append(_PREAMBLE.pack(_MAGIC, VERSION, len(text)) + text)
        for each in arrays:  # One at a time, since packed weights are unpacked for this.
            append(bytes_of(each.array).data)
        file.write(checksum.digest())


def read(data: Span) -> tuple[Any, Span]:
    """The header, and the arrays' data."""
    if data[: len(_MAGIC)].read() != _MAGIC or len(data) < _PREAMBLE.size + _CHECKSUM_BYTES:
        raise FileFormatError("expected a program that tensorweld saved: the file is of another kind, or damaged")
    _, version, length = _PREAMBLE.unpack(data[: _PREAMBLE.size].read())
    if version != VERSION:
        raise FileFormatError(f"the file has format version {version}, and this tensorweld reads version {VERSION}")
    if length > limits.PROGRAM_BYTES.most:
        raise FileFormatError(f"expected a header of at most {limits.PROGRAM_BYTES.most:,} bytes, got {length:,}")
    body, checksum = data[:-_CHECKSUM_BYTES], blake3()
    for start in range(0, len(body), _CHECKED_PIECE):
        checksum.update(body[start : start + _CHECKED_PIECE].read())
    if checksum.digest() != data[-_CHECKSUM_BYTES:].read():
        raise FileFormatError("the file is truncated or damaged: its checksum does not match")
    try:
        header = json.loads(bytes(body[_PREAMBLE.size :][:length].read()))
    except (ValueError, RecursionError) as error:
        raise FileFormatError(f"cannot read the header: {error}") from error
    return header, body[padded(_PREAMBLE.size + length) :]

"""The file of a library's weights: a header, and then each distinct array as its kernels read it.

Only the library knows the arrays' sizes, and the checksum. So the file belongs to that one export.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import BinaryIO

import numpy as np

from tensorweld.backends.cpu.target import CACHE_LINE
from tensorweld.backends.protocol import Weights
from tensorweld.ir.dtypes import Array
from tensorweld.ir.graph.constant import Constant
from tensorweld.support.hashing import bytes_of, digest_of

CHECKSUM_FACTOR = 0x9E3779B97F4A7C15  # Odd, so that a change of any one word changes the sum.
_HEADER = b"tensorweld weights 1\n"
_PIECE_BYTES = 1 << 20


class WeightsFile:
    def __init__(self, file: BinaryIO, store: Weights) -> None:
        self.sizes: list[int] = []
        self.checksum = 0
        self._file, self._store = file, store
        self._by_contents: dict[str, int] = {}
        self._positions: dict[str, int] = {}
        self._write(np.frombuffer(_HEADER, np.uint8))

    def add(self, constants: Sequence[Constant]) -> None:
        for constant, array in zip(constants, self._store.arrays(constants)):
            if constant.digest not in self._positions:
                if (digest := digest_of(data := bytes_of(array))) not in self._by_contents:
                    self._by_contents[digest] = len(self.sizes)
                    self._write(data)
                self._positions[constant.digest] = self._by_contents[digest]

    def position_of(self, constant: Constant) -> int:
        return self._positions[constant.digest]

    def _write(self, data: Array) -> None:
        start = self._file.tell()
        for at in range(0, data.size, _PIECE_BYTES):
            piece = data[at : at + _PIECE_BYTES]
            words = np.pad(piece, (0, -piece.size % CACHE_LINE)).view(np.uint64)
            numbers = np.arange(words.size, dtype=np.uint64) + self._file.tell() // 8
            terms = (words ^ words >> 32) * ((2 * numbers + 1) * CHECKSUM_FACTOR)
            self.checksum = (self.checksum + int(terms.sum())) % 2**64
            self._file.write(words.data)
        self.sizes.append(self._file.tell() - start)

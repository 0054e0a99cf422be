"""The rows of `np.fft` and `np.linalg`, each function alone, in double precision."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from benchmarks.kernel_rows import sized
from benchmarks.rows import Array, Kernel


@dataclass(frozen=True)
class Positive(Array):
    """A symmetric matrix whose diagonal makes it positive definite."""

    def draw(self, generator: np.random.Generator) -> np.ndarray:
        a = super().draw(generator)
        return a + a.mT + 2 * self.shape[-1] * np.eye(self.shape[-1])


@dataclass(frozen=True, kw_only=True)
class Call(Kernel):
    """One function of NumPy's."""

    def comparable(self, output: Any) -> np.ndarray:
        """Rounding decides the signs of vectors, and the order of general eigenvalues."""
        if self.constants["name"] == "eig":
            return np.sort(abs(output.eigenvalues), axis=None)
        is_several = isinstance(output, tuple)
        return np.concatenate([abs(each).ravel() for each in output]) if is_several else np.asarray(output)


def call(module: str, name: str, *inputs: Array, flops: float = 0) -> Call:
    return Call(
        name=sized(f"`{name}`", *inputs[0].shape),
        program="numpy_function",
        inputs=dict(zip("ab", inputs)),
        constants={"module": module, "name": name},
        flops=int(2 * flops),  # The peak is that of float32.
    )


def transform(name: str, *shape: int) -> Call:
    return call("fft", name, Array(shape, "float64" if name.startswith("r") else "complex128"))


# The textbook's operations for each function, in cubes of the side. Those that iterate vary with the matrix.
_CUBES = {"solve": 2 / 3, "inv": 2, "slogdet": 2 / 3, "cholesky": 1 / 3, "qr": 8 / 3}
_CUBES |= {"eigvalsh": 4 / 3, "eigh": 14 / 3, "svdvals": 8 / 3, "svd": 28 / 3, "lstsq": 8 / 3, "eig": 26}


def factorisation(name: str, side: int, *batch: int) -> Call:
    kind = Positive if name in ("cholesky", "eigh", "eigvalsh") else Array
    sides = [Array((*batch, side, 1) if batch else (side,), "float64")] * (name in ("solve", "lstsq"))
    flops = _CUBES[name] * side**3 * np.prod(batch)
    return call("linalg", name, kind((*batch, side, side), "float64"), *sides, flops=flops)


SIDES = (4, 16, 64, 256, 1024, 4096)
FFT_ROWS = [
    *(transform(name, side) for name in ("fft", "rfft") for side in SIDES),
    *(transform(name, length) for name in ("fft", "rfft") for length in (1000, 4093)),
    transform("irfft", 2049),
    *(transform(name, side, side) for name in ("fft2", "rfft2") for side in SIDES),
    transform("fft2", 1021, 1021),
    transform("irfft2", 1024, 513),
    transform("rfft", 1000, 400),
]
# At 4,096 rows, these would add a quarter of an hour to the suite.
_LONGEST = {"eig": 1024, "svd": 2048, "svdvals": 2048, "lstsq": 2048}
LINALG_ROWS = [
    *(
        factorisation(name, side)
        for name in _CUBES
        for side in dict.fromkeys(min(each, _LONGEST.get(name, each)) for each in SIDES)
    ),
    *(factorisation(name, 4, 10_000) for name in ("solve", "inv", "cholesky", "qr", "eigh", "svd")),
    *(factorisation(name, 10, 2000) for name in ("solve", "inv", "cholesky", "qr")),
    *(factorisation(name, 32, 200) for name in ("solve", "inv", "cholesky", "qr")),
]

"""The errors that tensorweld raises, and the places in a user's program that they point at."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, slots=True)
class Location:
    """A line of Python (`model.py:31`) or a model's node (`node 'fc1' (Gemm)`)."""

    text: str
    composite: str | None = None  # The op, such as `softmax`, that a node was decomposed from.

    def __str__(self) -> str:
        return self.text


class TensorweldError(Exception):
    """The base of every error that tensorweld raises on purpose."""

    def __init__(self, message: str, location: Location | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.location = location

    def __str__(self) -> str:
        return f"{self.location}: {self.message}" if self.location else self.message


@contextmanager
def blaming(location: Location | None) -> Iterator[None]:
    """Gives this location to the errors raised in the block that have none."""
    try:
        yield
    except TensorweldError as error:
        error.location = error.location or location
        raise


class ShapeError(TensorweldError, ValueError):
    """Ranks, axes or sizes do not fit together."""


class AxisError(ShapeError, np.exceptions.AxisError):
    """An array has no such axis. As in NumPy, it is an IndexError too."""


class DTypeError(TensorweldError, TypeError):
    """An operation does not take this dtype."""


class IndexingError(TensorweldError, IndexError):
    """An index is out of range or malformed."""


class IntegerOverflowError(TensorweldError, OverflowError):
    """A number does not fit the dtype of the array that it meets, or a Python float overflows."""


class DivisionByZeroError(TensorweldError, ZeroDivisionError):
    """A Python number is divided by zero."""


class LinAlgError(TensorweldError, np.linalg.LinAlgError):
    """A matrix is singular, is not square or not positive definite, or an iteration on it does not converge."""


class ArgumentError(TensorweldError, ValueError):
    """An argument, input name, option or environment variable is not acceptable."""


class TracingError(TensorweldError, TypeError):
    """Python needs something of a traced array that is known only when the program runs."""


class UnsupportedError(TensorweldError, NotImplementedError):
    """The program is valid, but uses something that tensorweld cannot compile."""


class FileFormatError(TensorweldError, ValueError):
    """A file is missing, damaged or not what it claims to be."""


class AllocationError(TensorweldError, MemoryError):
    """A size overflows, or the memory for it cannot be had."""

    @classmethod
    def of_overflow(cls, location: Location | None = None) -> AllocationError:
        return cls("a size, or arithmetic on an int argument, does not fit in 64 bits", location)


class DeviceError(TensorweldError, RuntimeError):
    """A GPU, its driver or a package that it needs is missing, or has failed."""


class InternalError(TensorweldError):
    """The compiler broke one of its own rules."""


class FallbackWarning(UserWarning):
    """Under `torch.compile`, an op that tensorweld lacks runs in PyTorch."""

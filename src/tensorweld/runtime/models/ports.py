"""A model's inputs and outputs, and how a call's arrays are made to fit them."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tensorweld.backends.arrays.device_array import DeviceArray
from tensorweld.ir.dtypes import SHORT_NAMES, Array, DType, int64, uint8
from tensorweld.runtime.arguments import as_argument, is_array
from tensorweld.runtime.shape_pins import Dimension
from tensorweld.support.errors import ArgumentError, DTypeError

STRING: DType = np.dtype(object)


@dataclass(frozen=True)
class Port:
    """An input or output. Each size is a number, a name or None; the shape is None if the rank is unknown.

    Its tensors may lie in `containers`, outermost first: "optional", "sequence", or a "map" with keys of `key_dtype`.
    """

    name: str
    dtype: DType
    shape: tuple[Dimension, ...] | None
    containers: tuple[str, ...] = field(default=(), repr=False)
    key_dtype: DType | None = field(default=None, repr=False)

    @property
    def is_coded(self) -> bool:
        """Whether the IR lacks the dtype, as it does float8, so that the program sees the bytes as uint8."""
        return self.dtype.itemsize == 1 and self.dtype not in SHORT_NAMES

    @property
    def is_numeric(self) -> bool:
        """Whether it is one tensor of numbers."""
        return not self.containers and self.dtype != STRING

    @property
    def stored_dtype(self) -> DType:
        return uint8 if self.is_coded else int64 if self.dtype == STRING else self.dtype


def fitted(port: Port, item: Any) -> Any:
    """A contiguous array, since a copy costs far less than compiling a whole model for other strides."""
    if type(item) is not np.ndarray:
        item = as_argument(item) if is_array(item) else _from_python(port, item)
    if item.dtype != port.dtype and item.dtype != port.dtype.newbyteorder():
        raise DTypeError(f"expected {port.name} to have dtype {port.dtype}, got {item.dtype}")
    if type(item) is DeviceArray:
        return item
    array = np.asarray(item, port.dtype, order="C")
    return array.view(uint8) if port.is_coded else array


def _from_python(port: Port, numbers: Any) -> Array:
    """Python's numbers take the input's dtype, unless that would drop their fractions."""
    try:
        natural = np.array(numbers)
        fits = natural.dtype.kind in "bi" or np.can_cast(natural.dtype, port.dtype, "same_kind")
        return np.array(numbers, port.dtype) if fits or natural.size == 0 else natural
    except (ValueError, OverflowError) as error:
        raise ArgumentError(f"expected {port.name} to be an array of {port.dtype}: {error}") from error

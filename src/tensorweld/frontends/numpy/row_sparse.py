"""`tw.RowSparse`: three fields, which are plain or traced. What it can do is in `functions/sparse.py`."""

from __future__ import annotations

import operator
from collections.abc import Mapping, Sequence
from numbers import Number
from typing import Any, NoReturn

import numpy as np
import optree

from tensorweld.ir.dtypes import DType
from tensorweld.runtime.locations import user_location
from tensorweld.support.errors import DTypeError

# From a method's name, an `operator.*` function or an `np.*` function to what runs for a RowSparse.
SPARSE_OVERRIDES: dict[Any, Any] = {}

# A RowSparse is one leaf to optree, except in this namespace, where its fields are.
FIELDS = "tensorweld.fields"


def refusal(what: str) -> DTypeError:
    return DTypeError(f"a RowSparse does not support {what}; call to_dense() on it first", user_location())


def _operator(function: Any, *, swap: bool = False) -> Any:
    def method(*operands: Any) -> Any:
        if function not in SPARSE_OVERRIDES:
            raise refusal(function.__name__)
        return SPARSE_OVERRIDES[function](*(operands[::-1] if swap else operands))

    return method


def _both_ways(function: Any) -> tuple[Any, Any]:
    return _operator(function), _operator(function, swap=True)


class RowSparse:
    """An array of `height` rows that is zero but for each `values[i]`, which is added at row `rows[i]`.

    Rows may repeat, and come in any order.
    """

    __slots__ = ("height", "rows", "values")
    rows: Any
    values: Any
    height: Any

    def __init__(self, rows: Any, values: Any, height: Any) -> None:
        self.rows, self.values, self.height = SPARSE_OVERRIDES["checked_fields"](rows, values, height)

    @classmethod
    def unchecked(cls, rows: Any, values: Any, height: Any) -> RowSparse:
        """For fields that are known to fit. A row out of range is still caught where it is used."""
        self = object.__new__(cls)
        self.rows, self.values, self.height = rows, values, height
        return self

    @property
    def shape(self) -> tuple[Any, ...]:
        return (self.height, *self.values.shape[1:])

    @property
    def ndim(self) -> int:
        return int(self.values.ndim)

    @property
    def dtype(self) -> DType:
        dtype: DType = self.values.dtype
        return dtype

    def to_dense(self) -> Any:
        """The array that this stands for."""
        return SPARSE_OVERRIDES["to_dense"](self)

    def merged(self) -> Any:
        """The same array with its rows in ascending order, and each there once."""
        return SPARSE_OVERRIDES["merged"](self)

    def astype(self, dtype: Any) -> Any:
        """The same rows, with values of another dtype."""
        return SPARSE_OVERRIDES[np.astype](self, dtype)

    def __repr__(self) -> str:
        return f"RowSparse(rows={self.rows!r}, values={self.values!r}, height={self.height!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        return RowSparse.unchecked, (self.rows, self.values, self.height)

    __add__, __radd__ = _both_ways(np.add)
    __sub__, __rsub__ = _both_ways(np.subtract)
    __mul__, __rmul__ = _both_ways(np.multiply)
    __truediv__, __rtruediv__ = _both_ways(np.divide)
    __neg__ = _operator(np.negative)

    # These are here to be refused, with advice.
    __floordiv__, __rfloordiv__ = _both_ways(np.floor_divide)
    __mod__, __rmod__ = _both_ways(np.remainder)
    __pow__, __rpow__ = _both_ways(np.power)
    __matmul__, __rmatmul__ = _both_ways(np.matmul)
    __lt__, __le__, __gt__, __ge__ = map(_operator, (np.less, np.less_equal, np.greater, np.greater_equal))
    __abs__, __getitem__, __setitem__ = map(_operator, (np.absolute, operator.getitem, operator.setitem))

    def __eq__(self, other: object) -> bool:
        if isinstance(other, RowSparse | np.ndarray | Number):
            raise refusal("comparison")
        return NotImplemented

    __hash__ = object.__hash__

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        if method != "__call__" or ufunc not in SPARSE_OVERRIDES:
            raise refusal(f"np.{ufunc.__name__}")
        if kwargs.keys() - {"out"}:
            raise refusal(f"np.{ufunc.__name__} with keywords")
        result = SPARSE_OVERRIDES[ufunc](*inputs)
        return np.positive(result, **kwargs) if kwargs else result

    def __array_function__(self, function: Any, types: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        if function not in SPARSE_OVERRIDES:
            raise refusal(f"np.{function.__name__}")
        return SPARSE_OVERRIDES[function](*args, **kwargs)

    def __array__(self, dtype: Any = None, copy: Any = None) -> NoReturn:
        raise refusal("conversion to an array")

    def __getattr__(self, name: str) -> NoReturn:
        hint = "; call to_dense() on it first" if hasattr(np.ndarray, name) else ""
        raise AttributeError(f"a RowSparse has no attribute {name!r}{hint}")


def expose_fields(namespace: str) -> None:
    """Makes optree take a RowSparse apart in this namespace."""
    names = ("rows", "values", "height")
    node_type: Any = RowSparse
    optree.register_pytree_node(
        node_type,
        lambda sparse: (operator.attrgetter(*names)(sparse), None, names),
        lambda _, fields: node_type.unchecked(*fields),
        path_entry_type=optree.GetAttrEntry,
        namespace=namespace,
    )


expose_fields(FIELDS)

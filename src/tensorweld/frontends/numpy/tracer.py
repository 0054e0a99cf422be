"""The stand-ins that a function sees while it is traced."""

from __future__ import annotations

import math
import operator
import sys
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from functools import partial
from types import ModuleType
from typing import Any

import numpy as np

from tensorweld.frontends.numpy.einops_cache import bypass_einops_cache
from tensorweld.frontends.numpy.stand_in import OVERRIDES, StandIn, binary, forward
from tensorweld.frontends.numpy.storage import Storage
from tensorweld.frontends.numpy.trace import Trace, Undecided
from tensorweld.ir.dtypes import Array, Category, DType, bool_, is_a, part_dtype
from tensorweld.ir.graph.nodes import Op, Region, Value
from tensorweld.ir.shapes.conditions import Condition, equal
from tensorweld.ir.shapes.symbolic import Size, Sym, product
from tensorweld.ops.elementwise import astype
from tensorweld.ops.views import reshape
from tensorweld.passes.autodiff import carries_derivative
from tensorweld.runtime.locations import user_location
from tensorweld.support.errors import DTypeError, ShapeError, TracingError, UnsupportedError

# ndarray's methods that are the `np.*` function of the same name, and those with arguments of their own.
# fmt: off
METHODS_LIKE_FUNCTIONS = (
    "all", "any", "argmax", "argmin", "argpartition", "argsort", "choose", "clip", "cumprod", "cumsum", "diagonal",
    "dot", "max", "mean", "min", "nonzero", "prod", "put", "ravel", "repeat", "round", "searchsorted", "squeeze",
    "std", "sum", "swapaxes", "take", "trace", "var",
)
OTHER_METHODS = (
    "astype", "byteswap", "compress", "conj", "conjugate", "copy", "fill", "flatten", "partition", "reshape", "sort",
    "to_device", "transpose", "view",
)
# fmt: on

_FOR_TRUTH = "only a function that has source code gets branches and loops, so use tw.where or tw.cond here"
_FOR_NUMBER = "use NumPy's functions on it, or call Python on purpose with tw.callback(f, like, *args)"
_FOR_INDEX = "to index a list or a NumPy array with it, write tw.asarray(table)[i]"
_FOR_ARRAY = "to hand it to code that cannot be compiled, call that with tw.callback(f, like, *args)"


class _PythonConversions(StandIn):
    """The places where Python insists on a value, and gets it with a guard."""

    __slots__ = ()

    def concrete(self, advice: str = _FOR_NUMBER) -> Any:
        """What this stands for in the call being traced."""
        raise NotImplementedError

    def __int__(self) -> int:
        return int(self.concrete())

    def __float__(self) -> float:
        return float(self.concrete())

    def __complex__(self) -> complex:
        return complex(self.concrete())

    def __round__(self, digits: int | None = None) -> Any:
        return round(self.concrete(), digits)

    def __trunc__(self) -> Any:
        return math.trunc(self.concrete())

    def __floor__(self) -> Any:
        return math.floor(self.concrete())

    def __ceil__(self) -> Any:
        return math.ceil(self.concrete())

    def __array__(self, dtype: DType | None = None, copy: bool | None = None) -> Array:
        array = np.array(self.concrete(_FOR_ARRAY), dtype)
        array.flags.writeable = bool(copy)  # A write would not reach the traced array.
        return array


class TracedInt(_PythonConversions):
    """A Python int that is symbolic: a size, an int argument, or arithmetic on those."""

    __slots__ = ("region", "size")

    def __init__(self, trace: Trace, size: Size) -> None:
        self.origin = trace
        self.size = size
        self.region = trace.builder.graph if trace.builder.is_known_on_entry(size) else trace.region

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return int

    def concrete(self, advice: str = _FOR_NUMBER) -> int:
        # Once pinned it is a plain number, so a cache that kept it as a key still works after the trace.
        if isinstance(self.size, Sym):
            self.size = self.origin.pin(self.size)
        return self.size

    def __index__(self) -> int:
        return self.concrete()

    def __hash__(self) -> int:
        return hash(self.concrete())

    def __bool__(self) -> bool:
        return self.origin.decide(Condition(self.size, "!=")) if isinstance(self.size, Sym) else self.size != 0

    def __repr__(self) -> str:
        return str(self.size)

    def __format__(self, spec: str) -> str:
        return format(self.concrete(), spec)

    def __str__(self) -> str:
        return str(self.concrete())

    def __copy__(self) -> TracedInt:
        return self

    def __deepcopy__(self, memo: Any) -> TracedInt:
        return self

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(int, name):
            raise AttributeError(f"'int' object has no attribute {name!r}")
        method = OVERRIDES.get(getattr(int, name))
        return partial(method, self) if method and isinstance(self.size, Sym) else getattr(self.concrete(), name)


def traced_int(trace: Trace, size: Size) -> TracedInt | int:
    size = trace.builder.resolve(size)
    return TracedInt(trace, size) if isinstance(size, Sym) else size


@dataclass(frozen=True, eq=False)
class Recipe:
    """The call that made a view. `plain` does to real arrays what `traced` does. `index` picks from its results."""

    traced: Callable[..., Any]
    plain: Callable[..., Any]
    index: int | None
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    def __post_init__(self) -> None:
        object.__setattr__(self, "args", (*self.args[:1], *map(_as_it_is_now, self.args[1:])))
        object.__setattr__(self, "kwargs", {name: _as_it_is_now(each) for name, each in self.kwargs.items()})
        if self.args and type(self.args[0]) is Tracer:
            self.args[0].storage.recipes.append(self)

    def result(self, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        made = function(*args, **kwargs)
        return made if self.index is None else made[self.index]


def _as_it_is_now(item: Any) -> Any:
    """A shape or an index, which the program may go on to change."""
    if type(item) is slice:
        return slice(*map(_as_it_is_now, (item.start, item.stop, item.step)))
    if type(item) is Tracer and not item.is_scalar and item.dtype.kind in "iu" and not item.typed().rank:
        return Tracer(item.origin, item.value, is_scalar=True)
    return type(item)(map(_as_it_is_now, item)) if type(item) in (list, tuple) else item


class Tracer(_PythonConversions):
    """An array, a NumPy scalar (`is_scalar`), or a Python float, complex or bool (`is_weak`).

    A view reads its storage through `lens`. `is_row_major` says that NumPy's array would be C-contiguous.
    """

    __slots__ = ("is_row_major", "is_scalar", "is_weak", "is_writable", "lens", "part", "recipe", "region", "storage")

    def __init__(
        self,
        trace: Trace,
        source: Value | Storage,
        *,
        lens: Callable[[Value], Value] | None = None,
        is_weak: bool = False,
        is_scalar: bool = False,
        is_row_major: bool = False,
        is_writable: bool = True,
    ) -> None:
        self.origin = trace
        if not isinstance(source, Storage):
            source = Storage(trace, source, order=tuple(range(source.rank)) if is_row_major else None)
        self.storage: Storage = source
        self.recipe: Recipe | None = None
        self.part: Op | None = None  # `real` or `imag`, if it views only those halves of complex elements.
        self.region = trace.region
        self.lens = lens
        self.is_weak = is_weak
        self.is_scalar = is_scalar or is_weak
        self.is_row_major = is_row_major
        self.is_writable = is_writable

    @property
    def value(self) -> Value:
        """The present contents."""
        with self.origin.at_user_line():
            self.origin.require_open(self.region)
            return self._seen(self.storage.contents if self.is_scalar else self.storage.read())

    def _seen(self, contents: Value) -> Value:
        seen = self.lens(contents) if self.lens else contents
        return self.part(seen) if self.part else seen

    def typed(self) -> Value:
        """A value with this array's type, whether or not its contents are known."""
        self.origin.require_open(self.region)
        return self._seen(self.storage.contents)

    def viewed(self, move: Callable[[Value], Value], *, is_row_major: bool = False, is_writable: bool = True) -> Tracer:
        """The view that `move` makes of this array. It may only rearrange elements."""
        if self.is_scalar:
            return Tracer(self.origin, (moved := move(self.value)), is_scalar=moved.rank == 0)
        self.origin.require_open(self.region)
        seen: dict[Value, tuple[Region, Value]] = {}
        inner = self.lens

        def lens(contents: Value) -> Value:
            if contents not in seen or seen[contents][0] not in self.origin.builder.open_regions:
                seen[contents] = self.origin.region, move(inner(contents) if inner else contents)
            return seen[contents][1]

        lens(self.storage.contents)  # So that a mistake is reported at this line.
        is_writable &= self.is_writable
        view = Tracer(self.origin, self.storage, lens=lens, is_row_major=is_row_major, is_writable=is_writable)
        view.part = self.part
        return view

    def possibly_viewed(self, value: Value, lesson: Hashable = None) -> Tracer:
        """An array that NumPy may make as a view of this one, or that writes cannot be replayed through."""
        if self.is_scalar:
            return Tracer(self.origin, value, is_scalar=value.rank == 0)
        return Tracer(self.origin, self.storage.possible_alias(value, lesson), is_writable=self.is_writable)

    # Attributes

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        if self.is_weak:
            return type(self.dtype.type().item())
        return self.dtype.type if self.is_scalar else np.ndarray

    @property
    def dtype(self) -> DType:
        return part_dtype(self.storage.contents.dtype) if self.part else self.storage.contents.dtype

    @property
    def ndim(self) -> int:
        return self.typed().rank

    @property
    def shape(self) -> tuple[Any, ...]:
        if self.is_weak:  # Code tells numbers from arrays by this attribute.
            raise AttributeError
        bypass_einops_cache()
        return tuple(traced_int(self.origin, size) for size in self.typed().shape)

    @property
    def size(self) -> Any:
        return traced_int(self.origin, product(self.typed().shape))

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def nbytes(self) -> Any:
        return self.size * self.itemsize

    device = "cpu"
    T = property(forward(np.transpose))
    mT = property(forward(np.matrix_transpose))
    real = property(forward(np.real), forward(np.ndarray.real))
    imag = property(forward(np.imag), forward(np.ndarray.imag))
    at = property(forward("at"))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(self.__class__, name):
            raise AttributeError(f"{self.__class__.__name__!r} object has no attribute {name!r}")
        if self.is_scalar and (method := OVERRIDES.get(getattr(self.__class__, name))):
            return partial(method, self)
        if self.is_weak:
            return getattr(self.concrete(), name)
        if name not in METHODS_LIKE_FUNCTIONS + OTHER_METHODS:
            raise _UnsupportedAttribute(f"ndarray.{name} is not supported on traced values", user_location())
        return partial(OVERRIDES[getattr(np.ndarray if name in OTHER_METHODS else np, name)], self)

    def __array_namespace__(self, *, api_version: str | None = None) -> ModuleType:
        bypass_einops_cache()
        return sys.modules["tensorweld"]

    def __repr__(self) -> str:
        value = self.typed()
        return f"Tracer({value.type})"

    def __copy__(self) -> Any:
        return self if self.is_scalar else OVERRIDES[np.copy](self)

    def __deepcopy__(self, memo: Any) -> Any:
        return self.__copy__()

    # Containers and writes

    __getitem__ = forward(operator.getitem)
    __setitem__ = forward(operator.setitem)
    __iadd__, __isub__, __imul__ = map(binary, (operator.iadd, operator.isub, operator.imul))
    __itruediv__, __ifloordiv__, __imod__ = map(binary, (operator.itruediv, operator.ifloordiv, operator.imod))
    __iand__, __ior__, __ixor__ = map(binary, (operator.iand, operator.ior, operator.ixor))
    __ilshift__, __irshift__ = map(binary, (operator.ilshift, operator.irshift))
    __ipow__, __imatmul__ = map(binary, (operator.ipow, operator.imatmul))

    def __len__(self) -> int:
        if self.ndim == 0:
            raise _Unsized("a 0-d array has no length and cannot be iterated over", user_location())
        return self.origin.pin(self.typed().shape[0])

    def __iter__(self) -> Iterator[Any]:
        return (self[position] for position in range(len(self)))

    def __contains__(self, item: Any) -> bool:
        return bool(np.any(self == item))

    # Values for Python

    def concrete(self, advice: str = _FOR_NUMBER) -> Any:
        if carries_derivative(self.value, self.origin.differentiated):
            message = f"Python needs the contents of {self!r}, which would lose its derivative; {advice}"
            raise TracingError(f"{message}; or apply tw.stop_gradient first", user_location())
        array = self.origin.concrete(self.value)
        if array is None:
            raise self.origin.refusal(f"Python needs the contents of {self!r}, which only the run knows; {advice}")
        return array.item() if self.is_weak else array[()] if self.is_scalar else array

    def __bool__(self) -> bool:
        flag = self.flag()
        if (truth := self.origin.known_truth(flag)) is not None:
            return truth
        try:
            return bool(self.concrete(_FOR_TRUTH))
        except TracingError as error:
            raise Undecided(flag, error.message) from None

    def flag(self) -> Value:
        """Its truth, as a bool of the run."""
        value = self.value
        with self.origin.at_user_line() as builder:
            message = ("the truth value of an array of shape ", value.shape, " is ambiguous; use .any() or .all()")
            builder.require(equal(product(value.shape), 1), ShapeError, *message)
            return astype(reshape(value, shape=()) if value.rank else value, bool_)

    def __index__(self) -> int:
        if self.ndim or not (is_a(self.dtype, Category.INTEGER) or self.__class__ is bool):
            raise DTypeError(f"expected an integer, got {self!r}; {_FOR_INDEX}", user_location())
        return int(self.concrete(_FOR_INDEX))

    def __hash__(self) -> int:
        if not self.is_scalar:
            raise DTypeError("an array is not hashable", user_location())
        return hash(self.concrete())

    def __format__(self, spec: str) -> str:
        return format(self.concrete(), spec)

    def __str__(self) -> str:
        return str(self.concrete())

    def item(self, *position: Any) -> Any:
        return OVERRIDES[np.ndarray.item](self, *position)

    def tolist(self) -> Any:
        return self.concrete().tolist()


class _UnsupportedAttribute(UnsupportedError, AttributeError):
    """`hasattr` must say no."""


class _Unsized(ShapeError, TypeError):
    """Code tells scalars from sequences by catching TypeError."""

"""Applies an elementwise update rule to nested parameters, whatever their dtypes and their gradients' sparsity."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from tensorweld.frontends.numpy.functions.arrays.creation import asarray, zeros
from tensorweld.frontends.numpy.functions.arrays.indexing import at
from tensorweld.frontends.numpy.row_sparse import RowSparse
from tensorweld.frontends.numpy.stand_in import StandIn
from tensorweld.frontends.numpy.trace import current_trace
from tensorweld.ir.dtypes import Category, DType, as_dtype, float32, float64, int64, is_a, is_narrow, part_dtype
from tensorweld.support.errors import ArgumentError, DTypeError, ShapeError
from tensorweld.training import trees

Number: TypeAlias = Any  # A Python number or a 0-d array, plain or traced.
LearningRate: TypeAlias = Number | Callable[[Any], Number]
State: TypeAlias = dict[str, Any]


@dataclass(frozen=True)
class Step:
    """What one update of one parameter shares among its elements. `count` includes this update."""

    count: Any
    lr: Any
    dtype: DType

    def factor(self, number: Number) -> Any:
        """Numbers are worked out in float64 and rounded once, so that they never widen an array."""
        return _as_array(number, self.dtype)


@dataclass(frozen=True)
class Optimizer(ABC):
    """What `sgd`, `adam` and `adamw` return. It holds only settings, so it can be made anywhere, even inside `jit`."""

    lr: LearningRate
    weight_decay: Number
    lazy: bool
    _decays: bool = field(init=False, repr=False)

    def __post_init__(self) -> None:
        if not callable(self.lr):
            check_setting("lr", self.lr)
        check_setting("weight_decay", self.weight_decay)
        object.__setattr__(self, "_decays", is_used(self.weight_decay))

    @property
    @abstractmethod
    def _moment_names(self) -> tuple[str, ...]:
        """The state's entries that have an element for each element of a parameter."""

    @abstractmethod
    def _advance(self, step: Step, gradient: Any, weights: Any, *moments: Any) -> Sequence[Any]:
        """The next weights and moments. All are real arrays of `step.dtype`."""

    @property
    def _skips_absent_rows(self) -> bool:
        return self.lazy

    def init(self, params: Any) -> State:
        """The state before the first update: a dict of trees of zeros, each nested like `params`."""
        leaves, nesting = trees.flatten(params)
        for path, param in leaves.items():
            _check_parameter(trees.spell("params", path), param)
        # NumPy's zeros take memory only as they are written, which a lazily updated table may never be in full.
        allocate = np.zeros if current_trace() is None else zeros
        state = {"step": nesting.unflatten(allocate((), int64) for _ in leaves)}
        for name in self._moment_names:
            state[name] = nesting.unflatten(allocate(each.shape, _working_dtype(each)) for each in leaves.values())
        return state

    def update(self, params: Any, grads: Any, state: State, *, lr: LearningRate | None = None) -> tuple[Any, State]:
        """The next parameters and state. `lr` replaces the optimizer's own for this step."""
        if lr is not None and not callable(lr):
            check_setting("lr", lr)
        names = ("step", *self._moment_names)
        if not isinstance(state, dict) or set(state) != set(names):
            found = list(state) if isinstance(state, dict) else f"a {type(state).__name__}"
            raise ArgumentError(f"state must be a dict of {list(names)}, as this optimizer's init gives, got {found}")
        leaves, nesting = trees.flatten(params)
        roots = {"grads": grads} | {f"state[{name!r}]": state[name] for name in names}
        companions = [trees.matching_leaves(root, tree, leaves) for root, tree in roots.items()]
        updated = []
        for path, param in leaves.items():
            arrays = [param, *(each[path] for each in companions)]
            _check_fit([trees.spell(root, path) for root in ("params", *roots)], *arrays)
            updated.append(self._update_parameter(self.lr if lr is None else lr, *arrays))
        params, *entries = (nesting.unflatten(each[column] for each in updated) for column in range(1 + len(names)))
        next_state = dict(zip(names, entries))
        # With its keys in another order, the state would be a new kind of argument to a compiled step.
        return params, {name: next_state[name] for name in state}

    def _update_parameter(self, lr: LearningRate, param: Any, gradient: Any, count: Any, *moments: Any) -> list[Any]:
        """The parameter, its count and its moments after one step."""
        count = _as_array(count, int64)
        if callable(lr):
            lr = lr(count)
            check_setting("the schedule's result", lr)
        step = Step(_as_array(count + 1, float64), _as_array(lr, float64), part_dtype(_working_dtype(param)))
        arrays = [_as_array(each) for each in (param, *moments)]
        if not isinstance(gradient, RowSparse):
            arrays = self._advance_any_dtype(step, gradient, arrays)
        elif self._skips_absent_rows:
            gradient = gradient.merged()
            rows = self._advance_any_dtype(step, gradient.values, [each[gradient.rows] for each in arrays])
            arrays = [at(whole)[gradient.rows].set(part) for whole, part in zip(arrays, rows)]
        else:
            arrays = self._advance_any_dtype(step, gradient.to_dense(), arrays)
        return [arrays[0], _as_array(count + 1), *arrays[1:]]

    def _advance_any_dtype(self, step: Step, gradient: Any, arrays: Sequence[Any]) -> list[Any]:
        """Narrow floats are updated in float32, and a complex number as two real ones."""

        def advance(part: Callable[[Any], Any]) -> Sequence[Any]:
            return self._advance(step, *(_as_array(part(each), step.dtype) for each in (gradient, *arrays)))

        if is_a(arrays[0].dtype, Category.COMPLEX):
            results: Sequence[Any] = [real + 1j * imag for real, imag in zip(advance(np.real), advance(np.imag))]
        else:
            results = advance(lambda whole: whole)
        return [_as_array(result, array.dtype) for result, array in zip(results, arrays)]


def check_setting(name: str, number: Number, below: float = np.inf) -> None:
    """The range of a traced number is not checked, because asking for its value would pin it."""
    if not isinstance(number, int | float | np.ndarray | np.generic):
        raise DTypeError(f"{name} must be a number, got {type(number).__name__}")
    if getattr(number, "shape", ()) != ():
        raise ShapeError(f"{name} must be a single number, got an array of shape {_shape_text(number)}")
    if not isinstance(number, StandIn) and not 0 <= float(number) < below:
        raise ArgumentError(f"{name} must be in [0, {below}), got {number}")


def is_used(setting: Number) -> bool:
    """A traced setting may be anything at run time.

    A compiled step sees all of a captured optimizer's numbers as traced, so this is asked when the optimizer is made.
    """
    return isinstance(setting, StandIn) or bool(setting != 0)


def _as_array(item: Any, dtype: DType | None = None) -> Any:
    """Never a NumPy scalar, which could not be donated."""
    return np.asarray(item, dtype) if current_trace() is None else asarray(item, dtype)


def _working_dtype(param: Any) -> DType:
    return float32 if is_narrow(param.dtype) else as_dtype(param.dtype)


def _shape_text(array: Any) -> str:
    return str(tuple(map(int, array.shape)))


def _require_array(name: str, item: Any) -> None:
    if not isinstance(item, np.ndarray | np.generic):
        raise DTypeError(f"{name} must be a NumPy array, got {item.__class__.__name__}")


def _check_parameter(name: str, param: Any) -> None:
    _require_array(name, param)
    if not is_a(as_dtype(param.dtype), Category.INEXACT):
        raise DTypeError(f"{name} must be floating-point or complex to be trained, got {param.dtype}")


def _check_fit(names: Sequence[str], param: Any, gradient: Any, count: Any, *moments: Any) -> None:
    param_name, gradient_name, count_name, *moment_names = names
    _check_parameter(param_name, param)
    working = _working_dtype(param)
    expected = [(gradient_name, gradient, [param.dtype, working])]
    expected += [(name, moment, [working]) for name, moment in zip(moment_names, moments)]
    for name, array, dtypes in expected:
        if not (array is gradient and isinstance(array, RowSparse)):
            _require_array(name, array)
        if array.dtype not in dtypes:
            raise DTypeError(f"{name} must be {dtypes[0]}, as {param_name} is {param.dtype}, got {array.dtype}")
        # While tracing, this comparison also makes the sizes one symbol.
        if tuple(array.shape) != param.shape:
            raise ShapeError(f"{name} has shape {_shape_text(array)}, but {param_name} has {_shape_text(param)}")
    is_integer_array = isinstance(count, np.ndarray | np.integer) and count.ndim == 0 and count.dtype.kind in "iu"
    if not (is_integer_array or isinstance(count, int)):
        raise DTypeError(f"{count_name} must be one integer, got {count!r}")

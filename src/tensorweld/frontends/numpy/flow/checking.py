"""Makes a check of the run behave like the Python exception that it stands for.

Where a `try` would catch it, the check becomes a branch. Elsewhere it ends the run, after the writes so far have
been handed to the caller.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from tensorweld.frontends.numpy.flow.items import Deferred
from tensorweld.frontends.numpy.tracer import traced_int
from tensorweld.ir.dtypes import int64
from tensorweld.ir.graph.builder import Builder
from tensorweld.ir.graph.checks import Message, check, failure
from tensorweld.ir.graph.nodes import Op, Region, Value, map_sizes, sizes_in
from tensorweld.ir.shapes import symbolic
from tensorweld.ir.shapes.conditions import Condition, at_least, broadcastable, equal, less
from tensorweld.ir.shapes.symbolic import Size
from tensorweld.library.contents import as_sizes, from_sizes
from tensorweld.ops.elementwise import astype
from tensorweld.ops.indexing import check_index
from tensorweld.ops.reductions import reduce_max, reduce_min
from tensorweld.ops.transcendental import power
from tensorweld.ops.views import concat, flatten
from tensorweld.support.errors import (
    AllocationError,
    ArgumentError,
    IndexingError,
    IntegerOverflowError,
    LinAlgError,
    Location,
    ShapeError,
    TensorweldError,
    UnsupportedError,
)

if TYPE_CHECKING:
    from tensorweld.frontends.numpy.flow.python_trace import PythonTrace


def _failure_at(error: str, message: Message, location: Location | None) -> TensorweldError:
    made = failure(error, message)
    made.location = location
    return made


def _extremes(integers: Value) -> tuple[Size, Size]:
    """The least and the greatest, with 0 among them unless there is just one."""
    if integers.rank == 0:
        return (only := as_sizes(integers, "index")[0]), only
    padded = concat(astype(flatten(integers), int64), from_sizes([0]), axis=0)
    lowest, highest = (as_sizes(op(padded, axes=[0]), "index")[0] for op in (reduce_min, reduce_max))
    return lowest, highest


class CheckingBuilder(Builder):
    def __init__(self, trace: PythonTrace, *, is_general: bool) -> None:
        super().__init__(is_general=is_general)
        self._trace = trace
        self._is_own = self._is_unchecked = False
        self.messages: dict[TensorweldError, Message] = {}  # Of the checks that have failed, with symbolic sizes.
        self.check_count = 0
        self.may_have_raised = False  # The data decides whether some earlier check fails.
        self._late_indices: list[tuple[Region, Location | None, Value, Size]] = []  # Those that kernels check.

    def is_pythons(self, error: TensorweldError) -> bool:
        """Whether plain Python raises here too. Any other error is a refusal, which the program must not catch."""
        return error in self.messages or isinstance(
            error, IndexingError | ShapeError | IntegerOverflowError | LinAlgError
        )

    def as_of_the_run(self, error: Any) -> Any:
        """The error of a failed check, with the sizes that each run has in its message."""
        message = self.messages.get(error, ())
        if not sizes_in(message):
            return error
        parts = map_sizes(message, lambda size: traced_int(self._trace, size))  # type: ignore[arg-type, return-value]
        return Deferred(_failure_at, (type(error).__name__, parts, error.location), kind=type(error))

    @contextmanager
    def own_checks(self) -> Iterator[None]:
        """Around checks that are not the program's."""
        outer, self._is_own = self._is_own, True
        try:
            yield
        finally:
            self._is_own = outer

    @contextmanager
    def unchecked(self) -> Iterator[None]:
        outer, self._is_unchecked = self._is_unchecked, True
        try:
            with self.own_checks():
                yield
        finally:
            self._is_unchecked = outer

    def _guard(self, condition: Condition, *message: Any) -> None:
        if not self.is_known_on_entry(condition.size) or self.with_hints(condition).truth() is False:
            return super()._guard(condition, *message)
        with self.own_checks():
            return super()._guard(condition, *message)

    def stretched_size(self, size: Size, full: Size, *message: Any) -> Size:
        if self.is_known_on_entry(size) and self.is_known_on_entry(full) and self._region is self.graph:
            if self.with_hints(broadcastable(size, full)).truth() is False:
                self.decide(equal(full, 1))  # The program that raises must not serve sizes that do broadcast.
            if self.with_hints(equal(size, 1)).truth() is self.with_hints(equal(size, full)).truth() is False:
                self.decide(equal(size, 1))
        return super().stretched_size(size, full, *message)

    def require(self, condition: Condition, error: type[TensorweldError], *message: Any) -> None:
        trace, condition = self._trace, self.resolve(condition)
        if (
            (self._is_unchecked and error is IndexingError)
            or self.is_certain(condition)
            or (truth := trace.truth_of(condition))
        ):
            return
        if self._is_own or error in (AllocationError, UnsupportedError):
            return super().require(condition, error, *message)
        if truth is None and self._region is self.graph and self.is_known_on_entry(condition.size):
            # The program that raises must be guarded too, since it may have work to do first.
            truth = None if self.with_hints(condition).truth() else self.decide(condition)
            if truth is None:
                return super().require(condition, error, *message)
        elif truth is None and trace.catches(error):
            truth = trace.decided(trace.flag_of(condition), f"whether {condition} depends on the data")
        if truth is False:
            self.messages[failed := failure(error.__name__, self.with_hints(message))] = message
            raise failed
        if truth is None:
            self.check_count += 1
            self.may_have_raised |= error is not IntegerOverflowError
            with self.own_checks():
                trace.world.unwind(condition)
            self.emit_node(check, [], {"condition": condition, "error": error.__name__, "message": message})
            self._checked.add((self._region, condition))

    def emit_node(
        self, op: Op, operands: Sequence[Value], attributes: dict[str, Any], regions: Sequence[Region] = ()
    ) -> tuple[Value, ...]:
        if op.failure is check_index.failure and not self._is_own:
            self.check_count += 1
            if self._shows(IndexingError):
                self._require_in_range(operands[0], attributes["extent"])
            else:
                self._late_indices.append((self._region, self.location, operands[0], attributes["extent"]))
        elif op is power and operands[1].dtype.kind == "i" and not self._is_own:
            is_natural = at_least(_extremes(operands[1])[0], 0)
            self.require(is_natural, ArgumentError, "integers to negative integer powers are not allowed")
        return super().emit_node(op, operands, attributes, regions)

    def _shows(self, error: type) -> bool:
        """Whether the program can tell just where the error arises."""
        return self._trace.catches(error) or bool(self._trace.outside_writes)

    def check_indices_now(self) -> bool:
        """Before a `raise`, which an earlier bad index must forestall. Says whether there were any."""
        found = [each[1:] for each in self._late_indices if each[0] in self.open_regions]
        with self.own_checks():  # Nothing had been written by then, and no `try` was open.
            for location, index, extent in found:
                with self.at(location):
                    self._require_in_range(index, extent)
        return bool(found)

    def _require_in_range(self, index: Value, extent: Size) -> None:
        """A kernel that finds a bad index cannot say what had been written by then, so the plan looks first."""
        lowest, highest = _extremes(index)
        for position, fits in (
            (highest, less(highest, symbolic.maximum(extent, 1))),
            (lowest, at_least(lowest, -extent)),
        ):
            message = ("index ", position, " is out of range: expected one for an axis of size ", extent)
            self.require(fits, IndexingError, *message)

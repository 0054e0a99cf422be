"""What holds in every iteration, given the loops' limits and what a variant may assume of the call's sizes."""

from __future__ import annotations

from collections.abc import Collection
from functools import lru_cache

from tensorweld.ir.kernel.loops import extent
from tensorweld.ir.kernel.scalar import is_direct
from tensorweld.ir.shapes import symbolic
from tensorweld.ir.shapes.conditions import Condition
from tensorweld.ir.shapes.hints import Hints
from tensorweld.ir.shapes.symbolic import Size, SizeFunction, Sym, Symbol, free, is_nonnegative, substitute

_FAR_FROM_OVERFLOW = 2**62
_SMALL_FACTOR, _SMALL_CONSTANT = 16, 2**56
_LARGE_SIZE = 1 << 20


def is_counter(item: object) -> bool:
    return isinstance(item, Symbol) and item.extent is not None


@lru_cache(maxsize=1024)
def _depth(counter: Symbol) -> int:
    return 1 + max(map(_depth, filter(is_counter, free(extent(counter)))), default=0)


def may_overflow_by_itself(call: SizeFunction) -> bool:
    """Only `-2**63 // -1` does."""
    lows = [symbolic.interval(each)[0] for each in call.arguments]
    return call.function == "floordiv" and lows[0] <= -(2**63) and lows[1] < 0


class Ranges:
    """`unbounded` are the symbols that data or an int argument gives, unlike lengths and counters."""

    def __init__(self, hints: Hints, unbounded: Collection[Symbol], *, may_assume: bool) -> None:
        self._hints, self._may_assume = hints, may_assume
        self.unbounded = set(unbounded)

    def is_nonnegative(self, size: Size) -> bool:
        if is_nonnegative(size):
            return True
        if (
            (bound := self.least(self._without_remainders(size))) is None
            or is_nonnegative(bound)
            or not isinstance(bound, Sym)
        ):
            return bound is not None and is_nonnegative(bound)
        if not self._may_assume or not self._is_of_the_call(bound):
            return False
        now = symbolic.evaluate(bound, self._hints.sizes)
        # What holds only for small sizes is not worth a variant. Neither is the failure of what seldom holds.
        is_usual = symbolic.evaluate(bound, dict.fromkeys(bound.free, _LARGE_SIZE)) >= 0
        can_grow = any(atoms and factor > 0 for atoms, factor in bound.terms)
        return (is_usual or (now >= 0 and can_grow)) and self._hints.assume(Condition(bound, ">="))

    def _is_of_the_call(self, size: Size) -> bool:
        return free(size) <= self._hints.sizes.keys() and is_direct(size)

    def holds(self, condition: Condition) -> bool:
        size = condition.size
        if condition.relation == "!=":
            return self.is_nonnegative(size - 1) or self.is_nonnegative(-size - 1)
        return self.is_nonnegative(size) and (condition.relation == ">=" or self.is_nonnegative(-size))

    def fits(self, size: Size) -> bool:
        """Whether nothing overflows as it is computed."""
        if not isinstance(size, Sym) or isinstance(size, Symbol):
            return isinstance(size, Symbol) or abs(size) < 2**63
        if isinstance(size, SizeFunction):
            return all(map(self.fits, size.arguments)) and not may_overflow_by_itself(size)
        if not all(map(self.fits, size.factors)):
            return False
        low, high = size.interval
        is_plain = all(
            len(atoms) < 2 and abs(by) < (_SMALL_FACTOR if atoms else _SMALL_CONSTANT) for atoms, by in size.terms
        )
        if (is_plain and self.unbounded.isdisjoint(size.free)) or max(-low, high) < 2**63:
            return True
        return self.is_nonnegative(_FAR_FROM_OVERFLOW - size) and self.is_nonnegative(_FAR_FROM_OVERFLOW + size)

    def unfit_calls(self, size: Size) -> list[Size]:
        return [each for each in symbolic.factors_of(size) if isinstance(each, SizeFunction) and not self.fits(each)]

    def resolved(self, call: SizeFunction) -> Size:
        """Without the function, if it does the same to every iteration's arguments."""
        first, *others = arguments = call.arguments
        if call.function in ("floordiv", "mod"):
            is_within = self.is_nonnegative(first) and self.is_nonnegative(others[0] - 1 - first)
            return call if not is_within else first if call.function == "mod" else 0
        if call.function == "broadcast":
            return first if all(self.holds(Condition(each - first, "==")) for each in others) else call
        sign, kept = 1 if call.function == "max" else -1, list(arguments)
        for each in arguments:
            if any(other is not each and self.is_nonnegative((other - each) * sign) for other in kept):
                kept.remove(each)
        return call if len(kept) == len(arguments) else symbolic.FUNCTIONS[call.function](*kept)

    def least(self, size: Size, kept: Collection[Symbol] = ()) -> Size | None:
        """A bound from below, without any counters but the `kept` ones. Each goes to the worse end of its range."""
        while counters := [each for each in free(size) if is_counter(each) and each not in kept]:
            counter = max(counters, key=lambda each: (_depth(each), each.name))
            if (trend := self._trend(size, counter)) is None:
                return None
            size = substitute(size, {counter: 0 if trend > 0 else counter.extent - 1})
        return size

    def _without_remainders(self, size: Size) -> Size:
        """A bound from below. A remainder that the call's sizes do not decide goes to the worse end of its range."""
        for call in symbolic.factors_of(size):
            if isinstance(call, SizeFunction) and call.function == "mod" and not self._is_of_the_call(call):
                (slope, rest), highest = symbolic.split(size, call), call.arguments[1] - 1
                if isinstance(slope, int) and self.is_nonnegative(highest):
                    size = rest + min(slope, 0) * highest
        return size

    def _trend(self, size: Size, counter: Symbol) -> int | None:
        """1 if the size never falls as the counter rises, -1 if it never rises, 0 if both, and None if neither."""
        if counter not in free(size) or size is counter:
            return int(size is counter)
        if (slope := symbolic.stride(size, counter)) is not None:
            return 1 if self.is_nonnegative(slope) else -1 if self.is_nonnegative(-slope) else None
        if not isinstance(size, SizeFunction):
            trends = {self._trend_of_term(atoms, factor, counter) for atoms, factor in symbolic.terms(size)}
        elif size.function in ("min", "max") or (size.function == "floordiv" and isinstance(size.arguments[1], int)):
            trends = {self._trend(each, counter) for each in size.arguments}
        else:
            return None
        trends.discard(0)
        return trends.pop() if len(trends) == 1 else None

    def _trend_of_term(self, atoms: symbolic.Monomial, factor: int, counter: Symbol) -> int | None:
        if not (trends := {self._trend(each, counter) for each in atoms} - {0}):
            return 0
        if (
            len(trends) > 1
            or (trend := trends.pop()) is None
            or (len(atoms) > 1 and not all(map(is_nonnegative, atoms)))
        ):
            return None
        return trend if factor > 0 else -trend

"""A loop nest, flattened into one count of vectors."""

from __future__ import annotations

from functools import reduce
from typing import Any

from tensorweld.backends.cuda.codegen.scope import Scope
from tensorweld.backends.llvm.builder import I64, U32, U64, Reg
from tensorweld.backends.llvm.evaluator import Lanes, whole_records
from tensorweld.ir.kernel.loops import Loop, defined_in, extent
from tensorweld.ir.kernel.scalar import Local


class Nest:
    """Vectors of `lanes` elements lie along the last axis, whose extent they divide."""

    def __init__(self, scope: Scope, loop: Loop, lanes: int, is_huge: bool) -> None:
        fn = scope.fn
        self.scope = scope
        self.loop = loop
        self._digit_type = U64 if is_huge else U32  # Dividing in 64 bits is several times slower.
        self._extents = [fn.max(scope.first_index(extent(axis)), 0) for axis in loop.axes]
        self._lanes = None
        if lanes > 1:
            axis = loop.axes[-1]
            self._extents[-1] = self._extents[-1] >> (lanes.bit_length() - 1)
            moving = frozenset(each for each in defined_in(loop.body) if isinstance(each, Local)) | {axis}
            self._lanes = Lanes(axis, lanes, moving, records=whole_records(loop, axis, most_fields=2))
        self.count = reduce(Reg.__mul__, self._extents, fn.const(1, I64))

    def enter(self, position: Reg, *, may_overshoot: bool = False) -> Scope:
        """The scope of one vector. A position may overshoot only in a nest that is not empty."""
        rest = (self.scope.fn.min(position, self.count - 1) if may_overshoot else position).to(self._digit_type)
        digits: dict[Any, Reg] = {}
        for axis, size in list(zip(self.loop.axes, self._extents))[:0:-1]:
            quotient = rest // (divisor := size.to(self._digit_type))
            digits[axis], rest = (rest - quotient * divisor).to(I64), quotient
        digits |= {axis: rest.to(I64) for axis in self.loop.axes[:1]}
        if self._lanes:
            digits[self._lanes.axis] *= self._lanes.count
        inner = self.scope.child(digits, self._lanes)
        inner.active = position < self.count if may_overshoot else None
        return inner

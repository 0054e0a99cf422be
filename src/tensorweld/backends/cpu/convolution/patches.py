"""Packs a block of a convolution's patches, which is all of the unfolded image that ever exists.

The depth of such a product counts taps and, within each, channels. A block takes whole taps, or else part of
one, so that it is a rectangle of the two, and its channels are copied as vectors.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial

from tensorweld.backends.cpu.codegen.blocks import even_block
from tensorweld.backends.cpu.codegen.scope import Scope
from tensorweld.backends.cpu.codegen.statements import SERIAL
from tensorweld.backends.cpu.products.packing import Span, window
from tensorweld.backends.llvm.builder import Reg, ceil_div
from tensorweld.fusion.axes import inner_length, substituted
from tensorweld.ir.kernel.loops import Loop, Order, Store, accesses, extent
from tensorweld.ir.kernel.scalar import Branch, Buffer, Expr
from tensorweld.ir.shapes.symbolic import Size, Symbol, exact_quotient, free, is_nonnegative, loop_variable

_FEWEST_CHANNELS_IN_A_VECTOR = 4


@dataclass(frozen=True)
class Patches:
    left: Expr
    tap: Symbol
    channel: Symbol
    most: int  # The depth of a block.

    @classmethod
    def of(cls, left: Expr, depth: Symbol, most: int, group: int) -> Patches | None:
        """Each block has to start on a whole `group` of the depth."""
        channels = inner_length(left, depth)
        if channels is None or (taps := exact_quotient(extent(depth), channels)) is None:
            return None
        if channels % group != 0 and not is_nonnegative(most - extent(depth)):
            return None
        return cls(left, loop_variable("tap", taps), loop_variable("channel", channels), most)

    @property
    def _channels(self) -> Size:
        return extent(self.channel)

    def block_depth(self, scope: Scope) -> Reg:
        fn, most, taps = scope.fn, self.most, scope.first_index(extent(self.tap))
        channels = fn.max(scope.first_index(self._channels), 1)
        whole_taps = even_block(taps, ceil_div(taps, fn.max(most // channels, 1)), 1) * channels
        return fn.select(channels <= most, whole_taps, even_block(channels, ceil_div(channels, most), 8))

    def block_length(self, scope: Scope, start: Reg, block_depth: Reg) -> Reg:
        """That of the block from `start` on, which does not leave a tap that it starts inside."""
        fn, channels = scope.fn, scope.fn.max(scope.first_index(self._channels), 1)
        return fn.select(block_depth >= channels, block_depth, fn.min(block_depth, channels - start % channels))

    def pack(self, scope: Scope, rows: Span, depth: Span, address: Reg, row_stride: Reg) -> None:
        """Goes along one line of the image at a time for each tap, so that addresses only step."""
        fn, scope, left = scope.fn, scope.child(), self.left
        place = window(scope, "packed", left.dtype, address, row_stride, rows, depth)
        line_length = inner_length(left, rows.axis)
        line_count = None if line_length is None else exact_quotient(extent(rows.axis), line_length)
        if line_length is None or line_count is None:
            line_length, line_count = extent(rows.axis), 1
        line, pixel = loop_variable("line", line_count), loop_variable("pixel", line_length)
        digits = {depth.axis: self.tap * self._channels + self.channel, rows.axis: line * line_length + pixel}
        store = substituted(Store(place.buffer, place.offset, left), digits)
        channels, width = (fn.max(scope.first_index(each), 1) for each in (self._channels, line_length))
        first = depth.start % channels
        is_whole = isinstance(self._channels, int) and self._channels <= self.most
        part = None if is_whole else {self.channel: (first, first + fn.min(depth.length, channels))}

        def copy(inner: Scope, value: Expr) -> None:
            each = replace(store, value=value)
            if isinstance(self._channels, int) and self._channels < _FEWEST_CHANNELS_IN_A_VECTOR:
                SERIAL.run(inner, tuple(substituted(each, {self.channel: at}) for at in range(self._channels)))
            else:
                SERIAL.loop(inner, Loop(Order.PARALLEL, (self.channel,), (each,)), part, 8)

        value = store.value
        # Loads count as changing, since none may leave the branch that keeps it in bounds.
        roots = [store.offset, value, *(access.offset for access in accesses(value))]
        changing = frozenset([pixel, self.channel, *(each for each in value.free if isinstance(each, Buffer))])
        with fn.loop(rows.start // width, ceil_div(rows.stop, width)) as number:
            (at_line := scope.child({line: number})).hoist(roots, changing | {self.tap})
            pixels = fn.max(rows.start - number * width, 0), fn.min(rows.stop - number * width, width)
            with fn.loop(depth.start // channels, ceil_div(depth.stop, channels)) as tap:
                (at_tap := at_line.child({self.tap: tap})).hoist(roots, changing)
                with fn.loop(*pixels) as position:
                    inner = at_tap.child({pixel: position})
                    if isinstance(value, Branch) and self.channel not in free(value.boundary):
                        sides = (partial(copy, inner.child(), each) for each in (value.below, value.above))
                        fn.either(inner.index(value.boundary) < 0, *sides)
                    else:
                        copy(inner, value)

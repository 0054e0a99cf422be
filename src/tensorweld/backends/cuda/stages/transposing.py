"""Tiles an elementwise loop whose inputs run across its output, so that both move in whole memory transactions.

A block copies a tile of each such input into shared memory along the input's own rows, and then computes along
the output's. The last tile of an axis overlaps the one before it, so that every tile is whole.
"""

from __future__ import annotations

from functools import lru_cache

from tensorweld.backends.cuda.facts import Facts
from tensorweld.backends.cuda.operations import Stage
from tensorweld.fusion.axes import substituted
from tensorweld.ir.kernel.loops import Assign, Loop, Order, Store, expressions, extent
from tensorweld.ir.kernel.scalar import Branch, Load, is_direct
from tensorweld.ir.lowering import Names
from tensorweld.ir.shapes import symbolic
from tensorweld.ir.shapes.symbolic import Symbol

LONGEST_SIDE = 64
_SHORTEST_SIDE = 8  # Below this, neighbouring threads find their elements in the same cache lines anyway.
_TILE_BYTES = 32 * 1024


@lru_cache(maxsize=4096)
def _candidates(stage: Stage) -> list[Load]:
    """The loads that could come from a tile, in a loop whose iterations may be repeated."""
    loop = stage.loop
    found = list(expressions(loop))
    loads = [expr for expr in found if isinstance(expr, Load)]
    if len(loop.axes) < 2 or not all(type(each) in (Assign, Store) for each in loop.body):
        return []
    if any(isinstance(expr, Branch) for expr in found) or any(load.buffer in stage.written for load in loads):
        return []
    return [load for load in loads if is_direct(load.offset)]


def tiled(stage: Stage, facts: Facts) -> tuple[Stage]:
    axes = stage.loop.axes
    jumping = [each for each in _candidates(stage) if abs(facts.stride(each.offset, axes[-1]) or 0) >= _SHORTEST_SIDE]
    for axis in reversed(axes[:-1]) if jumping else ():
        loads = tuple(each for each in jumping if facts.stride(each.offset, axis) in (1, 2))
        side = LONGEST_SIDE
        while side * side * sum(load.dtype.itemsize for load in loads) > _TILE_BYTES:
            side //= 2
        height, width = (min(side, 1 << facts(extent(each)).bit_length() >> 1) for each in (axis, axes[-1]))
        if loads and min(height, width) >= _SHORTEST_SIDE:
            return (_in_tiles(stage, axis, loads, height, width),)
    return (stage,)


@lru_cache(maxsize=1024)
def _in_tiles(stage: Stage, axis: Symbol, loads: tuple[Load, ...], height: int, width: int) -> Stage:
    names, last = Names("tile"), stage.loop.axes[-1]
    row, column = names.axis(height), names.axis(width)
    tiles, places = [], {}
    for whole, inner, side in ((axis, row, height), (last, column, width)):
        tiles.append(tile := names.axis(symbolic.ceil_div(extent(whole), side)))
        places[whole] = symbolic.minimum(tile * side, extent(whole) - side) + inner
    # The odd length puts a column's elements in different banks.
    copies = {load: Load(names.buffer(load.dtype), row * (width + 1) + column) for load in loads}
    fill = tuple(Store(at.buffer, at.offset, substituted(load, places)) for load, at in copies.items())
    body = (
        Loop(Order.PARALLEL, (column, row), fill),
        Loop(Order.PARALLEL, (row, column), substituted(stage.loop.body, {**places, **copies})),
    )
    outer = (*(each for each in stage.loop.axes if each not in places), *tiles)
    return Stage(Loop(Order.PARALLEL, outer, body), tuple((at.buffer, height * (width + 1)) for at in copies.values()))

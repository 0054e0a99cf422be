"""Lays a stage onto blocks and warps. Every choice is legal, and is one of a few classes of sizes.

a row is                          its team                       example
one element                       one thread, with a vector      x * y + 1
contiguous, and fits registers    part of a warp, up to a block  softmax(x, -1)
contiguous, and longer            a block, which loops           the same over a vocabulary
a column                          threads a warp apart           x.sum(0)
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import lru_cache

from tensorweld.backends.cuda.facts import Facts, is_fixed
from tensorweld.backends.cuda.operations import RANDOM, VECTOR_BYTES, WARP, Atomic, GridLaunch, Schedule, Stage, Walk
from tensorweld.fusion.axes import is_innermost
from tensorweld.ir.dtypes import uint8
from tensorweld.ir.kernel.loops import If, Loop, Order, While, accesses, expressions, extent, leaves
from tensorweld.ir.kernel.nests import AskHost
from tensorweld.ir.kernel.scalar import Apply, Buffer, RandomWord
from tensorweld.ir.shapes.symbolic import Size, Symbol, free, stride
from tensorweld.plan.counting import code_size

BLOCK = 128
ACROSS_BLOCK = 256
LARGEST_TEAM = 512  # Its threads may still have 128 registers each.
MOST_BLOCKS = 2**31 - 1
SHARED_BYTES = 48 * 1024  # What a block gets on every GPU without asking.
MOST_SCRATCH_BYTES = 1 << 30  # Fewer blocks run at once rather than take more.

_STEP_CLASSES = (0, 1, 2, 3, 4, 6, 8)
_MOST_HELD = 32
_MOST_CODE = 2400  # Beyond this, unrolling costs more compile time and registers than it gains.
_SECTOR_ELEMENTS = 8  # A shorter row shares its memory transactions with its neighbours anyway.
_SMALLEST_TEAM = 8


@dataclass(frozen=True)
class _Part:
    """The loops of a row that share their axes, or the rows themselves."""

    axes: tuple[Symbol, ...]
    places: tuple[tuple[Buffer, Size], ...]
    code: int
    widest: int  # The most lanes that are worth having, or 1 if there can be no vectors.
    is_straight: bool  # Its statements are simple, and so can be unrolled.

    def lanes(self, facts: Facts) -> int:
        choices = (count for count in (8, 4, 2) if count <= self.widest and self.axes)
        return next((count for count in choices if facts.divides(count, extent(self.axes[-1]))), 1)

    def aligned(self, lanes: int, facts: Facts) -> list[tuple[Buffer, Size]]:
        """The places at which a vector, or the first of several interleaved ones, starts on a boundary."""

        def is_aligned(buffer: Buffer, offset: Size) -> bool:
            step = stride(offset, self.axes[-1])
            if step not in (1, 2):
                return False
            assert isinstance(step, int)
            width = min(lanes * step * buffer.dtype.itemsize, VECTOR_BYTES)
            count = width // buffer.dtype.itemsize
            starts = facts.divides(count, offset + (lanes - 1) * step * self.axes[-1])
            return starts and facts.misalignments.get(buffer, 0) % width == 0

        return [place for place in self.places if lanes > 1 and is_aligned(*place)]

    def jumps(self, axis: Symbol, facts: Facts) -> int:
        """How many accesses would be scattered, if neighbouring threads took neighbours along this axis."""
        return sum(facts.stride(offset, axis) not in (0, 1, -1, 2) for _, offset in self.places)


def _part(axes: tuple[Symbol, ...], loops: tuple[Loop, ...]) -> _Part:
    places = tuple(dict.fromkeys((access.buffer, access.offset) for access in accesses(loops)))
    places += tuple((RANDOM, expr.position) for expr in expressions(loops) if isinstance(expr, RandomWord))
    bodies = tuple(loop.body for loop in loops)
    code = code_size(bodies)
    is_scalar = any(isinstance(leaf, If | While | Atomic) for leaf in leaves(bodies))
    sizes = [buffer.dtype.itemsize for buffer, offset in places if axes and stride(offset, axes[-1]) != 0]
    narrowest = min((size for size in sizes if size > 1), default=4)
    is_pairs = all(stride(offset, axes[-1]) in (0, 2) for _, offset in places) if sizes else False
    widest = 1 if is_scalar else max(VECTOR_BYTES // narrowest // (2 if is_pairs else 1), 1)
    if any(
        isinstance(expr, Apply) and expr.dtype.itemsize == 8 and expr.dtype.kind == "f" for expr in expressions(bodies)
    ):
        code *= 2
    while widest > 1 and widest * code > _MOST_CODE:
        widest //= 2
    return _Part(axes, places, code, widest, all(map(is_innermost, loops)))


@dataclass(frozen=True)
class _Outline:
    rows: _Part
    inner: tuple[_Part, ...]
    is_serial: bool  # One thread has to run each row.
    scans: bool
    is_plain: bool  # The row is only simple statements and innermost loops.


@lru_cache(maxsize=4096)
def _outline(stage: Stage) -> _Outline:
    shared: dict[tuple[Symbol, ...], tuple[Loop, ...]] = {}
    is_serial = False

    def visit(statements: tuple[object, ...]) -> None:
        nonlocal is_serial
        for each in statements:
            if isinstance(each, Loop) and each.order is not Order.SERIAL:
                shared[each.axes] = (*shared.get(each.axes, ()), each)
            elif isinstance(each, Loop | While):
                is_serial |= not any(isinstance(leaf, Loop) for leaf in leaves(each.body))
                visit(each.body)
            elif isinstance(each, If):
                visit(each.body + each.otherwise)

    visit(stage.loop.body)
    loops = [leaf for leaf in leaves(stage.loop.body) if isinstance(leaf, Loop)]
    return _Outline(
        _part(stage.loop.axes, (stage.loop,)),
        tuple(_part(*each) for each in shared.items()),
        is_serial,
        any(loop.order is Order.SCAN for loop in loops),
        not stage.scratch
        and all(loop.order is not Order.SERIAL and is_innermost(loop) for loop in loops)
        and not any(isinstance(each, If | While) for each in stage.loop.body),
    )


def _power_of_two(count: int) -> int:
    return 1 << max(count - 1, 0).bit_length()


def _is_across(outline: _Outline, facts: Facts) -> bool:
    if not outline.is_plain or not outline.rows.axes or facts.count(outline.rows.axes[-1:]) < 2:
        return False
    inner = [part for part in outline.inner if part.axes]
    along = sum(part.jumps(part.axes[-1], facts) for part in inner)
    return sum(part.jumps(outline.rows.axes[-1], facts) for part in inner) < along


def _steps_in_flight(lanes: int) -> int:
    """Enough loads from each thread to cover memory's latency, in few registers."""
    return 4 if lanes >= 4 else 8


def _loop_steps(part: _Part, lanes: int) -> int:
    steps = _steps_in_flight(lanes)
    return steps if part.is_straight and part.code * steps * lanes <= _MOST_CODE else 1


def _across(stage: Stage, outline: _Outline, facts: Facts) -> Schedule:
    # The rows of one vector share their loops, which the parts of a split row cannot: the last is shorter.
    is_ragged = any(stage.loop.axes[-1] in free(*map(extent, part.axes)) for part in outline.inner)
    lanes = 1 if is_ragged else min(outline.rows.lanes(facts), 4)
    vectors, length = facts.count(stage.loop.axes) // lanes, max(facts.count(part.axes) for part in outline.inner)
    is_alone = outline.scans or vectors >= facts.resident_threads // 2 or length <= WARP
    team = 1 if is_alone else ACROSS_BLOCK // min(_power_of_two(vectors), WARP)
    walks = tuple((part.axes, Walk(1, _loop_steps(part, lanes))) for part in outline.inner)
    aligned = frozenset(outline.rows.aligned(lanes, facts))
    return Schedule(stage, BLOCK if is_alone else ACROSS_BLOCK, team, True, lanes, walks, aligned)


def _along(stage: Stage, outline: _Outline, facts: Facts) -> Schedule:
    lanes = [part.lanes(facts) for part in outline.inner]
    counts = [facts.count(part.axes) // each for part, each in zip(outline.inner, lanes)]
    longest, width = max(zip(counts, lanes))
    team = 1
    if not outline.is_serial and longest * width > _SECTOR_ELEMENTS:
        team = max(_power_of_two(-(-longest // _steps_in_flight(width))), min(_power_of_two(longest), _SMALLEST_TEAM))
        team = min(team, WARP if outline.scans else LARGEST_TEAM)
    walks, aligned = [], []
    for part, width, count in zip(outline.inner, lanes, counts):
        steps = next((each for each in _STEP_CLASSES if each * team >= count), None)
        is_whole = part.is_straight and not outline.scans and all(is_fixed(extent(axis)) for axis in part.axes)
        if is_whole and steps is not None and steps * width <= min(_MOST_HELD, max(_MOST_CODE // part.code, width)):
            walks.append((part.axes, Walk(width, steps, _STEP_CLASSES[max(_STEP_CLASSES.index(steps) - 1, 0)])))
        else:
            walks.append((part.axes, Walk(width, _loop_steps(part, width))))
        aligned += part.aligned(width, facts)
    return Schedule(stage, team if team > WARP else BLOCK, team, False, 1, tuple(walks), frozenset(aligned))


def _one_thread_each(stage: Stage, facts: Facts) -> Schedule:
    scratch = _scratch_bytes(stage, facts)
    block = BLOCK if stage.loop.axes and BLOCK * scratch <= MOST_SCRATCH_BYTES else 1
    is_read_by_host = any(isinstance(each, AskHost) for each in leaves(stage.loop))
    is_shared = 0 < block * scratch <= SHARED_BYTES and not is_read_by_host
    return Schedule(stage, block, has_shared_scratch=is_shared, is_huge=facts.count(stage.loop.axes) >= 2**31)


def choose(stage: Stage, facts: Facts) -> Schedule:
    if stage.is_nest:
        return _one_thread_each(stage, facts)
    outline = _outline(stage)
    if not outline.inner:
        lanes = 1 if stage.scratch else outline.rows.lanes(facts)
        chosen = Schedule(stage, BLOCK, lanes=lanes, aligned=frozenset(outline.rows.aligned(lanes, facts)))
    else:
        chosen = (_across if _is_across(outline, facts) else _along)(stage, outline, facts)
    is_huge = any(facts.count(part.axes) >= 2**31 for part in (outline.rows, *outline.inner))
    fits = exchange_bytes(chosen) + chosen.teams_per_block * _scratch_bytes(stage, facts) <= SHARED_BYTES
    return replace(chosen, is_huge=is_huge, has_shared_scratch=bool(stage.scratch) and fits)


def exchange_bytes(schedule: Schedule) -> int:
    """The shared memory through which a team's totals meet. Scratch follows it."""
    if schedule.is_across and schedule.team > 1:
        return schedule.block * schedule.lanes * 8
    return WARP * 8 if schedule.team > WARP else 0


def padded_bytes(buffer: Buffer, size: Size) -> Size:
    return (size * buffer.dtype.itemsize + VECTOR_BYTES - 1) // VECTOR_BYTES * VECTOR_BYTES


def _scratch_bytes(stage: Stage, facts: Facts) -> int:
    return sum(facts(padded_bytes(*each)) for each in stage.scratch)


def call_of(schedule: Schedule, facts: Facts) -> GridLaunch:
    stage = schedule.stage
    vectors = facts.count(stage.loop.axes) // schedule.lanes
    blocks = min(-(-vectors // schedule.teams_per_block), MOST_BLOCKS)
    buffers, scratch, shared = stage.buffers, _scratch_bytes(stage, facts), exchange_bytes(schedule)
    if stage.is_nest:  # A thread that goes on to further rows learns of an error, where a new one would not.
        blocks = min(blocks, facts.resident_threads // schedule.block)
    if schedule.has_shared_scratch:
        shared += schedule.teams_per_block * scratch
    elif stage.scratch:
        affordable = MOST_SCRATCH_BYTES // max(schedule.teams_per_block * scratch, 1)
        blocks = min(blocks, max(min(facts.resident_threads // schedule.block, affordable), 1))
        buffers += (room := Buffer(f"scratch{len(facts.workspace)}", uint8),)
        facts.reserve(room, min(blocks * schedule.teams_per_block, vectors) * scratch)
    return GridLaunch(schedule, blocks, shared, buffers, tuple(map(facts, stage.sizes)))

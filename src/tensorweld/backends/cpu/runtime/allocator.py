"""The allocator of arenas and results, as LLVM IR.

Fresh pages fault on first touch, which can cost more than the kernel that fills them. So a few large blocks
are kept when they are released, and the smallest one that fits is handed out again. Those that
are kept and those in use never add up to more than 1.5 times the most that was ever in use, however the sizes vary.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tensorweld.backends.cpu.target import CACHE_LINE
from tensorweld.backends.llvm.builder import BOOL, I8, I64, PTR, VOID, Function, Module, Reg, Variable
from tensorweld.backends.llvm.c_calls import call_c, has_c
from tensorweld.system.c_library import (
    HUGE_PAGE_BYTES,
    MAP_FAILED,
    PAGE_BYTES,
    CFunction,
)

ALLOCATE, RELEASE, TRIM, RESET = (f"tensorweld_{name}" for name in ("allocate", "release", "trim", "allocator_reset"))

_LEAST_KEPT_BYTES = 32 << 10
_MOST_KEPT_BYTES = 256 << 20
_MOST_KEPT_BLOCKS = 256  # A language model returns two for each layer.
# NumPy's large arrays start near a page's start. A store to the same place in another page delays loads.
_LARGE_OFFSET = 2048

# Two words before a block's data, and the words of the shared state. Kept blocks are listed oldest first.
_CAPACITY, _ORIGIN = -1, -2
_LOCK, _COUNT, _BYTES, _PEAK, _IN_USE, _BLOCKS = range(6)


def define_allocator(module: Module) -> None:
    module.zeroed("kept", 8 * (_BLOCKS + _MOST_KEPT_BLOCKS + 1))
    _define_allocate(module)
    _define_release(module)
    fn = module.define(TRIM, VOID, [], exported=True)
    with _locked(fn) as kept:
        _free_while(kept, lambda: fn.const(True, BOOL))
        fn.set_word(kept, _PEAK, fn.word(kept, _IN_USE))
    fn.ret()
    fn = module.define(RESET, VOID, [], exported=True)  # After a fork, another thread may have been mid-update.
    fn.fill(fn.address("kept"), 0, fn.const(8 * _PEAK, I64))
    fn.ret()


@contextmanager
def _locked(fn: Function) -> Iterator[Reg]:
    kept = fn.address("kept")
    with fn.repeat(lambda: fn.atomic("xchg", kept.offset(_LOCK, I64), 1).ne(0)):
        call_c(fn, CFunction.YIELD)
    yield kept
    fn.atomic_store(0, kept.offset(_LOCK, I64))


def _take(kept: Reg, position: Reg | int) -> Reg:
    fn = kept.fn
    block, count = fn.word(kept, position + _BLOCKS, PTR), fn.word(kept, _COUNT) - 1
    with fn.loop(position, count) as later:
        fn.set_word(kept, later + _BLOCKS, fn.word(kept, later + _BLOCKS + 1))
    fn.set_word(kept, _COUNT, count)
    fn.set_word(kept, _BYTES, fn.word(kept, _BYTES) - fn.word(block, _CAPACITY))
    return block


def _add(kept: Reg, word: int, amount: Reg | int) -> None:
    kept.fn.set_word(kept, word, kept.fn.word(kept, word) + amount)


def _mapped(capacity: Reg) -> Reg:
    """Huge blocks do not come from `malloc`, whose heap would stay as large as the holes that they leave."""
    return call_c(capacity.fn, CFunction.MAP, capacity + (HUGE_PAGE_BYTES + _LARGE_OFFSET))


def _free(block: Reg) -> None:
    fn = block.fn
    origin, capacity = fn.word(block, _ORIGIN, PTR), fn.word(block, _CAPACITY)
    fn.either(
        capacity >= HUGE_PAGE_BYTES,
        lambda: call_c(fn, CFunction.UNMAP, origin, capacity + (HUGE_PAGE_BYTES + _LARGE_OFFSET)),
        lambda: call_c(fn, CFunction.FREE, origin),
    )


def _free_while(kept: Reg, condition: Callable[[], Reg]) -> None:
    fn = kept.fn
    with fn.repeat(lambda: (fn.word(kept, _COUNT) > 0) & condition()):
        _free(_take(kept, 0))


def _define_allocate(module: Module) -> None:
    fn = module.define(ALLOCATE, PTR, [I64, I64], exported=True)
    size, is_brief = fn.params
    with fn.when((size < 0) | (size > 1 << 60)):
        fn.ret(0)
    is_large = size >= _LEAST_KEPT_BYTES
    with fn.when(is_large):
        # A result may be held for long, so it must not waste much. An arena can take any block.
        best, most = (
            Variable(fn.const(-1, I64)),
            Variable(fn.select(is_brief.ne(0), _MOST_KEPT_BYTES, size * 2)),
        )
        found = Variable(fn.const(0, PTR))
        with _locked(fn) as kept:
            with fn.loop(0, fn.word(kept, _COUNT)) as position:
                capacity = fn.word(fn.word(kept, position + _BLOCKS, PTR), _CAPACITY)
                with fn.when((size <= capacity) & (capacity <= most.get())):
                    best.set(position)
                    most.set(capacity)
            with fn.when(best.get() >= 0):
                found.set(_take(kept, best.get()))
                _add(kept, _IN_USE, most.get())
        with fn.when(found.get().ne(0)):
            fn.ret(found.get())

    capacity = size + (size >> 4)  # Room for a size that grows a little with every call.
    is_huge = capacity >= HUGE_PAGE_BYTES
    alignment = fn.select(is_huge, HUGE_PAGE_BYTES, fn.select(is_large, fn.const(PAGE_BYTES, I64), CACHE_LINE))
    offset = fn.select(is_large, fn.const(_LARGE_OFFSET, I64), CACHE_LINE)
    origin = fn.choose(
        is_huge, PTR, lambda: _mapped(capacity), lambda: call_c(fn, CFunction.ALLOCATE, capacity + alignment + offset)
    )
    with fn.when(origin.eq(0) | origin.to(I64).eq(MAP_FAILED)):
        fn.ret(0)
    with fn.when(capacity >= _LEAST_KEPT_BYTES), _locked(fn) as kept:
        _add(kept, _IN_USE, capacity)
        in_use = fn.word(kept, _IN_USE)
        fn.set_word(kept, _PEAK, peak := fn.max(fn.word(kept, _PEAK), in_use))
        _free_while(kept, lambda: fn.word(kept, _BYTES) + in_use > peak + (peak >> 1))
    aligned = origin.offset(-origin.to(I64) & (alignment - 1), I8)
    if has_c(fn, CFunction.USE_HUGE_PAGES):
        with fn.when(is_huge):
            call_c(fn, CFunction.USE_HUGE_PAGES, aligned, (capacity + offset) & -PAGE_BYTES)
    block = aligned.offset(offset, I8)
    fn.set_word(block, _CAPACITY, capacity)
    fn.set_word(block, _ORIGIN, origin)
    fn.ret(block)


def _define_release(module: Module) -> None:
    fn = module.define(RELEASE, VOID, [PTR], exported=True)
    (block,) = fn.params
    with fn.when(block.eq(0)):
        fn.ret()
    capacity = fn.word(block, _CAPACITY)
    with fn.when(capacity >= _LEAST_KEPT_BYTES), _locked(fn) as kept:
        _add(kept, _IN_USE, -capacity)
        with fn.when(capacity <= _MOST_KEPT_BYTES):
            fn.set_word(kept, fn.word(kept, _COUNT) + _BLOCKS, block)
            _add(kept, _COUNT, 1)
            _add(kept, _BYTES, capacity)
        _free_while(
            kept, lambda: (fn.word(kept, _COUNT) > _MOST_KEPT_BLOCKS) | (fn.word(kept, _BYTES) > _MOST_KEPT_BYTES)
        )
    with fn.when((capacity < _LEAST_KEPT_BYTES) | (capacity > _MOST_KEPT_BYTES)):
        _free(block)
    fn.ret()

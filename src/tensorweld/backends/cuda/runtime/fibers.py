"""A block's threads on the host: one fiber each, which runs until it has to meet others.

No thread is ever interrupted, so each gets as far ahead of the others as its barriers allow, and a missing one
shows. Blocks run last to first, and every other block runs its threads in that order too. Shared memory starts
out as NaN.
"""

from __future__ import annotations

import ctypes
from enum import IntEnum, auto
from typing import get_args

import numpy as np

from tensorweld.backends.cpu.link.linker import Library
from tensorweld.backends.cpu.target import Target
from tensorweld.backends.cuda.codegen import intrinsics
from tensorweld.backends.cuda.operations import WARP
from tensorweld.backends.cuda.schedule import SHARED_BYTES
from tensorweld.backends.llvm.builder import (
    BOOL,
    F32,
    I8,
    I32,
    I64,
    PTR,
    U16,
    U32,
    VOID,
    Function,
    Module,
    Reg,
    Variable,
    packed,
)
from tensorweld.backends.llvm.c_calls import call_c
from tensorweld.backends.llvm.compiling import compile_object
from tensorweld.backends.llvm.narrow import narrow_to_bfloat16
from tensorweld.support.errors import DeviceError
from tensorweld.system.c_library import FIBER_CONTEXT_BYTES, CFunction, FiberContext

PREFIX = "simulated."
POISON = 0xFF
_SHUFFLES = {mode: intrinsics.shuffle_name(mode) for mode in get_args(intrinsics.ShuffleMode)}
MEETING_POINTS = (intrinsics.BLOCK_BARRIER, intrinsics.WARP_BARRIER, *_SHUFFLES.values())

_MOST_THREADS = 1024
_WHOLE_BLOCK = _MOST_THREADS  # Groups that meet are numbered by their first thread. The block comes after those.
_FIBER_BYTES = 128 * 1024  # A fiber is its context and then its stack.
_FINISHED = -1


class _Launch(IntEnum):
    KERNEL = 0
    WORDS = auto()
    BLOCK_COUNT = auto()
    THREAD_COUNT = auto()
    SHARED_BYTES = auto()
    IS_COOPERATIVE = auto()
    FIBERS = auto()
    BLOCK = auto()
    THREAD = auto()


class _Table(IntEnum):
    """Each has a word for every thread or group."""

    ARRIVED = 0  # By group: how many are waiting.
    MEETINGS = auto()  # By group: how many it has had.
    GROUP = auto()  # By thread: what it is waiting for,
    AWAITED = auto()  # and the count of meetings at which it may go on, or `_FINISHED`.
    SHUFFLE_COUNT = auto()
    EVEN_OFFER = auto()  # Shuffles take turns between two words, so that one meeting each is enough.
    ODD_OFFER = auto()


def _state(fn: Function, word: _Launch) -> Reg:
    return fn.word(fn.address("launch"), word)


def _entry(fn: Function, table: _Table | Reg, number: Reg) -> Reg:
    return fn.address("tables").offset(number + table * (_WHOLE_BLOCK + 1), I64)


def _get(fn: Function, table: _Table | Reg, number: Reg) -> Reg:
    return fn.load(I64, _entry(fn, table, number))


def _put(fn: Function, table: _Table | Reg, number: Reg, value: Reg | int) -> None:
    fn.store(fn.coerce(value, I64), _entry(fn, table, number))


def _context(fn: Function, thread: Reg | int) -> Reg:
    """The scheduler's comes after the threads'."""
    return _state(fn, _Launch.FIBERS).to(PTR).offset(fn.coerce(thread, I64) * _FIBER_BYTES, I8)


def _define_meet(module: Module) -> None:
    fn = module.define("meet", VOID, [I64, I64])
    group, size = fn.params
    thread, arrived = _state(fn, _Launch.THREAD), _get(fn, _Table.ARRIVED, group) + 1
    awaited = _get(fn, _Table.MEETINGS, group) + 1
    _put(fn, _Table.ARRIVED, group, fn.select(arrived.eq(size), 0, arrived))
    with fn.when(arrived.eq(size)):
        _put(fn, _Table.MEETINGS, group, awaited)
        fn.ret()
    _put(fn, _Table.GROUP, thread, group)
    _put(fn, _Table.AWAITED, thread, awaited)
    call_c(fn, CFunction.SWITCH_FIBER, _context(fn, thread), _context(fn, _MOST_THREADS))
    fn.ret()


def _meet_members(members: Reg) -> None:
    fn = members.fn
    first = fn.call("llvm.cttz.i32", U32, members, fn.const(False, BOOL)).to(I64)
    fn.call("meet", VOID, (_state(fn, _Launch.THREAD) & -WARP) + first, fn.intrinsic("ctpop", members).to(I64))


def _define_shuffle(module: Module, mode: str) -> None:
    """As the PTX manual defines `shfl.sync`."""
    fn = module.define(PREFIX + _SHUFFLES[mode], U32, [U32] * 4, exported=True)
    members, value, operand, bounds = fn.params[0], *(each.to(I64) for each in fn.params[1:])
    thread = _state(fn, _Launch.THREAD)
    count = _get(fn, _Table.SHUFFLE_COUNT, thread)
    offers = (count & 1) + _Table.EVEN_OFFER
    _put(fn, _Table.SHUFFLE_COUNT, thread, count + 1)
    _put(fn, offers, thread, value)
    _meet_members(members)
    lane, segment = thread & (WARP - 1), bounds >> 8 & (WARP - 1)
    limit = lane & segment | bounds & (WARP - 1) & ~segment
    source = {"bfly": lane ^ operand, "up": lane - operand, "idx": lane & segment | operand & ~segment}[mode]
    source = fn.select(source >= limit if mode == "up" else source <= limit, source, lane)
    is_member = (members.to(I64) >> source & 1).ne(0)
    fn.ret(fn.select(is_member, _get(fn, offers, thread - lane + source), -1).to(U32))


def _define_intrinsics(module: Module) -> None:
    registers = {
        intrinsics.THREAD: _Launch.THREAD,
        intrinsics.BLOCK: _Launch.BLOCK,
        intrinsics.BLOCK_COUNT: _Launch.BLOCK_COUNT,
    }
    for name, word in registers.items():
        fn = module.define(PREFIX + name, U32, [], exported=True)
        fn.ret(_state(fn, word).to(U32))
    fn = module.define(PREFIX + intrinsics.BLOCK_BARRIER, VOID, [I32], exported=True)
    fn.call("meet", VOID, fn.const(_WHOLE_BLOCK, I64), _state(fn, _Launch.THREAD_COUNT))
    fn.ret()
    fn = module.define(PREFIX + intrinsics.WARP_BARRIER, VOID, [U32], exported=True)
    _meet_members(fn.params[0])
    fn.ret()
    fn = module.define(PREFIX + intrinsics.TO_BFLOAT16_PAIR, U16.vector(2), [F32, F32], exported=True)
    fn.ret(narrow_to_bfloat16(packed(fn.params[::-1])))
    for mode in _SHUFFLES:
        _define_shuffle(module, mode)


def _define_block(module: Module) -> None:
    """Gives false if the threads that are left wait for each other."""
    fn = module.define("thread", VOID, [])
    fn.call(_state(fn, _Launch.KERNEL).to(PTR), VOID, _state(fn, _Launch.WORDS).to(PTR))
    _put(fn, _Table.AWAITED, _state(fn, _Launch.THREAD), _FINISHED)
    fn.ret()

    fn = module.define("block", BOOL, [])
    count, scheduler = _state(fn, _Launch.THREAD_COUNT), _context(fn, _MOST_THREADS)

    def turn(number: Reg) -> Reg:
        thread = fn.select((_state(fn, _Launch.BLOCK) & 1).eq(0), count - 1 - number, number)
        fn.set_word(fn.address("launch"), _Launch.THREAD, thread)
        return thread

    with fn.when(_state(fn, _Launch.IS_COOPERATIVE).eq(0)):
        with fn.loop(0, count) as number:
            turn(number)
            fn.call("thread", VOID)
        fn.ret(True)
    fn.fill(fn.address("tables"), 0, fn.const(8 * len(_Table) * (_WHOLE_BLOCK + 1), I64))
    with fn.loop(0, count) as thread:
        context = _context(fn, thread)
        with fn.when(fn.word(context, FiberContext.SUCCESSOR).eq(0)):
            call_c(fn, CFunction.INIT_FIBER, context)
        fn.set_word(context, FiberContext.SUCCESSOR, scheduler)
        fn.set_word(context, FiberContext.STACK, context.offset(FIBER_CONTEXT_BYTES, I8))
        fn.set_word(context, FiberContext.STACK_BYTES, _FIBER_BYTES - FIBER_CONTEXT_BYTES)
        call_c(fn, CFunction.SET_FIBER_START, context, fn.address("thread"))
    has_moved, waiting = Variable(fn.const(True, BOOL)), Variable(count)
    with fn.repeat(has_moved.get):
        has_moved.set(False)
        waiting.set(0)
        with fn.loop(0, count) as number:
            awaited = _get(fn, _Table.AWAITED, thread := turn(number))
            with fn.when(awaited.ne(_FINISHED)):
                waiting.set(waiting.get() + 1)
                with fn.when(_get(fn, _Table.MEETINGS, _get(fn, _Table.GROUP, thread)) >= awaited):
                    call_c(fn, CFunction.SWITCH_FIBER, scheduler, _context(fn, thread))
                    has_moved.set(True)
    fn.ret(waiting.get().eq(0))


def _define_grid(module: Module) -> None:
    fn = module.define("grid", I64, [], exported=True)
    count, shared = _state(fn, _Launch.BLOCK_COUNT), fn.address(intrinsics.SHARED)
    with fn.loop(0, count) as number:
        fn.set_word(fn.address("launch"), _Launch.BLOCK, count - 1 - number)
        fn.fill(shared, POISON, _state(fn, _Launch.SHARED_BYTES))
        with fn.when(~fn.call("block", BOOL)):
            fn.ret(1)
    fn.ret(0)


class Threads:
    def __init__(self, host: Target) -> None:
        if host.system != "linux":
            raise DeviceError("the device cuda-sim runs only on Linux")
        module = Module()
        module.zeroed("launch", 8 * len(_Launch))
        module.zeroed("tables", 8 * len(_Table) * (_WHOLE_BLOCK + 1))
        module.zeroed(intrinsics.SHARED, 2 * SHARED_BYTES)
        for define in (_define_meet, _define_intrinsics, _define_block, _define_grid):
            define(module)
        names = [intrinsics.SHARED, *(name for name in module.functions if name.startswith(PREFIX))]
        self._library = Library(compile_object(str(module), host), ["grid", "launch", *names])
        self.exports = {name: self._library[name] for name in names}
        self._grid = ctypes.CFUNCTYPE(ctypes.c_int64)(self._library["grid"])
        self._launch = np.ctypeslib.as_array((ctypes.c_int64 * len(_Launch)).from_address(self._library["launch"]))
        self._shared = np.ctypeslib.as_array((ctypes.c_uint8 * (2 * SHARED_BYTES)).from_address(self.exports[names[0]]))
        self._fibers = np.zeros((_MOST_THREADS + 1) * _FIBER_BYTES, np.uint8)

    def run(self, kernel: int, words: int, blocks: int, threads: int, shared_bytes: int, is_cooperative: bool) -> str:
        """What went wrong, if anything did."""
        if not (0 < blocks < 2**31 and 0 < threads <= _MOST_THREADS and shared_bytes <= SHARED_BYTES):
            return f"a GPU cannot launch {blocks} blocks of {threads} threads and {shared_bytes} shared bytes"
        self._launch[: _Launch.BLOCK] = (
            kernel,
            words,
            blocks,
            threads,
            shared_bytes,
            is_cooperative,
            self._fibers.ctypes.data,
        )
        self._shared[shared_bytes:] = POISON
        if self._grid():
            return "some threads wait at a barrier or shuffle that the others never reach"
        return "shared memory was written past its end" if (self._shared[shared_bytes:] != POISON).any() else ""

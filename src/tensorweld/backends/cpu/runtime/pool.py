"""The process-wide thread pool, as LLVM IR.

The caller works too. Each thread starts on its own share of the tasks, so it tends to meet the data that it
touched in the kernel before, and then steals from the others. The caller waits only for workers that have
joined the job, so one that is asleep or descheduled delays nothing. A caller that finds the pool busy runs
its tasks alone.

In a process that has an OpenMP pool, as PyTorch does, the same jobs can run on that pool's threads. Two pools
would each spin on the cores that the other wants.

Every atomic is sequentially consistent, which Arm needs. A job's plain words are written before `EPOCH` opens it and
read after, and a worker's results are written before it leaves `JOINED`. Both pairs of `EPOCH` with `JOINED` and with
`SLEEPERS` have each side write one word and then read the other, which a weaker order would let both miss.
"""

from __future__ import annotations

from collections.abc import Callable
from enum import IntEnum

from tensorweld.backends.llvm.builder import I32, I64, PTR, VOID, Function, Module, Reg, Variable
from tensorweld.backends.llvm.c_calls import call_c
from tensorweld.system.c_library import CONDITION_WORDS, MUTEX_WORDS, CFunction
from tensorweld.system.cores import MOST_THREADS

PARALLEL, WORKER, RESET, STATE = (f"tensorweld_pool{suffix}" for suffix in ("_parallel", "_worker", "_reset", ""))
PARALLEL_IN_OPENMP, USE_OPENMP, OPENMP = (f"tensorweld_openmp{suffix}" for suffix in ("_parallel", "_use", ""))
OPENMP_CALLS = ("GOMP_parallel", "omp_get_thread_num")  # `USE_OPENMP` takes their addresses.

_LINE_WORDS = 16  # Words that different threads write lie two cache lines apart.
# A few hundred microseconds: longer than the gap between kernels, or between calls in a Python loop.
_SPINS = 1 << 13
_SPINS_PER_YIELD = (
    1 << 7
)  # A few microseconds. If threads outnumber the free cores, another has real work for this one.


class _Word(IntEnum):
    EPOCH = 0  # Odd while a job is open. Workers spin on it, and find the job on the same cache line.
    TASK = 1
    FRAME = 2
    COUNT = 3
    THREADS = 4
    BUSY = 1 * _LINE_WORDS
    JOINED = 2 * _LINE_WORDS
    SLEEPERS = 3 * _LINE_WORDS
    MUTEX = 4 * _LINE_WORDS
    CONDITION = MUTEX + MUTEX_WORDS
    CURSORS = CONDITION + CONDITION_WORDS


_STATE_BYTES = 8 * (_Word.CURSORS + MOST_THREADS * _LINE_WORDS)


def define_pool(module: Module, is_x86: bool) -> None:
    module.zeroed(STATE, _STATE_BYTES)
    _define_work(module)
    _define_parallel(module, PARALLEL, lambda fn, _: _run_with_workers(fn, is_x86))
    _define_openmp(module)
    _define_worker(module, is_x86)
    fn = module.define(RESET, VOID, [], exported=True)
    fn.fill(fn.address(STATE), 0, fn.const(_STATE_BYTES, I64))
    call_c(fn, CFunction.INIT_MUTEX, _at(fn, _Word.MUTEX))
    call_c(fn, CFunction.INIT_CONDITION, _at(fn, _Word.CONDITION))
    fn.ret()


def _at(fn: Function, word: Reg | int) -> Reg:
    return fn.address(STATE).offset(word, I64)


def _cursor(thread: Reg) -> Reg:
    return _at(thread.fn, thread * _LINE_WORDS + _Word.CURSORS)


def _pause(fn: Function, is_x86: bool) -> None:
    fn.call("llvm.x86.sse2.pause", VOID) if is_x86 else fn.call("llvm.aarch64.isb", VOID, fn.const(15, I32))


def _spin(spins: Variable, is_x86: bool) -> None:
    spins.set(count := spins.get() + 1)
    fn = count.fn
    fn.either((count & _SPINS_PER_YIELD - 1).ne(0), lambda: _pause(fn, is_x86), lambda: call_c(fn, CFunction.YIELD))


def _define_work(module: Module) -> None:
    fn = module.define("work", VOID, [I64])
    (worker,), state = fn.params, fn.address(STATE)
    task, frame = fn.word(state, _Word.TASK, PTR), fn.word(state, _Word.FRAME, PTR)
    count, threads = fn.word(state, _Word.COUNT), fn.word(state, _Word.THREADS)
    with fn.when(worker < threads), fn.loop(worker, worker + threads) as turn:
        owner = turn % threads
        cursor, end = _cursor(owner), (owner + 1) * count // threads
        with fn.repeat(lambda: fn.atomic_load(cursor) < end):
            number = fn.atomic("add", cursor, 1)
            with fn.when(number < end):
                fn.call(task, VOID, frame, number, worker)
    fn.ret()


def _define_parallel(module: Module, name: str, run_job: Callable[[Function, Reg], None]) -> None:
    fn = module.define(name, VOID, [I64, PTR, PTR, I64], exported=True)
    threads, task, frame, count = fn.params
    threads = fn.min(threads, count)
    is_alone = Variable(threads <= 1)
    with fn.when(~is_alone.get()):
        is_alone.set(fn.atomic("xchg", _at(fn, _Word.BUSY), 1).ne(0))
    with fn.when(is_alone.get()):
        with fn.loop(0, count) as number:
            fn.call(task, VOID, frame, number, fn.const(0, I64))
        fn.ret()

    with fn.loop(0, threads) as thread:
        fn.store(thread * count // threads, _cursor(thread))
    for word, value in (
        (_Word.TASK, task),
        (_Word.FRAME, frame),
        (_Word.COUNT, count),
        (_Word.THREADS, threads),
    ):
        fn.store(value, _at(fn, word))
    run_job(fn, threads)
    fn.atomic_store(0, _at(fn, _Word.BUSY))
    fn.ret()


def _define_openmp(module: Module) -> None:
    module.zeroed(OPENMP, 16)
    fn = module.define(USE_OPENMP, VOID, [I64, I64], exported=True)
    for word, address in enumerate(fn.params):
        fn.set_word(fn.address(OPENMP), word, address)
    fn.ret()

    member = module.define("team_member", VOID, [PTR])
    member.call("work", VOID, member.call(member.word(member.address(OPENMP), 1, PTR), I32).to(I64))
    member.ret()

    def run_job(fn: Function, threads: Reg) -> None:
        start_team = fn.word(fn.address(OPENMP), 0, PTR)
        fn.call(start_team, VOID, fn.address(member.name), fn.const(0, PTR), threads.to(I32), fn.const(0, I32))

    _define_parallel(module, PARALLEL_IN_OPENMP, run_job)


def _run_with_workers(fn: Function, is_x86: bool) -> None:
    fn.atomic("add", _at(fn, _Word.EPOCH), 1)
    with fn.when(fn.atomic_load(_at(fn, _Word.SLEEPERS)) > 0):
        call_c(fn, CFunction.LOCK, _at(fn, _Word.MUTEX))
        call_c(fn, CFunction.UNLOCK, _at(fn, _Word.MUTEX))
        call_c(fn, CFunction.WAKE_ALL, _at(fn, _Word.CONDITION))
    fn.call("work", VOID, fn.const(0, I64))
    fn.atomic("add", _at(fn, _Word.EPOCH), 1)
    spins = Variable(fn.const(0, I64))
    with fn.repeat(lambda: fn.atomic_load(_at(fn, _Word.JOINED)) > 0):
        _spin(spins, is_x86)


def _define_worker(module: Module, is_x86: bool) -> None:
    """A thread's start routine. Its argument is its number."""
    fn = module.define(WORKER, PTR, [I64], exported=True)
    (worker,) = fn.params
    epoch, joined, sleepers, mutex = (
        _at(fn, word) for word in (_Word.EPOCH, _Word.JOINED, _Word.SLEEPERS, _Word.MUTEX)
    )
    seen, spins = Variable(fn.const(0, I64)), Variable(fn.const(0, I64))

    def join(current: Reg) -> None:
        seen.set(current)
        with fn.when((current & 1).ne(0)):
            # The job cannot change while we are counted, but it may have closed before we were.
            fn.atomic("add", joined, 1)
            with fn.when(fn.atomic_load(epoch).eq(current)):
                fn.call("work", VOID, worker)
            fn.atomic("add", joined, -1)
            spins.set(0)

    def sleep() -> None:
        call_c(fn, CFunction.LOCK, mutex)
        fn.atomic("add", sleepers, 1)
        with fn.repeat(lambda: fn.atomic_load(epoch).eq(seen.get())):
            call_c(fn, CFunction.WAIT, _at(fn, _Word.CONDITION), mutex)
        fn.atomic("add", sleepers, -1)
        call_c(fn, CFunction.UNLOCK, mutex)
        spins.set(0)

    def wait() -> None:
        fn.either(spins.get() < _SPINS, lambda: _spin(spins, is_x86), sleep)

    with fn.repeat(lambda: worker > 0):
        current = fn.atomic_load(epoch)
        fn.either(current.eq(seen.get()), wait, lambda: join(current))
    fn.ret(0)

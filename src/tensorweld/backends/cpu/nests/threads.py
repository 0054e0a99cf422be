"""Shares a loop of a nest among threads. Of the errors that its tasks meet, the earliest iteration's is the run's."""

from __future__ import annotations

from collections.abc import Callable
from enum import IntEnum, auto
from functools import partial

from tensorweld.backends.cpu.codegen import tasks
from tensorweld.backends.cpu.codegen.scope import CONTEXT, Scope
from tensorweld.backends.cpu.nests.frames import Frame, isolated, may_take_long, narrowed, poll_host
from tensorweld.backends.cpu.runtime.abi import CONTEXT_WORDS, Context, Status
from tensorweld.backends.llvm.builder import I64, Reg, ceil_div
from tensorweld.backends.llvm.c_calls import call_c
from tensorweld.ir.kernel.loops import extent
from tensorweld.ir.kernel.nests import Iterate, walk
from tensorweld.ir.kernel.scalar import Local
from tensorweld.plan.counting import TASK_WORK
from tensorweld.system.c_library import CFunction

_TASKS_PER_THREAD = 16  # Iterations may differ much in length.


class _Job(IntEnum):
    FIRST_FAILED = 0  # The number of a task.
    STATUS = auto()
    LOCK = auto()
    HAS_CALLER = auto()
    TAKEN = auto()
    FINISHED = auto()
    TOTALS = auto()


def share(scope: Scope, loop: Iterate, unit: int, stretch: Callable[[Scope, Frame, Reg, Reg], None]) -> None:
    """`stretch` writes the iterations between two ends, which are multiples of `unit` but for the last."""
    assert loop.work is not None
    fn, context = scope.fn, scope.values[CONTEXT]
    length = fn.max(scope.first_index(extent(loop.symbol)), 0)
    most = fn.select(tasks.thread_count(scope) > 1, tasks.thread_count(scope) * _TASKS_PER_THREAD, 1)
    units = ceil_div(length, unit)
    count = fn.max(fn.min(fn.min(scope.first_index(loop.work) // TASK_WORK, most), units), 1)
    job = fn.stack(I64, words := _Job.TOTALS + len(loop.totals))
    fn.fill(job, 0, fn.const(8 * words, I64))
    fn.set_word(job, _Job.FIRST_FAILED, count)

    task, parts = partial(_run_task, loop, stretch), count
    if any(isinstance(each, Iterate) and may_take_long(each) for each in walk(loop.body)):
        task, parts = partial(_take_tasks, task), fn.min(count, tasks.thread_count(scope))
    step = ceil_div(units, count) * unit
    tasks.fork(narrowed(scope, (loop,)), parts, task, job=job, count=count, length=length, step=step)
    with fn.when(fn.word(job, _Job.FIRST_FAILED) < count, rarely=True):
        fn.set_word(context, Context.STATUS, fn.word(job, _Job.STATUS))
    for position, local in enumerate(totals_of(loop), _Job.TOTALS):
        scope.assign(local, (before := scope.value(local)) + fn.word(job, position).to(before.type))


def totals_of(loop: Iterate) -> list[Local]:
    return [each for each in loop.totals if isinstance(each, Local)]


def _own_stretch(loop: Iterate, stretch: Callable[..., None], scope: Scope, frame: Frame) -> None:
    for local in totals_of(loop):
        scope.locals[local].set(0)
    scope.forget(loop.totals)
    stretch(scope, frame, scope.values["start"], scope.values["stop"])
    for position, local in enumerate(totals_of(loop), _Job.TOTALS):
        scope.fn.atomic("add", scope.values["job"].offset(position, I64), scope.locals[local].get().to(I64))


def _should_stop(scope: Scope) -> Reg:
    """Only the thread that started the run may ask the host."""
    fn, (job, run, number, worker) = scope.fn, (scope.values[name] for name in ("job", "run", "number", "worker"))
    with fn.when(worker.eq(0)):
        poll_host(scope, run)
    is_too_late = fn.atomic_load(job.offset(_Job.FIRST_FAILED, I64)) < number
    return is_too_late | fn.atomic_load(run.offset(Context.STATUS, I64)).ne(Status.OK)


def _take_tasks(task: Callable[[Scope, Reg, Reg], None], scope: Scope, _: Reg, worker: Reg) -> None:
    """One thread's part. The caller waits here for the others, since in the pool it would not hear an interrupt."""
    fn, job, count = scope.fn, scope.values["job"], scope.values["count"]
    has_caller, taken, finished = (job.offset(word, I64) for word in (_Job.HAS_CALLER, _Job.TAKEN, _Job.FINISHED))
    with fn.when(worker.eq(0)):
        fn.atomic_store(1, has_caller)
    with fn.repeat(lambda: fn.atomic_load(taken) < count), fn.when((number := fn.atomic("add", taken, 1)) < count):
        task(scope.child(), number, worker)
        fn.atomic("add", finished, 1)
    with fn.repeat(lambda: fn.atomic_load(has_caller).eq(0)):  # Or this thread might take the caller's part too.
        call_c(fn, CFunction.YIELD)
    with fn.repeat(lambda: worker.eq(0) & (fn.atomic_load(finished) < count)):
        poll_host(scope)
        call_c(fn, CFunction.YIELD)


def _run_task(loop: Iterate, stretch: Callable[..., None], scope: Scope, number: Reg, worker: Reg) -> None:
    fn, (job, run, length, step) = scope.fn, (scope.values[it] for it in ("job", CONTEXT, "length", "step"))
    own = fn.stack(I64, CONTEXT_WORDS)  # So that its error is its own.
    fn.copy(own, run, fn.const(8 * Context.STATUS, I64))
    fn.set_word(own, Context.STATUS, Status.OK)
    start = fn.min(number * step, length)
    isolated(
        scope.child({CONTEXT: own}),
        (loop,),
        partial(_own_stretch, loop, stretch),
        _should_stop,
        job=job,
        run=run,
        number=number,
        worker=worker,
        start=start,
        stop=start + fn.min(step, length - start),
    )
    with fn.when(fn.word(own, Context.STATUS).ne(Status.OK), rarely=True):
        _hand_in_error(job, own, run, number)


def _hand_in_error(job: Reg, own: Reg, run: Reg, number: Reg) -> None:
    fn, lock = job.fn, job.offset(_Job.LOCK, I64)
    with fn.repeat(lambda: fn.atomic("xchg", lock, 1).ne(0)):
        call_c(fn, CFunction.YIELD)
    with fn.when(number < fn.word(job, _Job.FIRST_FAILED)):
        fn.atomic_store(number, job.offset(_Job.FIRST_FAILED, I64))
        fn.set_word(job, _Job.STATUS, fn.word(own, Context.STATUS))
        byte_count = fn.const(8 * (CONTEXT_WORDS - Context.ERROR_SITE), I64)
        fn.copy(run.offset(Context.ERROR_SITE, I64), own.offset(Context.ERROR_SITE, I64), byte_count)
    fn.atomic_store(0, lock)

"""Lets `next`, or a library, drive a generator.

The interpreter runs a loop's body inside the generator that it goes through. To stop at each `yield` instead, the
generator gets a thread of its own, which takes turns with the trace's.
"""

from __future__ import annotations

from collections.abc import Callable, Generator
from queue import SimpleQueue
from typing import Any

from tensorweld.frontends.numpy.flow.python_trace import python_trace
from tensorweld.system.threads import start_in_this_context

_END = StopIteration()


def paused(run: Callable[[Callable[[Any], None]], None]) -> Generator[Any, None, None]:
    """The items that `run` gives to its argument, each when it is asked for."""
    trace = python_trace()
    region, is_wanted, turns = trace.region, SimpleQueue[bool](), SimpleQueue[tuple[Any, BaseException | None]]()

    def give(item: Any) -> None:
        if trace.region is not region:
            raise trace.refusal("this generator yields in a branch or loop of the run; go through it with one `for`")
        with trace.keeping_position():
            turns.put((item, None))
            goes_on = is_wanted.get()
        if not goes_on:
            raise GeneratorExit

    def work() -> None:
        try:
            run(give)
            turns.put((None, _END))
        except BaseException as error:
            turns.put((None, error))

    def turn(begin: Callable[[], None]) -> tuple[Any, BaseException | None]:
        with trace.keeping_position():
            begin()
            return turns.get()

    def items() -> Generator[Any, None, None]:
        item, error = turn(lambda: start_in_this_context(work))
        while error is None:
            try:
                yield item
            except GeneratorExit:
                turn(lambda: is_wanted.put(False))
                raise
            item, error = turn(lambda: is_wanted.put(True))
        if error is not _END:
            raise error

    trace.closing.callback((made := items()).close)
    return made

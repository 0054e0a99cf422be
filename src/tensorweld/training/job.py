"""This process's place in an MPI job, and what keeps the job from hanging when one process leaves it."""

from __future__ import annotations

import atexit
import functools
import os
import sys
import time
from typing import Any

from tensorweld.support.errors import ArgumentError, UnsupportedError

_LAUNCHER_VARIABLES = ("PMI_RANK", "PMIX_RANK", "OMPI_COMM_WORLD_RANK")
_EXIT = "exit"
# An abort kills the launcher's forwarding of output too, so the traceback gets a head start.
_SECONDS_TO_FORWARD_OUTPUT = 0.2


def is_launched() -> bool:
    """Whether `mpiexec` or its like started this process. This one function works without mpi4py."""
    return any(name in os.environ for name in _LAUNCHER_VARIABLES)


def rank() -> int:
    """This process's number, from 0."""
    return int(communicator().rank)


@functools.cache
def local_rank() -> int:
    """This process's number among those on its machine, for choosing a GPU. All ranks must make the first call."""
    world = communicator()
    from mpi4py import MPI

    return int(world.Split_type(MPI.COMM_TYPE_SHARED, key=rank()).rank)


def size() -> int:
    """How many processes the job has. It is 1 without `mpiexec`."""
    return int(communicator().size)


@functools.cache
def communicator() -> Any:
    """Joins the job on first use. A private copy of the world keeps our messages apart from the user's."""
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:  # The second is for mpi4py without an MPI library.
        raise UnsupportedError(f'tw.distributed needs MPI: pip install ".[mpi]" ({error})') from error
    if MPI.COMM_WORLD.size > 1:
        sys.excepthook = functools.partial(_abort, MPI.COMM_WORLD, sys.excepthook)
        atexit.register(_wait_for_the_others, MPI)
    return MPI.COMM_WORLD.Dup()


def meet(purpose: str, details: Any) -> list[Any]:
    """Every rank's details, once all have come for the same purpose. Each exchange starts with this."""
    arrivals = communicator().allgather((purpose, details))
    for other, (other_purpose, _) in enumerate(arrivals):
        if other_purpose != purpose:
            raise ArgumentError(f"rank {rank()} called {purpose}, but rank {other} called {other_purpose}")
    return [each for _, each in arrivals]


def _wait_for_the_others(mpi: Any) -> None:
    """`sys.exit` passes no hook and would wait in MPI's own shutdown, unseen by ranks that wait for this one."""
    while not mpi.Is_finalized() and any(purpose != _EXIT for purpose, _ in communicator().allgather((_EXIT, None))):
        pass


def _abort(world: Any, report: Any, *exception: Any) -> None:
    try:
        print(f"Rank {world.rank} of {world.size} failed, which ends the job:", file=sys.stderr)
        report(*exception)
        sys.stdout.flush()
        sys.stderr.flush()
        time.sleep(_SECONDS_TO_FORWARD_OUTPUT)
    finally:
        world.Abort(1)

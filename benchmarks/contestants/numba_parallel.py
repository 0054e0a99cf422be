"""`numba.njit(parallel=True)`, with `prange` for the loops whose iterations are independent."""

from benchmarks.contestants import numba


def prepare(row, inputs, threads):
    numba.numba.set_num_threads(threads)
    return numba.prepare(row, inputs, threads, parallel=True)

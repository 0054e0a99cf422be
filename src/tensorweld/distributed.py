"""Data-parallel training over MPI. Needs `pip install ".[mpi]"`, and `mpiexec` to start the processes."""

from tensorweld.training.collectives import average, broadcast
from tensorweld.training.job import is_launched, local_rank, rank, size

__all__ = ["average", "broadcast", "is_launched", "local_rank", "rank", "size"]

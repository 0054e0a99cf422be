"""Jobs of two ranks on this machine."""

from pathlib import Path

import pytest
from training.processes import run_python

LEAVING = """
import sys
import tensorweld as tw
if tw.distributed.rank() == 1:
    {leave}
tw.distributed.average(1.0)
"""

WITHOUT_MPI = """
import sys
import tensorweld as tw
assert not {"mpi4py", "safetensors"} & sys.modules.keys()
sys.modules["mpi4py"] = None
assert not tw.distributed.is_launched()
tw.distributed.rank()
"""


def test_exchanges():
    output = run_python(Path(__file__).with_name("exchanges.py"), two_ranks=True)
    assert "rank 0 of 2 passed" in output
    assert "rank 1 of 2 passed" in output


@pytest.mark.parametrize(
    ("leave", "messages"),
    [
        ("raise ValueError('a bad batch')", ["Rank 1 of 2 failed", "ValueError: a bad batch"]),
        ("sys.exit('no data here')", ["no data here", "rank 0 called average, but rank 1 called exit"]),
    ],
)
def test_a_failing_rank_ends_the_job_with_its_error(leave, messages):
    output = run_python("-c", LEAVING.format(leave=leave), two_ranks=True, fails=True)
    for message in messages:
        assert message in output


def test_one_process_is_a_job_too():
    program = "from tensorweld.distributed import *; print(rank(), size(), average({'loss': 1.5}), broadcast([2]))"
    assert run_python("-c", program) == "0 1 {'loss': 1.5} [2]\n"


def test_mpi_is_imported_late_and_its_absence_is_explained():
    assert 'needs MPI: pip install ".[mpi]"' in run_python("-c", WITHOUT_MPI, fails=True)

"""What needs a process of its own: finding the back end, sharing threads, and training in two."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

THREADS = """
import os, sys, torch
assert "tensorweld" not in sys.modules
torch.set_num_threads(1)
count_threads = lambda: len(os.listdir("/proc/self/task"))
compiled, x = torch.compile(lambda x: (x @ x).sin(), backend="tensorweld"), torch.rand(512, 512) / 50
expected, _ = (x @ x).sin(), compiled(x)
torch.set_num_threads(5)
alone = count_threads()
torch.testing.assert_close(compiled(x), expected)
assert count_threads() == alone + 4, "the kernels did not use the threads that they were given"
x.repeat(8, 8).sin()
assert count_threads() == alone + 4, "PyTorch and tensorweld have a pool each"
"""


@pytest.mark.lengthy
def test_it_needs_no_import_and_runs_on_pytorchs_threads():
    subprocess.run([sys.executable, "-c", THREADS], check=True, timeout=300)


@pytest.mark.lengthy
def test_distributed_data_parallel(tmp_path):
    script, environment = Path(__file__).with_name("data_parallel.py"), os.environ | {"OMP_NUM_THREADS": "1"}
    ranks = [subprocess.Popen([sys.executable, script, rank, tmp_path / "store"], env=environment) for rank in "01"]
    try:
        assert [each.wait(300) for each in ranks] == [0, 0]
    finally:
        for each in ranks:
            each.kill()

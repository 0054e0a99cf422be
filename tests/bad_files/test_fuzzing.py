"""A short run of `tools/fuzz_files.py`, always on the same mutants."""

import subprocess
import sys
from pathlib import Path

import pytest

TOOL = Path(__file__).parents[2] / "tools" / "fuzz_files.py"


@pytest.mark.skipif(sys.platform != "linux", reason="the caps on memory need Linux")
@pytest.mark.parametrize(
    ("kinds", "count"), [(["graph-text"], 100), (["twm", "paddle-json", "paddle-legacy", "paddle-weights"], 10)]
)
@pytest.mark.lengthy
def test_each_mutant_is_refused_or_runs(kinds, count):
    command = [sys.executable, TOOL, *kinds, f"--count={count}", "--seconds=600"]
    finished = subprocess.run(command, capture_output=True, text=True, check=False)
    assert finished.returncode == 0, finished.stdout + finished.stderr
    assert finished.stdout.count("'refused'") == len(kinds)
    assert "'ran'" in finished.stdout

"""Packages that call ONNX Runtime give the same results under `python -m tensorweld.onnx`."""

import subprocess
from pathlib import Path

import pytest

from benchmarks.applications.programs import PROGRAMS

ROOT = Path(__file__).parents[3]


@pytest.mark.slow
@pytest.mark.parametrize("name", PROGRAMS)
def test_a_package_unchanged(name):
    command = [ROOT / ".venv/applications/bin/python", "-m", "benchmarks.applications", name]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr[-3000:]

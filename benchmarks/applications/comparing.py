"""Runs a program in two processes, which differ only in `-m tensorweld.onnx`."""

import pickle
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.applications import programs

EXPORTS = Path(sys.prefix) / "exports"


def _outcome(name, *launcher):
    EXPORTS.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, *launcher, programs.__file__, name, EXPORTS, result := Path(folder) / "result"]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stderr[-3000:]
        return pickle.loads(result.read_bytes())


def compared(name):
    """The package's version, and the seconds of a warm call on ONNX Runtime and on tensorweld."""
    wanted, theirs, version, _ = _outcome(name)
    result, ours, _, session_module = _outcome(name, "-m", "tensorweld.onnx")
    assert session_module.startswith("tensorweld") and np.size(wanted) and len(wanted)
    if tolerance := programs.PROGRAMS[name][2]:
        np.testing.assert_allclose(result, wanted, 0, tolerance * abs(wanted).max(), strict=True)
    else:
        np.testing.assert_equal(result, wanted)
    return version, theirs, ours

"""Runs Python as a user would, alone or as the two ranks of a job that stays on this machine."""

import os
import subprocess
import sys
from pathlib import Path

EXAMPLES = Path(__file__).parents[2] / "examples"
SECONDS = 100

_MPIEXEC = [Path(sys.executable).with_name("mpiexec"), "-launcher", "fork", "-localhost", "127.0.0.1", "-n", "2"]
_ENVIRONMENT = {
    "MPIEXEC_TIMEOUT": str(SECONDS),
    "MPIR_CVAR_CH4_NETMOD": "ucx",
    "UCX_TLS": "self,sm",  # Shared memory only.
    "PYTHONUTF8": "1",
    "TENSORWELD_THREADS": "1",
}


def run_python(*arguments, two_ranks=False, fails=False):
    process = subprocess.run(
        [*(_MPIEXEC if two_ranks else []), sys.executable, *map(str, arguments)],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        encoding="utf-8",
        env={**os.environ, **_ENVIRONMENT},
        timeout=SECONDS + 10,
    )
    output = process.stdout + process.stderr
    assert "timed out" not in output.lower(), output
    assert (process.returncode != 0) == fails, output
    return output

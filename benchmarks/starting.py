"""A process that exists for one result: it reads a contestant, a row and a thread count, and writes the result."""

import importlib
import os
import pickle
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.rows import Start

_ONCE = "used-once-"


def remove_used_caches() -> None:
    for folder in Path(tempfile.gettempdir()).glob(f"{_ONCE}*"):
        shutil.rmtree(folder)


def result_of_new_process(contestant: str, row: Start, threads: int) -> np.ndarray:
    process = subprocess.run(
        [sys.executable, "-m", "benchmarks.starting"],
        input=pickle.dumps((contestant, row, threads)),
        stdout=subprocess.PIPE,
        env=os.environ | ({} if row.is_warm else {"TENSORWELD_CACHE": tempfile.mkdtemp(prefix=_ONCE)}),
        check=True,
    )
    return pickle.loads(process.stdout)


if __name__ == "__main__":
    contestant, row, threads = pickle.load(sys.stdin.buffer)
    prepare = importlib.import_module(f"benchmarks.contestants.{contestant}").prepare
    pickle.dump(np.asarray(prepare(row, row.draw_inputs(), threads)()), sys.stdout.buffer)
    sys.stdout.flush()
    os._exit(0)  # Tearing the interpreter down comes after the result.

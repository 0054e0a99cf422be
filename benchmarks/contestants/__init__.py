"""The systems that are timed. Each has a module here, which only its own process imports.

A module offers `prepare(row, inputs, threads)`. That converts the NumPy inputs to the system's own arrays,
and returns a function of no arguments that makes the public call and returns its finished result.

A system that keeps freed memory for itself also offers `forget_freed_memory()`, so that its reuse is counted.
One that compiles inside another offers `own_seconds()`, the time that it has taken itself.
"""

import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Contestant:
    title: str
    package: str
    environment: str | None = None  # A virtual environment of its own, which `make bench` puts inside this one.

    @property
    def python(self) -> str:
        return str(Path(sys.prefix, self.environment, "bin", "python")) if self.environment else sys.executable

    def version(self) -> str:
        command = [self.python, "-c", f"from importlib.metadata import version; print(version({self.package!r}))"]
        try:
            return subprocess.check_output(command, text=True, stderr=subprocess.DEVNULL).strip()
        except (FileNotFoundError, subprocess.CalledProcessError):
            return "not installed"


SUBJECT = "tensorweld"

CONTESTANTS = {
    "tensorweld": Contestant("tensorweld", "tensorweld"),
    "onnxruntime": Contestant("ONNX Runtime", "onnxruntime"),
    "openvino": Contestant("OpenVINO", "openvino"),
    "torch": Contestant("PyTorch eager", "torch"),
    "inductor": Contestant("Inductor", "torch"),
    "jax": Contestant("JAX", "jax"),
    "numpy": Contestant("NumPy", "numpy"),
    "numba": Contestant("Numba", "numba"),
    "numba_parallel": Contestant("Numba, parallel", "numba"),
    "paddle": Contestant("Paddle", "paddlepaddle", environment="paddle"),
    "paddle_inference": Contestant("Paddle Inference", "paddlepaddle", environment="paddle"),
    "paddle_onednn": Contestant("with oneDNN", "paddlepaddle", environment="paddle"),
}

"""The systems that are timed. Each has a module here, which only its own process imports.

A module offers `prepare(row, inputs, threads)`. That converts the NumPy inputs to the system's own arrays,
and returns a function of no arguments that makes the public call and returns its finished result.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class Contestant:
    title: str
    package: str


SUBJECT = "tensorweld"

CONTESTANTS = {
    "tensorweld": Contestant("tensorweld", "tensorweld"),
    "onnxruntime": Contestant("ONNX Runtime", "onnxruntime"),
    "openvino": Contestant("OpenVINO", "openvino"),
    "torch": Contestant("PyTorch eager", "torch"),
    "inductor": Contestant("Inductor", "torch"),
    "jax": Contestant("JAX", "jax"),
}

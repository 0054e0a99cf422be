"""Where ONNX Runtime keeps its exception classes."""

from tensorweld.onnx.capi import onnxruntime_pybind11_state

__all__ = ["onnxruntime_pybind11_state"]

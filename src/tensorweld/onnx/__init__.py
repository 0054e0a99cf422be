"""ONNX Runtime's interface to tensorweld: `import tensorweld.onnx as onnxruntime`."""

import importlib as _importlib
import typing as _typing

from tensorweld.onnx.binding import IOBinding
from tensorweld.onnx.options import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
    disable_telemetry_events,
    enable_telemetry_events,
    preload_dlls,
    set_default_logger_severity,
    set_default_logger_verbosity,
    set_seed,
)
from tensorweld.onnx.providers import get_all_providers, get_available_providers, get_device
from tensorweld.onnx.session import InferenceSession, ModelMetadata, NodeArg
from tensorweld.onnx.values import OrtValue

__version__ = "1.32.0"  # Of the ONNX Runtime whose interface this follows. Packages choose features by it.

__all__ = [
    "ExecutionMode",
    "ExecutionOrder",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "ModelMetadata",
    "NodeArg",
    "OrtValue",
    "RunOptions",
    "SessionOptions",
    "backend",
    "disable_telemetry_events",
    "enable_telemetry_events",
    "get_all_providers",
    "get_available_providers",
    "get_device",
    "install",
    "preload_dlls",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
    "set_seed",
]


def install() -> None:
    """Makes `import onnxruntime` give tensorweld's session in this process, with or without the real package."""
    _importlib.import_module("tensorweld.onnx.installing").install()


def __getattr__(name: str) -> _typing.Any:
    if name not in ("backend", "capi"):  # The first imports the whole `onnx` package.
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return _importlib.import_module(f"{__name__}.{name}")

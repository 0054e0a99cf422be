"""ONNX Runtime's option objects. Most of what they hold tunes parts that a compiled program does not have."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any, NoReturn

import numpy as np

from tensorweld.runtime.models.model import seed_later_models
from tensorweld.support.errors import ArgumentError, UnsupportedError


class GraphOptimizationLevel(IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(IntEnum):
    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


@dataclass(slots=True, kw_only=True)
class SessionOptions:
    """The number of threads, the overrides of sizes and weights, profiling and the model's copy have an effect."""

    intra_op_num_threads: int = 0
    inter_op_num_threads: int = 0
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    enable_profiling: bool = False
    profile_file_prefix: str = "onnxruntime_profile_"
    optimized_model_filepath: str = ""
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    use_deterministic_compute: bool = False
    use_per_session_threads: bool = True
    pinned_sizes: dict[str, int] = field(default_factory=dict, init=False)
    weights: dict[str, Any] = field(default_factory=dict, init=False, repr=False)
    _entries: dict[str, str] = field(default_factory=dict, init=False, repr=False)

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        """Pins the inputs' sizes that have this name."""
        if size < 0:
            raise ArgumentError(f"expected a size that is not negative for {name!r}, got {size}")
        self.pinned_sizes[name] = int(size)

    def add_session_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        return _entry(self._entries, key)

    @property
    def grows_caches(self) -> bool:
        return self._entries.get("tensorweld.grow_caches") == "1"

    def register_custom_ops_library(self, path: str) -> NoReturn:
        raise UnsupportedError("libraries of custom operators are not supported")

    def add_initializer(self, name: str, value: Any) -> None:
        """The session reads this in place of the model's weight, once, when it is made."""
        self.weights[name] = np.asarray(value)

    def add_external_initializers(self, names: Sequence[str], values: Sequence[Any]) -> None:
        self.weights.update(zip(names, map(np.asarray, values), strict=True))

    def has_providers(self) -> bool:
        return False


@dataclass(slots=True, kw_only=True)
class RunOptions:
    """Only `terminate` has an effect. Any thread may set it, and a run on the CPU then stops after its kernel."""

    terminate: bool = False
    cancel_flag: ctypes.c_int64 = field(default_factory=ctypes.c_int64, init=False, repr=False, compare=False)
    only_execute_path_to_fetches: bool = False
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    _entries: dict[str, str] = field(default_factory=dict, init=False, repr=False)

    def __setattr__(self, name: str, value: Any) -> None:
        object.__setattr__(self, name, value)
        if name == "terminate" and hasattr(self, "cancel_flag"):
            self.cancel_flag.value = bool(value)

    def add_run_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_run_config_entry(self, key: str) -> str:
        return _entry(self._entries, key)


def _entry(entries: dict[str, str], key: str) -> str:
    if key not in entries:
        raise ArgumentError(f"the options have no entry {key!r}")
    return entries[key]


def set_default_logger_severity(severity: int) -> None:
    """Does nothing, since there is no log."""


def set_default_logger_verbosity(verbosity: int) -> None:
    """Does nothing, since there is no log."""


def disable_telemetry_events() -> None:
    """Does nothing, since there is no telemetry."""


def enable_telemetry_events() -> None:
    """Does nothing, since there is no telemetry."""


def preload_dlls(cuda: bool = True, cudnn: bool = True, msvc: bool = True, directory: str | None = None) -> None:
    """Does nothing, since each library is found when it is first needed."""


def set_seed(seed: int) -> None:
    """The random operators of sessions that are made from now on draw the same numbers in each process."""
    seed_later_models(seed)

"""ONNX Runtime's option objects. Most of what they hold tunes parts that a compiled program does not have."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import IntEnum
from typing import NoReturn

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
    """Only `intra_op_num_threads` and the overrides of sizes have an effect."""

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

    def register_custom_ops_library(self, path: str) -> NoReturn:
        raise UnsupportedError("libraries of custom operators are not supported")

    def add_initializer(self, name: str, value: object) -> NoReturn:
        raise UnsupportedError("add_initializer is not supported; list the weight among the inputs, and feed it")


@dataclass(slots=True, kw_only=True)
class RunOptions:
    """Only `terminate` has an effect, and only on runs that have not started."""

    terminate: bool = False
    only_execute_path_to_fetches: bool = False
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    _entries: dict[str, str] = field(default_factory=dict, init=False, repr=False)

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

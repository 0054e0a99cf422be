"""Which model a predictor runs, and where."""

from __future__ import annotations

import os
from collections.abc import Callable
from enum import Enum
from types import SimpleNamespace
from typing import Any, TypeAlias

from tensorweld.support.errors import UnsupportedError

_Path: TypeAlias = str | os.PathLike[str]

# These choose among Paddle's own passes, libraries and logs. They are accepted, and change nothing.
_TUNING = frozenset(
    """collect_shape_range_info delete_pass disable_glog_info disable_mkldnn_fc_passes disable_onednn_fc_passes
    disable_mkldnn disable_onednn disable_onnxruntime enable_cinn enable_custom_passes enable_memory_optim
    enable_mkldnn enable_mkldnn_bfloat16 enable_mkldnn_int8 enable_new_executor enable_new_ir enable_onednn
    enable_onednn_bfloat16 enable_onednn_int8 enable_onnxruntime enable_openvino_engine enable_ort_optimization
    enable_profile enable_save_optim_model enable_tensorrt_engine enable_tensorrt_memory_optim
    enable_tuned_tensorrt_dynamic_shape exp_disable_mixed_precision_ops exp_disable_tensorrt_ops
    exp_enable_mixed_precision_ops exp_enable_use_cutlass set_bfloat16_op set_mkldnn_cache_capacity set_mkldnn_op
    set_onednn_cache_capacity set_onednn_op set_optim_cache_dir set_optimization_level set_trt_dynamic_shape_info
    switch_ir_debug switch_ir_optim switch_specify_input_names switch_use_feed_fetch_ops use_optimized_model""".split()
)
_NEVER_IN_USE = frozenset(
    """mkldnn_enabled mkldnn_int8_enabled onednn_enabled onednn_int8_enabled onnxruntime_enabled
    openvino_engine_enabled shape_range_info_collected tensorrt_dynamic_shape_enabled tensorrt_engine_enabled
    tuned_tensorrt_dynamic_shape use_feed_fetch_ops_enabled use_xpu""".split()
)
_UNSUPPORTED = frozenset("enable_custom_device enable_ipu enable_xpu enable_low_precision_io".split())


class PrecisionType(Enum):
    Float32, Int8, Half, Bfloat16 = range(4)


class PlaceType(Enum):
    UNK, CPU, GPU, XPU, CUSTOM = -1, 0, 1, 2, 4


def _nothing(*_: Any, **__: Any) -> None:
    return None


class Config:
    """Of a folder, of a program's file and a weights' file, of a folder and the files' prefix, or a copy of another."""

    Precision = PrecisionType
    Float32, Int8, Half, Bfloat16 = PrecisionType

    def __init__(self, model: Config | _Path = "", weights: _Path = "", /) -> None:
        self.buffers: tuple[bytes, bytes] | None = None
        self.threads: int | None = None
        self._gpu: int | None = None
        self._folder = self._program = self._weights = ""
        if isinstance(model, Config):
            vars(self).update(vars(model))
        else:
            self.set_model(model, weights)

    def __getattr__(self, name: str) -> Callable[..., Any]:
        def refuse(*_: Any, **__: Any) -> None:
            raise UnsupportedError(f"Config.{name} is not supported: models run on CPUs and NVIDIA GPUs, as exported")

        if name not in _TUNING | _NEVER_IN_USE | _UNSUPPORTED:
            raise AttributeError(f"'Config' object has no attribute {name!r}", name=name, obj=self)
        return _nothing if name in _TUNING else refuse if name in _UNSUPPORTED else lambda: False

    def set_model(self, model: _Path, weights: _Path = "", /) -> None:
        model, weights = os.fspath(model), os.fspath(weights)
        if weights and os.path.isdir(model):
            model, weights = os.path.join(model, weights), ""
        self._folder, self._program = ("", model) if weights else (model, "")
        self._weights, self.buffers = weights, None

    def set_prog_file(self, path: _Path) -> None:
        self._program = os.fspath(path)

    def set_params_file(self, path: _Path) -> None:
        self._weights = os.fspath(path)

    def set_model_buffer(self, program: bytes | str, program_size: int, weights: bytes, weights_size: int) -> None:
        self.buffers = (
            (program.encode() if isinstance(program, str) else program)[:program_size],
            weights[:weights_size],
        )

    def model_from_memory(self) -> bool:
        return self.buffers is not None

    def model_dir(self) -> str:
        return self._folder

    def prog_file(self) -> str:
        return self._program

    def params_file(self) -> str:
        return self._weights

    def enable_use_gpu(
        self, memory_pool_init_size_mb: int, device_id: int = 0, precision_mode: PrecisionType = PrecisionType.Float32
    ) -> None:
        """The model runs in the precision that it was exported in."""
        self._gpu = device_id

    def disable_gpu(self) -> None:
        self._gpu = None

    def use_gpu(self) -> bool:
        return self._gpu is not None

    def gpu_device_id(self) -> int:
        return self._gpu or 0

    @property
    def device(self) -> str:
        return "cpu" if self._gpu is None else f"cuda:{self._gpu}"

    def set_cpu_math_library_num_threads(self, count: int) -> None:
        self.threads = max(count, 1)

    def cpu_math_library_num_threads(self) -> int:
        return self.threads or 1

    def pass_builder(self) -> Any:
        edits = dict.fromkeys(("append_pass", "delete_pass", "insert_pass", "set_passes", "turn_on_debug"), _nothing)
        return SimpleNamespace(all_passes=list, **edits)

    def summary(self) -> str:
        return f"tensorweld: {self._program or self._folder or 'a model in memory'} on {self.device}"

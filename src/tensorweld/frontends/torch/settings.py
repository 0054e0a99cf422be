"""The `options` of `torch.compile`."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

import torch

from tensorweld.backends.protocol import HostThreads
from tensorweld.compiler.options import Options
from tensorweld.support.errors import ArgumentError

_PYTORCHS_THREADS = HostThreads(torch.get_num_threads, str(torch._C.__file__))


@dataclass(frozen=True)
class Settings:
    """
    strict  whether an op that we lack is an error, and does not run in PyTorch
    freeze  whether the weights of a graph without gradients are folded and packed
    device  what runs the ops on CPU tensors
    """

    strict: bool = False
    freeze: bool = False
    device: str = "cpu"

    @classmethod
    def read(cls, options: Mapping[str, Any]) -> Settings:
        defaults = {each.name: each.default for each in fields(cls)}
        for name, value in options.items():
            if name not in defaults:
                raise ArgumentError(f"expected options among {list(defaults)}, got {name!r}")
            if not isinstance(value, kind := type(defaults[name])):
                raise ArgumentError(f"expected the option {name} to be a {kind.__name__}, got {value!r}")
        return cls(**options)

    def options(self, gpu: torch.device | None) -> Options:
        if gpu is None:
            return Options(self.device, _PYTORCHS_THREADS)
        return Options(f"cuda:{gpu.index}", _PYTORCHS_THREADS, torch.backends.cuda.matmul.fp32_precision == "tf32")

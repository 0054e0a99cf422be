"""ONNX Runtime's execution providers, as names for tensorweld's devices."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from tensorweld.backends.table import backend_named
from tensorweld.support.errors import ArgumentError, UnsupportedError

CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
DEVICES = {CUDA: "cuda", CPU: "cpu"}

Providers: TypeAlias = Sequence[str | tuple[str, Mapping[str, Any]]] | None
ProviderOptions: TypeAlias = Sequence[Mapping[str, Any]] | None


def is_available(provider: str) -> bool:
    return provider in DEVICES and backend_named(DEVICES[provider]).is_available()


def get_available_providers() -> list[str]:
    """Those that can run on this machine, fastest first."""
    return list(filter(is_available, DEVICES))


def get_all_providers() -> list[str]:
    return list(DEVICES)


def get_device() -> str:
    return "GPU" if is_available(CUDA) else "CPU"


def device_for(device_type: str, device_id: int) -> str:
    if device_type not in ("cpu", "cuda") or (device_type == "cuda" and device_id):
        raise UnsupportedError(f"expected the device 'cpu' or 'cuda', got {device_type!r} number {device_id}")
    return DEVICES[CUDA if device_type == "cuda" else CPU]


def choose_provider(providers: Providers, provider_options: ProviderOptions) -> tuple[str, dict[str, str]]:
    """The first one listed that is available, or else the CPU, with its options."""
    for name, options in _with_options(providers, provider_options):
        if is_available(name):
            if name == CUDA and str(options.get("device_id", 0)) != "0":
                raise UnsupportedError(
                    f"expected device_id 0, got {options['device_id']}; choose a GPU with CUDA_VISIBLE_DEVICES"
                )
            return name, {str(key): str(value) for key, value in options.items()} if name == CUDA else {}
        warnings.warn(f"{name} is not available; the providers are {get_available_providers()}", stacklevel=4)
    return CPU, {}


def _with_options(providers: Providers, provider_options: ProviderOptions) -> list[tuple[str, Mapping[str, Any]]]:
    listed: list[Any] = [providers] if isinstance(providers, str) else list(providers or ())
    if provider_options:
        if len(provider_options) != len(listed):
            raise ArgumentError(f"expected options for each of {len(listed)} providers, got {len(provider_options)}")
        listed = list(zip(listed, provider_options))
    pairs = []
    for entry in listed:
        match (entry, {}) if isinstance(entry, str) else entry:
            case (str(name), Mapping() as options):
                pairs.append((name, options))
            case _:
                raise ArgumentError(f"expected a provider's name, or a name and a dict of options, got {entry!r}")
    return pairs

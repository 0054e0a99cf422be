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


def device_for(device_type: str, device_id: int | str) -> str:
    if device_type not in ("cpu", "cuda"):
        raise UnsupportedError(f"expected the device 'cpu' or 'cuda', got {device_type!r}")
    if device_type == "cpu":
        return DEVICES[CPU]
    if not str(device_id).isdecimal():
        raise ArgumentError(f"expected a GPU's number as device_id, got {device_id!r}")
    return f"{DEVICES[CUDA]}:{int(device_id)}"


def device_of(provider: str, options: Mapping[str, str]) -> str:
    """As in ONNX Runtime, the GPU is the first unless the options name another, whichever is current."""
    return device_for("cuda" if provider == CUDA else "cpu", options.get("device_id", 0))


def choose_provider(providers: Providers, provider_options: ProviderOptions) -> tuple[str, dict[str, str]]:
    """The first one listed that is available, or else the CPU, with its options."""
    for name, options in _with_options(providers, provider_options):
        if is_available(name):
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

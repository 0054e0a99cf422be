"""The CUDA back end's side of the protocol. Nothing heavy is imported until a device is opened."""

from __future__ import annotations

import threading
from abc import abstractmethod
from collections.abc import Hashable
from types import ModuleType
from typing import TYPE_CHECKING, Any

from tensorweld.backends.cuda.runtime import INSTALL_ADVICE, visible
from tensorweld.backends.protocol import Backend, Executable, Image, Job, Threads, Tuning, Weights
from tensorweld.support.errors import DeviceError

if TYPE_CHECKING:
    from tensorweld.backends.cuda.runtime.device import Device


class _CudaBackend(Backend):
    """A program is a plan, which suits any GPU. Its first call on one generates the kernels and uploads the weights."""

    multiplies_narrow_floats = True
    serialises = True

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self._ordinal = int(name.partition(":")[2]) if ":" in name else None

    @abstractmethod
    def memory(self) -> Device: ...

    def tuning(self) -> Tuning:
        from tensorweld.backends.cuda.nests import form_nests
        from tensorweld.backends.cuda.stages import library_for
        from tensorweld.fusion.profit import Profit
        from tensorweld.passes.algorithms import Preferences
        from tensorweld.plan.planning import Habits

        profit = Profit(checks_early=True, unpacks_at_launch=True)
        return Tuning(Preferences(selects_by_sorting=True), Habits(profit, library_for, form_nests))

    def compile(self, job: Job) -> Executable:
        from tensorweld.backends.cuda.executable import CudaExecutable

        self._require_device()
        return CudaExecutable.of_job(job, self.memory)

    def target_key(self) -> Hashable:
        return "cuda"

    def load(self, image: Image, threads: Threads, weights: Weights) -> Executable:
        from tensorweld.backends.cuda.executable import CudaExecutable

        self._require_device()
        return CudaExecutable.of_image(image, weights, self.memory)

    def _require_device(self) -> None:
        """Where there is one it is not opened yet, so the process may still fork, or choose another."""
        if not self.is_available():
            self.memory()


class GpuBackend(_CudaBackend):
    def memory(self) -> Device:
        device: Device = _runtime().opened(self._ordinal)
        return device

    def is_available(self) -> bool:
        """Whether there is a GPU, with the driver and the packages to use it."""
        try:
            _capability()
        except DeviceError:
            return False
        return True

    def describe(self) -> dict[str, Any]:
        try:
            return {self.name: f"compute capability {_capability() / 10}"}
        except DeviceError as error:
            return {self.name: f"unavailable: {error.message.splitlines()[0]}"}


def _runtime() -> ModuleType:
    try:
        from tensorweld.backends.cuda.runtime import gpu
    except ImportError as error:
        raise DeviceError(f"the cuda device needs the package {error.name}; {INSTALL_ADVICE}") from error
    return gpu


def _capability() -> int:
    capability = visible.best_capability()
    _runtime()
    return capability


class SimulatorBackend(_CudaBackend):
    _device: Device | None = None
    _opening = threading.Lock()

    def memory(self) -> Device:
        from tensorweld.backends.cuda.runtime.simulator import Simulator

        if self._ordinal:
            raise DeviceError(f"there is no device {self.name!r}: the simulator has one GPU")
        with self._opening:
            SimulatorBackend._device = device = self._device or Simulator()
        return device

"""The CUDA back end's side of the protocol. Nothing heavy is imported until a device is opened."""

from __future__ import annotations

import threading
from abc import abstractmethod
from typing import TYPE_CHECKING, Any

from tensorweld.backends.cuda.runtime import INSTALL_ADVICE
from tensorweld.backends.protocol import Backend, Executable, Job, Tuning
from tensorweld.support.errors import DeviceError

if TYPE_CHECKING:
    from tensorweld.backends.cuda.runtime.device import Device


class _CudaBackend(Backend):
    """It does not serialise, since the driver has a cache of its own."""

    multiplies_narrow_floats = True

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self._device: Device | None = None
        self._opening = threading.Lock()

    @abstractmethod
    def _open(self) -> Device: ...

    def memory(self) -> Device:
        with self._opening:
            self._device = self._device or self._open()
            return self._device

    def tuning(self) -> Tuning:
        from tensorweld.backends.cuda.stages import library_for
        from tensorweld.fusion.profit import Profit
        from tensorweld.passes.algorithms import Preferences
        from tensorweld.plan.planning import Habits

        return Tuning(Preferences(selects_by_sorting=True), Habits(Profit(checks_early=True), library_for))

    def compile(self, job: Job) -> Executable:
        """Kernels are generated later, when a call first needs them."""
        from tensorweld.backends.cuda.executable import CudaExecutable

        return CudaExecutable(job, self.memory())


class GpuBackend(_CudaBackend):
    def _open(self) -> Device:
        try:
            from tensorweld.backends.cuda.runtime.gpu import Gpu
        except ImportError as error:
            raise DeviceError(f"the cuda device needs the package {error.name}; {INSTALL_ADVICE}") from error
        return Gpu()

    def is_available(self) -> bool:
        """Whether there is a GPU, with the driver and the packages to use it."""
        try:
            self.memory()
        except DeviceError:
            return False
        return True

    def describe(self) -> dict[str, Any]:
        try:
            return {self.name: f"compute capability {self.memory().capability / 10}"}
        except DeviceError as error:
            return {self.name: f"unavailable: {error.message.splitlines()[0]}"}


class SimulatorBackend(_CudaBackend):
    def _open(self) -> Device:
        from tensorweld.backends.cuda.runtime.simulator import Simulator

        return Simulator()

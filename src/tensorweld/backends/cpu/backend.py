"""The CPU's side of the protocol. Each method imports what it needs, since LLVM and the generator load slowly."""

from __future__ import annotations

from collections.abc import Hashable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tensorweld.backends.protocol import Backend, Executable, ExportJob, Image, Job, Threads, Tuning, Weights
from tensorweld.system.cores import default_thread_count

if TYPE_CHECKING:
    from tensorweld.backends.cpu.target import Target
    from tensorweld.ir.graph.nodes import Graph
    from tensorweld.plan.steps import Plan


def _target() -> Target:
    from tensorweld.backends.cpu import target

    return target.host_target()


def tuning_for(target: Target) -> Tuning:
    from tensorweld.backends.cpu.preferences import preferences
    from tensorweld.plan.nests.forming import form_nests
    from tensorweld.plan.planning import Habits

    return Tuning(preferences(target), Habits(form_nests=form_nests))


class CpuBackend(Backend):
    runs_on_host_threads = serialises = True

    def describe(self) -> dict[str, Any]:
        return {"processor": _target().cpu, "instruction_set": _target().name, "threads": default_thread_count()}

    def tuning(self) -> Tuning:
        return tuning_for(_target())

    def head_start(self, graph: Graph) -> AbstractContextManager[object]:
        from tensorweld.backends.cpu.link import assembly

        return assembly.compiling_common_code(graph, _target())

    def compile(self, job: Job) -> Executable:
        from tensorweld.backends.cpu.executable import CpuExecutable
        from tensorweld.backends.cpu.link import assembly

        assert job.plan is not None
        image, constants = assembly.make_image(job.plan, _target(), job.weights, job.dump)
        return CpuExecutable(image, job.threads, job.plan, constants)

    def listings(self, plan: Plan) -> list[dict[str, str]]:
        from tensorweld.backends.cpu.link import assembly

        return assembly.listings(plan, _target())

    def export(self, job: ExportJob) -> list[Path]:
        from tensorweld.backends.cpu.standalone.writing import write_library

        return write_library(job)

    def target_key(self) -> Hashable:
        return _target()  # The code is the same for any thread count.

    def load(self, image: Image, threads: Threads, weights: Weights) -> Executable:
        from tensorweld.backends.cpu.executable import CpuExecutable

        return CpuExecutable(image, threads)

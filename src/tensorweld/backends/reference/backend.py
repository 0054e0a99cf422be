"""The reference device's side of the protocol."""

from __future__ import annotations

from tensorweld.backends.protocol import Backend, Executable, Job
from tensorweld.backends.reference.interpreter import ReferenceExecutable


class ReferenceBackend(Backend):
    makes_kernels = False

    def compile(self, job: Job) -> Executable:
        return ReferenceExecutable(job.graph, job.signature)

"""`torch.compile` with its default back end, specialised to each row's sizes."""

import torch

from benchmarks.contestants.torch import bind
from benchmarks.programs import in_torch


def prepare(row, inputs, threads):
    # Rows share functions. Without this, a call would also test the guards of earlier rows.
    torch.compiler.reset()
    return bind(torch.compile(row.function(in_torch), fullgraph=True, dynamic=False), inputs, threads)

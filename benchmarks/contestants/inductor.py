"""`torch.compile` with its default back end. A kernel is specialised to its row's sizes."""

import torch

from benchmarks.contestants.torch import bind
from benchmarks.programs import in_torch
from benchmarks.rows import Module, Training


def prepare(row, inputs, threads):
    if isinstance(row, Module):
        return row.bound(torch.compile, inputs, threads)
    # Rows share functions. Without this, a call would also test the guards of earlier rows.
    # A training row has its own process, and its timed code has to outlive the compile for its check.
    if not isinstance(row, Training):
        torch.compiler.reset()
    return bind(row, torch.compile(row.function(in_torch), fullgraph=True, dynamic=False), inputs, threads)

"""A new back end is one class and one entry in the table."""

import numpy as np
import pytest

import tensorweld as tw
from tensorweld.backends import table
from tensorweld.backends.protocol import Backend, Tuning
from tensorweld.backends.reference.interpreter import ReferenceExecutable
from tensorweld.passes.algorithms import Preferences
from tensorweld.plan.planning import Habits


class PaperBackend(Backend):
    """It plans like any other, gives every kernel to a library, and then interprets the graph."""

    def tuning(self):
        return Tuning(Preferences(), Habits(library_for=lambda kernel: "pencil"))

    def compile(self, job):
        executable = ReferenceExecutable(job.graph, job.signature)
        executable.plan = job.plan
        return executable


def test_functions_and_models_run_on_a_new_device(monkeypatch, tmp_path):
    with pytest.raises(tw.ArgumentError, match="got 'paper'"):
        tw.jit(abs, device="paper")
    monkeypatch.setitem(table.DEVICES, "paper", table.Entry("backends.test_protocol", "PaperBackend"))
    function, x = tw.jit(lambda x: x * x + 1, device="paper"), np.arange(3.0)
    np.testing.assert_array_equal(function(tw.to_device(x, "paper")), x * x + 1)
    assert [kernel.library for kernel in function.explain().kernels] == ["pencil"]
    function.save(tmp_path / "square.twm")
    np.testing.assert_array_equal(tw.load(tmp_path / "square.twm", device="paper")(x=x)[0], x * x + 1)

"""The gradients of random programs, compiled with every buffer fenced, against the reference device."""

from random import Random

import numpy as np
import pytest
from backends.cpu import fenced
from backends.cpu.programs import TRIAL_SIZES, random_program

import tensorweld as tw


@pytest.mark.parametrize("seed", range(16))
def test_random_gradients(seed, monkeypatch):
    fenced.fence_every_buffer(monkeypatch)
    check_gradients(Random(seed), "cpu")


def check_gradients(random, device):
    program = random_program(random)
    function = program.function()

    def loss(*arrays):
        results = function(*(array.astype(dtype) for array, (dtype, _) in zip(arrays, program.inputs)))
        return sum(np.sum(np.sin(result.astype(np.float64) / 16)) for result in results)

    compiled, reference = (tw.jit(tw.grad(loss, (0, 1, 2)), device=each) for each in (device, "reference"))
    for sizes in [TRIAL_SIZES, *(random.choices([0, 1, 2, 3, 8, 17], k=3) for _ in range(2))]:
        if program.largest_value(sizes) > 200_000:
            continue
        try:
            function(*program.arguments(sizes))
        except (ValueError, IndexError):
            continue
        arrays = [array.astype(np.float64) for array in program.arguments(sizes)]
        for got, wanted in zip(compiled(*arrays), reference(*arrays), strict=True):
            tolerance = 1e-4 * np.max(abs(wanted), initial=1)
            np.testing.assert_allclose(got, wanted, 0, tolerance, False, f"sizes {sizes}, {program}", strict=True)
        assert not fenced.overruns

"""Seeded random programs and their gradients on a GPU, against NumPy and the reference device."""

from random import Random

import pytest
from backends.cpu.test_random_gradients import check_gradients
from backends.cpu.test_random_programs import check_program


@pytest.mark.parametrize("seed", range(20))
def test_random_programs(seed, gpu, request):
    if seed % 2:
        request.getfixturevalue("eager_stages")
    check_program(Random(seed), gpu, size_count=2)


@pytest.mark.parametrize("seed", range(3))
def test_random_gradients(seed, gpu, eager_stages):
    check_gradients(Random(seed), gpu)

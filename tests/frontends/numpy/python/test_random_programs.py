"""Random programs do what they do in plain Python. `TENSORWELD_TEST_PROGRAMS=2000` tries more of them."""

import os

import pytest
from frontends.numpy.python.random_programs import function_from, random_cases, random_source
from frontends.numpy.python.sameness import assert_like_python

COUNT = int(os.environ.get("TENSORWELD_TEST_PROGRAMS", "60"))


@pytest.mark.parametrize("seed", range(COUNT))
def test_a_random_program(seed):
    source = random_source(seed)
    print(source)
    assert_like_python(function_from(source), random_cases(seed), ["cpu", "cpu", "reference", "cuda-sim"][seed % 4])

"""Random loop nests give the bits and errors of plain Python. `TENSORWELD_TEST_NESTS=500` tries more of them."""

import os

import numpy as np
import pytest
from frontends.numpy.python.random_programs import function_from
from frontends.numpy.python.sameness import outcome
from plan.random_nests import random_cases, random_source

import tensorweld as tw

COUNT = int(os.environ.get("TENSORWELD_TEST_NESTS", "17"))


def assert_same_bits(got, wanted, where):
    assert type(got) is type(wanted), where
    if isinstance(wanted, tuple):
        assert len(got) == len(wanted), where
        for at, pair in enumerate(zip(got, wanted)):
            assert_same_bits(*pair, f"{where}[{at}]")
    else:
        np.testing.assert_array_equal(got, wanted, where, strict=True)
        assert wanted is None or np.asarray(got).tobytes() == np.asarray(wanted).tobytes(), where


def with_margins(arguments):
    return tuple(each.base for each in arguments if isinstance(each, np.ndarray))


@pytest.mark.filterwarnings("ignore::numpy.exceptions.ComplexWarning")
@pytest.mark.parametrize("seed", range(COUNT))
def test_a_random_nest(seed):
    print(source := random_source(seed))
    compiled = tw.jit(function := function_from(source), threads=3)
    for number, case in enumerate(random_cases(seed)):
        (wanted, expected_error, after), (got, error, arguments) = outcome(function, case), outcome(compiled, case)
        if error is not None and not isinstance(error, type(expected_error)):
            raise error
        assert (error is None) == (expected_error is None), f"case {number}: expected {expected_error!r}"
        if isinstance(error, KeyError):
            assert error.args == expected_error.args
        assert_same_bits(got, wanted, f"case {number}, the result")
        assert_same_bits(with_margins(arguments), with_margins(after), f"case {number}, the arguments")

"""Random programs, compiled with every buffer fenced, against NumPy and the reference device."""

import numpy as np
import pytest
from backends.cpu import fenced
from backends.cpu.programs import TRIAL_SIZES, random_program
from hypothesis import HealthCheck, Phase, given, seed, settings
from hypothesis import strategies as st

import tensorweld as tw

EDGE_SIZES = [0, 1, 1, 2, 3, 4, 7, 8, 9, 15, 16, 17, 31, 32, 33, 65]


def assert_same(actual, expected):
    for got, wanted in zip(actual, expected, strict=True):
        assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape)
        if wanted.dtype.kind == "f":
            np.testing.assert_allclose(got, wanted, rtol=0, atol=1e-4 * np.max(abs(wanted), initial=1))
        else:
            np.testing.assert_array_equal(got, wanted)


def with_layout(array, layout):
    if layout == "transposed":
        return fenced.fenced_copy(array.T).T
    if layout == "strided":
        return fenced.fenced_copy(np.repeat(array[::-1], 2, axis=-1))[::-1][..., 1::2]
    return fenced.fenced_copy(array, at_end=layout == "at end")


def check_program(random, device="cpu", size_count=5):
    program = random_program(random)
    function = program.function()
    donated = [position for position in range(len(program.inputs)) if random.random() < 0.3]
    compiled = tw.jit(function, device=device, donate=donated, threads=random.choice([1, 3]))
    reference = tw.jit(function, device="reference")
    layouts = random.choices(["at end", "at start", "transposed", "strided"], [5, 3, 1, 1], k=len(program.inputs))
    lopsided = random.sample([random.randint(1, 5), random.randint(2, 9), random.randint(300, 700)], 3)
    for sizes in [TRIAL_SIZES, *(random.choices(EDGE_SIZES, k=3) for _ in range(size_count)), lopsided]:
        if program.largest_value(sizes) > 2_000_000:
            continue
        arguments = program.arguments(sizes)
        placed = [with_layout(array, layout) for array, layout in zip(arguments, layouts)]
        try:
            expected = function(*arguments)
        except (ValueError, IndexError):
            with pytest.raises(tw.TensorweldError):
                compiled(*placed)
            continue
        try:
            assert_same(reference(*arguments), expected)
            assert_same(compiled(*placed), expected)
            kept = [position for position in range(len(placed)) if position not in donated]
            assert_same([placed[each] for each in kept], [arguments[each] for each in kept])
            assert not fenced.overruns
        except Exception as error:
            error.add_note(f"sizes {sizes}, layouts {layouts}, donated {donated}, inputs {program}")
            raise


@pytest.mark.lengthy
def test_random_programs(instruction_set, monkeypatch):
    fenced.fence_every_buffer(monkeypatch)

    @seed(instruction_set)
    @settings(max_examples=80, database=None, deadline=None, phases=[Phase.generate], suppress_health_check=HealthCheck)
    @given(st.randoms(use_true_random=True))
    def check(random):
        check_program(random)

    check()

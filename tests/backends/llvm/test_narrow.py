import ml_dtypes
import numpy as np
import pytest
from backends.llvm.elementwise import (
    ALL_TARGETS,
    LANE_COUNTS,
    assert_same_floats,
    define_loop,
    evaluate,
    undefined_symbols,
)
from ml_dtypes import bfloat16

from tensorweld.backends.cpu.target import describe, runnable_targets
from tensorweld.backends.llvm.builder import F32, F64, U16
from tensorweld.backends.llvm.narrow import (
    narrow_to_bfloat16,
    narrow_to_float16,
    widen_bfloat16,
    widen_float16,
)

CONVERSIONS = {np.float16: (widen_float16, narrow_to_float16), bfloat16: (widen_bfloat16, narrow_to_bfloat16)}
EVERY_PATTERN = np.arange(2**16, dtype=np.uint16)

each_format = pytest.mark.parametrize("narrow", CONVERSIONS)
each_target = pytest.mark.parametrize("target", runnable_targets())


def rounding_cases(narrow, wide):
    """Every narrow value, every tie and the floats on either side of it, and random bits."""
    values = EVERY_PATTERN.view(narrow).astype(np.float64)
    finite = np.unique(values[np.isfinite(values)])
    overflow = 2 * finite[-1] - finite[-2]
    ladder = np.concatenate([[-overflow], finite, [overflow]])
    ties = ((ladder[:-1] + ladder[1:]) / 2).astype(wide)
    random = np.frombuffer(np.random.default_rng(0).bytes(2**19), wide)
    return np.concatenate([values.astype(wide), ties, np.nextafter(ties, 0), np.nextafter(ties, 2 * ties), random])


@each_format
@each_target
@np.errstate(all="ignore")
def test_widening_every_value(narrow, target):
    widen, _ = CONVERSIONS[narrow]
    expected = EVERY_PATTERN.view(narrow).astype(np.float32)
    for lanes in LANE_COUNTS:
        assert_same_floats(evaluate(widen, [EVERY_PATTERN], target, lanes), expected, EVERY_PATTERN)


@each_format
@each_target
@pytest.mark.parametrize("wide", [np.float32, np.float64])
@np.errstate(all="ignore")
def test_narrowing_rounds_once_to_nearest_even(narrow, wide, target):
    _, convert = CONVERSIONS[narrow]
    x = rounding_cases(narrow, wide)
    info = ml_dtypes.finfo(narrow)  # Some releases of ml_dtypes round a float64 twice, so it gets exact values.
    spacing = np.ldexp(1.0, np.maximum(np.frexp(x)[1] - 1, info.minexp) - info.nmant)
    expected = (np.rint(x / spacing) * spacing).astype(narrow)
    for lanes in LANE_COUNTS:
        assert_same_floats(evaluate(convert, [x], target, lanes).view(narrow), expected, x)


@pytest.mark.parametrize("target", [describe(name) for name in ALL_TARGETS], ids=ALL_TARGETS)
def test_objects_need_no_other_library(target):
    module = target.new_module()
    for widen, convert in CONVERSIONS.values():

        def round_trip(bits, widen=widen, convert=convert):
            """LLVM may turn this into arithmetic on the narrow type."""
            return convert((widen(bits) * widen(bits)).to(F64)) ^ convert(widen(bits) + 1.0)

        loops = [(widen, U16), (convert, F32), (convert, F64), (round_trip, U16)]
        for emit, element in loops:
            for lanes in (1, 4, 16):
                define_loop(module, f"loop{len(module.functions)}", emit, element.vector(lanes), 1)
    assert undefined_symbols(module, target) == []

"""Every registered op against NumPy, on each device and for each dtype that it accepts."""

import numpy as np
import pytest
from ops.op_cases import FAMILIES
from ops.op_samples import mismatches
from ops.running import build_graph, run

from tensorweld.ir.dtypes import bfloat16, float16, is_a
from tensorweld.ir.graph.nodes import REGISTRY

BATCHES = [
    pytest.param(family, dtype, id=f"{name}-{dtype}") for name, family in FAMILIES.items() for dtype in family.dtypes
]


def all_of(cases):
    return lambda *operands: [case.build(REGISTRY[case.name], *operands) for case in cases]


def test_every_op_has_a_case():
    covered = {case.name for family in FAMILIES.values() for case in family.cases}
    covered |= {"python_call", "unwind"}  # They need a host, which tests/plan/test_host_calls.py gives them.
    covered |= {"procedure", "procedure_in_place"}  # The decompositions of linear algebra's cases make them.
    covered |= {"plane_product", "plane_pool", "channels_last", "block_matmul"}  # See tests/backends/cpu.
    covered |= {"tree_totals"}  # See tests/frontends/onnx/test_learning.py.
    assert covered == set(REGISTRY), "add a case to op_cases.py for each new op"


@pytest.mark.parametrize(("family", "dtype"), BATCHES)
def test_cases_use_their_op_at_each_dtype_that_it_accepts(family, dtype):
    accepting = {case.name for case in family.cases if is_a(dtype, REGISTRY[case.name].accepts)}
    graph = build_graph(all_of(family.cases_for(dtype)), family.operands(dtype))
    assert accepting <= {node.op.name for node in graph.walk()}


def complaint(case, operands, actual):
    expected = np.asarray(case.expect(*operands))
    if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
        return f"{case.name} gave {actual.dtype}{actual.shape}, not {expected.dtype}{expected.shape}"
    is_wrong = mismatches(actual, expected, **case.tolerance)
    if case.where is not None:
        is_wrong &= case.where(*operands)
    examples = [
        f"\n  at {[each[index] for each in operands if each.shape == actual.shape] or index}: "
        f"{actual[index]!r}, not {expected[index]!r}"
        for index in map(tuple, np.argwhere(is_wrong)[:4].tolist())
    ]
    return f"{case.name} is wrong {is_wrong.sum()} times{''.join(examples)}" if examples else None


@pytest.mark.parametrize(("family", "dtype"), [each for each in BATCHES if each.values[1] in each.values[0].on_gpu])
def test_ops_agree_with_numpy_on_a_gpu(family, dtype, gpu):
    test_ops_agree_with_numpy(family, dtype, gpu)


@pytest.mark.parametrize("device", ["reference", "cpu"])
@pytest.mark.parametrize(("family", "dtype"), BATCHES)
def test_ops_agree_with_numpy(family, dtype, device):
    cases, operands = family.cases_for(dtype), family.operands(dtype)
    results = run(all_of(cases), operands, device)
    with np.errstate(all="ignore"):
        complaints = [complaint(case, operands, result) for case, result in zip(cases, results)]
    if any(complaints):
        pytest.fail("\n".join(filter(None, complaints)), pytrace=False)


@pytest.mark.parametrize("dtype", [float16, bfloat16], ids=str)
def test_nextafter_from_every_narrow_float(dtype):
    x = np.tile(np.arange(2**16, dtype=np.uint16).view(dtype), 2)
    target = np.repeat(np.array([np.inf, -np.inf], dtype), 2**16)
    (actual,) = run(lambda x, target: [REGISTRY["nextafter"](x, target)], [x, target], "cpu")
    with np.errstate(all="ignore"):
        assert not mismatches(actual, np.nextafter(x, target), signed_zeros=True).any()

"""The onnx package's own node tests, for the operators in our table: a right answer, or a refusal by name."""

from __future__ import annotations

import re
import warnings
from collections import defaultdict
from functools import cache

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnx.backend.test.case.node import collect_testcases

import tensorweld as tw
from tensorweld.frontends.onnx.operators import OPERATORS
from tensorweld.ir.errors import UnsupportedError
from tensorweld.ir.verifier import verify

# What a case may be refused for, once its small integer inputs are constants.
ACCEPTED_REFUSALS = "element type|to be a tensor|training.mode|expected an opset"


@cache
def cases_by_operator():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        cases = collect_testcases()
    grouped = defaultdict(list)
    for case in cases:
        nodes = case.model.graph.node
        if all(node.op_type in OPERATORS and not node.domain for node in nodes):
            grouped[nodes[0].op_type if len(nodes) == 1 else "function bodies"].append(case)
    return grouped


def as_arrays(items):
    return [numpy_helper.to_array(item) if isinstance(item, onnx.TensorProto) else item for item in items]


def is_structural(array):
    """Whether an input might hold axes, sizes or a flag."""
    return isinstance(array, np.ndarray | np.generic) and array.dtype.kind in "ib" and array.ndim < 2


def check_case(case, path, *, frozen, device):
    """Runs a case with symbolic sizes. If `frozen`, inputs that may hold axes or sizes become weights."""
    model = onnx.ModelProto.FromString(case.model.SerializeToString())
    inputs, expected = map(as_arrays, case.data_sets[0])
    feed = {}
    for info, array in zip(model.graph.input, inputs):
        if frozen and is_structural(array):
            model.graph.initializer.append(numpy_helper.from_array(np.asarray(array), info.name))
        else:
            feed[info.name] = array
            for dimension in info.type.tensor_type.shape.dim:
                dimension.Clear()
    onnx.save(model, path)
    loaded = tw.load(path, device=device)
    for actual, wanted in zip(loaded.run(feed), map(np.asarray, expected), strict=True):
        assert (actual.dtype, actual.shape) == (wanted.dtype, wanted.shape), case.name
        if wanted.dtype.kind in "biu":
            np.testing.assert_array_equal(actual, wanted, err_msg=case.name)
        else:
            rtol = max(case.rtol, {"float16": 2**-8, "bfloat16": 2**-5}.get(wanted.dtype.name, 0))
            # A function body rounds after each of its steps, but is expected to match the whole operator.
            atol = rtol if "expanded" in case.name and wanted.itemsize == 2 else max(case.atol, 1e-6)
            wide = (array.astype(np.float64) for array in (actual, wanted))
            np.testing.assert_allclose(*wide, rtol=rtol, atol=atol, err_msg=case.name)
    verify(loaded._dispatcher.latest.traced.graph, f"importing {case.name}")


def passing_cases(operator, path, device):
    """Checks one case after another, and yields the names of those that are not refused."""
    for case in cases_by_operator()[operator]:
        can_freeze = any(map(is_structural, as_arrays(case.data_sets[0][0])))
        for frozen in (False, True)[: 1 + can_freeze]:
            try:
                check_case(case, path, frozen=frozen, device=device)
                yield case.name
            except UnsupportedError as refusal:
                accepted = ACCEPTED_REFUSALS + ("" if frozen else "|input data")
                assert re.search(accepted, str(refusal)), case.name


@pytest.mark.parametrize("operator", [*sorted(OPERATORS), "function bodies"])
def test_every_case_on_the_reference(operator, tmp_path):
    assert list(passing_cases(operator, tmp_path / "case.onnx", "reference"))


@pytest.mark.parametrize("operator", sorted(OPERATORS))
def test_one_case_compiled(operator, tmp_path):
    assert next(passing_cases(operator, tmp_path / "case.onnx", "cpu"))

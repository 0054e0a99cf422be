"""Runs the onnx package's node tests. `tools/generate_operator_table.py` lists the refused ones in refusals.txt."""

import warnings
from functools import cache
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper
from onnx.backend.test.case.node import collect_testcases

from tensorweld.compiler.options import Options
from tensorweld.frontends.onnx.importer import OnnxSource
from tensorweld.ir.verifier import verify
from tensorweld.runtime.models.model import Model
from tensorweld.support.errors import UnsupportedError

REFUSALS = Path(__file__).with_name("refusals.txt")

# The expected values of these cases carry rounding errors of their own, beyond the cases' tolerances.
_ROUNDED_DIFFERENTLY = {
    # A float32 FFT left 1.9e-7 where the exact result is 0.
    "test_dft_inverse": {"atol": 1e-6},
    "test_dft_inverse_opset19": {"atol": 1e-6},
    # The softmax was computed in float16.
    "test_attention_4d_causal_fp16_expanded": {"rtol": 2**-9},
}


@cache
def all_cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return sorted(collect_testcases(), key=lambda case: case.name)


def listed_refusals():
    """From a case's name to the message that it is refused with."""
    return dict(line.split(": ", 1) for line in REFUSALS.read_text().splitlines())


def is_numeric(case):
    types = [port.type.tensor_type.elem_type for port in (*case.model.graph.input, *case.model.graph.output)]
    return all(each not in (onnx.TensorProto.UNDEFINED, onnx.TensorProto.STRING) for each in types)


def is_random(case):
    """Its expected values are one draw of NumPy's, so only their types can be compared."""
    return case.name.startswith("test_bernoulli")


def refusal_of(case, device, *, symbolic):
    """None if the case passes. With `symbolic`, the model does not state its inputs' sizes."""
    try:
        _check(case, device, symbolic)
    except UnsupportedError as refusal:
        first, *operators = refusal.message.splitlines()
        return " ".join([first, *(line.split(":")[0].strip() for line in operators)])
    return None


def _check(case, device, symbolic):
    proto = onnx.ModelProto.FromString(case.model.SerializeToString())
    for port in proto.graph.input if symbolic else ():
        for dimension in port.type.tensor_type.shape.dim:
            dimension.Clear()
    model = Model(OnnxSource(proto), Options(device, None))
    for inputs, outputs in case.data_sets:
        feed = {port.name: _as_array(item) for port, item in zip(proto.graph.input, inputs)}
        for actual, expected in zip(model.run(feed), map(_as_array, outputs), strict=True):
            _assert_alike(actual, expected, case)
    verify(model._dispatcher.latest.traced.graph, f"importing {case.name}")


def _as_array(item):
    if item is None or isinstance(item, list):
        return item and list(map(_as_array, item))
    array = numpy_helper.to_array(item) if isinstance(item, onnx.TensorProto) else np.asarray(item)
    return array.astype(object) if array.dtype.kind == "U" else array


def _assert_alike(actual, expected, case):
    if expected is None or isinstance(expected, list):
        assert type(actual) is type(expected)
        for pair in zip(actual or (), expected or (), strict=True):
            _assert_alike(*pair, case)
        return
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    if not is_random(case):
        _assert_close(actual, expected, case)


def _assert_close(actual, expected, case):
    if expected.dtype.kind in "biuO":
        np.testing.assert_array_equal(actual, expected)
        return
    # As in the onnx package's own runner.
    rtol = max(case.rtol, 2**-6) if expected.dtype.name == "bfloat16" else case.rtol
    tolerance = {"rtol": rtol, "atol": case.atol} | _ROUNDED_DIFFERENTLY.get(case.name, {})
    wide = np.complex128 if expected.dtype.kind == "c" else np.float64
    np.testing.assert_allclose(actual.astype(wide), expected.astype(wide), **tolerance)

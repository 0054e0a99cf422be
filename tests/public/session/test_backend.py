"""`tensorweld.onnx.backend`, as ONNX's standard backend interface."""

import unittest

import numpy as np
import pytest
from frontends.onnx.models import parse
from onnx import helper
from onnx.backend.test import BackendTest

import tensorweld as tw
from tensorweld.onnx import backend

MODEL = parse("(float[n] a, float[n] b) => (float[n] sum, float[n] gap) { sum = Add(a, b)  gap = Sub(a, b) }")
A, B = np.array([3, 4], np.float32), np.array([1, 2], np.float32)


def test_inputs_and_outputs_go_by_position_or_by_name():
    prepared = backend.prepare(MODEL)
    assert prepared.run([A, B])["gap"].tolist() == prepared.run({"b": B, "a": A})[1].tolist() == [2, 2]
    assert backend.run_model(MODEL, (A, B)).sum.tolist() == [4, 6]
    with pytest.raises(tw.ArgumentError, match=r"each of the inputs \['a', 'b'\], got 1"):
        prepared.run(A)


def test_one_node():
    assert backend.run_node(helper.make_node("Clip", ["x", "", "top"], ["y"]), [A, np.float32(3.5)]).y.tolist() == [
        3,
        3.5,
    ]
    old = helper.make_node("Unsqueeze", ["x"], ["y"], axes=[0])
    assert backend.run_node(old, A, opset_version=11).y.shape == (1, 2)


def test_devices_and_compatibility():
    assert backend.supports_device("CPU") and not backend.supports_device("TPU")
    assert backend.is_compatible(MODEL)
    assert not backend.is_compatible(parse("(float[n] x) => (float[n] y) { y = com.example.Unknown(x) }"))
    with pytest.raises(tw.UnsupportedError, match="got 'TPU'"):
        backend.prepare(MODEL, "TPU")


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_the_standards_runner_accepts_the_module():
    cases = BackendTest(backend, __name__).test_cases["OnnxBackendNodeModelTest"]
    names = ["test_gemm_all_attributes_cpu", "test_quantizelinear_e4m3fn_cpu", "test_qlinearconv_cpu"]
    result = unittest.TestSuite(map(cases, names)).run(unittest.TestResult())
    assert (result.testsRun, result.errors, result.failures, result.skipped) == (3, [], [], [])

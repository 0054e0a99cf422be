"""Where a float16 model is rounded. The square of 300 overflows float16, so each rounding shows."""

import ml_dtypes
import numpy as np
import pytest
from frontends.onnx.models import parse
from frontends.onnx.single_nodes import floats, load, peer_outputs
from onnx import numpy_helper

everywhere = pytest.mark.parametrize("device", ["reference", "cpu", "cuda-sim"])

X = np.float16([300, 3])
SQUARE = "a = Mul(x, x)"
TRUE = "m = ReduceMax<keepdims=0>(x) c = Cast<to=9>(m)"
ELSE = "else_branch = e () => (float16[2] q) { q = Neg(x) }"


def assert_both_give(model, x, expected, device):
    for outputs in (load(model, device)(x=x), peer_outputs(model, {"x": x})):
        for actual, wanted in zip(outputs, expected, strict=True):
            np.testing.assert_array_equal(actual, wanted, strict=True)


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (f"{SQUARE} y = Div(a, x)", X),
        (f"{SQUARE} b = Transpose(a) y = Div(b, x)", X),
        (f"{SQUARE} b = Cast<to=10>(a) y = Div(b, x)", X),
        (f"{SQUARE} c = Greater(x, x) b = Where(c, x, a) y = Div(b, x)", X),
        (f"{SQUARE} b = Concat<axis=0>(a, a) c = ReduceMax(b) d = Sqrt(c) y = Min(d, x)", X),
        (f"{SQUARE} b = Cast<to=1>(a) c = Sqrt(b) y = Cast<to=10>(c)", X),
        (f"{SQUARE} y = Cast<to=6>(a)", np.int32([90000, 9])),
        ("w = Cast<to=1>(x) a = Mul(w, w) b = Cast<to=10>(a) y = Sqrt(b)", X),
        (f"{TRUE} y = If(c)<then_branch = t () => (float16[2] p) {{ {SQUARE} p = Div(a, x) }}, {ELSE}>", X),
        # These do round: two casts in a row, and what a subgraph returns.
        ("w = Cast<to=1>(x) a = Mul(w, w) b = Cast<to=10>(a) c = Cast<to=1>(b) y = Sqrt(c)", np.float32([np.inf, 3])),
        (
            f"{TRUE} b = If(c)<then_branch = t () => (float16[2] a) {{ {SQUARE} }}, {ELSE}> y = Div(b, x)",
            np.float16([np.inf, 3]),
        ),
    ],
)
@everywhere
def test_values_are_rounded_where_onnx_runtime_rounds_them(body, expected, device):
    result = {"float16": "float16", "float32": "float", "int32": "int32"}[expected.dtype.name]
    assert_both_give(parse(f"(float16[2] x) => ({result}[2] y) {{ {body} }}"), X, [expected], device)


@everywhere
def test_an_output_is_rounded_but_its_other_readers_do_not_see_that(device):
    model = parse(f"(float16[2] x) => (float16[2] a, float16[2] y) {{ {SQUARE} y = Div(a, x) }}")
    assert_both_give(model, X, [np.float16([np.inf, 9]), X], device)


@everywhere
def test_a_spelled_out_norm_survives_a_large_activation(device):
    body = "m = ReduceMean(x) d = Sub(x, m) p = Mul(d, d) v = ReduceMean(p) s = Sqrt(v) y = Div(d, s)"
    model, x = parse(f"(float16[n] x) => (float16[n] y) {{ {body} }}"), np.float16([1000, 0, 0, 0, 0])
    assert_both_give(model, x, [np.float16([2, -0.5, -0.5, -0.5, -0.5])], device)


@everywhere
def test_a_loop_keeps_float32_inside_an_iteration(device):
    step = "d = Identity(c) s = Mul(v, v) r = Div(s, v)"
    body = f"body = b (int64 i, bool c, float16[2] v) => (bool d, float16[2] r) {{ {step} }}"
    model = parse(f'(float16[2] x) => (float16[2] y) <int64 n = {{3}}> {{ y = Loop<{body}>(n, "", x) }}')
    assert_both_give(model, X, [X], device)


@everywhere
def test_bfloat16_keeps_float32_too(device):
    model = parse("(bfloat16[1] x, bfloat16[1] z) => (bfloat16[1] y) { a = Add(x, z) y = Sub(a, x) }")
    x, z = (np.array([each], ml_dtypes.bfloat16) for each in (1024, 1))
    np.testing.assert_array_equal(load(model, device)(x=x, z=z)[0], z, strict=True)


@everywhere
def test_a_bit_cast_sees_the_rounded_value(device):
    model = parse(f"(float16[2] x) => (uint16[2] y) {{ {SQUARE} y = BitCast<to=4>(a) }}", 26)
    np.testing.assert_array_equal(load(model, device)(x=X)[0], np.float16([np.inf, 9]).view(np.uint16))


def test_weights_and_tables_stay_narrow():
    body = "x = Gather(table, i) h = MatMul(x, w) r = Relu(h) t = Transpose(table) y = MatMul(r, t)"
    model = parse(f"(int64[n] i) => (float16[] y) {{ {body} }}")
    table, w = floats(512, 128, dtype=np.float16), floats(128, 128, dtype=np.float16)
    model.graph.initializer.extend([numpy_helper.from_array(table, "table"), numpy_helper.from_array(w, "w")])
    loaded, i = load(model), np.arange(0, 512, 32)
    exact = np.maximum(table[i].astype(float) @ w, 0) @ table.T
    np.testing.assert_allclose(loaded(i=i)[0], exact, rtol=2**-10, atol=1e-3)  # One rounding, and float32's sums.
    held = loaded._dispatcher.latest.executable.image.weights
    assert sum(each.nbytes for each in held) == 2 * table.nbytes + w.nbytes
    assert len(loaded.explain().kernels) <= 3  # None widens a table or weights.


def test_a_gpu_multiplies_narrow_operands_and_keeps_float32_after_that(gpu):
    body = "r = Relu(x) h = MatMul(r, w) s = Mul(h, h) y = Div(s, h)"
    model, x = parse(f"(float16[n, 40] x) => (float16[n, 40] y) {{ {body} }}"), np.full((9, 40), 8, np.float16)
    model.graph.initializer.append(numpy_helper.from_array(np.ones((40, 40), np.float16), "w"))
    assert_both_give(model, x, [40 * x], gpu)
    (product,) = (each for each in load(model, gpu).explain({"x": x}).kernels if each.library)
    assert all("f16[" in each for each in product.reads)

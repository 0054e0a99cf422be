"""Whole programs on a GPU, against the reference device."""

import numpy as np
import optree
import pytest
from onnx import TensorProto, helper, numpy_helper

import tensorweld as tw

generator = np.random.default_rng(0)


def floats(*shape):
    return generator.standard_normal(shape).astype(np.float32)


def assert_agrees(function, arguments, gpu):
    got, wanted = (tw.jit(function, device=device)(*arguments) for device in (gpu, "reference"))
    assert_close(got, wanted)


def assert_close(got, wanted):
    for actual, expected in zip(optree.tree_leaves(got), optree.tree_leaves(wanted), strict=True):
        np.testing.assert_allclose(actual, expected, rtol=0, atol=2e-5 * np.max(abs(expected)), strict=True)


def dropout_norm(x, residual, weight, bias, key):
    return tw.nn.layer_norm(tw.nn.dropout(x, 0.1, key) + residual, weight, bias)


@pytest.mark.parametrize("width", [768, 101])
def test_dropout_and_layer_norm_with_gradients(width, gpu):
    arguments = floats(40, width), floats(40, width), floats(width), floats(width), tw.random.key(0)
    assert_agrees(dropout_norm, arguments, gpu)
    assert_agrees(tw.grad(lambda *arrays: np.sum(np.sin(dropout_norm(*arrays))), (0, 2, 3)), arguments, gpu)


def test_rotary_embedding(gpu):
    def rotary(x, cos, sin, positions):
        cos, sin = cos[positions][:, :, None], sin[positions][:, :, None]
        first, second = x[..., :32], x[..., 32:]
        return np.concatenate([first * cos - second * sin, second * cos + first * sin], axis=-1)

    assert_agrees(rotary, (floats(2, 9, 3, 64), floats(50, 32), floats(50, 32), generator.integers(0, 50, (2, 9))), gpu)


@pytest.mark.parametrize("equation", ["bi,oij,bj->bo", "pqrs,pi,qj,rk,sl->ijkl", "iij,kj->ki", "ab,cd->acbd"])
def test_einsum(equation, gpu):
    operands = [floats(*(9 + ord(label) % 5 for label in term)) for term in equation.split("->")[0].split(",")]
    assert_agrees(lambda *arrays: tw.einsum(equation, *arrays), operands, gpu)


def test_complex_with_real(gpu):
    z, x = floats(30, 48).view(np.complex64), floats(24)
    assert_agrees(lambda z, x: (z + x, abs(z * x), np.sum(z * z.conj(), 0), z.T @ z), (z, x), gpu)


def test_a_sparse_training_step_updates_its_arrays_on_the_device(gpu):
    def loss(params, query, positive, negative):
        def encode(ids):
            words = tw.nn.embedding(params["table"], ids, sparse=True, padding_idx=0)
            return tw.nn.softsign(np.sum(words, axis=1)) @ params["weight"] + params["bias"]

        def cosine(a, b):
            return np.sum(a * b, 1) / np.sqrt(np.sum(a * a, 1) * np.sum(b * b, 1))

        encoded = encode(query)
        return np.mean(tw.nn.relu(cosine(encoded, encode(negative)) - cosine(encoded, encode(positive)) + 0.5))

    def step(params, state, *batch):
        value, grads = tw.value_and_grad(loss)(params, *batch)
        return *optimizer.update(params, grads, state), value

    optimizer = tw.optim.adam(0.01, eps=1e-4, lazy=True)
    params = {"table": floats(90, 24), "weight": floats(24, 24), "bias": floats(24)}
    expected, on_device = (params, optimizer.init(params)), tw.to_device((params, optimizer.init(params)), gpu)
    table = on_device[0]["table"]
    compiled, reference = tw.jit(step, device=gpu, donate=("params", "state")), tw.jit(step, device="reference")
    for batch in generator.integers(0, 90, (4, 3, 12, 5)):
        *on_device, got = compiled(*on_device, *batch)
        *expected, wanted = reference(*expected, *batch)
        assert float(got) == pytest.approx(wanted, rel=1e-5)
    assert on_device[0]["table"] is table
    assert_close(tw.to_device(on_device[0], "cpu"), expected[0])
    assert compiled.compile_count == 1


def transformer(params, ids):
    x = params["words"][ids]
    batch, length, width = x.shape
    for layer in params["layers"]:
        q, k, v = (tw.nn.layer_norm(x) @ layer["qkv"]).reshape(batch, length, 3, 2, width // 2).transpose(2, 0, 3, 1, 4)
        attended = tw.nn.attention(q, k, v, causal=True).transpose(0, 2, 1, 3).reshape(x.shape)
        x = x + attended @ layer["out"]
        x = x + tw.nn.gelu(tw.nn.layer_norm(x) @ layer["up"] + layer["bias"]) @ layer["down"]
    return tw.nn.log_softmax(x @ params["words"].T)


def test_a_small_transformer_with_gradients(gpu):
    shapes = {"qkv": (32, 96), "out": (32, 32), "up": (32, 64), "bias": (64,), "down": (64, 32)}
    layers = [{name: floats(*shape) / 8 for name, shape in shapes.items()} for _ in range(2)]
    arguments = {"words": floats(50, 32) / 4, "layers": layers}, generator.integers(0, 50, (2, 20))
    assert_agrees(transformer, arguments, gpu)
    assert_agrees(tw.grad(lambda *each: np.mean(transformer(*each)[..., 0])), arguments, gpu)


def test_a_model_takes_arrays_from_the_host_and_the_device(gpu, tmp_path):
    weight, x = floats(40, 30), floats(9, 40)
    nodes = [helper.make_node("MatMul", ["x", "weight"], ["h"]), helper.make_node("Tanh", ["h"], ["y"])]
    ports = [
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, ["n", size])] for name, size in (("x", 40), ("y", 30))
    ]
    graph = helper.make_graph(nodes, "layer", *ports, [numpy_helper.from_array(weight, "weight")])
    (path := tmp_path / "layer.onnx").write_bytes(helper.make_model(graph).SerializeToString())
    model = tw.load(path, device=gpu)
    (on_host,), (on_device,) = model(x=x), model(x=tw.to_device(x, gpu))
    assert (type(on_host), type(on_device)) == (np.ndarray, tw.DeviceArray)
    assert_close([on_host, np.asarray(on_device)], [np.tanh(x @ weight)] * 2)

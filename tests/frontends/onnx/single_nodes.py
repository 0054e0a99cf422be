"""Models of one node, run by tensorweld and by ONNX Runtime."""

from dataclasses import dataclass

import numpy as np
import onnxruntime
from onnx import helper, numpy_helper

from tensorweld.compiler.options import Options
from tensorweld.frontends.onnx.importer import OnnxSource
from tensorweld.ir.verifier import verify
from tensorweld.runtime.models.model import Model


@dataclass
class Weight:
    """An input that is stored in the model."""

    array: np.ndarray


def floats(*shape, seed=0, dtype=np.float32):
    return np.random.default_rng([seed, *shape]).normal(size=shape).astype(dtype)


def codes(dtype, *shape, low=None, high=None, seed=0):
    """Integers from `low` to `high` inclusive, or else from the dtype's whole range."""
    low, high = np.iinfo(dtype).min if low is None else low, np.iinfo(dtype).max if high is None else high
    return np.asarray(np.random.default_rng([seed, *shape]).integers(low, high, shape, endpoint=True)).astype(dtype)


def scales(*shape, size=0.05, seed=0):
    return np.asarray(np.random.default_rng([seed, *shape]).uniform(size / 2, size, shape), np.float32)


def node_model(operator, inputs, *, outputs=1, opset=21, **attributes):
    """The model and its feed. Inputs' sizes are unknown, except the last. `outputs` is a count, or their names."""
    domain, _, name = operator.rpartition(".")
    names = ["" if each is None else f"in{position}" for position, each in enumerate(inputs)]
    results = [f"out{position}" for position in range(outputs)] if isinstance(outputs, int) else outputs
    weights = [
        numpy_helper.from_array(np.asarray(each.array), name)
        for name, each in zip(names, inputs)
        if isinstance(each, Weight)
    ]
    feed = {name: np.asarray(each) for name, each in zip(names, inputs) if name and not isinstance(each, Weight)}
    ports = [
        helper.make_tensor_value_info(
            name, helper.np_dtype_to_tensor_dtype(array.dtype), (None,) * (array.ndim - 1) + array.shape[-1:]
        )
        for name, array in feed.items()
    ]
    node = helper.make_node(name, names, results, domain=domain, **attributes)
    untyped = [helper.make_empty_tensor_value_info(name) for name in results if name]
    imports = [helper.make_opsetid("", opset), helper.make_opsetid("com.microsoft", 1)]
    graph = helper.make_graph([node], "node", ports, untyped, weights)
    return helper.make_model(graph, opset_imports=imports, ir_version=10), feed


def load(model, device="cpu"):
    return Model(OnnxSource(model), Options(device))


def peer_outputs(model, feed):
    """ONNX Runtime's, for the nodes as they are written."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feed)


def assert_gives(model, feed, expected, tolerance=0):
    """On both devices. Integers must be equal, and floats within the tolerance."""
    for device in ("reference", "cpu"):
        loaded = load(model, device)
        for actual, wanted in zip(loaded.run(feed), expected, strict=True):
            if tolerance and wanted.dtype.kind == "f":
                np.testing.assert_allclose(actual, wanted, tolerance, tolerance, strict=True, err_msg=device)
            else:
                np.testing.assert_array_equal(actual, wanted, strict=True, err_msg=device)
        verify(loaded._dispatcher.latest.traced.graph, "the import")


def assert_matches(operator, inputs, *, tolerance=0, **options):
    model, feed = node_model(operator, inputs, **options)
    assert_gives(model, feed, peer_outputs(model, feed), tolerance)


def run_node(operator, inputs, **options):
    model, feed = node_model(operator, inputs, **options)
    return load(model).run(feed)

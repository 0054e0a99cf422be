"""Products with weights of a few bits, for every instruction set and with every buffer fenced."""

import numpy as np
import pytest
from backends.cpu import fenced
from frontends.onnx.single_nodes import Weight, codes, floats, load, node_model, peer_outputs, scales

import tensorweld as tw

COLUMNS = 75


def fields(packed, bits):
    return (packed[..., None] >> np.arange(0, 8, bits) & 2**bits - 1).reshape(len(packed), -1)


def product_model(bits, block_size, zeros, level, depth, dtype=np.float32):
    """With the matrix that its weights stand for."""
    blocks = -(-depth // block_size)
    packed, factors = codes(np.uint8, COLUMNS, blocks, block_size * bits // 8), scales(COLUMNS, blocks).astype(dtype)
    packed[:9] = 255  # The largest sums.
    given, points = None, np.full((COLUMNS, blocks), 2 ** (bits - 1))
    if zeros == "packed":
        given = codes(np.uint8, COLUMNS, -(-blocks * bits // 8), seed=1)
        points = fields(given, bits)[:, :blocks]
    elif zeros == "float":
        given = points = floats(COLUMNS, blocks, dtype=dtype)
    matrix = (fields(packed, bits) - np.repeat(points.astype(float), block_size, 1)) * np.repeat(factors, block_size, 1)
    inputs = [floats(1, depth, dtype=dtype), Weight(packed), Weight(factors), None if given is None else Weight(given)]
    sizes = {"K": depth, "N": COLUMNS, "bits": bits, "block_size": block_size, "accuracy_level": level}
    return node_model("com.microsoft.MatMulNBits", inputs, **sizes)[0], matrix[:, :depth].T


@pytest.mark.parametrize("level", [0, 4])
@pytest.mark.parametrize(
    ("bits", "block_size", "zeros"), [(4, 32, None), (4, 128, "packed"), (8, 64, "float"), (2, 16, "packed")]
)
def test_rows_that_fit_bytes_lose_nothing(bits, block_size, zeros, level, instruction_set, monkeypatch):
    fenced.fence_every_buffer(monkeypatch)
    model, matrix = product_model(bits, block_size, zeros, level, 300)
    loaded = load(model)
    for count in (1, 2, 7, 97, 0):
        rows = codes(np.int8, count, 300, low=-127).astype(np.float32)
        rows[:, ::16], rows[1:2] = 127, -127
        (result,) = loaded.run({"in0": fenced.fenced_copy(rows)})
        np.testing.assert_allclose(result, rows @ matrix, atol=2e-6 * (abs(rows) @ abs(matrix)).max(initial=0))
    assert "tensorweld.block_matmul" in [each.library for each in loaded.explain().kernels]


def test_rounded_rows_are_as_accurate_as_in_onnx_runtime():
    model, matrix = product_model(4, 32, None, 4, 512)
    feed = {"in0": floats(20, 512) ** 3}
    ours, theirs = (
        abs(each[0] - feed["in0"] @ matrix).mean() for each in (load(model).run(feed), peer_outputs(model, feed))
    )
    assert 0.5 * theirs < ours < 1.01 * theirs


@pytest.mark.parametrize("level", [0, 4])
def test_rows_of_zeros_and_extreme_values(level):
    model, matrix = product_model(4, 32, None, level, 64)
    rows = np.zeros((6, 64), np.float32)
    rows[1:, 5] = np.nan, np.inf, 1e-30, 1e36, 1e-42
    (result,) = load(model).run({"in0": rows})
    assert not np.isfinite(result[1:3]).any()
    np.testing.assert_allclose(result[[0, 3, 4, 5]], rows[[0, 3, 4, 5]] @ matrix, 1e-6, 1e-42)


def test_narrow_scales():
    model, matrix = product_model(4, 32, "float", 0, 96, np.float16)
    rows = floats(3, 96, dtype=np.float16)
    np.testing.assert_allclose(load(model).run({"in0": rows})[0], rows @ matrix, 1e-3, 1e-4)


def test_a_saved_model_keeps_its_product(tmp_path):
    loaded, feed = load(product_model(4, 32, "packed", 4, 96)[0]), {"in0": floats(3, 96)}
    (expected,) = loaded.run(feed)
    loaded.save(tmp_path / "product.twm")
    np.testing.assert_array_equal(tw.load(tmp_path / "product.twm").run(feed)[0], expected)

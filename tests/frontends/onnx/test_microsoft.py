"""ONNX Runtime's own operators, against ONNX Runtime."""

from functools import partial

import ml_dtypes
import numpy as np
import pytest
from frontends.onnx import single_nodes
from frontends.onnx.single_nodes import Weight, codes, floats, load, node_model, peer_outputs, run_node, scales
from onnx import helper

from tensorweld.support.errors import FileFormatError, IndexingError, ShapeError, UnsupportedError


def assert_matches(operator, inputs, tolerance=1e-5, **options):
    single_nodes.assert_matches(f"com.microsoft.{operator}", inputs, tolerance=tolerance, **options)


def weights(*shape, seed=0):
    return Weight(floats(*shape, seed=seed) / 3)


def ints(*rows):
    return np.array(rows, np.int32)


X, BIAS, GAMMA = floats(2, 5, 24), weights(24), weights(24, seed=1)
ANGLES = np.arange(20)[:, None] * 0.7 ** np.arange(8)


def rotary_tables(pairs):
    return [Weight(function(ANGLES[:, :pairs]).astype(np.float32)) for function in (np.cos, np.sin)]


# Activations, products and norms


@pytest.mark.parametrize(
    ("operator", "inputs", "attributes"),
    [
        ("Gelu", [X], {}),
        ("BiasGelu", [X, BIAS], {}),
        ("FastGelu", [X], {}),
        ("FastGelu", [X, BIAS], {}),
        ("QuickGelu", [X], {}),
        ("CDist", [X[0], X[1]], {"metric": "euclidean"}),
        ("CDist", [X[0], X[1]], {"metric": "sqeuclidean"}),
        ("TransposeMatMul", [X, floats(2, 7, 24)], {"transB": 1}),
        ("QuickGelu", [X], {"alpha": 1.0}),
        ("FusedMatMul", [X, floats(2, 7, 24)], {"transB": 1, "alpha": 0.25}),
        ("FusedMatMul", [floats(6, 2, 3, 4), floats(6, 2, 3, 5)], {"transA": 1, "transBatchA": 1, "transBatchB": 1}),
        ("FusedGemm", [X[0], weights(24, 24), BIAS], {"activation": "Relu", "transB": 1, "beta": 2.0}),
        ("FusedGemm", [X[0], weights(24, 24)], {"activation": "LeakyRelu", "activation_alpha": 0.2}),
        (
            "FusedConv",
            [floats(2, 3, 6, 7), weights(24, 3, 3, 3), BIAS, floats(2, 24, 6, 7)],
            {"activation": "Clip", "activation_params": [-0.5, 2.0], "pads": [1, 1, 1, 1]},
        ),
        (
            "FusedConv",
            [floats(2, 3, 6, 7), weights(4, 3, 1, 1)],
            {"activation": "HardSigmoid", "activation_params": [0.3, 0.4]},
        ),
        ("SkipLayerNormalization", [X, floats(2, 5, 24, seed=1), GAMMA, BIAS, weights(24, seed=2)], {"outputs": 4}),
        ("SkipLayerNormalization", [X, floats(5, 24), GAMMA], {"epsilon": 0.1}),
        ("SkipSimplifiedLayerNormalization", [X, floats(1, 5, 24), GAMMA, BIAS], {"outputs": 4, "epsilon": 0.1}),
    ],
)
def test_fused_operators(operator, inputs, attributes):
    assert_matches(operator, inputs, **attributes)


def test_simplified_layer_norm_in_the_standards_domain():
    single_nodes.assert_matches("SimplifiedLayerNormalization", [X, GAMMA], outputs=2, epsilon=0.1, tolerance=1e-5)


def test_half_precision_keeps_its_dtype():
    x, skip, gamma = (floats(*shape, dtype=np.float16) for shape in ((2, 5, 24), (1, 5, 24), (24,)))
    outputs = ["y", "", "", "sum"]
    assert_matches("SkipSimplifiedLayerNormalization", [x, skip, Weight(gamma)], 2e-3, outputs=outputs)


@pytest.mark.parametrize("is_full", [False, True])
def test_embeddings(is_full):
    ids = partial(codes, np.int32, 2, 5, low=0)
    inputs = [ids(high=29), None, weights(30, 24), weights(9, 24), None, GAMMA, BIAS]
    if is_full:
        inputs[1], inputs[4] = ids(high=1), weights(2, 24)
        inputs += [ints([1, 1, 1, 0, 0], [1] * 5), ids(high=8, seed=1)]
    assert_matches("EmbedLayerNormalization", inputs, outputs=3)


# Attention

MASKS = {
    "none": None,
    "ends": ints(3, 5),
    "ends and starts": ints(4, 5, 0, 2),
    "keys": ints([1, 1, 0, 1, 0], [1] * 5),
    "pairs": codes(np.int32, 2, 5, 5, low=0, high=1) | np.eye(5, dtype=np.int32),
}


@pytest.mark.parametrize("mask", MASKS)
def test_attention_with_each_kind_of_mask(mask):
    assert_matches("Attention", [X, weights(24, 72), weights(72), MASKS[mask]], num_heads=3)


def test_attention_with_narrower_values_a_bias_and_a_mild_mask():
    inputs = [X, weights(24, 60), weights(60), MASKS["keys"], None, floats(1, 3, 5, 5)]
    assert_matches("Attention", inputs, num_heads=3, qkv_hidden_sizes=[24, 24, 12], scale=0.2, mask_filter_value=-2.0)


@pytest.mark.parametrize("length", [1, 5])
def test_causal_attention_with_a_past(length):
    mask = np.ones((2, 4 + length), np.int32)
    mask[0, :2] = 0
    inputs = [X[:, :length], weights(24, 72), weights(72), mask, floats(2, 2, 3, 4, 8)]
    assert_matches("Attention", inputs, num_heads=3, unidirectional=1, outputs=2)


def test_causal_attention_where_the_first_queries_see_only_padding():
    inputs = [X, weights(24, 72), weights(72), ints([0, 0, 1, 1, 1], [1] * 5)]
    assert_matches("Attention", inputs, num_heads=3, unidirectional=1, mask_filter_value=-20.0)


PAST = [floats(2, 3, 4, 8, seed=1), floats(2, 3, 4, 8, seed=2)]
KEY, VALUE = floats(2, 5, 24, seed=1), floats(2, 5, 24, seed=2)


@pytest.mark.parametrize(
    ("inputs", "attributes"),
    [
        ([X, KEY, VALUE, weights(72), MASKS["keys"], floats(2, 1, 5, 5)], {"scale": 0.3}),
        ([X[:, :3], KEY, floats(2, 5, 12), None, MASKS["ends"]], {}),
        ([X, KEY, VALUE], {"unidirectional": 1}),
        ([X[:, :1], KEY, VALUE], {"unidirectional": 1}),
        ([X[:, :3], KEY, VALUE], {"unidirectional": 1}),
        ([X, *PAST, weights(72)], {}),
        ([X, KEY, VALUE, weights(72), None, None, *PAST], {"unidirectional": 1, "outputs": 3}),
        ([X[:, :1], KEY[:, :1], VALUE[:, :1], None, None, None, *PAST], {"unidirectional": 1, "outputs": 3}),
    ],
    ids=["self", "cross", "causal", "one query", "few queries", "cached cross", "past", "one token"],
)
def test_multi_head_attention(inputs, attributes):
    assert_matches("MultiHeadAttention", inputs, num_heads=3, **attributes)


@pytest.mark.parametrize(
    ("x", "places", "pairs", "attributes"),
    [
        (X, codes(np.int64, 2, 5, low=0, high=19), 4, {}),
        (X, np.array([3]), 4, {"interleaved": 1}),
        (X, np.array([3]), 2, {"num_heads": 3, "rotary_embedding_dim": 4}),
        (
            PAST[0],
            codes(np.int64, 2, 4, low=0, high=19),
            3,
            {"rotary_embedding_dim": 6, "num_heads": 3, "interleaved": 1},
        ),
    ],
)
def test_rotary_embedding(x, places, pairs, attributes):
    assert_matches("RotaryEmbedding", [x, places, *rotary_tables(pairs)], **attributes)


def grouped_inputs(length, room, totals, *, is_packed=False):
    """Four heads of queries and two of keys. Each row ends up with its entry of `totals` tokens."""
    batch = len(totals)
    parts = [floats(batch, length, width, seed=seed) for seed, width in enumerate((64, 32, 32))]
    parts = [np.concatenate(parts, -1), None, None] if is_packed else parts
    past = [None if room is None else floats(batch, 2, room, 16, seed=seed) for seed in (1, 2)]
    return [*parts, *past, ints(*totals) - 1, np.int32(max(totals))]


@pytest.mark.parametrize(
    ("inputs", "attributes"),
    [
        (grouped_inputs(5, None, [5, 5]), {}),
        (grouped_inputs(5, 0, [5, 3]), {}),
        (grouped_inputs(1, 6, [7, 4]), {"scale": 0.4, "softcap": 1.5}),
        ([*grouped_inputs(1, 12, [7, 4]), None, None, None, floats(2, 1, 1, 7)], {}),
        (grouped_inputs(3, 6, [9]), {"local_window_size": 4}),
        ([*grouped_inputs(5, 0, [5, 5], is_packed=True), *rotary_tables(8)], {"do_rotary": 1}),
        ([*grouped_inputs(1, 6, [7, 4]), *rotary_tables(8)], {"do_rotary": 1, "rotary_interleaved": 1}),
        ([*grouped_inputs(2, 6, [8]), *rotary_tables(8), np.array([[11, 3]]), floats(1, 4, 2, 8)], {"do_rotary": 1}),
        ([*grouped_inputs(3, 0, [3, 3]), *rotary_tables(8), np.array([[4, 9, 1], [2, 2, 7]])], {"do_rotary": 1}),
    ],
    ids=[
        "no past",
        "padded prompt",
        "ragged step",
        "spare room",
        "window",
        "packed",
        "interleaved",
        "ids",
        "first ids",
    ],
)
def test_group_query_attention(inputs, attributes):
    assert_matches("GroupQueryAttention", inputs, num_heads=4, kv_num_heads=2, outputs=3, **attributes)


def test_one_program_serves_the_prompt_and_every_step():
    attributes = {"num_heads": 4, "kv_num_heads": 2, "outputs": 3}
    model, _ = node_model("com.microsoft.GroupQueryAttention", grouped_inputs(5, 0, [5]), **attributes)
    loaded = load(model)
    for length, room in ((5, 0), (1, 5), (1, 6)):
        feed = {f"in{at}": np.asarray(each) for at, each in enumerate(grouped_inputs(length, room, [room + length]))}
        np.testing.assert_allclose(loaded.run(feed)[0], peer_outputs(model, feed)[0], atol=1e-5)
    assert loaded.compile_count == 1


# Quantised tensors


@pytest.mark.parametrize(
    ("bits", "depth", "zeros"),
    [(4, 96, None), (4, 70, "packed"), (4, 96, "float"), (8, 70, "packed"), (2, 96, "packed")],
)
def test_matmul_with_packed_weights(bits, depth, zeros):
    packed = Weight(codes(np.uint8, 24, 3, 32 * bits // 8))
    zero_points = {None: None, "packed": Weight(codes(np.uint8, 24 * -(-3 * bits // 8))), "float": weights(24, 3)}
    inputs = [floats(2, 5, depth), packed, Weight(scales(24 * 3, size=2.0**-bits)), zero_points[zeros], None, BIAS]
    assert_matches("MatMulNBits", inputs, K=depth, N=24, bits=bits, block_size=32)


@pytest.mark.parametrize("has_zeros", [False, True])
@pytest.mark.parametrize(("dtype", "bits"), [(np.uint8, 4), (np.uint8, 8), (ml_dtypes.int4, 4), (ml_dtypes.uint4, 4)])
def test_gather_from_packed_rows(dtype, bits, has_zeros):
    def table(count):
        if dtype == np.uint8:
            return Weight(codes(dtype, 10, -(-count * bits // 8)))
        return Weight(codes(np.uint8, 10, count, high=15).view(dtype))

    inputs = [table(48), np.array([[9, 0, -2], [3, 3, 1]]), Weight(scales(10, 3)), table(3) if has_zeros else None]
    assert_matches("GatherBlockQuantized", inputs, 0, bits=bits, block_size=16)


def quantised(*shape, dtype=np.uint8, seed=0):
    return [codes(dtype, *shape, seed=seed), Weight(scales(seed=seed)), Weight(codes(dtype, seed=seed))]


def result(dtype=np.uint8, size=0.1):
    return [Weight(scales(size=size, seed=9)), Weight(dtype(100))]


def test_quantised_embeddings():
    shapes = [(30, 24), (9, 24), (2, 24), (24,), (24,)]
    tables, factors, zeros = zip(*(quantised(*shape, seed=seed) for seed, shape in enumerate(shapes)))
    ids = [codes(np.int32, 2, 5, low=0, high=high) for high in (29, 1)]
    inputs = [*ids, *map(Weight, tables), ints([1, 1, 1, 0, 0], [1] * 5), *factors, *zeros]
    assert_matches("QEmbedLayerNormalization", inputs, outputs=2)


# Seven bits, since ONNX Runtime's products of uint8 and int8 saturate on processors without VNNI.
B, B_SCALE, B_ZERO = (
    Weight(codes(np.int8, 24, 24, low=-64, high=63)),
    Weight(scales(24)),
    Weight(np.arange(24, dtype="i1")),
)
A, A_SCALE, A_ZERO = quantised(7, 24)
C = Weight(codes(np.int32, 24, low=-999, high=999))


@pytest.mark.parametrize(
    ("operator", "inputs", "attributes"),
    [
        ("DynamicQuantizeMatMul", [X, B, B_SCALE, B_ZERO, BIAS], {}),
        ("DynamicQuantizeMatMul", [X, B, Weight(scales())], {}),
        ("MatMulIntegerToFloat", [A, B, A_SCALE, B_SCALE, A_ZERO, B_ZERO, BIAS], {}),
        ("QGemm", [A, A_SCALE, A_ZERO, B, B_SCALE, B_ZERO, C], {"transB": 1, "alpha": 0.5}),
        ("QGemm", [*quantised(24, 7), B, B_SCALE, B_ZERO, C, *result(size=0.5)], {"transA": 1}),
        ("QLinearAdd", [*quantised(9, 40), *quantised(40, seed=1), *result()], {}),
        ("QLinearAdd", [A, A_SCALE, A_ZERO, A[::-1], A_SCALE, A_ZERO, A_SCALE.array * 2, np.uint8(101)], {}),
        ("QLinearMul", [*quantised(9, 40, dtype=np.int8), *quantised(9, 1, dtype=np.int8), *result(np.int8)], {}),
        ("QLinearSigmoid", [*quantised(999), *result(size=0.008)], {}),
        ("QLinearLeakyRelu", [*quantised(999, dtype=np.int8), *result(np.int8)], {"alpha": 0.3}),
        ("QLinearWhere", [floats(9, 40) > 0, *quantised(9, 40), *quantised(9, 40, seed=1), *result()], {}),
        ("QLinearConcat", [*result(), *quantised(3, 40), *quantised(5, 40, seed=1)], {"axis": 0}),
        ("QLinearGlobalAveragePool", [*quantised(2, 20, 5, 7), *result(size=0.03)], {}),
        ("QLinearGlobalAveragePool", [*quantised(2, 5, 7, 20), *result(size=0.03)], {"channels_last": 1}),
        ("QLinearAveragePool", [*quantised(2, 3, 8, 7), *result()], {"kernel_shape": [3, 2], "pads": [1, 0, 1, 1]}),
        (
            "QLinearAveragePool",
            [*quantised(2, 8, 7, 3), *result()],
            {"kernel_shape": [3, 3], "strides": [2, 2], "ceil_mode": 1, "channels_last": 1},
        ),
        (
            "QAttention",
            [
                codes(np.uint8, 2, 5, 24),
                B,
                BIAS,
                A_SCALE,
                Weight(scales(24, size=0.002)),
                MASKS["keys"],
                A_ZERO,
                B_ZERO,
            ],
            {"num_heads": 2},
        ),
        ("QuantizeLinear", [X, B_SCALE, Weight(codes(np.uint16, 24))], {"axis": 2}),
        ("DequantizeLinear", quantised(7, 24, dtype=np.int16), {}),
    ],
)
def test_quantised_operators(operator, inputs, attributes):
    assert_matches(operator, inputs, **attributes)


GROUPED = {"num_heads": 4, "kv_num_heads": 2}
PACKED = [floats(2, 32), codes(np.uint8, 4, 1, 16), scales(4)]


@pytest.mark.parametrize(
    ("operator", "inputs", "attributes", "error", "message"),
    [
        ("Gelu", [X], {"approximate": 1}, UnsupportedError, "attribute approximate"),
        ("FusedGemm", [X[0], floats(24, 2)], {"activation": "Mish"}, UnsupportedError, "activation='Mish'"),
        ("FusedGemm", [X[0], floats(24, 2)], {"activation": "Elu"}, FileFormatError, "parameter alpha"),
        ("Attention", [X, floats(24, 72)], {"num_heads": 3, "do_rotary": 1}, UnsupportedError, "do_rotary"),
        ("Attention", [X, floats(24, 72)], {"num_heads": 5}, ShapeError, "cannot split"),
        ("Attention", [X, floats(24, 72), None, ints(1, 2, 3)], {"num_heads": 3}, ShapeError, "a mask of 2 ends"),
        ("MultiHeadAttention", [floats(2, 5, 3, 3, 8)], {"num_heads": 3}, UnsupportedError, "packed"),
        ("MultiHeadAttention", [X, X, X], {"num_heads": 3, "outputs": 4}, UnsupportedError, "out3"),
        ("GroupQueryAttention", grouped_inputs(1, 2, [3]), GROUPED | {"smooth_softmax": 1}, UnsupportedError, "smooth"),
        ("GroupQueryAttention", grouped_inputs(1, 2, [6]), GROUPED, IndexingError, "out of range"),
        ("RotaryEmbedding", [X, np.array([17]), *rotary_tables(4)], {}, IndexingError, "index 2[01] is out of range"),
        (
            "MatMulNBits",
            [*PACKED, None, ints(*[0] * 32)],
            {"K": 32, "N": 4, "block_size": 32},
            UnsupportedError,
            "g_idx",
        ),
        ("MatMulNBits", PACKED, {"K": 32, "N": 4, "block_size": 32, "bits": 3}, UnsupportedError, "bits=3"),
        ("MatMulNBits", PACKED, {"K": 64, "N": 4, "block_size": 32}, ShapeError, "rows of 64"),
    ],
)
def test_what_is_not_translated_is_named(operator, inputs, attributes, error, message):
    with pytest.raises(error, match=rf"{operator}\).*{message}"):
        run_node(f"com.microsoft.{operator}", inputs, **attributes)


@pytest.mark.parametrize("length", [1, 3])
@pytest.mark.parametrize("rotates", [0, 1])
def test_grouped_queries_that_share_another_layers_cache(length, rotates):
    query, key, _, *rest = grouped_inputs(length, 7, [7])
    inputs = [query, key[:, :0], key[:, :0], *rest, *rotary_tables(8) * rotates]
    assert_matches("GroupQueryAttention", inputs, outputs=3, do_rotary=rotates, **GROUPED)


def test_attributes_that_spell_out_their_defaults():
    spelled = {"k_quant_type": "NONE", "v_quant_type": "NONE", "sliding_window_cache": 0, "qk_norm_epsilon": 1e-6}
    assert_matches("GroupQueryAttention", grouped_inputs(1, 6, [7, 7]), outputs=3, **GROUPED | spelled)
    assert_matches("Attention", [X, weights(24, 72), weights(72)], num_heads=3, rotary_embedding_dim=0)


def test_rotary_tables_that_are_wider_than_needed():
    inputs = [floats(2, 5, 32), np.arange(10).reshape(2, 5), *rotary_tables(8)]
    assert_matches("RotaryEmbedding", inputs, num_heads=2, rotary_embedding_dim=8)


def test_a_mask_with_the_offsets_of_a_packed_batch():
    assert_matches("MultiHeadAttention", [X, X, X, None, ints(3, 5, 0, 5, 10, 0, 5, 10)], num_heads=3)


def test_a_convolution_fused_with_hard_swish():
    assert_matches("FusedConv", [floats(2, 3, 6, 7), weights(4, 3, 1, 1)], activation="HardSwish")


@pytest.mark.parametrize("kind", [0, 1])
@pytest.mark.parametrize(("rows", "depth"), [(1, 64), (5, 64), (5, 23)])
def test_bitsandbytes_weights(kind, rows, depth):
    inputs = [floats(rows, depth), Weight(codes(np.uint8, -(-7 * depth // 2))), Weight(scales(-(-7 * depth // 16)))]
    assert_matches("MatMulBnb4", inputs, K=depth, N=7, block_size=16, quant_type=kind)


@pytest.mark.parametrize("opset", [11, 13])
@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
def test_quantised_softmax(opset, dtype):
    parameters = np.float32(0.03), dtype(3), np.float32(1 / 256), dtype(np.iinfo(dtype).min)
    model, feed = node_model("com.microsoft.QLinearSoftmax", [codes(dtype, 2, 4, 3), *map(Weight, parameters)], axis=1)
    model.graph.node[0].attribute.append(helper.make_attribute("opset", opset))
    np.testing.assert_allclose(load(model).run(feed)[0].astype(int), peer_outputs(model, feed)[0], atol=1)


@pytest.mark.parametrize(("direction", "count"), [("forward", 1), ("bidirectional", 2)])
@pytest.mark.parametrize("columns", [(), (32,)])
def test_quantised_lstm(direction, count, columns):
    matrices = [Weight(codes(np.int8, count, rows, 32, low=-60, high=60)) for rows in (6, 8)]
    parameters = [Weight(scales(count, *columns, size=0.01)), Weight(np.zeros((count, *columns), np.int8))] * 2
    inputs = [floats(5, 2, 6), *matrices, weights(count, 64), None, None, None, None, *parameters]
    assert_matches("DynamicQuantizeLSTM", inputs, 2e-3, outputs=3, hidden_size=8, direction=direction)

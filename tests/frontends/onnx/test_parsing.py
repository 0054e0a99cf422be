"""Large weights are read apart from the rest of a file. Protobuf, given the whole file, says what it must mean."""

import random

import numpy as np
import pytest
from frontends.onnx.models import parse, save
from google.protobuf.message import DecodeError
from onnx import GraphProto, ModelProto, TensorProto, numpy_helper

import tensorweld as tw
from tensorweld.frontends.onnx import parsing
from tensorweld.runtime.models.files import ModelFiles
from tensorweld.support.errors import FileFormatError

LARGE, OTHER = np.random.default_rng(0).random((2, 20_000), np.float32)
BARE = parse("(float[20000] x) => (float[] y) { a = Mul(x, w) b = Add(a, s) y = Sub(b, v) }")


def delimited(number, contents):
    header, length = bytearray([number << 3 | 2]), len(contents)
    while length >= 0x80:
        header.append(length & 0x7F | 0x80)
        length >>= 7
    return bytes([*header, length]) + contents


def raw(array):
    return delimited(TensorProto.RAW_DATA_FIELD_NUMBER, array.tobytes())


def graph_with(*tensors):
    """One more `graph` field of a model, which protobuf merges with the earlier ones."""
    initializers = (delimited(GraphProto.INITIALIZER_FIELD_NUMBER, each) for each in tensors)
    return delimited(ModelProto.GRAPH_FIELD_NUMBER, b"".join(initializers))


def weighted_model():
    model = ModelProto.FromString(BARE.SerializeToString())
    weights = {"w": LARGE, "s": np.float32([3]), "v": OTHER}
    model.graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in weights.items())
    return model


def reassembled(data, folder):
    (path := folder / "model.onnx").write_bytes(data)
    parsed = parsing.parse(ModelFiles(path))
    for position, contents in parsed.raw_data.items():
        if not (tensor := parsed.model.graph.initializer[position]).HasField("raw_data"):
            tensor.raw_data = bytes(contents)
    return parsed.model


def test_only_large_weights_are_read_apart(tmp_path):
    parsed = parsing.parse(ModelFiles(save(tmp_path, weighted_model())))
    assert [each.HasField("raw_data") for each in parsed.model.graph.initializer] == [False, True, False]
    assert {at: bytes(contents) for at, contents in parsed.raw_data.items()} == {0: LARGE.tobytes(), 2: OTHER.tobytes()}


def test_a_loaded_model_no_longer_needs_its_file(tmp_path):
    model = tw.load(path := save(tmp_path, weighted_model()))
    path.unlink()
    np.testing.assert_allclose(model(x=OTHER)[0], OTHER * LARGE + 3 - OTHER, rtol=1e-6)


def test_a_large_weight_of_the_wrong_size(tmp_path):
    model = weighted_model()
    model.graph.initializer[0].dims[0] += 1
    with pytest.raises(FileFormatError, match=r"the tensor 'w'.*expected 80004 bytes, got 80000"):
        tw.load(save(tmp_path, model))


HEAD = TensorProto(name="u", dims=[20_000], data_type=TensorProto.FLOAT).SerializeToString()
UNUSUAL = {
    "data first": graph_with(raw(LARGE) + HEAD),
    "data twice": graph_with(HEAD + raw(LARGE) + raw(OTHER)),
    "small data, then large": graph_with(HEAD + raw(LARGE[:2]) + raw(OTHER)),
    "large data, then small": graph_with(HEAD + raw(LARGE) + raw(OTHER[:2])),
    "several graphs": graph_with(HEAD) + graph_with(HEAD, HEAD + raw(LARGE)),
    "no raw data": graph_with(TensorProto(float_data=LARGE).SerializeToString()),
    "fixed widths": graph_with(b"\x7d" + bytes(4) + b"\x79" + bytes(8) + raw(LARGE)),
    "a negative number": graph_with(TensorProto(dims=[-1]).SerializeToString() + raw(LARGE)),
    "a group": graph_with(b"\x7b" + raw(LARGE) + b"\x7c" + raw(OTHER)),
    "many fields": graph_with(raw(LARGE) + b"\x08\x01" * 1000 + raw(OTHER)),
}


@pytest.mark.parametrize("ending", UNUSUAL.values(), ids=UNUSUAL)
def test_unusual_encodings_mean_what_they_do_to_protobuf(ending, tmp_path):
    data = weighted_model().SerializeToString() + ending
    assert reassembled(data, tmp_path) == ModelProto.FromString(data)


def test_damage_means_what_it_does_to_protobuf(tmp_path):
    data, rng = weighted_model().SerializeToString(), random.Random(0)
    first, second = data.index(LARGE.tobytes()), data.index(OTHER.tobytes())
    for at in (*range(first), *range(first + LARGE.nbytes, second), *range(second + OTHER.nbytes, len(data))):
        changed = (data[:at] + bytes([byte]) + data[at + 1 :] for byte in (data[at] ^ 0x80, rng.randrange(256)))
        for damaged in (data[: at + 1], *changed):
            try:
                expected = ModelProto.FromString(damaged)
            except (DecodeError, UnicodeDecodeError):
                expected = ModelProto()
            if expected.graph.output:
                assert reassembled(damaged, tmp_path) == expected
            else:
                with pytest.raises(FileFormatError, match="damaged"):
                    reassembled(damaged, tmp_path)

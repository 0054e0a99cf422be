"""Files that cannot be loaded, and weights that lie in other files."""

import contextlib
import random

import numpy as np
import onnx
import pytest
from frontends.onnx.models import parse, save
from onnx import TensorProto

import tensorweld as tw
from tensorweld.support.errors import DTypeError, FileFormatError, ShapeError, TensorweldError, UnsupportedError

LAYER = """(float[n, 2] x) => (float[] y) <float[2, 2] w = {1, 2, 3, 4}, int64[2] s = {0, -1}> {
    a = Gemm<alpha=2.0, transB=1>(x, w)
    b = Reshape(a, s)
    c = Constant<value=float{0.5}>()
    d = Pow(b, c)
    e = Transpose<perm=[1, 0]>(d)
    f = Concat<axis=0>(e, e)
    y = Softmax<axis=1>(f)
}"""


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "is missing"),
        (b"", "got an empty file"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00", "is a Git LFS pointer"),
        (b"<html>Not found</html>", "not an ONNX model"),
    ],
)
def test_files_that_are_not_models(content, message, tmp_path):
    path = tmp_path / "model.onnx"
    if content is not None:
        path.write_bytes(content)
    with pytest.raises(FileFormatError, match=f"model.onnx: .*{message}"):
        tw.load(path)


@pytest.mark.posix
def test_a_file_too_large_to_be_a_model_is_not_read(tmp_path):
    with (tmp_path / "model.onnx").open("wb") as file:
        file.truncate(2**37)
    with pytest.raises(FileFormatError, match="under 2 GiB"):
        tw.load(tmp_path / "model.onnx")


def test_a_folder_is_not_a_model(tmp_path):
    with pytest.raises(FileFormatError):
        tw.load(tmp_path)


def test_every_truncation_is_noticed(tmp_path):
    model, path = parse(LAYER), tmp_path / "model.onnx"
    del model.opset_import[1:]
    data = model.SerializeToString()
    for length in range(len(data)):
        path.write_bytes(data[:length])
        with pytest.raises(FileFormatError):
            tw.load(path)


def test_random_damage_raises_only_our_errors(tmp_path):
    data, path, rng = parse(LAYER).SerializeToString(), tmp_path / "model.onnx", random.Random(0)
    for _ in range(1500):
        damaged = bytearray(data)
        position = rng.randrange(len(data))
        damaged[position] = rng.choice([rng.randrange(256), rng.randrange(16), data[position] ^ 1])
        path.write_bytes(damaged)
        with contextlib.suppress(TensorweldError):
            tw.load(path, device="reference")(x=np.ones((3, 2), np.float32))


def test_one_error_lists_all_unsupported_operators(tmp_path):
    body = "[first] a = StringConcat(x) b = StringConcat(a) c = com.example.Relu(b) y = Frobnicate(c)"
    with pytest.raises(UnsupportedError) as caught:
        tw.load(save(tmp_path, f"(float[2, 2] x) => (float[] y) {{ {body} }}"))
    listed = ["  Frobnicate: node 'y'", "  StringConcat: node 'first' and 1 more", "  com.example.Relu: node 'c'"]
    assert str(caught.value).splitlines()[1:] == listed


@pytest.mark.parametrize(
    ("body", "error", "message"),
    [
        ("y = Add(x, ghost)", FileFormatError, "'ghost' is not an input, a weight or an earlier"),
        ("y = Neg(y)", FileFormatError, "'y' is not an input"),
        ("y = Neg(x) y = Abs(x)", FileFormatError, "got 'y' again"),
        ("y = Add(x)", FileFormatError, "takes at least 2 inputs, got 1"),
        ('y = Add(x, "")', FileFormatError, "needs its input B"),
        ("y = Relu<alpha=1.0>(x)", FileFormatError, "Relu in opset 18 has no attribute 'alpha'"),
        ("y = Softmax<axis=1.5>(x)", FileFormatError, "axis to be of type INT, got FLOAT"),
        ("y = Concat(x, x)", FileFormatError, "needs the attribute axis"),
        ("y = Gelu(x)", FileFormatError, "Gelu does not exist in the model's opset, 18"),
        ("y = Cast<to=99>(x)", FileFormatError, "got the code 99"),
        ("y = Cast<to=8>(x)", UnsupportedError, "numbers to strings"),
        ("y = LayerNormalization<stash_type=11>(x, x)", UnsupportedError, "stash_type=11 is not supported"),
        ("y = Add(x, i)", DTypeError, "expected the input B to be float32, got int64"),
        ("y = Softmax<axis=2>(x)", ShapeError, "axis 2 is out of range for rank 2"),
        ("y = MatMul(x, x)", ShapeError, "equal inner sizes, got 3 and 2"),
    ],
)
def test_a_faulty_node_is_named(body, error, message, tmp_path):
    with pytest.raises(error, match=rf"node 'y' \(\w+\): .*{message}"):
        tw.load(save(tmp_path, f"(float[2, 3] x, int64[1] i) => (float[] y) {{ {body} }}"))


@pytest.mark.parametrize("opset", [6, 1000])
def test_an_unknown_opset_is_refused(opset, tmp_path):
    with pytest.raises(UnsupportedError, match=f"expected an opset .*, got {opset}"):
        tw.load(save(tmp_path, LAYER, opset))


@pytest.mark.parametrize(
    "fields",
    [
        {"dims": [2, 2], "raw_data": bytes(15)},
        {"dims": [2, 2], "float_data": [1, 2, 3]},
        {"dims": [-2, -2], "raw_data": bytes(16)},
        {"dims": [2**40, 2**40]},
    ],
)
def test_a_weight_of_the_wrong_size(fields, tmp_path):
    model = parse(LAYER)
    model.graph.initializer[0].CopyFrom(TensorProto(name="w", data_type=TensorProto.FLOAT, **fields))
    with pytest.raises(FileFormatError, match="the tensor 'w'"):
        tw.load(save(tmp_path, model))


def save_with_external_weights(folder, **entries):
    model = parse("() => (float[] y) <float[2] w = {0, 0}> { y = Neg(w) }")
    weights = model.graph.initializer[0]
    weights.ClearField("float_data")
    weights.data_location = TensorProto.EXTERNAL
    for key, value in entries.items():
        weights.external_data.add(key=key, value=str(value))
    folder.mkdir(exist_ok=True)
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    (folder / "weights.bin").write_bytes(np.float32([1, 2, 3]).tobytes())
    return folder / "model.onnx"


def test_external_weights_load_also_through_a_caches_links(tmp_path):
    path = save_with_external_weights(tmp_path / "blobs", location="weights.bin", offset=4, length=8)
    (snapshot := tmp_path / "snapshot").mkdir()
    for name in ("model.onnx", "weights.bin"):
        (snapshot / name).symlink_to(tmp_path / "blobs" / name)
    for each in (path, snapshot / "model.onnx"):
        assert tw.load(each)()[0].tolist() == [-2, -3]


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ({"location": "../outside.bin"}, "inside the model's folder"),
        ({"location": "link.bin"}, "inside the model's folder"),
        ({"location": "gone.bin"}, "'gone.bin' is missing"),
        ({"location": "pointer.bin"}, "'pointer.bin' is a Git LFS pointer"),
        ({"location": "weights.bin", "offset": 8}, "'weights.bin' is truncated"),
        ({"location": "weights.bin", "length": 4}, "expected 8 bytes, got 4"),
    ],
)
def test_external_weights_must_be_whole_and_in_the_models_folder(entries, message, tmp_path):
    path = save_with_external_weights(tmp_path / "model", **entries)
    (tmp_path / "outside.bin").write_bytes(bytes(8))
    (tmp_path / "model" / "pointer.bin").write_text("version https://git-lfs.github.com/spec/v1\n")
    (tmp_path / "model" / "link.bin").symlink_to(tmp_path / "outside.bin")
    with pytest.raises(FileFormatError, match=message):
        tw.load(path)


def hugging_face_cache(cache, shared):
    """The model's path in a snapshot. The files named in `shared` go on to the store that all repositories share."""
    from huggingface_hub.utils._shared_blobs import publish_blob_to_shared_store

    snapshot, blobs = cache / "models--owner--name/snapshots/revision/onnx", cache / "models--owner--name/blobs"
    snapshot.mkdir(parents=True), blobs.mkdir()
    path = save_with_external_weights(snapshot, location="weights.bin")
    for name, digest in (("model.onnx", "01" * 32), ("weights.bin", "23" * 32)):
        size = (snapshot / name).rename(blobs / digest).stat().st_size
        (snapshot / name).symlink_to(f"../../../blobs/{digest}")
        if name in shared:
            stored = {"blob_path": str(blobs / digest), "xet_hash": digest, "expected_size": size}
            assert publish_blob_to_shared_store(**stored, cache_dir=cache)
    return path


@pytest.mark.parametrize("shared", [(), ["model.onnx"], ["weights.bin"], ["model.onnx", "weights.bin"]])
def test_external_weights_load_from_hugging_faces_cache(shared, tmp_path):
    path = hugging_face_cache(tmp_path / "hub", shared)
    (tmp_path / "moved").symlink_to(tmp_path / "hub")
    for each in (path, tmp_path / "moved" / path.relative_to(tmp_path / "hub")):
        assert tw.load(each)()[0].tolist() == [-1, -2]


@pytest.mark.parametrize("target", ["token", "hub/token", "hub/blobs/23/notes", "hub/models--other--name/blobs/45"])
def test_a_snapshots_link_reaches_nothing_but_its_blobs(target, tmp_path):
    path = hugging_face_cache(tmp_path / "hub", ["weights.bin"])
    (tmp_path / target).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / target).write_bytes(bytes(8))
    path.with_name("weights.bin").unlink()
    path.with_name("weights.bin").symlink_to(tmp_path / target)
    with pytest.raises(FileFormatError, match="inside the model's folder"):
        tw.load(path)


@pytest.mark.parametrize("store", ["blobs", "models--owner--name/blobs"])
def test_an_archive_cannot_pass_another_folder_off_as_its_store(store, tmp_path):
    path = hugging_face_cache(tmp_path / "archive", ["weights.bin"] if store == "blobs" else ["model.onnx"])
    model = path.read_bytes()
    path.unlink(), path.write_bytes(model)
    (tmp_path / "archive" / store).rename(tmp_path / "private")
    (tmp_path / "archive" / store).symlink_to(tmp_path / "private")
    with pytest.raises(FileFormatError, match="inside the model's folder"):
        tw.load(path)


def test_an_absolute_location_is_refused_even_inside_the_folder(tmp_path):
    with pytest.raises(FileFormatError, match="inside the model's folder"):
        tw.load(save_with_external_weights(tmp_path, location=tmp_path / "weights.bin"))


@pytest.mark.posix
@pytest.mark.parametrize(
    ("rows", "offset"), [pytest.param(2**29 + 2**20, 4096, marks=pytest.mark.slow), (2**19, 2**32 + 3)]
)
def test_external_weights_may_lie_beyond_two_gigabytes(rows, offset, tmp_path):
    model = parse("(int64[n] i) => (float[] y) { y = Gather(w, i) }")
    table = model.graph.initializer.add(name="w", data_type=TensorProto.FLOAT, dims=[rows])
    table.data_location = TensorProto.EXTERNAL
    for key, value in (("location", "weights.bin"), ("offset", str(offset))):
        table.external_data.add(key=key, value=value)
    with (tmp_path / "weights.bin").open("wb") as file:  # All but the end is a hole, which takes no disk space.
        file.seek(offset + 4 * (rows - 1))
        file.write(np.float32(7).tobytes())
    (tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    assert tw.load(tmp_path / "model.onnx")(i=[0, rows - 1])[0].tolist() == [0, 7]


def test_a_body_that_is_read_at_each_import_does_not_need_its_external_weights(tmp_path):
    body = "body = each (float[] e) => (float[] r) <float[2] w = {0, 0}> { r = Add(e, w) }"
    nodes = f"s = SequenceConstruct(x, x) t = SequenceMap<{body}>(s) y = ConcatFromSequence<axis=0>(t)"
    model = parse(f"(float[] x) => (float[] y) {{ {nodes} }}")
    stored = onnx.load(save_with_external_weights(tmp_path, location="weights.bin"), load_external_data=False)
    model.graph.node[1].attribute[0].g.initializer[0].CopyFrom(stored.graph.initializer[0])
    (tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    loaded = tw.load(tmp_path / "model.onnx")
    (tmp_path / "weights.bin").unlink()
    assert loaded(x=[10, 20])[0].tolist() == [11, 22, 11, 22]

"""What the cache answers, and what it must not. Each new `jit` or `load` stands for a new process."""

import gc
import os
import subprocess
import sys

import numpy as np
import onnx
import pytest
from frontends.paddle import recordings

import tensorweld as tw
from tensorweld.backends.cpu import target
from tensorweld.frontends.paddle.files import find_export
from tensorweld.frontends.paddle.importer import PaddleSource
from tensorweld.onnx import InferenceSession
from tensorweld.runtime.models.files import ModelFiles
from tensorweld.system import cache_folder

rng = np.random.default_rng(0)
X = rng.integers(-3, 3, (5, 600)).astype(np.float32)


def whole_numbers(*shape):
    return rng.integers(-3, 3, shape).astype(np.float32)


def write_model(path, weights, *, external=False):
    text = '<ir_version: 9, opset_import: ["": 18]> m (float[n, 600] x, float[n, 1] b) => (float[] y)'
    model = onnx.parser.parse_model(text + "{ p = MatMul(x, w)\n y = Add(p, b) }")
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "w"))
    model.doc_string = "told"
    path.with_name("weights.bin").unlink(missing_ok=True)
    onnx.save(model, path, save_as_external_data=external, location="weights.bin")
    return path


def assert_multiplies(model, weights, x=X, bias=X[:, :1]):
    np.testing.assert_array_equal(model(x=x, b=bias)[0], x @ weights + bias)


def test_a_hit_skips_every_pass_at_any_size_and_thread_count(builds):
    def function(x, index):
        return np.tanh(x[index] * 0), x.sum(0)

    for threads, rows in ((1, 5), (2, 3)):
        compiled = tw.jit(function, threads=threads)
        np.testing.assert_equal(compiled(X[:rows], np.arange(2)), function(X[:rows], np.arange(2)))
        assert (len(builds), compiled.compile_count) == (1, 1)
    with pytest.raises(tw.IndexingError, match=r"test_cached_programs.py:\d+: index 7 is out of range"):
        compiled(X, np.array([7]))
    assert len(builds) == 1


def test_cached_code_donates_and_reports_its_checks(builds):
    def function(x, mask):
        x += 1
        return x[0][mask] + x[1]

    for _ in range(2):
        compiled, x = tw.jit(function, donate="x"), np.zeros((2, 3))
        assert (compiled(x, np.ones(3, bool)).tolist(), x.sum()) == ([2, 2, 2], 6)
        with pytest.raises(tw.ShapeError, match=r"\(2,\).*\(3,\)"):
            compiled(x, np.array([True, True, False]))
    assert len(builds) == 1


def test_cached_code_can_be_explained_and_profiled():
    first, second = (tw.jit(np.tanh) for _ in range(2))
    assert first.explain(X) == second.explain(X)
    assert [timing.kernel.ops for timing in second.profile(X).kernels] == [("tanh",)]


@pytest.mark.parametrize("size", [1, 3, 600])
@pytest.mark.parametrize("hold", [np.asarray, tw.constant])
def test_a_changed_closed_over_array_is_seen(size, hold):
    weights = whole_numbers(600, size)
    for _ in range(3):
        held = hold(weights)
        compiled = tw.jit(lambda x, held=held: x @ held + held[-1])
        np.testing.assert_array_equal(compiled(X), X @ weights + weights[-1])
        weights[-1, -1] += 1


@pytest.mark.parametrize("size", [1, 2])
def test_constants_that_print_alike_are_told_apart(size):
    for payload in (1, 2):
        nan = tw.constant(np.full(size, 0x7FC00000 + payload, np.uint32).view(np.float32))
        result = tw.jit(lambda flag, nan=nan: np.where(flag, nan, 0))(np.ones(2, bool))
        assert result.view(np.uint32).tolist() == [0x7FC00000 + payload] * 2


def test_layouts_donations_and_processors_have_entries_of_their_own(builds, monkeypatch):
    def double(x):
        return x * 2

    for x, donate in ((X, ()), (X.T, ()), (X[:, ::2], ()), (X.copy(), "x")):
        expected = x * 2
        np.testing.assert_array_equal(tw.jit(double, donate=donate)(x), expected)
    monkeypatch.setenv("TENSORWELD_CPU", target.runnable_targets()[-1])
    tw.jit(double)(X)
    assert len(builds) == 4 + (len(target.runnable_targets()) > 1)


def test_each_variant_is_found_again_for_its_own_sizes(builds):
    def chain(a, b, c):
        return tw.einsum("ij,jk,kl->il", a, b, c)

    counts = []
    for _ in range(2):
        compiled = tw.jit(chain)
        for i, j, k, m in ((8, 200, 200, 200), (200, 200, 200, 8), (9, 201, 200, 199)):
            a, b, c = whole_numbers(i, j), whole_numbers(j, k), whole_numbers(k, m)
            np.testing.assert_array_equal(compiled(a, b, c), a @ b @ c)
        counts.append(len(builds))
    assert counts == [2, 2]


def test_variants_share_their_weights_on_disk(folder, builds):
    weights = tw.constant(whole_numbers(600, 600))
    compiled = tw.jit(lambda x, y: (x @ weights, y.sum(1)))
    for y in (np.ones((9, 9)), np.ones((50_000, 3))):
        compiled(X, y)
    assert len(builds) == 2
    assert len(list(folder.glob("*.twpack"))) == 1


def test_weights_that_gave_way_to_cached_ones_are_still_whole(tmp_path):
    weights, scale = tw.constant((whole_numbers(64, 64, 3, 3), whole_numbers(64, 1, 1) + 4))
    x = whole_numbers(1, 64, 8, 8)
    for number in range(2):
        compiled = tw.jit(lambda x: tw.nn.conv(x, weights) * scale)
        compiled(x)
        compiled.save(tmp_path / f"{number}.twm")
    assert (tmp_path / "0.twm").read_bytes() == (tmp_path / "1.twm").read_bytes()


@pytest.mark.parametrize("external", [False, True])
@pytest.mark.parametrize("columns", [4, 600])
def test_a_changed_model_is_seen_though_its_size_and_time_are_the_same(tmp_path, builds, external, columns):
    versions = [whole_numbers(600, columns) for _ in range(2)]
    for weights in versions * 2:
        path = write_model(tmp_path / "model.onnx", weights, external=external)
        for each in tmp_path.glob("*.*"):
            os.utime(each, (0, 0))
        assert_multiplies(tw.load(path), weights)
    assert len(builds) == 2


def test_changed_paddle_weights_are_seen(tmp_path):
    recordings.unpack("models", "cond", tmp_path)
    inputs, (expected,) = next(recordings.runs(tmp_path))
    weights = tmp_path / "model.pdiparams"
    np.testing.assert_allclose(tw.load(tmp_path).run(inputs)[0], expected, atol=1e-5)
    export = find_export(tmp_path)
    declared = sorted(PaddleSource(export, ModelFiles(export.program)).program.weights, key=lambda at: at.variable.name)
    weights.write_bytes(b"".join(recordings.dense_record(np.zeros(each.shape, each.dtype)) for each in declared))
    changed = tw.load(tmp_path).run(inputs)[0]
    np.testing.assert_array_equal(changed, tw.load(tmp_path, device="reference").run(inputs)[0])
    assert not np.allclose(changed, expected)


@pytest.mark.parametrize("external", [False, True])
def test_a_remembered_model_does_not_need_its_files_or_the_cache_later(tmp_path, folder, external):
    weights = whole_numbers(600, 600)
    path = write_model(tmp_path / "model.onnx", weights, external=external)
    assert_multiplies(tw.load(path), weights)
    gc.collect()
    model = tw.load(path)
    for each in tmp_path.glob("*.*"):
        each.write_bytes(b"overwritten")
    cache_folder.clear()
    assert_multiplies(model, weights)
    assert_multiplies(model, weights, bias=X[:1, :1])
    with pytest.raises(tw.ShapeError, match=r"\(Add\)"):
        model(x=X, b=X[:2, :1])


def test_a_weights_file_that_went_missing_is_reported(tmp_path):
    path = write_model(tmp_path / "model.onnx", whole_numbers(600, 4), external=True)
    tw.load(path)
    (tmp_path / "weights.bin").unlink()
    with pytest.raises(tw.FileFormatError, match=r"'weights\.bin' is missing"):
        tw.load(path)


def test_pinned_shapes_are_part_of_the_key(tmp_path):
    path = write_model(tmp_path / "model.onnx", whole_numbers(600, 4))
    for shapes, rows in ((None, "n"), ({"n": 5}, 5), ({"n": 6}, 6)) * 2:
        assert tw.load(path, shapes=shapes).outputs[0].shape == (rows, 4)


def test_a_session_is_remembered_with_its_metadata(tmp_path, builds):
    weights = whole_numbers(600, 4)
    path = write_model(tmp_path / "model.onnx", weights)
    for session in (InferenceSession(path), InferenceSession(path), InferenceSession(path.read_bytes())):
        assert session.get_modelmeta().description == "told"
        assert_multiplies(session.model, weights)
    assert len(builds) == 1


def test_a_warm_start_imports_neither_reader_nor_compiler(tmp_path):
    path = write_model(tmp_path / "model.onnx", np.ones((600, 600), np.float32))
    script = (
        "import sys, numpy as np, tensorweld as tw; x = np.ones((2, 600), 'f4');"
        "print(tw.load(sys.argv[1])(x=x, b=x[:, :1])[0].max(), len({'onnx', 'tensorweld.ops'} & set(sys.modules)))"
    )
    told = [subprocess.check_output([sys.executable, "-c", script, path], text=True).split() for _ in range(2)]
    assert told == [["601.0", "2"], ["601.0", "0"]]


def test_a_function_that_has_moved_is_found_and_blames_its_new_line(builds):
    source = "def pick(x, ids):\n    doubled = x * 2\n    return doubled[ids]\n"
    for comments, name in ((0, "first.py"), (3, "second.py")):
        exec(compile("# A comment.\n" * comments + source, name, "exec"), scope := {})
        with pytest.raises(tw.IndexingError, match=f"{name}:{comments + 3}"):
            tw.jit(scope["pick"])(X, np.array([9]))
    assert builds == ["pick"]


_EXTENSION = """
import sys, numpy as np, tensorweld as tw
from tensorweld import extend
factor = float(sys.argv[2])
scaled = extend.define_elementwise("scaled", lambda x: x * factor, decompose=lambda x: x * factor)

@extend.onnx_operator("Scale", domain="com.example")
def translate(x: extend.Value) -> extend.Value:
    return x * factor

@extend.array_function()
def function(x: extend.Value) -> extend.Value:
    return scaled(x)

print(tw.load(sys.argv[1])(x=[1.0])[0][0], tw.jit(lambda x: function(x))(np.ones(1))[0])
"""


def test_a_users_op_and_operator_are_never_stale(tmp_path):
    text = '<ir_version: 9, opset_import: ["": 18, "com.example": 1]> m (float[n] x) => (float[n] y)'
    onnx.save(onnx.parser.parse_model(text + "{ y = com.example.Scale(x) }"), path := tmp_path / "scale.onnx")
    for factor in ("2.0", "3.0"):
        printed = subprocess.check_output([sys.executable, "-c", _EXTENSION, path, factor], text=True)
        assert printed.split() == [factor, factor]

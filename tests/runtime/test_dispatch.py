"""Which calls share a program, and which share machine code."""

import numpy as np
import pytest
from frontends.onnx.models import save

import tensorweld as tw
from tensorweld.compiler import pipeline
from tensorweld.runtime import dispatch


@pytest.fixture
def builds(monkeypatch):
    """The list of executables built so far."""
    built, build = [], pipeline.build
    monkeypatch.setattr(pipeline, "build", lambda *arguments: built.append(build(*arguments)) or built[-1])
    return built


def row_sums(x):
    return x.sum(-1)


def test_small_calls_of_any_shape_share_one_build(builds):
    compiled = tw.jit(row_sums)
    for shape in [(5, 9), (0, 3), (1, 1), (7, 0), (40, 3), (2, 500)]:
        np.testing.assert_array_equal(compiled(np.ones(shape)), np.full(shape[0], shape[1]))
    assert len(builds) == 1


def test_a_variant_is_built_once_per_class_of_sizes(builds):
    compiled = tw.jit(row_sums)
    for shape in [(5, 9), (90_000, 3), (70_001, 3), (900, 90), (90_000, 4), (90_000, 3)]:
        np.testing.assert_array_equal(compiled(np.ones(shape)), np.full(shape[0], shape[1]))
    assert (len(builds), compiled.compile_count) == (3, 1)


def test_variants_are_bounded(builds, monkeypatch):
    monkeypatch.setattr(dispatch, "_MOST_VARIANTS", 3)
    compiled = tw.jit(row_sums)
    for width in [*range(1, 9), 2]:
        np.testing.assert_array_equal(compiled(np.ones((90_000, width))), np.full(90_000, width))
    assert len(builds) == 3


def test_a_variant_that_fixed_an_int_argument_serves_no_other_value():
    compiled = tw.jit(lambda x, count: x[:, :count].sum(-1))
    x = np.ones((90_000, 9))
    assert [compiled(x, count)[-1] for count in (3, 4, 9, 3, 0)] == [3, 4, 9, 3, 0]
    assert compiled.compile_count == 1


def test_compiles_grow_with_stride_classes_not_with_strides():
    compiled, x = tw.jit(lambda x: x * 2), np.arange(120.0).reshape(10, 12)
    classes = [[x, x[2:]], [x.T, x[3:].T], [x[:, 1:], x[::2, ::3], x[::-1], np.broadcast_to(x[0], (4, 12))]]
    for count, views in enumerate(classes, 1):
        for view in views:
            np.testing.assert_array_equal(compiled(view), view * 2)
        assert compiled.compile_count == count


def test_arrays_that_code_cannot_address_are_copied_in():
    compiled = tw.jit(lambda x: x + 1)
    packed = np.ones(5, [("tag", "u1"), ("value", "f4")])["value"]
    unaligned = np.frombuffer(b"\0" + np.arange(40, dtype="f4").tobytes(), "f4", offset=1)
    for x in [np.arange(5, dtype=">f4"), packed, unaligned] * 2:
        np.testing.assert_array_equal(compiled(x), x + 1, strict=True)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"device": "gpu"}, tw.ArgumentError, "expected a device among"),
        ({"threads": 0}, tw.ArgumentError, "expected threads from 1 to 256, got 0"),
    ],
)
def test_bad_options_are_refused_at_once(options, error, message):
    with pytest.raises(error, match=message):
        tw.jit(row_sums, **options)


def test_a_model_runs_new_sizes_at_once_and_still_minds_its_guards(tmp_path, monkeypatch):
    model = tw.load(save(tmp_path, "(float[n] x, float[m] y) => (float[k] z) { z = Add(x, y) }"))
    x = np.arange(12, dtype=np.float32)
    model.run({"x": x, "y": x})
    with monkeypatch.context() as patched:
        patched.delattr(model._dispatcher.__class__, "prepare")
        np.testing.assert_array_equal(model.run({"x": x[:11], "y": x[1:]})[0], x[:11] + x[1:])
    for left, right in ((x[::2], x[:6]), (x, x[3:4]), (x[:9], x[:9].astype(">f4"))):
        np.testing.assert_array_equal(model.run({"x": left, "y": right})[0], left + right)
    with pytest.raises(tw.ShapeError):
        model.run({"x": x, "y": x[:5]})

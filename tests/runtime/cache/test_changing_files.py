"""Once a model is loaded, nothing that happens to a file changes its weights or kills the process."""

import errno
import gc
import os
import tracemalloc
import weakref
from pathlib import Path

import numpy as np
import onnx
import pytest
from frontends.paddle import recordings

import tensorweld as tw
from tensorweld.runtime.models.files import ModelFiles
from tensorweld.system import cache_folder, memory

rng = np.random.default_rng(0)
TABLE, WEIGHTS = (rng.integers(-3, 3, (600, 600)).astype(np.float32) for _ in range(2))
ROWS = np.array([0, 599, 300])
FORMS = ["onnx", "external", "file_for_each", "twm"]


def write_model(folder, form):
    """The table is read as it is stored, and the weights are packed."""
    folder.mkdir()
    text = '<ir_version: 9, opset_import: ["": 18]> m (int64[n] i, float[n, 1] b) => (float[] y)'
    model = onnx.parser.parse_model(text + "{ x = Gather(t, i)\n p = MatMul(x, w)\n y = Add(p, b) }")
    model.graph.initializer.extend(map(onnx.numpy_helper.from_array, (TABLE, WEIGHTS), "tw"))
    is_external, path = form in ("external", "file_for_each"), folder / "model.onnx"
    onnx.save(model, path, save_as_external_data=is_external, all_tensors_to_one_file=form == "external")
    if form == "twm":
        tw.load(path, device="reference").save(path := folder / "model.twm")
    return path


def assert_right(model, biases=3):
    """One bias fails a guard of the first program, so the model is imported and compiled again."""
    np.testing.assert_array_equal(model(i=ROWS, b=np.ones((biases, 1), np.float32))[0], TABLE[ROWS] @ WEIGHTS + 1)


def loaded(path, *, is_warm):
    if is_warm:
        assert_right(tw.load(path))
        gc.collect()
    return tw.load(path)


def overwrite(path):
    with path.open("r+b") as file:
        file.write(b"\x7f" * path.stat().st_size)


def truncate(path):
    os.truncate(path, 0)


def files_in(*folders):
    return [path for folder in folders for path in folder.rglob("*") if path.is_file()]


@pytest.fixture
def pages(monkeypatch):
    """Gives the bytes in large blocks that were allocated during the test and are still held."""
    blocks, allocate = [], memory.Pages.of

    def recorded(size):
        blocks.append(weakref.ref(block := allocate(size)))
        return block

    monkeypatch.setattr(memory.Pages, "of", recorded)
    return lambda: (gc.collect(), sum(len(block) for each in blocks if (block := each())))[1]


@pytest.mark.posix
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(("megabytes", "is_warm"), [(0, False), (2, False), (1000, False), (1000, True)])
def test_a_model_that_has_run_needs_no_file(tmp_path, monkeypatch, form, megabytes, is_warm):
    monkeypatch.setenv("TENSORWELD_CACHE_MB", str(megabytes))
    model = loaded(write_model(tmp_path / "model", form), is_warm=is_warm)
    assert_right(model)
    assert str(tmp_path) not in Path("/proc/self/maps").read_text()
    for spoil in (overwrite, truncate, Path.unlink):
        for path in files_in(tmp_path):
            spoil(path)
        assert_right(model)


@pytest.mark.parametrize("form", ["external", "file_for_each"])
@pytest.mark.parametrize(("megabytes", "is_warm"), [(0, False), (2, False), (1000, False), (1000, True)])
def test_later_compiles_do_not_need_the_models_own_files(tmp_path, monkeypatch, form, megabytes, is_warm):
    monkeypatch.setenv("TENSORWELD_CACHE_MB", str(megabytes))
    model = loaded(write_model(tmp_path / "model", form), is_warm=is_warm)
    for path in files_in(tmp_path / "model"):
        overwrite(path)
    assert_right(model)
    assert_right(model, biases=1)


@pytest.mark.parametrize("spoil", [overwrite, truncate])
@pytest.mark.parametrize("form", ["onnx", "external"])
def test_a_spoiled_copy_gives_way_to_the_original_and_is_mended(tmp_path, folder, form, spoil):
    model = loaded(path := write_model(tmp_path / "model", form), is_warm=True)
    for each in folder.glob("*.twpack"):
        spoil(each)
    assert_right(model)
    later = tw.load(path)
    for each in files_in(tmp_path / "model"):
        each.unlink()
    assert_right(later, biases=1)


@pytest.mark.posix
def test_a_copy_that_a_network_disk_has_lost_gives_way_to_the_original(tmp_path, folder, monkeypatch):
    model, preadv, refused = loaded(write_model(tmp_path / "model", "external"), is_warm=True), os.preadv, []

    def stale(descriptor, *rest):
        if os.readlink(f"/proc/self/fd/{descriptor}").startswith(str(folder)):
            refused.append(descriptor)
            raise OSError(errno.ESTALE, os.strerror(errno.ESTALE))
        return preadv(descriptor, *rest)

    monkeypatch.setattr(os, "preadv", stale)
    assert_right(model, biases=1)
    assert refused


@pytest.mark.parametrize("spoil", [overwrite, truncate])
def test_a_compile_is_refused_when_both_copy_and_original_are_spoiled(tmp_path, spoil):
    model = loaded(write_model(tmp_path / "model", "external"), is_warm=True)
    for path in files_in(tmp_path):
        spoil(path)
    with pytest.raises(tw.FileFormatError, match=r"model\.onnx: .* has changed since it was opened.*load the model"):
        assert_right(model)


@pytest.mark.posix
def test_a_process_that_is_short_of_descriptors_reads_the_model_at_once(tmp_path, monkeypatch):
    path = write_model(tmp_path / "model", "external")
    monkeypatch.setattr("resource.getrlimit", lambda _: (0, 0))
    model = loaded(path, is_warm=True)
    for each in files_in(tmp_path):
        truncate(each)
    assert_right(model, biases=1)


@pytest.mark.posix
def test_a_remembered_model_holds_one_descriptor_for_its_weights_until_it_is_dropped(tmp_path):
    path = write_model(tmp_path / "model", "file_for_each")
    assert_right(tw.load(path))
    gc.collect()
    before, model = len(os.listdir("/proc/self/fd")), tw.load(path)
    assert len(os.listdir("/proc/self/fd")) == before + 1
    del model
    gc.collect()
    assert len(os.listdir("/proc/self/fd")) == before


@pytest.mark.parametrize("hashes", [False, True])
def test_a_file_that_changes_between_two_reads_is_refused(tmp_path, hashes):
    (path := tmp_path / "data").write_bytes(bytes(100))
    os.utime(path, (0, 0))
    files = ModelFiles(path, hashes=hashes)
    assert files.read("data", 0, 50) == bytes(50)
    overwrite(path)
    with pytest.raises(tw.FileFormatError, match="has changed"):
        files.read("data", 50, 50)


def test_any_range_of_a_fingerprinted_file_is_read(tmp_path):
    (path := tmp_path / "data").write_bytes(data := rng.bytes(200_000))
    files, edges = ModelFiles(path, hashes=True), [0, 1, 65_535, 65_536, 65_537, 131_072, 199_999, 200_000]
    for start, end in ((start, end) for start in edges for end in edges if start <= end):
        assert files.read("data", start, end - start) == data[start:end]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("is_warm", [False, True])
def test_the_weights_are_held_once(tmp_path, pages, form, is_warm):
    path = write_model(tmp_path / "model", form)
    assert_right(tw.load(path))  # It also imports the compiler.
    gc.collect()  # Or the next model would share this one's weights.
    if not is_warm:
        cache_folder.clear()
    tracemalloc.start()
    try:
        assert_right(model := tw.load(path))
        held = pages() + tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    assert 1 <= held / (TABLE.nbytes + WEIGHTS.nbytes) < 1.3
    assert model.compile_count == 1


@pytest.mark.parametrize("form", ["external", "twm"])
def test_loading_takes_each_weight_apart_and_never_the_whole_file(tmp_path, monkeypatch, form):
    path, sizes, allocate = write_model(tmp_path / "model", form), [], memory.Pages.of
    monkeypatch.setenv("TENSORWELD_CACHE_MB", "0")
    monkeypatch.setattr(memory.Pages, "of", lambda size: (sizes.append(size), allocate(size))[1])
    tw.load(path)
    assert sizes == [TABLE.nbytes, WEIGHTS.nbytes]


def test_cached_variants_share_their_weights_in_memory(pages, builds):
    weights = tw.constant(WEIGHTS)
    for _ in range(2):
        compiled = tw.jit(lambda x, y: (x @ weights, y.sum(1)))
        for y in (np.ones((9, 9)), np.ones((50_000, 3))):
            np.testing.assert_array_equal(compiled(TABLE[:5], y)[0], TABLE[:5] @ WEIGHTS)
        assert 1 <= pages() / WEIGHTS.nbytes < 1.2
    assert len(builds) == 2


@pytest.mark.parametrize("is_warm", [False, True])
def test_a_paddle_model_does_not_need_its_files(tmp_path, is_warm):
    (export := tmp_path / "model").mkdir()
    recordings.unpack("models", "cond", export)
    inputs, (expected,) = next(recordings.runs(export))
    model = [tw.load(export) for _ in range(1 + is_warm)][-1]
    for path in files_in(tmp_path):
        overwrite(path)
    np.testing.assert_allclose(model.run(inputs)[0], expected, atol=1e-5)


def test_loaded_arrays_do_not_need_their_file(tmp_path):
    tw.save_arrays(path := tmp_path / "arrays", {"table": TABLE})
    arrays = tw.load_arrays(path)
    for spoil in (overwrite, truncate):
        spoil(path)
        np.testing.assert_array_equal(arrays["table"], TABLE)


@pytest.mark.parametrize("form", FORMS)
def test_the_cache_holds_a_model_once(tmp_path, folder, form):
    path = write_model(tmp_path / "model", form)
    before = sum(each.stat().st_size for each in files_in(folder))
    assert_right(loaded(path, is_warm=True), biases=1)
    assert sum(each.stat().st_size for each in files_in(folder)) - before < 1.2 * (TABLE.nbytes + WEIGHTS.nbytes)

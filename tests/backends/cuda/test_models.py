"""What a language model needs to stay on a GPU: packed weights, its key-value cache, and bound inputs and outputs."""

import numpy as np
import onnxruntime
import pytest
from backends.cpu.test_block_products import product_model
from backends.cuda.stand_in.neighbours import Array, Library
from frontends.onnx.models import save
from frontends.onnx.single_nodes import floats, load

import tensorweld as tw
import tensorweld.onnx
from tensorweld.backends.table import backend_named

CUDA = "CUDAExecutionProvider"
JOINED = """(float[b, 2, p, 4] past, float[b, 2, n, 4] new) => (float[b, 2, t, 4] present, float[] mean)
    { twice = Add(new, new)  present = Concat<axis = 2>(past, twice)  mean = ReduceMean(present) }"""
EMPTY = np.zeros((3, 2, 0, 4), np.float32)


def noted(monkeypatch, gpu, method):
    """The sizes in bytes of the device's calls of this kind, from now on."""
    sizes, original = [], getattr(device := backend_named(gpu).memory(), method)
    monkeypatch.setattr(device, method, lambda *given: sizes.append(given[-1]) or original(*given))
    return sizes


@pytest.mark.parametrize(("bits", "block_size", "zeros"), [(4, 32, None), (4, 128, "packed"), (8, 64, "float")])
def test_weights_stay_packed_and_few_rows_never_unpack_them(bits, block_size, zeros, gpu, monkeypatch):
    model, matrix = product_model(bits, block_size, zeros, 4, 512)
    loaded, uploads, blocks = load(model, gpu), noted(monkeypatch, gpu, "upload"), noted(monkeypatch, gpu, "allocate")
    for count in (1, 3, 40):
        rows = floats(count, 512)
        np.testing.assert_allclose(loaded(in0=rows)[0], rows @ matrix, atol=1e-5 * abs(rows @ matrix).max())
        if count == 1:
            assert sum(uploads) - rows.nbytes < 1.3 * matrix.size * bits / 8
        assert (max(blocks) <= matrix.size) == (count < 40)


@pytest.mark.parametrize("gpu", ["device", "stand-in"], indirect=True)
def test_a_cache_grows_in_place_and_never_crosses_the_bus(gpu, tmp_path, monkeypatch):
    path = save(tmp_path, JOINED)
    model, peer = tw.load(path, device=gpu, grow_caches=True), onnxruntime.InferenceSession(path)
    past, wanted, held = floats(3, 2, 250, 4), floats(3, 2, 250, 4), []
    for step in range(10):
        if step == 1:
            crossings = [noted(monkeypatch, gpu, each) for each in ("upload", "download")]
        past, mean = model(past=past, new=(new := floats(3, 2, 1, 4, seed=step)))
        wanted, wanted_mean = peer.run(None, {"past": wanted, "new": new})
        assert (type(past), type(mean)) == (tw.DeviceArray, np.ndarray)
        np.testing.assert_allclose(mean, wanted_mean, atol=1e-6)
        held.append((past, wanted))
    fork, _ = model(past=held[2][0], new=new)
    assert max(max(each) for each in crossings) == new.nbytes
    assert len({each._address for each, _ in held}) == 2  # The first room had 256 entries.
    for array, contents in (*held, (fork, np.concat([held[2][1], 2 * new], axis=2))):
        np.testing.assert_array_equal(np.asarray(array), contents)
    with pytest.raises(tw.ArgumentError, match="read-only"):
        tw.jit(np.negative, device=gpu, donate=[0])(past)


def test_bound_values_stay_on_the_device(driver, tmp_path, monkeypatch):
    session, new = tw.onnx.InferenceSession(save(tmp_path, JOINED), providers=[CUDA]), floats(3, 2, 1, 4)
    binding, mean = session.io_binding(), tw.onnx.OrtValue.ortvalue_from_shape_and_type([1] * 4, np.float32, "cuda")
    downloads = noted(monkeypatch, "cuda", "download")
    binding.bind_cpu_input("past", EMPTY)
    for _ in range(4):
        binding.bind_cpu_input("new", new)
        binding.bind_output("present", "cuda")
        binding.bind_ortvalue_output("mean", mean)
        session.run_with_iobinding(binding)
        binding.bind_ortvalue_input("past", present := binding.get_outputs()[0])
    (copy := tw.onnx.OrtValue.ortvalue_from_shape_and_type([3, 2, 4, 4], np.float32, "cuda")).update_inplace(present)
    assert not downloads
    np.testing.assert_array_equal(copy.numpy(), np.concat([2 * new] * 4, axis=2))
    np.testing.assert_allclose(mean.numpy().item(), 2 * new.mean(), atol=1e-6)


def test_bound_pointers_are_ordered_with_their_owners_stream(driver, tmp_path):
    text = "(float[n] x) => (float[n] y) { y = Neg(x) }"
    session, library = tw.onnx.InferenceSession(save(tmp_path, text), providers=[CUDA]), Library(driver)
    binding, (x, y) = session.io_binding(), (Array(library, np.zeros(5, np.float32)).memory for _ in range(2))
    binding.bind_input("x", "cuda", 0, np.float32, [5], x.ctypes.data)
    binding.bind_output("y", "cuda", 0, np.float32, [5], y.ctypes.data)
    library.use_new_stream()
    library.fill(x, 3)
    binding.synchronize_inputs()
    session.run_with_iobinding(binding)
    assert library.read(y)().tolist() == [-3] * 5


def test_a_model_comes_back_from_the_disk_cache(gpu, tmp_path, monkeypatch):
    monkeypatch.setenv("TENSORWELD_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("TENSORWELD_CACHE_MB", "1000")
    path, new = save(tmp_path, JOINED), floats(3, 2, 1, 4)
    for is_warm in (False, True):
        model = tw.load(path, device=gpu)
        np.testing.assert_array_equal(model(past=EMPTY, new=new)[0], 2 * new)
        assert (model._dispatcher.latest.executable.plan is None) == is_warm

"""What an exported library computes, and what it makes of bad calls and bad files."""

import multiprocessing
import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from frontends.onnx.models import save
from runtime.exporting import libraries
from runtime.exporting.libraries import Failure, Library, tensor_of

import tensorweld as tw
from tensorweld.cli.main import main

RANDOM = np.random.default_rng(0)
TABLE, WEIGHTS = RANDOM.normal(size=(50, 40)).astype(np.float32), RANDOM.normal(size=(40, 300)).astype(np.float32)


def scored(ids, bias):
    scores = TABLE[ids] @ WEIGHTS + bias
    if (bias == 13).any():
        raise ValueError('unlucky %s \\ "ü"')
    return scores, scores[scores > 9]


def arguments(count):
    return RANDOM.integers(0, 50, count), RANDOM.normal(size=(count, 300)).astype(np.float32)


def assert_like(library, function, *given):
    wanted = function(*given)
    for result, expected in zip(library(*map(np.asarray, given)), wanted, strict=True):
        np.testing.assert_allclose(result, expected, 1e-5, 1e-5, strict=True)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    (function := tw.jit(scored))(*arguments(7))
    return function.export(tmp_path_factory.mktemp("export") / "my scores")


def test_it_describes_itself_and_serves_all_sizes(files):
    library = Library(files)
    assert [each.name for each in files] == ["libmy_scores.so", "my_scores.h", "my_scores.weights"]
    assert [each[:2] for each in library.ports("inputs")] == [("ids", np.int64), ("bias", np.float32)]
    assert library.ports("outputs")[1][2] == (-1,) and library["version"]() == 1
    for count in (7, 1, 0, 2000):
        assert_like(library, scored, *arguments(count))
    assert_like(library, scored, arguments(5)[0], arguments(1)[1])


def test_it_needs_only_the_c_library_and_shows_only_its_own_names(files):
    needed = subprocess.run(["ldd", files[0]], capture_output=True, text=True, check=True).stdout.split()
    assert {each for each in needed if each.startswith("lib")} <= {"libc.so.6", "libpthread.so.0"}
    assert not hasattr(Library(files)._library, "tensorweld_allocate")


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_threads_and_forked_children_share_a_model(files):
    library, calls = Library(files, threads=3), [arguments(count) for count in (300, 1, 2000, 40) * 10]
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda each: assert_like(library, scored, *each), calls))
    child = multiprocessing.get_context("fork").Process(target=assert_like, args=(library, scored, *calls[2]))
    child.start()
    child.join(60)
    assert child.exitcode == 0


def changed(array, **fields):
    tensor = tensor_of(array)
    for name, value in fields.items():
        setattr(tensor, name, value)
    return tensor


IDS, BIAS = arguments(4)


@pytest.mark.parametrize(
    ("given", "status", "message"),
    [
        ((IDS,), "BAD_ARGUMENT", "2 inputs"),
        ((IDS.astype(np.int32), BIAS), "BAD_ARGUMENT", "ids to have dtype int64"),
        ((changed(IDS, data=None), BIAS), "BAD_ARGUMENT", "null"),
        ((changed(IDS, data=IDS.ctypes.data + 1), BIAS), "BAD_ARGUMENT", "aligned"),
        ((IDS, BIAS * 0 + 13), "BAD_ARGUMENT", 'unlucky %s \\ "ü"'),
        ((IDS[None], BIAS), "BAD_SHAPE", "ids to have shape (any), got (1, 4)"),
        ((IDS, BIAS[:3]), "BAD_SHAPE", "ids (4), bias (3, 300)"),
        ((changed(IDS, rank=99), BIAS), "BAD_SHAPE", "no tensor can have"),
        ((changed(IDS, shape=(-1,)), BIAS), "BAD_SHAPE", "no tensor can have"),
        ((changed(IDS, shape=(2**62,)), BIAS), "BAD_SHAPE", "no tensor can have"),
        ((IDS * 0 - 51, BIAS), "BAD_INDEX", "index -51"),
    ],
)
def test_a_bad_call_is_an_error_code(files, given, status, message):
    library = Library(files)
    with pytest.raises(Failure) as failure:
        library(*given)
    assert failure.value.args[0] == getattr(libraries, status) and message in failure.value.args[1]
    assert_like(library, scored, IDS, BIAS)


def test_damaged_weights_are_an_error_code(files, tmp_path):
    data, path = files[-1].read_bytes(), tmp_path / files[-1].name
    flipped = (data[:at] + bytes([data[at] ^ 128]) + data[at + 1 :] for at in range(7, len(data), len(data) // 20))
    for damaged in (None, b"", data[:-1], data + b"\0", *flipped):
        if damaged is not None:
            path.write_bytes(damaged)
        with pytest.raises(Failure) as failure:
            Library([files[0], path])
        assert failure.value.args[0] == libraries.BAD_WEIGHTS and str(path) in failure.value.args[1]


def test_loops_transforms_and_numbers(tmp_path):
    def smoothed(x, rate):
        total = np.zeros(len(x))
        for at in range(1, len(x)):
            total[at] = total[at - 1] * rate + x[at]
        return np.fft.rfft(total), np.sort(x)

    (function := tw.jit(smoothed))(RANDOM.random(64), 0.5)
    library = Library(function.export(tmp_path))
    for count in (64, 101, 1):
        assert_like(library, smoothed, RANDOM.random(count), 0.25)


def test_the_command_exports_a_model_that_draws(tmp_path, capsys):
    path = save(tmp_path, "(float[n] x) => (float[n] y) { r = RandomUniformLike(x) y = Add(x, r) }")
    with pytest.raises(SystemExit, match="0"):
        main(["export", str(path), "-o", str(tmp_path / "2")])
    library = Library([tmp_path / "2/libmodel_2.so", tmp_path / "2/model_2.weights"])
    draws = np.concatenate([library(np.full(50, 3, np.float32))[0] for _ in range(2)])
    assert len(set(draws)) > 95 and 3 <= draws.min() <= draws.max() <= 4 and "model_2.h" in capsys.readouterr().out


def test_inputs_that_decide_the_structure_serve_the_values_that_were_seen(tmp_path):
    model = tw.load(save(tmp_path, "(float[n, m] x, int64[1] axes) => (float[a, b] y) { y = ReduceSum(x, axes) }"))
    for axis in (0, 1):
        model(x=TABLE, axes=[axis])
    library = Library(model.export(tmp_path / "sums"))
    for axis in (1, 0):
        assert_like(library, lambda x, axes: [x.sum(*axes, keepdims=True)], WEIGHTS, [axis])
    with pytest.raises(Failure, match="cannot take these inputs"):
        library(TABLE, np.array([-1]))


@pytest.mark.parametrize(
    "function", [lambda x: np.linalg.eigvalsh(x), lambda x: print(x) or x], ids=["LAPACK", "Python"]
)
def test_what_cannot_be_bundled_is_refused_with_its_line(function, tmp_path):
    (compiled := tw.jit(function))(np.eye(3))
    with pytest.raises(tw.TensorweldError, match=r"test_libraries.py:\d+"):
        compiled.export(tmp_path / "out")
    assert not (tmp_path / "out").exists()

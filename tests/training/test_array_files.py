"""Saved arrays come back as they were, or not at all."""

import collections
import re
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import tensorweld as tw

VERSION_1_FILE = Path(__file__).parents[1] / "data" / "arrays_version_1.safetensors"

VERSION_1_TREE = {
    "params": {"table": np.arange(6, dtype=np.float32).reshape(3, 2), "layers": [(np.array([0.5, -2], tw.bfloat16),)]},
    "step": np.array(7),
    "phases": (np.array([1 + 2j], np.complex64), np.array([[3 - 4j]]), np.complex128(5j)),
    "settings": {"epoch": 3, "lr": 0.1, "name": "café", "done": False, "seed": None, (1, "a"): np.float16(2)},
}

# The system stops a process whose file outgrows the limit: with a signal, or if that is ignored, with an error.
INTERRUPTED_SAVE = """
import resource, signal, sys
import numpy as np
import tensorweld as tw
sys.dont_write_bytecode = True
signal.signal(signal.SIGXFSZ, getattr(signal, sys.argv[2]))
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
tw.save_arrays(sys.argv[1], np.ones(100_000))
"""


def assert_same(actual, expected):
    assert type(actual) is type(expected)
    if isinstance(expected, dict):
        assert_same(list(actual.items()), list(expected.items()))
    elif isinstance(expected, list | tuple):
        for pair in zip(actual, expected, strict=True):
            assert_same(*pair)
    else:
        np.testing.assert_array_equal(actual, expected, strict=True)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "arrays.safetensors"


@pytest.mark.parametrize(
    "tree",
    [
        VERSION_1_TREE,
        np.arange(3),
        [{}, [], (), None, 2**70, float("nan"), np.zeros((0, 2)), np.zeros((2, 0), complex), np.array(1j)],
        {key: np.array(number) for number, key in enumerate(["", "__metadata__", 1, "1", 2.5, None, "\ud800", "dict"])},
        {"a.b": np.ones(1), "a": {"b": np.zeros(1)}},
        [np.arange(12).reshape(3, 4).T[::-1], np.broadcast_to(np.float32(1), (2, 2))],
        [np.ones(3, dtype) for dtype in "?bhilBHILefdFD"],
    ],
    ids=["checkpoint", "bare", "empty", "odd keys", "equal names", "strided", "dtypes"],
)
def test_round_trip(tree, path):
    tw.save_arrays(path, tree)
    assert_same(tw.load_arrays(path), tree)


def test_a_file_of_the_first_format_still_opens():
    assert_same(tw.load_arrays(VERSION_1_FILE), VERSION_1_TREE)


def test_loaded_arrays_can_be_donated_without_changing_the_file(path):
    tw.save_arrays(path, [np.ones(3, ">f4"), np.ones(3, complex), np.array(1)])
    loaded = tw.load_arrays(path)
    tw.jit(lambda arrays: [each + 1 for each in arrays], donate="arrays")(loaded)
    assert all((each == 2).all() for each in loaded)
    assert all((each == 1).all() for each in tw.load_arrays(path))


def test_files_pass_to_and_from_other_programs(path):
    flat = {"layer.weight": np.ones((2, 3), np.float32)}
    safetensors.numpy.save_file(flat, path, {"format": "pt"})
    assert_same(tw.load_arrays(path), flat)
    tw.save_arrays(path, {"layer": {"weight": flat["layer.weight"]}})
    assert_same(safetensors.numpy.load_file(path), flat)


@pytest.mark.parametrize(
    "leaf",
    [object(), {1}, np.array(["a"]), collections.namedtuple("Pair", "a b")(1, 2), tw.RowSparse([0], np.ones(1), 2)],
)
def test_what_could_not_come_back_is_refused(leaf, path):
    with pytest.raises(tw.TensorweldError, match=r"cannot save .*tree\['a'\]\[0\]"):
        tw.save_arrays(path, {"a": [leaf]})
    assert not list(path.parent.iterdir())


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda content: b"", "cannot read"),
        (lambda content: b"not a safetensors file", "cannot read"),
        (lambda content: content[:-1], "cannot read"),
        (lambda content: content[:-1] + b"\xff", "is not the one that was saved"),
        (lambda content: content.replace(b'"step":', b'"stop":'), "'step' is not the one that was saved"),
        (lambda content: content.replace(b"tuple", b"tupel"), "unknown entry"),
        (lambda content: content.replace(b'version":"1"', b'version":"2"'), "has format version 2"),
    ],
)
def test_a_damaged_file_is_refused(damage, message, path):
    path.write_bytes(damage(VERSION_1_FILE.read_bytes()))
    with pytest.raises(tw.FileFormatError, match=message):
        tw.load_arrays(path)


def test_a_missing_file_or_folder_is_named(path):
    for missing in (path, path.parent):
        with pytest.raises(tw.FileFormatError, match=re.escape(str(missing))):
            tw.load_arrays(missing)
    with pytest.raises(FileNotFoundError, match=r"arrays\.safetensors\W+inner'"):
        tw.save_arrays(path / "inner", 1)


@pytest.mark.posix
@pytest.mark.parametrize(
    ("handler", "status"), [("SIG_DFL", -getattr(signal, "SIGXFSZ", 0)), ("SIG_IGN", 1)], ids=["killed", "failed"]
)
def test_an_interrupted_save_leaves_the_earlier_file_whole(handler, status, path):
    tw.save_arrays(path, VERSION_1_TREE)
    process = subprocess.run([sys.executable, "-c", INTERRUPTED_SAVE, path, handler], capture_output=True, timeout=100)
    assert process.returncode == status
    assert_same(tw.load_arrays(path), VERSION_1_TREE)
    if handler == "SIG_IGN":
        assert b"OSError: cannot write" in process.stderr
        assert list(path.parent.iterdir()) == [path]


def test_saving_again_keeps_links_and_permissions(path):
    link = path.with_name("latest")
    link.symlink_to(path)
    tw.save_arrays(path, 1)
    path.chmod(0o640)
    tw.save_arrays(link, 2)
    assert (tw.load_arrays(path), path.stat().st_mode & 0o777) == (2, 0o640)

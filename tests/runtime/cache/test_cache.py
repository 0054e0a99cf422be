"""The cache's files: damage, crashes, other processes, other users, and disks that refuse."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import tensorweld as tw
from tensorweld.runtime.cache import records
from tensorweld.system import cache_folder

WEIGHTS = tw.constant(np.arange(200 * 200, dtype=np.float32).reshape(200, 200) % 7)
X = np.ones((9, 200), np.float32)
SCRIPT = """
import os, resource, signal, sys, numpy as np, tensorweld as tw
weights = tw.constant(np.arange(200 * 200, dtype=np.float32).reshape(200, 200) % 7)
x = np.ones((9, 200), np.float32)
{prelude}
assert (tw.jit(lambda x: x @ weights)(x) == x @ weights).all()
print("tensorweld.backends.cpu.link.assembly" not in sys.modules)
"""


def multiply():
    np.testing.assert_array_equal(tw.jit(lambda x: x @ WEIGHTS)(X), X @ WEIGHTS)


def start(prelude=""):
    command = [sys.executable, "-c", SCRIPT.format(prelude=prelude.replace("\n", ";"))]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


def runs_from_the_cache(process):
    output, _ = process.communicate(timeout=120)
    assert process.returncode == 0, output
    return {"True": True, "False": False}[output.strip()]


@pytest.mark.posix
@pytest.mark.lengthy
def test_processes_that_start_together_fill_one_cache_and_later_ones_use_it(folder):
    for process in [start() for _ in range(3)]:
        runs_from_the_cache(process)
    assert runs_from_the_cache(start())
    assert len(list(folder.glob("*.twpack"))) == 1
    assert not list(folder.glob("*.twdraft"))


@pytest.mark.posix
@pytest.mark.lengthy
def test_a_process_killed_in_the_middle_of_a_write_leaves_a_cache_that_works(folder):
    killed = start(
        "signal.signal(signal.SIGXFSZ, signal.SIG_DFL)\nresource.setrlimit(resource.RLIMIT_FSIZE, (99999,) * 2)"
    )
    assert killed.wait(120) == -signal.SIGXFSZ
    killed.stdout.close()
    assert [each.stat().st_size for each in folder.glob("*.twdraft")] == [99999]
    assert [runs_from_the_cache(start()) for _ in range(2)] == [False, True]


@pytest.mark.posix
def test_a_full_disk_only_costs_time(folder):
    assert not runs_from_the_cache(start("resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))"))
    assert not list(folder.iterdir())


def test_a_folder_that_cannot_be_made_only_costs_time(folder, builds):
    folder.write_text("a file is in the way")
    multiply(), multiply()
    assert len(builds) == 2


def test_a_read_only_cache_is_still_read(builds, monkeypatch):
    def refuse(*arguments, **options):
        raise OSError(30, "Read-only file system")

    multiply()
    monkeypatch.setattr(os, "utime", refuse)
    monkeypatch.setattr(cache_folder.tempfile, "mkstemp", refuse)
    multiply()
    assert tw.jit(lambda x: x + 1)(X).sum() == 2 * X.size
    assert len(builds) == 2


def flipped(data):
    return data[: len(data) // 2] + bytes([data[len(data) // 2] ^ 1]) + data[len(data) // 2 + 1 :]


@pytest.mark.parametrize("damage", [flipped, lambda data: data[: len(data) // 2], lambda data: b"", None])
@pytest.mark.parametrize("pattern", ["*.twpack", "*.twrecord"])
def test_damage_is_a_miss_and_is_mended(folder, builds, pattern, damage):
    multiply()
    for path in list(folder.glob(pattern)):
        path.write_bytes(damage(path.read_bytes())) if damage else path.unlink()
    multiply(), multiply()
    assert len(builds) == 2


def test_one_record_cannot_stand_in_for_another(folder):
    records.put(("a",), "first")
    (first,) = folder.iterdir()
    records.put(("b",), "second")
    shutil.copy(first, next(each for each in folder.iterdir() if each != first))
    assert (records.get(("a",)), records.get(("b",))) == ("first", None)


def test_the_least_recently_used_files_make_room(folder, monkeypatch):
    monkeypatch.setenv("TENSORWELD_CACHE_MB", "1")
    folder.mkdir(0o700)
    (folder / "notes.txt").write_text("not ours")
    for number in range(30):
        records.put((number,), np.full(100_000, number, np.uint8))
        for path in folder.iterdir():  # The clock of file times is too coarse to order these.
            os.utime(path, (path.stat().st_mtime - 1,) * 2)
        assert records.get((0,))[0] == 0
        assert cache_folder.usage().bytes <= 10**6
    assert [records.get((number,)) is None for number in (1, 29)] == [True, False]
    records.put(("too large",), np.zeros(600_000, np.uint8))
    assert records.get(("too large",)) is None
    cache_folder.clear()
    assert [each.name for each in folder.iterdir()] == ["notes.txt"]


@pytest.mark.posix
def test_the_folder_and_its_files_are_private(folder):
    multiply()
    assert {each.stat().st_mode & 0o777 for each in (folder, *folder.iterdir())} == {0o700, 0o600}


@pytest.mark.posix
def test_a_shared_folder_gets_a_private_one_inside(folder):
    folder.mkdir()
    folder.chmod(0o777)
    records.put(("key",), 1)
    (inner,) = folder.iterdir()
    assert (inner.stat().st_mode & 0o777, cache_folder.usage().folder, records.get(("key",))) == (0o700, inner, 1)


@pytest.mark.posix
def test_a_file_that_others_could_have_written_is_not_read(folder, monkeypatch):
    records.put(("key",), 1)
    (path,) = folder.iterdir()
    path.chmod(0o666)
    assert records.get(("key",)) is None
    path.chmod(0o600)
    monkeypatch.setattr(cache_folder, "location", lambda: folder)
    monkeypatch.setattr(os, "geteuid", lambda: path.stat().st_uid + 1)
    assert records.get(("key",)) is None


def test_a_changed_compiler_misses(tmp_path):
    copy = shutil.copytree(Path(tw.__file__).parent, tmp_path / "site" / "tensorweld")
    prelude = f"sys.path.insert(0, {str(copy.parent)!r})"
    prelude += "; from tensorweld.runtime.cache import records"
    script = f"import sys; {prelude}; print(records.get((1,))); records.put((1,), 2)"

    def found():
        return subprocess.check_output([sys.executable, "-c", script], text=True).strip()

    assert [found(), found()] == ["None", "2"]
    with (copy / "passes" / "simplify.py").open("a") as file:
        file.write("# Changed.\n")
    assert found() == "None"


def test_a_bound_of_zero_turns_it_off_and_a_bad_one_is_refused(folder, monkeypatch):
    monkeypatch.setenv("TENSORWELD_CACHE_MB", "0")
    multiply()
    assert not folder.exists()
    monkeypatch.setenv("TENSORWELD_CACHE_MB", "1G")
    with pytest.raises(tw.ArgumentError, match="TENSORWELD_CACHE_MB to be a whole number of megabytes, got '1G'"):
        multiply()

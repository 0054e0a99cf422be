"""Stamps, descriptors and checked reads."""

import pytest

from tensorweld.system import files
from tensorweld.system.reading import Fingerprint


def stamp(path):
    with path.open("rb") as file:
        return files.stamp_of(file)


def test_a_stamp_tells_of_another_file_in_the_same_place(tmp_path):
    path, other = tmp_path / "first", tmp_path / "second"
    path.write_text("abc"), other.write_text("xyz")
    before = stamp(path)
    assert (before.size, before) == (3, stamp(path))
    other.replace(path)
    assert stamp(path) != before


def test_only_a_file_is_a_readable_file(tmp_path):
    (tmp_path / "file").touch()
    assert [files.is_readable_file(tmp_path / name) for name in ("file", "", "missing")] == [True, False, False]


@pytest.mark.posix
@pytest.mark.parametrize(("limit", "expected"), [(64, 64), (-1, None)])
def test_the_limit_on_open_files(monkeypatch, limit, expected):
    monkeypatch.setattr("resource.getrlimit", lambda _: (limit, limit))
    assert files.most_open_files() == expected


def test_discarded_writes_reach_no_file(tmp_path):
    with (tmp_path / "file").open("w") as file:
        file.write("still in the buffer")
        files.discard_writes(file)
    assert not (tmp_path / "file").read_text()


def test_a_fingerprint_refuses_only_the_ranges_near_a_change(tmp_path):
    data, target = bytes(range(256)) * 1000, memoryview(bytearray(100))
    with (tmp_path / "file").open("w+b", buffering=0) as file:
        file.write(data)
        fingerprint = Fingerprint.of(file, len(data))
        file.seek(200_000), file.write(b"changed")
        fingerprint.read_into(target, file, 65_500)
        assert target == data[65_500:65_600]
        with pytest.raises(ValueError, match="has changed"):
            fingerprint.read_into(target, file, 200_100)

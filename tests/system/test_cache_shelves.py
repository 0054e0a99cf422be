"""Many small items in few files."""

import pytest

from tensorweld.system import cache_folder, cache_shelves


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("TENSORWELD_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("TENSORWELD_CACHE_MB", "10")
    return tmp_path / "cache"


def test_thousands_of_items_take_few_files():
    items = {f"item{number}": str(number).encode() for number in range(2000)}
    cache_shelves.write(items)
    assert {name: cache_shelves.read(name) for name in items} == items
    assert cache_folder.usage().files <= 256


def test_a_full_shelf_drops_its_oldest_item_and_refuses_a_huge_one(monkeypatch):
    monkeypatch.setattr(cache_shelves, "_shelf_of", lambda _: 0)
    sizes = {"first": 2000, "second": 2000, "third": 2000, "huge": 100_000}
    for name, size in sizes.items():
        cache_shelves.write({name: bytes(size)})
    assert [name for name in sizes if cache_shelves.read(name)] == ["second", "third"]


def test_a_damaged_shelf_is_empty_until_it_is_written_again(folder):
    cache_shelves.write({"item": b"contents"})
    (path,) = folder.iterdir()
    path.write_bytes(path.read_bytes().replace(b"contents", b"nonsense"))
    assert cache_shelves.read("item") is None
    cache_shelves.write({"item": b"contents"})
    assert cache_shelves.read("item") == b"contents"


def test_nothing_is_written_while_the_cache_is_off(folder, monkeypatch):
    monkeypatch.setenv("TENSORWELD_CACHE_MB", "0")
    cache_shelves.write({"item": b"contents"})
    assert cache_shelves.read("item") is None and not folder.exists()

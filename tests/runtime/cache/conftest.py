from weakref import WeakValueDictionary

import pytest

from tensorweld.compiler import pipeline
from tensorweld.runtime.weights import STORE


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """The cache is on, in a folder that does not exist yet. No weights of another test are in memory to be shared."""
    monkeypatch.setattr(STORE, "_arrays", WeakValueDictionary())
    monkeypatch.setenv("TENSORWELD_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("TENSORWELD_CACHE_MB", "1000")
    return tmp_path / "cache"


@pytest.fixture
def builds(monkeypatch):
    """The name of each program that has gone through the passes."""
    names, build = [], pipeline.build
    monkeypatch.setattr(pipeline, "build", lambda name, *rest: (names.append(name), build(name, *rest))[1])
    return names

import pytest

from tensorweld.backends.cuda import script
from tensorweld.backends.cuda.stages import attention, products, sorting, splitting, tails


@pytest.fixture
def eager_stages(monkeypatch):
    """Takes the paths for large sizes at small ones, which the simulator can afford."""
    monkeypatch.setattr(splitting, "MOST_STEPS_UNSPLIT", 2)
    monkeypatch.setattr(splitting, "FEWEST_STEPS_IN_A_PART", 1)
    monkeypatch.setattr(products, "MOST_WORK_AS_REDUCTION", 0)
    monkeypatch.setattr(attention, "MOST_SCORES", 600)
    monkeypatch.setattr(sorting, "TILE_LEVELS", (3,))
    monkeypatch.setattr(tails, "SHORTEST_LOOP", 9)
    script._cut.cache_clear()
    yield
    script._cut.cache_clear()

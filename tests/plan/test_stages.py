"""Arenas of different stages share no memory, so a model has few."""

import numpy as np
import pytest

import tensorweld as tw
from tensorweld.ir.shapes.hints import Hints
from tensorweld.plan.steps import Allocate
from tensorweld.runtime import dispatch


def with_a_check_midway(x):
    sums = np.sort(np.cumsum(x[x > 0]))
    return np.sort(np.cumsum(np.sort(sums * sums.max()))).sum()


def with_a_size_that_needs_its_check(x):
    sums = np.sort(np.cumsum(x[x > 0]))
    return np.sort(np.cumsum(np.ones(len(sums) - 3) * sums.sum())).sum()


def served(function, monkeypatch):
    monkeypatch.setattr(dispatch, "Hints", lambda sizes, is_served: Hints(sizes, is_served=True))
    return tw.jit(function)


def arena_count(function, x):
    np.testing.assert_allclose(function(x), function.__wrapped__(x))
    plan = function._dispatcher.latest.executable.plan
    return sum(isinstance(step, Allocate) and bool(step.slots) for step in plan.steps)


def test_a_stage_goes_on_past_a_check(monkeypatch):
    x = np.arange(-3.0, 9)
    plain = arena_count(tw.jit(with_a_check_midway), x)
    assert arena_count(served(with_a_check_midway, monkeypatch), x) == plain - 1


@pytest.mark.parametrize("function", [with_a_check_midway, with_a_size_that_needs_its_check])
def test_the_check_still_raises(function, monkeypatch):
    compiled = served(function, monkeypatch)
    np.testing.assert_allclose(compiled(x := np.arange(9.0)), function(x))
    with pytest.raises(ValueError, match=r"test_stages.py:\d+"):
        compiled(-x)

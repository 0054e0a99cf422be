"""Fusion takes legal choices at random, and programs must not notice."""

from functools import partial
from random import Random

import numpy as np
import pytest
from backends.cpu import fenced
from backends.cpu.test_random_gradients import check_gradients
from backends.cpu.test_random_programs import check_program

import tensorweld as tw
from tensorweld.fusion.profit import Profit

QUESTIONS = [name for name, each in vars(Profit).items() if callable(each) and not name.startswith("_")]


@pytest.fixture(params=range(24))
def seed(request, monkeypatch):
    """Every question of profit gets a random answer. Some seeds lean towards fusing, and some against."""
    chance, reluctance = Random(request.param), (0.02, 0.15, 0.5)[request.param % 3]

    def answer(name, *_, **__):
        objects = chance.random() < reluctance
        return ("by chance" if objects else None) if name.startswith("against_") else chance.random() < 0.6

    for name in QUESTIONS:
        monkeypatch.setattr(Profit, name, partial(answer, name))
    fenced.fence_every_buffer(monkeypatch)
    return request.param


def test_random_programs(seed):
    for number in range(3):
        check_program(Random(100 * seed + number), size_count=2)
    if seed % 4 == 0:
        check_gradients(Random(seed), "cpu")


def test_no_bit_changes_where_no_sum_rounds(seed):
    def program(x, y, ids):
        rounded = (x * y + x / 3).astype(np.float16).astype(np.float32)
        peak = np.sqrt(abs(rounded)).max(-1, keepdims=True)
        whole = np.floor(rounded * 4)
        mixed = np.concatenate([rounded / peak, whole @ whole.T * 0.1], -1)[ids]
        return mixed * mixed - x[ids, :1], peak, np.sum(np.stack([x, x]) * np.stack([y, -y]), 0)

    x, y = np.random.default_rng(seed).standard_normal((2, 9, 21), np.float32)
    ids = np.array([8, 0, 3, 3])
    for actual, expected in zip(tw.jit(program)(x, y, ids), program(x, y, ids)):
        np.testing.assert_array_equal(actual, expected, strict=True)

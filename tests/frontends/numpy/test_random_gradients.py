"""Gradients and batches of random nests of loops, branches and writes. `TENSORWELD_TEST_PROGRAMS` asks for more."""

import os
import random

import numpy as np
import pytest
from frontends.numpy.looped_losses import arguments, differenced
from frontends.numpy.python.random_programs import function_from

import tensorweld as tw

HEAD = """
def function(x, a):
    n, k, s, t = len(x), 1, x[0], x[1]
    u, v, m, small, found = x * 1, np.cos(x), a * 1, x[0] * np.ones(3), [x[2]]
"""
TAIL = "    return s + t * t + u @ np.sin(v) + (m * a).sum() + small[0] * small[2] + np.sin(np.array(found)).sum()\n"


class Writer:
    """Whatever is assigned goes through `sin`, so nothing grows."""

    def __init__(self, seed):
        self._random, self._counters, self._count = random.Random(seed), [], 0

    def _one_of(self, *choices):
        choice = self._random.choice(choices)
        return choice() if callable(choice) else choice

    def vector(self):
        return self._one_of("u", "u", "v", "x", lambda: f"m[{self.index()}]", lambda: f"m[:, {self.index()}]")

    def target(self):
        return self._one_of("u", "u", "v", lambda: f"m[{self.index()}]", lambda: f"m.T[{self.index()}]")

    def index(self):
        counted = (f"({each} + {self._random.randint(0, 2)}) % n" for each in self._counters * 3)
        return self._one_of("k", "0", "-1", "np.argmax(v + x)", *counted)

    def scalar(self, depth=2):
        if depth == 0:
            return self._one_of("s", "t", "small[1]", "found[-1]", *[lambda: f"{self.vector()}[{self.index()}]"] * 5)
        return self._one_of(
            lambda: f"({self.scalar(depth - 1)} {self._one_of('+', '*', '*')} {self.scalar(depth - 1)})",
            lambda: f"({self.vector()} @ {self.vector()} / n)",
            lambda: f"({self.vector()}[: {self.index()}] ** 2).sum()",
            lambda: self.scalar(0),
        )

    def condition(self):
        return self._one_of(lambda: f"{self.scalar(1)} > 0.1", lambda: f"{self.index()} % 2")

    def simple(self):
        assign, value = self._one_of("=", "=", "+=", "*="), f"np.sin({self.scalar()} + 0.3)"
        return self._one_of(
            f"{self._one_of('s', 't')} {assign} {value}",
            *[f"{self.target()}[{self.index()}] {assign} {value}"] * 4,
            f"{self.target()}[1:] {assign} np.sin({self.vector()}[:-1] * {value})",
            f"{self.target()}[: {self.index()}] {assign} {value}",
            f"{self.target()}[np.array([{self.index()}, {self.index()}])] = small[1:] * {value}",
            f"small[{self.index()} % 3] {assign} {value}",
            f"{self._one_of('u', 'v')} = np.sin({self.vector()} + {value})",
            f"k = (k + {self.index()}) % n",
            self._one_of("u, v = v, u", "v = u.copy()", f"found.append({value})"),
        )

    def statement(self, depth):
        kind = self._random.random() if depth else 0
        if kind < 0.35:
            return [self.simple()]
        if kind < 0.42 and self._counters:
            return [f"if {self.condition()}:", f"    {self._one_of('break', 'continue', 'return s * t + u[0]')}"]
        if kind < 0.6:
            other = ["else:", *self.block(depth - 1)] if self._random.random() < 0.5 else []
            return [f"if {self.condition()}:", *self.block(depth - 1), *other]
        self._count += 1
        name = f"i{self._count}"
        head = self._one_of(
            [f"for {name} in range(n):"],
            [f"for {name} in range(n - 2):"],
            [f"for {name} in range({self.index()} % 4):"],
            [f"{name} = 0", f"while {name} < 6 and {self.scalar(1)} < 0.7:", f"    {name} += 1"],
        )
        self._counters.append(name)
        body = self.block(depth - 1)
        self._counters.pop()
        return head + body

    def block(self, depth):
        statements = (self.statement(depth) for _ in range(self._random.randint(1, 3)))
        return [f"    {line}" for lines in statements for line in lines]


def random_source(seed):
    return HEAD + "".join(f"{line}\n" for line in Writer(seed).block(3)) + TAIL


@pytest.mark.parametrize("seed", range(int(os.environ.get("TENSORWELD_TEST_PROGRAMS", "2"))))
def test_a_random_program(seed):
    loss = function_from(source := random_source(seed))
    both = tw.jit(tw.vmap(tw.value_and_grad(loss, (0, 1)), (0, None)), device="reference")
    (x, a), (y, _), moves = (arguments(4, each) for each in range(3))
    values, gradients = both(np.stack([x, y]), a)
    for row, value, *own in zip((x, y), values, *gradients):
        assert value == pytest.approx(loss(row, a), 1e-9), source
        assert sum(map(np.vdot, own, moves)) == pytest.approx(differenced(loss, (row, a), moves), 1e-5, 1e-7), source

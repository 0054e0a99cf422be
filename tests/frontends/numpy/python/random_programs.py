"""Writes random functions from a grammar of statements.

All numbers stay small and whole, so nothing rounds, and the plain and the compiled function agree exactly.
"""

import linecache
import random

import numpy as np

HEAD = """
def function(a, b, m, n, p, state):
    u, v, w = a * 1, a, np.zeros(len(a))
    s, t, k, found, best = 0, 0.0, 1, [], None
"""
TAIL = "    return u + 0, v + 0, w + 0, s, t, k, found, best\n"
VECTORS = ["a", "u", "v", "w"]


class Writer:
    def __init__(self, seed):
        self._random = random.Random(seed)
        self._counters = []
        self._count = 0

    def _one_of(self, *choices):
        choice = self._random.choice(choices)
        return choice() if callable(choice) else choice

    def vector(self):
        return self._one_of(*VECTORS)

    def integer(self, depth=1):
        plain = ["k", "n", "1", "2", "-1", "len(a)", *self._counters * 3]
        if depth == 0 or self._random.random() < 0.5:
            return self._one_of(*plain)
        return self._one_of(
            lambda: f"({self.integer(0)} {self._one_of('+', '-', '*', '&', '^')} {self.integer(depth - 1)})",
            lambda: f"({self.integer(depth - 1)} {self._one_of('//', '%')} {self._one_of('2', '3', 'k')})",
            lambda: f"int(b[{self.index()}])",
            lambda: f"{self._one_of('min', 'max')}({self.integer(0)}, {self.integer(0)})",
            "len(found)",
        )

    def index(self):
        """Most are in range."""
        number = self.integer(self._random.random() < 0.3)
        return number if self._random.random() < 0.2 else f"{number} % 3"

    def scalar(self, depth=2):
        if depth == 0:
            return self._one_of("s", "t", "p", "0.5", self.integer, "state['total']")
        return self._one_of(
            lambda: f"{self.vector()}[{self.index()}]",
            lambda: f"b[{self.index()}]",
            lambda: f"m[{self.index()}, {self.index()}]",
            lambda: f"{self.vector()}[{self.integer(0)}:].sum()",
            lambda: f"({self.scalar(depth - 1)} {self._one_of('+', '-')} {self.scalar(depth - 1)})",
            lambda: f"({self.scalar(0)} if {self.condition(0)} else {self.scalar(depth - 1)})",
            lambda: f"max({self.scalar(depth - 1)}, {self.scalar(0)})",
            lambda: self.scalar(0),
        )

    def condition(self, depth=1):
        simple = [
            lambda: f"{self.scalar(depth)} {self._one_of('<', '>=', '==', '!=')} {self.scalar(0)}",
            lambda: f"{self.integer()} {self._one_of('<', '>', '==')} {self.integer(0)}",
            lambda: f"{self.vector()}[{self.index()}] > 0",
            "best is None",
        ]
        if depth == 0 or self._random.random() < 0.7:
            return self._one_of(*simple)
        return f"({self.condition(0)} {self._one_of('and', 'or', 'and not')} {self.condition(0)})"

    def simple(self):
        local = self._one_of("u", "v", "w")
        return self._one_of(
            lambda: f"{self._one_of('s', 't', 'best')} = {self.scalar()}",
            lambda: f"{self._one_of('s', 't')} += {self.scalar(1)} % 7",
            lambda: f"k = {self.integer(2)} % 5",
            lambda: f"{self.vector()}[{self.index()}] {self._one_of('=', '+=', '-=')} {self.scalar(1)} % 9",
            lambda: f"b[{self.index()}] = {self.integer()} % 4",
            lambda: f"m[{self.index()}] {self._one_of('=', '+=')} {self.vector()}[:3] % 5",
            lambda: f"{self.vector()}[b % 4] += 1",
            lambda: f"{self.vector()}[1:] -= {self.vector()}[:-1] % 3",
            lambda: f"{self.vector()} += 1",
            lambda: f"{local} = {self.vector()}{self._one_of('', '[::-1]', '.copy()', ' % 4 + 1', ' * 1')}",
            lambda: "{0}, {1} = {1}, {0}".format(*self._random.sample(["u", "v", "w"], 2)),
            lambda: f"found.append({self._one_of(self.integer, self.scalar)})",
            lambda: f"state['total'] = {self.scalar(1)} % 11",
        )

    def _jump(self, is_in_loop):
        jumps = ["break", "continue"] * 2 * is_in_loop
        return self._one_of(*jumps, lambda: f"return {self.scalar(1)}", lambda: f"raise KeyError({self.integer()})")

    def statement(self, depth, is_in_loop):
        kind = self._random.random() if depth else 0
        if kind < 0.45:
            return [self.simple()]
        if kind < 0.57:
            return [f"if {self.condition()}:", f"    {self._jump(is_in_loop)}"]
        if kind < 0.72:
            return self._with_else([f"if {self.condition()}:", *self.block(depth - 1, is_in_loop)], depth, is_in_loop)
        if kind < 0.78:
            clause = self._one_of("except IndexError:", "except (LookupError, ZeroDivisionError):", "finally:")
            return ["try:", *self.block(depth - 1, is_in_loop), clause, *self.block(0, is_in_loop)]
        self._count += 1
        name = f"i{self._count}"
        head = self._one_of(
            lambda: [f"for {name} in range({self.integer()} % 6):"],
            lambda: [f"for {name} in range(len(a) - 1, {self.integer(0)} % 3 - 1, -1):"],
            lambda: [f"for {name}, t in enumerate({self.vector()}):"],
            lambda: [f"for {name} in range(2):"],
            lambda: [f"{name} = 0", f"while {name} < 4 and {self.condition(0)}:", f"    {name} += 1"],
        )
        self._counters.append(name)
        body = self.block(depth - 1, True)
        self._counters.pop()
        return self._with_else(head + body, depth, is_in_loop)

    def _with_else(self, lines, depth, is_in_loop):
        return [*lines, "else:", *self.block(depth - 1, is_in_loop)] if self._random.random() < 0.3 else lines

    def block(self, depth, is_in_loop):
        statements = (self.statement(depth, is_in_loop) for _ in range(self._random.randint(1, 3)))
        return [f"    {line}" for lines in statements for line in lines]


def random_source(seed, depth=3):
    return HEAD + "".join(f"{line}\n" for line in Writer(seed).block(depth, False)) + TAIL


def function_from(source):
    name, scope = f"<program {hash(source)}>", {"np": np}
    linecache.cache[name] = len(source), None, source.splitlines(True), name
    exec(compile(source, name, "exec"), scope)
    return scope["function"]


def random_cases(seed, count=5):
    generator = np.random.default_rng(seed)

    def case():
        size = generator.choice([4, 4, 5, 7])
        a, b = generator.integers(-3, 4, size).astype(float), generator.integers(-1, 4, size).astype(np.int16)
        m = generator.integers(-3, 4, (3, 3)).astype(np.float32)
        return a, b, m, int(generator.integers(-1, 5)), float(generator.integers(-2, 3)), {"total": 1.0}

    return [case() for _ in range(count)]

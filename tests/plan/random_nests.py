"""Writes random loop nests, most of them with iterations that are independent or nearly so.

Only the inputs, which are small and whole, are multiplied or summed along an axis. So the plain and the compiled
function agree in every bit.
"""

import random

import numpy as np

HEAD = """
def function(a, b, ids, m, out, grid, few, n, p):
    u, v, table = np.zeros_like(out), out + out, np.zeros_like(grid)
    count, total, s, last = 0, np.int32(1), 0.0, -1
"""
TAIL = "    return u, v, table, count, total, s, last\n"
REALS = ["float64"] * 3 + ["float32"] * 2 + ["int64", "int32", "float16", "int16", "uint8", "bool"]
MARGIN = 40  # Elements on each side of an argument, which must stay as they are.


class Writer:
    def __init__(self, seed):
        self._random = random.Random(seed)
        self._rows, self._columns, self._scalars, self._tinies = [], [], [], []
        self._count = 0
        self._wildness = self._random.choice([0, 0.05, 0.15, 0.4])
        self._targets = self._random.choice([["u", "v", "table"], ["out", "u", "grid"], ["out", "v", "grid", "table"]])

    def _one_of(self, *choices):
        choice = self._random.choice(choices)
        return choice() if callable(choice) else choice

    def _is_wild(self):
        """For what ties iterations together or may fail."""
        return self._random.random() < self._wildness

    def _name(self, prefix):
        self._count += 1
        return f"{prefix}{self._count}"

    def row(self, is_free=False):
        i = self._rows[-1] if self._rows and not self._is_wild() else self._one_of(*self._rows or ["0"])
        if not self._is_wild() and not (is_free and self._random.random() < 0.4):
            return i
        return self._one_of(
            *(f"{i} - 1", f"{i} + 1", f"{i} + n", f"{i} - n", f"-1 - {i}", f"len(a) - 1 - {i}", f"{i} // 2"),
            *(f"2 * {i} % len(a)", f"({i} + 1) % len(a)", f"min({i} + 2, len(a) - 1)", f"max({i} - 3, 0)"),
            *(f"ids[{i}]", f"ids[{i}]", f"ids[ids[{i}]]", f"{i} - {self.column()}", f"{i} // 2 * 2", "0", "-1", "n"),
        )

    def column(self):
        j = self._one_of(*self._columns or ["0", "1", "-1"])
        return self._one_of(f"{j} - 1", f"{j} + 1", f"-{j}", f"{j} // 2", "n") if self._is_wild() else j

    def integer(self):
        counter = self._one_of(*self._rows, *self._columns, "n")
        return self._one_of(
            counter, f"{counter} % 3", f"({counter} & 5)", "n", "2", lambda: f"int(b[{self.row()}])", f"{counter} // 7"
        )

    def given(self):
        return self._one_of(
            lambda: f"{self._one_of('a', 'a', 'b')}[{self.row(is_free=True)}]",
            lambda: f"m[{self.row(is_free=True)}, {self.column()}]",
            lambda: f"b[{self.column()}]",
        )

    def place(self):
        target = self._one_of(*self._targets)
        return f"{target}[{self.row()}, {self.column()}]" if target in ("grid", "table") else f"{target}[{self.row()}]"

    def scalar(self, depth=2):
        if depth == 0:
            tiny = [f"{each}[{self._one_of(0, 1, -1)}]" for each in self._tinies]
            return self._one_of(self.given, self.given, self.place, *self._scalars * 2, *tiny, "p", "1")
        if self._is_wild():
            return self._one_of(
                lambda: f"a[{self.row()} : {self.row()} + 3].sum()",
                lambda: f"m[{self.row()}, {self.column()} :].sum()",
                lambda: f"m[{self.row()}].max()",
                lambda: f"6 // ({self.integer()} + 1)",
                *("s", "count % 5", "few[1]", "total % 3", *(f"{each}[{self.integer()} % 3]" for each in self._tinies)),
            )
        return self._one_of(
            lambda: f"({self.scalar(depth - 1)} + {self.scalar(depth - 1)})",
            lambda: f"({self.scalar(depth - 1)} + {self.given()} * {self.given()})",
            lambda: f"({self.scalar(0)} if {self.condition(0)} else {self.scalar(depth - 1)})",
            lambda: f"abs({self.given()})",
            lambda: f"({self.integer()} % 4)",
            lambda: self.scalar(0),
        )

    def condition(self, depth=1):
        simple = [
            lambda: f"({self.scalar(depth)}).real {self._one_of('<', '>=', '==', '!=')} {self.given()}.real",
            lambda: f"{self.integer()} {self._one_of('<', '>', '==', '!=')} {self.integer()}",
            lambda: f"b[{self.row()}] > 0",
        ]
        if depth == 0 or self._random.random() < 0.7:
            return self._one_of(*simple)
        return f"({self.condition(0)} {self._one_of('and', 'or', 'and not')} {self.condition(0)})"

    def _new(self, names, prefix, value):
        names.append(name := self._name(prefix))
        return f"{name} = {value}"

    def simple(self):
        vector = self._one_of(*(each for each in self._targets if each not in ("grid", "table")))
        matrix = self._targets[-1]
        if self._is_wild():
            return self._one_of(
                lambda: f"s += {self.scalar(1)}",
                lambda: f"last = {self.integer()}",
                lambda: f"count = {self.integer()}",
                lambda: f"few[{self._one_of(0, self.column)}] {self._one_of('=', '+=')} {self._one_of(1, self.given)}",
                lambda: f"{vector}[{self.row()} : {self.row()} + 2] = {self.scalar(1)}",
                lambda: f"{matrix}[{self.row()}] += m[{self.row(is_free=True)}]",
                lambda: f"{matrix}[{self.row()}, {self.column()} :] = {self.scalar(0)}",
                lambda: f"{matrix}[{self.row()}] = {matrix}[{self.row()}, ::-1]",
                lambda: f"{matrix}.T[{self.column()}, {self.row()}] = {self.scalar(0)}",
                lambda: f"{vector}[::-1][{self.row()}] = {self.scalar(0)}",
                lambda: "{0}, {1} = {1}, {0}".format(self.place(), self.place()),
                lambda: f"{self._one_of(*self._targets[:2])}[{self._one_of(0, 1)}] = 1",
                "u, v = v, u",
            )
        return self._one_of(
            *[lambda: f"{self.place()} = {self.scalar()}"] * 3,
            lambda: f"{self.place()} = {self.place()} + {self.scalar(1)}",
            lambda: self._new(self._scalars, "t", self._one_of(self.scalar, "0", "0.0")),
            lambda: self._new(self._tinies, "q", self._one_of("np.zeros(3)", lambda: f"m[{self.row()}, :3] + few[:3]")),
            lambda: f"count {self._one_of('+= 1', '-= 2', lambda: f'+= {self.integer()}')}",
            lambda: f"total += {self._one_of('1', lambda: f'ids[{self.row()}]')}",
            *[lambda: f"{self._one_of(*self._scalars)} += {self.given()}"] * 3 * bool(self._scalars),
            *[lambda: f"{self._one_of(*self._tinies)}[{self._one_of(0, 2)}] = {self.given()}"] * bool(self._tinies),
        )

    def _jump(self):
        leaving = ["break", "return count, s", lambda: f"raise KeyError({self.integer()})"]
        return self._one_of(*leaving) if self._is_wild() else self._one_of("continue", *["break"] * bool(self._columns))

    def row_loop(self, depth):
        i = self._name("i")
        head = self._one_of(
            *[f"for {i} in range(len(a)):"] * 3,
            *(f"for {i} in range({ends}):" for ends in ("1, len(a) - 1", "len(out)", "n, len(a)", "len(a) - n")),
            *(f"for {i} in range({ends}):" for ends in ("len(a) - 1, -1, -1", "0, len(a), 2", "len(a) - 2, n, -3")),
            *(f"for {i} in range({ends}):" for ends in ("len(a) // 2", "-n, len(a) - 4", "1, len(a), abs(n) + 1")),
            f"for {i}, _ in enumerate(b):",
        )
        return self._loop([head], self._rows, i, depth)

    def column_loop(self, depth):
        j, i = self._name("j"), self._one_of(*self._rows, *self._columns, "n")
        width = "m.shape[1]"
        ends = self._one_of(
            *(width, width, f"1, {width}", f"{width} - 1, -1, -1", f"{i} % {width}", f"min({i}, {width})", "3"),
            *(f"{i} + 1, {width}", f"{i}, {width}, 2", "n", lambda: f"int(b[{self.row()}])"),
        )
        head = [f"for {j} in range({ends}):"]
        if self._random.random() < 0.2:
            head = [f"{j} = 0", f"while {j} < {width} - 1 and {self.condition(0)}:", f"    {j} += 1"]
        return self._loop(head, self._columns, j, depth)

    def _loop(self, head, counters, name, depth):
        counters.append(name)
        body = self.block(depth - 1)
        counters.pop()
        return head + body

    def statement(self, depth):
        kind = self._random.random() if depth > 0 else 0
        if kind < 0.5:
            return [self.simple()]
        if kind < 0.58:
            return [f"if {self.condition()}:", f"    {self._jump()}"]
        if kind < 0.78:
            lines = [f"if {self.condition()}:", *self.block(depth - 1)]
            return [*lines, "else:", *self.block(depth - 1)] if self._random.random() < 0.4 else lines
        if self._is_wild() and kind < 0.85:
            return ["try:", *self.block(depth - 1), "except IndexError:", "    count += 3"]
        return self.column_loop(depth) if len(self._columns) < 2 else [self.simple()]

    def block(self, depth):
        known = len(self._scalars), len(self._tinies)
        lines = [f"    {line}" for _ in range(self._random.randint(1, 3)) for line in self.statement(depth)]
        if self._scalars[known[0] :]:
            lines.append(f"    {self.place()} = {self._scalars[-1]}")
        del self._scalars[known[0] :], self._tinies[known[1] :]
        return lines

    def nest(self):
        kind = self._random.random()
        if kind < 0.7:
            return self.row_loop(3)
        self._columns.append(j := self._name("j"))
        lines = [f"for {j} in range({self._one_of('n', 'm.shape[1]')}):", *(f"    {it}" for it in self.row_loop(2))]
        swaps = ["u, v = v, u", "out, u = u, out", "out, u, v = u, v, out", "grid, table = table, grid"]
        ending = [f"    {self._one_of(*swaps)}", *["    if u[0] == 2:", "        break"] * (kind > 0.95)]
        return lines + ending * (kind > 0.85)


def random_source(seed):
    return HEAD + "".join(f"    {line}\n" for line in Writer(seed).nest()) + TAIL


def _laid_out(values, layout):
    """As a view into the middle of a larger array."""
    step = 2 if layout == "strided" else 1
    whole = np.ones(step * values.size + 2 * MARGIN, values.dtype)
    middle = whole[MARGIN:-MARGIN][:: -1 if layout == "reversed" else step]
    view = middle.reshape(values.shape, order="F" if layout == "transposed" else "C")
    view[...] = values
    return view


def random_cases(seed):
    """Functions that make the arguments. Those after the first break what its variant may have assumed."""
    choose = random.Random(seed).choice
    dtype, other = choose([*REALS, "complex128", "complex64"]), choose(REALS)
    other = other if np.can_cast(other, dtype, "same_kind") else dtype
    layouts = [choose(["plain"] * 9 + ["strided", "reversed", "transposed"]) for _ in range(7)]
    width, places = choose([3, 5, 9, 19]), choose(["int64", "int32"])

    def case(length, n, short=0, lowest=0, is_bad=False):
        def make():
            generator = np.random.default_rng(seed)

            def numbers(kind, *shape):
                values = generator.integers(0 if kind in ("uint8", "bool") else -2, 4, (2, *shape))
                return (values[0] + 1j * values[1] if kind.startswith("complex") else values[0]).astype(kind)

            ids = generator.integers(lowest, max(length, 1), length).astype(places)
            ids[length * 3 // 4 :: 9] += 2 * length * is_bad
            arrays = numbers(dtype, length), numbers(other, length), ids, numbers(dtype, length, width)
            arrays += numbers(dtype, length - short), numbers(dtype, length, width), numbers(dtype, 3)
            return (*map(_laid_out, arrays, layouts), n, 2.0 if np.dtype(dtype).kind in "fc" else 2)

        return make

    long = 12_000 // width + 3
    return [
        case(long, 2),
        case(long, 1, lowest=-long, is_bad=True),
        case(131, choose([0, 3, 7]), lowest=-3),
        case(150, choose([-2, 1, 2]), short=choose([0, 21])),
        case(choose([0, 1, 9]), 2),
    ]

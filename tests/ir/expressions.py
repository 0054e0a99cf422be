"""Random integer expressions, which can be worked out both symbolically and on plain integers."""

import operator

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st

from tensorweld.ir.shapes import symbolic

n, m = symbolic.symbol("n"), symbolic.symbol("m")
positive, signed = symbolic.symbol("p", 1), symbolic.symbol("k", None)
i, j, lane = symbolic.loop_variable("i", m), symbolic.loop_variable("j", n), symbolic.loop_variable("lane", 4)
SIZES = (n, m, positive, signed)
LOOP_VARIABLES = (i, j, lane)

_ARITHMETIC = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "//": operator.floordiv,
    "%": operator.mod,
}
_PLAIN = _ARITHMETIC | {"min": min, "max": max}
_SYMBOLIC = _ARITHMETIC | {"min": symbolic.minimum, "max": symbolic.maximum}


def seeded(examples):
    return settings(
        max_examples=examples,
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=HealthCheck,
    )


def random_tree(rng, symbols, depth):
    if depth == 0 or rng.random() < 0.15:
        return rng.choice(symbols) if rng.random() < 0.6 else rng.choice([-3, -1, 0, 1, 2, 2, 3, 4, 6, 8])
    function = rng.choice(["+", "+", "-", "*", "*", "//", "//", "%", "%", "min", "max"])
    right_depth = rng.randrange(min(depth, 2) if function in ("*", "//", "%") else depth)
    return function, random_tree(rng, symbols, depth - 1), random_tree(rng, symbols, right_depth)


def trees(symbols=SIZES + LOOP_VARIABLES, depth=4):
    """Nested `(function, left, right)`, with symbols and numbers as leaves. None divides by a constant 0."""
    grown = st.randoms(use_true_random=True).map(lambda rng: random_tree(rng, symbols, depth))
    return grown.filter(_has_divisors)


def _has_divisors(tree):
    if not isinstance(tree, tuple):
        return True
    function, left, right = tree
    return _has_divisors(left) and _has_divisors(right) and (function not in ("//", "%") or build(right) != 0)


def build(tree):
    return _SYMBOLIC[tree[0]](build(tree[1]), build(tree[2])) if isinstance(tree, tuple) else tree


def compute(tree, values):
    if isinstance(tree, tuple):
        return _PLAIN[tree[0]](compute(tree[1], values), compute(tree[2], values))
    return values.get(tree, tree)


def samples(rng, *trees, count=24):
    """Values for the symbols, within their bounds, each followed by what the trees come to there."""
    has_loops = any(symbol.name in repr(trees).replace("min", "") for symbol in LOOP_VARIABLES)
    for _ in range(count):
        values = {size: max(rng.choice([0, 1, 1, 2, 3, 4, 7, 12, 100]), has_loops) for size in (n, m)}
        values |= {positive: rng.choice([1, 2, 3, 9]), signed: rng.choice([-50, -4, -2, -1, 0, 1, 3, 50])}
        if has_loops:
            values |= {each: rng.randrange(values.get(each.extent, each.extent)) for each in LOOP_VARIABLES}
        try:
            yield values, *[compute(tree, values) for tree in trees]
        except ZeroDivisionError:  # The algebra takes divisors to be non-zero.
            continue


def read_off(size, values):
    """The value of a simplified size, by Python's arithmetic on its printed form."""
    return eval(str(size), {symbol.name: value for symbol, value in values.items()})

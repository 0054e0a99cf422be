"""Random NumPy programs whose inputs share three sizes, so that one program runs at many shapes.

Inputs are small whole numbers. Steps that could turn a rounding error into a different answer, such as
comparisons and argmax, take only values that are still exact.
"""

from dataclasses import dataclass

import numpy as np

import tensorweld as tw

TRIAL_SIZES = (5, 7, 11)
_DTYPES = ["float32"] * 5 + ["float64", "int32", "int64", "int8", "bool"]
_HELPERS = """
def softmax(x, axis):
    weights = np.exp(x - np.max(x, axis=axis, keepdims=True))
    return weights / np.sum(weights, axis=axis, keepdims=True)

def norm(x, axis):
    centred = x - np.sum(x, axis=axis, keepdims=True) / 3
    return centred / np.sqrt(np.sum(centred * centred, axis=axis, keepdims=True) + 1)

def put(x, index, value, mode):
    if type(x) is not np.ndarray:
        return getattr(x.at[index], mode)(value)
    x = x.copy()
    np.add.at(x, index, value) if mode == "add" else x.__setitem__(index, value)
    return x

def count(x, axis):
    return (np if type(x) is np.ndarray else tw).arange(x.shape[axis])
"""

# Each is (expression, whether it needs exact operands, whether it keeps them exact).
_STEPS = [
    *[(text, False, True) for text in (
        "{x} + {y}", "{x} - {y}", "np.clip({x} * {y}, -40, 40)", "np.maximum({x}, {y})", "-{x}", "abs({x})",
        "{x} + {y}.T", "{x} * 2 + 1", "np.sum({x}, axis={axis})", "np.sum({x}, axis={axes}, keepdims=True)",
        "np.sum({x})", "np.max({x}, axis={axis}, keepdims=True)", "np.min({x}, axis={axes})",
        "{x} - np.max({x}, axis={axis}, keepdims=True)", "{x} + np.sum({y}, axis={axis}, keepdims=True)",
        "np.transpose({x}, {order})", "np.swapaxes({x}, -1, {axis})", "np.flip({x}, {axis})", "{x}[..., None]",
        "{x}[None]", "{x}[1:]", "{x}[..., :-1]", "{x}[..., ::2]", "{x}[:, 1:] - {x}[:, :-1]", "{x}[..., 0]",
        "{x}[..., : {x}.shape[-1] // 2]", "{x}.reshape(-1)", "{x}.reshape({x}.shape[::-1])",
        "{x}.reshape({x}.shape[0] * {x}.shape[1], *{x}.shape[2:])", "{x}.reshape({y}.shape)",
        "np.concatenate([{x}, {y}], axis={axis})", "np.concatenate([-{x}[..., 2:], {x}[..., :2]], axis=-1)",
        "np.stack([{x}, {y}], axis={axis})", "np.stack([{x}, -{x}], axis=-1)", "np.broadcast_to({x}, {y}.shape)",
        "np.clip({x} @ {y}, -40, 40)", "np.clip({x} @ np.swapaxes({y}, -1, -2), -40, 40)",
        "np.clip(np.swapaxes({x}, -1, -2) @ {y}, -40, 40)", "np.cumsum({x}, axis={axis})",
        "np.take({x}, count({x}, {axis})[::-1] // 2, axis={axis})", "{x}.astype('float64')", "{x}.astype('float32')",
        "put({x}, count({x}, 0) // 2, {x}, 'add')", "put({x}, (..., slice(1, None)), {y}[..., 1:], 'set')",
        "put({x}, 0, {y}[-1] * 2, 'set')", "put({x}, slice(1, None), {x}[:-1] + {x}[1:], 'set')",
        "np.pad({x}, 1)", "{x} + count({x}, -1).astype({x}.dtype)", "np.sort({x}, axis={axis})",
    )],
    *[(text, True, True) for text in (
        "np.where({x} > {y}, {x}, 1 - {y})", "{x} <= {y}", "np.argmax({x}, axis={axis})", "{x}.astype('int32')",
        "np.any({x} > 1, axis={axis})", "np.nonzero({x})[-1]", "{x}[{x} > 0] * 2", "{x} // 2 + {y} % 3",
        "np.argsort({x}, axis={axis}, kind='stable')",
    )],
    *[(text, False, False) for text in (
        "np.tanh({real})", "np.exp(-abs({real}))", "{real} / (abs({y}) + 1.5)", "softmax({real}, {axis})",
        "norm({real}, {axis})", "softmax(np.clip({real} @ np.swapaxes({y}, -1, -2), -9, 9) * 0.25, -1) @ {y}",
        "np.sin({real} / 8) * {y}", "abs({real} * (1 + 2j) + {y})",
    )],
]  # fmt: skip


@dataclass
class Program:
    source: str
    inputs: list  # The dtype and, for each axis, which of the three sizes it has.
    trial_elements: list

    def __repr__(self):
        return f"{self.inputs}\n{self.source}"

    def function(self):
        return _namespace(self.source)["program"]

    def largest_value(self, sizes):
        """Roughly: the trial sizes are primes, so each value's element count tells how it grows."""
        return max(_grown(count, sizes) for count in self.trial_elements)

    def arguments(self, sizes, seed=0):
        return _arguments(self.inputs, sizes, seed)


def _grown(count, sizes):
    for trial, size in zip(TRIAL_SIZES, sizes):
        if count % trial == 0:
            return size * _grown(count // trial, sizes)
    return count if count < 4 else max(sizes) * _grown(count // 4, sizes)


def _namespace(source=""):
    namespace = {"np": np, "tw": tw}
    exec(_HELPERS + source, namespace)
    return namespace


def _arguments(inputs, sizes, seed):
    generator = np.random.default_rng(seed)
    return [generator.integers(-3, 4, [sizes[axis] for axis in axes]).astype(dtype) for dtype, axes in inputs]


def random_program(random, step_count=10):
    main = random.sample(range(3), random.randint(1, 3))
    shapes = [main, main[random.randrange(len(main)) :], random.sample(range(3), random.randint(1, 3))]
    inputs = [(random.choice(_DTYPES), axes) for axes in shapes]
    scope = _namespace()
    names = [f"v{position}" for position in range(len(inputs))]
    scope.update(zip(names, _arguments(inputs, TRIAL_SIZES, 0)))
    exact, lines = set(names), [f"def program({', '.join(names)}):"]
    for _ in range(20 * step_count):
        template, needs_exact, keeps_exact = random.choice(_STEPS)
        x, y = random.choice(names[-3:]), random.choice(names)
        rank = np.ndim(scope[x])
        if len(lines) > step_count or rank == 0 or (needs_exact and not {x, y} <= exact):
            continue
        axes = tuple(random.sample(range(rank), random.randint(1, rank)))
        order = random.sample(range(rank), rank)
        text = template.format(x=x, y=y, real=f"{x}.astype('float32')", axis=axes[0], axes=axes, order=order)
        try:
            value = eval(text, scope)
        except (ValueError, TypeError, IndexError):
            continue
        if np.ndim(value) <= 4 and 0 < np.size(value) <= 3000:
            names.append(f"v{len(names)}")
            scope[names[-1]] = value
            exact |= {names[-1]} if keeps_exact and {x, y} <= exact else set()
            lines.append(f"    {names[-1]} = {text}")
    results = dict.fromkeys([names[-1], *random.sample(names, random.randint(0, 3))])
    return Program(
        "\n".join([*lines, f"    return [{', '.join(results)}]"]), inputs, [np.size(scope[name]) for name in names]
    )

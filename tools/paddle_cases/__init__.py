"""The small models that `record_paddle.py` exports. Each module is a family, with a list `CASES`."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import paddle
from paddle import nn
from paddle.base.layer_helper import LayerHelper

# Each case is run twice. A size that is named here is exported as dynamic, and differs between the runs.
SIZES = {"n": (2, 3), "m": (5, 4), "k": (3, 6), "t": (4, 7), "d": (5, 6), "h": (9, 12), "w": (11, 8)}


@dataclass(frozen=True)
class Input:
    """`draw(generator, shape)` gives its elements."""

    shape: tuple[int | str, ...]
    dtype: str
    draw: Callable[[np.random.RandomState, tuple[int, ...]], np.ndarray]

    def array(self, generator, run):
        shape = tuple(SIZES[size][run] if isinstance(size, str) else size for size in self.shape)
        return np.asarray(self.draw(generator, shape)).astype(self.dtype)


def floats(*shape, low=-2.0, high=2.0, dtype="float32"):
    return Input(shape, dtype, lambda generator, sizes: generator.uniform(low, high, sizes))


def integers(*shape, low=0, high=10, dtype="int64"):
    return Input(shape, dtype, lambda generator, sizes: generator.randint(low, high, sizes))


def flags(*shape):
    return integers(*shape, high=2, dtype="bool")


def complexes(*shape, dtype="complex64"):
    return Input(shape, dtype, lambda generator, sizes: generator.uniform(-2, 2, (*sizes, 2)) @ [1, 1j])


def given(first, second, dtype="int64"):
    """These elements in the first run, and those in the second. Sizes in which they differ are dynamic."""
    shape = tuple(size if size == other else None for size, other in zip(np.shape(first), np.shape(second)))
    return _Given(shape, dtype, None, (first, second))


@dataclass(frozen=True)
class _Given(Input):
    runs: tuple = ()

    def array(self, generator, run):
        return np.array(self.runs[run], self.dtype)


@dataclass(frozen=True)
class Case:
    """The title is the public name under `paddle.`, and after a comma whatever sets this case apart.

    formats     those that it is recorded in, where one version of Paddle cannot export or run it
    programs    how many programs the two runs take, where a value that decides the structure differs
    is_random   whether only the types of its results can be compared
    is_large    whether its weights are left out, for the tests to draw again
    stand_in    computes the results from other ops, where Paddle has no kernel for the CPU
    """

    title: str
    make: Callable[[], nn.Layer]
    inputs: tuple[Input, ...]
    formats: str = "pir legacy"
    programs: int = 1
    is_random: bool = False
    is_large: bool = False
    stand_in: Callable | None = None


class _Call(nn.Layer):
    def __init__(self, body, layers):
        super().__init__()
        self.body, self.layers = body, nn.LayerList(layers)

    def forward(self, inputs):
        return self.body(*self.layers, *inputs)


def function(title, body, *inputs, **options):
    """Paddle converts the `if` and `for` of a `def`, but not of a lambda."""
    return Case(title, lambda: _Call(body, []), inputs, **options)


def _forward(made, *inputs):
    return made(*inputs)


def layer(title, make, *inputs, call=_forward, **options):
    """`call(layer, *inputs)` runs what `make()` gives."""
    return Case(title, lambda: _Call(call, [make()]), inputs, **options)


def raw_op(name, inputs, outputs="Out", **attributes):
    """An op that Paddle 2.6 runs but has no function for. `outputs` lists its slots, each as `Name` or `Name:dtype`."""
    helper = LayerHelper(name)
    slots = [each.partition(":") for each in outputs.split()]
    results = {slot: helper.create_variable_for_type_inference(dtype or "float32") for slot, _, dtype in slots}
    helper.append_op(type=name, inputs=inputs, outputs=results, attrs=attributes)
    return list(results.values())


def each_of(title, makers, *inputs, **options):
    """Several layers side by side."""

    def call(made, *xs):
        return paddle.utils.flatten([each(*xs) for each in made])

    return layer(title, lambda: nn.LayerList(makers()), *inputs, call=call, **options)

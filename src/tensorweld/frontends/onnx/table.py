"""The table of ONNX operators, and the helpers that their translations share.

A translation is a plain function. Inputs arrive by position, with None for an omitted one, and attributes by
name, with the standard's defaults filled in. So one parameter serves an operand that moved from an attribute
to an input between opsets:

    @operator("Unsqueeze")
    def unsqueeze(x: Value, axes: Integers) -> Value:
        return views.expand_dims(x, known_integers(axes, "axes"))

A translation that names one of `CONTEXT` as a parameter gets that too: the `builder`, the `opset`, the node's
`output_count`, random `keys`, or a callable that builds the `standard_body` instead. A node that has an input or
attribute which its translation does not name is refused. An operator that the standard defines by a function
body needs no translation.

Operators of other domains have no schema, so the signature stands in for one. Its positional parameters are
the inputs, its keyword-only ones are the attributes, and those with a default are optional:

    @operator("FastGelu", domain="com.microsoft")
    def fast_gelu(x: Value, bias: Value | None = None) -> Value: ...
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol, TypeAlias, TypeVar

from tensorweld.frontends.onnx.containers import Coded, Item
from tensorweld.frontends.onnx.known import known_array
from tensorweld.frontends.onnx.small_types import is_small
from tensorweld.ir.builder import Builder
from tensorweld.ir.constant import Constant
from tensorweld.ir.dtypes import Category, float64, is_a, uint8
from tensorweld.ir.errors import ShapeError, UnsupportedError
from tensorweld.ir.graph import Value
from tensorweld.ir.symbolic import Size
from tensorweld.ops.contents import as_sizes, contents
from tensorweld.ops.creation import constant, from_array
from tensorweld.ops.elementwise import astype, widened
from tensorweld.ops.views import conform, reshape_to

Translation: TypeAlias = Callable[..., Item | Sequence[Item]]
StandardBody: TypeAlias = Callable[[], Sequence[Item]]
Integers: TypeAlias = Value | tuple[int, ...]  # An input in newer opsets, and an attribute in older ones.
_Function = TypeVar("_Function", bound=Translation)
_Option = TypeVar("_Option")

OPSETS = range(7, 30)  # Those whose text the translations follow.
OPERATORS: dict[str, Translation] = {}  # By name, with the domain in front if it is not the standard's.
CONTEXT = ("builder", "opset", "output_count", "keys", "standard_body")


class Subgraph(Protocol):
    """A graph attribute. Each call builds it anew in the current region, with the names around its node visible."""

    @property
    def input_count(self) -> int: ...

    @property
    def output_count(self) -> int: ...

    def __call__(self, *inputs: Item, iteration: Value | None = None) -> list[Item]:
        """A loop passes its counter, so that random operators draw afresh in each iteration."""


def qualified(domain: str, name: str) -> str:
    """An operator's name as `OPERATORS` spells it."""
    return f"{domain}.{name}" if domain else name


def operator(name: str, *, domain: str = "") -> Callable[[_Function], _Function]:
    name = qualified(domain, name)

    def register(translation: _Function) -> _Function:
        assert name not in OPERATORS, f"{name} is translated twice"
        OPERATORS[name] = translation
        return translation

    return register


def constant_item(builder: Builder, data: Constant) -> Value | Coded:
    if is_small(data.dtype):
        return Coded(from_array(builder, data.array.view(uint8)), data.dtype)
    return from_constant(builder, data)


def from_constant(builder: Builder, data: Constant) -> Value:
    if is_small(data.dtype):
        raise UnsupportedError(f"the element type {data.dtype} is not supported for this operator")
    is_one_element = all(size == 1 for size in data.shape)
    return from_array(builder, data.array) if is_one_element else builder.emit(constant, data=data)


def known_integers(operand: Integers, name: str) -> list[int]:
    """Integers that decide the program's structure, as axes do, and so cannot wait until it runs."""
    if not isinstance(operand, Value):
        return list(operand)
    known = contents(operand)
    if known is None or not all(map(operand.builder.is_known_on_entry, known.flat)):
        return [int(each) for each in known_array(operand, name).flat]
    return [operand.builder.pin(size) for size in known.flat]


def known_integer(operand: Value | int, name: str) -> int:
    """`name` is a plural, as for `known_integers`."""
    listed = known_integers(operand, name) if isinstance(operand, Value) else [operand]
    if len(listed) != 1:
        raise ShapeError(f"expected one of the {name}, got {listed}")
    return listed[0]


def size_of(operand: Value | int, name: str) -> Size:
    """One integer that may wait until the program runs."""
    return as_sizes(as_scalar(operand), name)[0] if isinstance(operand, Value) else operand


def sizes_of(operand: Integers, name: str) -> list[Size]:
    """Integers that may wait until the program runs. Only their number must be known."""
    if not isinstance(operand, Value):
        return list(operand)
    return as_sizes(with_fixed_shape(operand), name)


def with_fixed_shape(x: Value) -> Value:
    return conform(x, [x.builder.pin(size) for size in x.shape], "the shape of a list of sizes changed")


def as_scalar(x: Value) -> Value:
    """Exporters often write a vector of one element where the standard asks for a scalar."""
    return reshape_to(x, ()) if x.rank else x


def as_float(x: Value) -> Value:
    """For a formula that the standard also allows on integers."""
    return widened(x) if is_a(x.dtype, Category.FLOAT) else astype(x, float64)


def choose(name: str, choice: Any, options: Mapping[Any, _Option]) -> _Option:
    if choice not in options:
        raise UnsupportedError(f"expected {name} to be one of {list(options)}, got {choice!r}")
    return options[choice]

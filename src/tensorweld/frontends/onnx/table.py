"""The table of ONNX operators, and the helpers that their translations share.

A translation is a plain function. Inputs arrive by position, with None for an omitted one, and attributes by
name, with the standard's defaults filled in. So one parameter serves an operand that moved from an attribute
to an input between opsets:

    @operator("Unsqueeze")
    def unsqueeze(x: Value, axes: Integers) -> Value:
        return views.expand_dims(x, known_integers(axes, "axes"))

A translation that names one of `CONTEXT` as a parameter gets that too: the `opset`, the node's
`output_count`, random `keys`, the `cast_results` so far, the model's inputs that its outputs have
`overwritten`, or a callable that builds the `standard_body` instead.
A node that has an input or attribute which its translation does not name is refused. An operator that the standard
defines by a function body needs no translation.

Operators of other domains have no schema, so the signature stands in for one. Its positional parameters are
the inputs, its keyword-only ones are the attributes, and those with a default are optional:

    @operator("FastGelu", domain="com.microsoft")
    def fast_gelu(x: Value, bias: Value | None = None) -> Value: ...
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Protocol, TypeAlias, TypeVar

from tensorweld.frontends.common.operands import from_weight
from tensorweld.frontends.onnx.containers import Coded, Item
from tensorweld.frontends.onnx.quantised.small_types import is_small
from tensorweld.ir.dtypes import uint8
from tensorweld.ir.graph.constant import Constant
from tensorweld.ir.graph.nodes import Value
from tensorweld.ops.creation import from_array
from tensorweld.runtime.models.ports import STRING
from tensorweld.runtime.models.structures import codes_of
from tensorweld.support.errors import UnsupportedError

Translation: TypeAlias = Callable[..., Item | Sequence[Item]]
StandardBody: TypeAlias = Callable[[], Sequence[Item]]
_Function = TypeVar("_Function", bound=Translation)

OPSETS = range(7, 30)  # Those whose text the translations follow.
OPERATORS: dict[str, Translation] = {}  # By name, with the domain in front if it is not the standard's.
CONTEXT = ("opset", "output_count", "keys", "cast_results", "overwritten", "standard_body")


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


def constant_item(data: Constant) -> Value | Coded:
    if data.dtype == STRING:
        return Coded(from_array(codes_of(data.array.flat).reshape(data.shape)), STRING)
    if is_small(data.dtype):
        return Coded(from_array(data.array.view(uint8)), data.dtype)
    return from_constant(data)


def from_constant(data: Constant) -> Value:
    if is_small(data.dtype) or data.dtype == STRING:
        raise UnsupportedError(f"the element type {data.dtype} is not supported for this operator")
    return from_weight(data)

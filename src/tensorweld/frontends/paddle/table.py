"""The table of Paddle's ops, by their names in PIR.

A translation is a plain function. Its positional parameters are the op's operands, in order, and its keyword-only
ones are its attributes. A positional one may also come as an attribute of the same name, as it does in older files.
Annotations say how each is read; see `arguments.READERS`.

    @operator("unsqueeze")
    def unsqueeze(x: Value, axis: Axes) -> Value: ...

It gives a tuple for several results, and may leave out the last ones. An operand whose parameter starts with `_` is
not read. A parameter named `keys` gets the source of random keys. An op that has an attribute which its
translation neither names nor `ignores` is refused. The in-place variant, such as `relu_`, needs no entry.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from inspect import Parameter
from keyword import iskeyword
from typing import Any, TypeAlias, TypeVar

from tensorweld.frontends.common.binding import Binder
from tensorweld.frontends.common.randomness import Keys
from tensorweld.frontends.paddle.arguments import READERS, read_argument
from tensorweld.frontends.paddle.items import Item
from tensorweld.support.errors import FileFormatError, UnsupportedError
from tensorweld.support.memo import cached_property

Translation: TypeAlias = Callable[..., Item | tuple[Item, ...]]
_Function = TypeVar("_Function", bound=Translation)

# Attributes that any op may have, and that do not change its results.
_INCIDENTAL = frozenset(
    "place stop_gradient persistable name force_cpu use_cudnn op_role op_role_var op_namescope op_callstack "
    "op_device chunk_id origin_id with_quant_attr".split()
)


@dataclass(frozen=True)
class Operator:
    """`overwrites` is the operand that the in-place variant's first result replaces, if any."""

    name: str
    translate: Translation
    ignored: frozenset[str]
    overwrites: int | None

    @cached_property
    def binder(self) -> Binder:
        return Binder(self.translate, READERS)

    def takes(self, name: str) -> bool:
        return name in self.binder.parameters and name != "keys"

    def ignores(self, name: str) -> bool:
        return name in self.ignored or name in _INCIDENTAL or f"_{name}" in self.binder.parameters

    def arguments(self, operands: Sequence[Any], attributes: Mapping[str, Any]) -> dict[str, Any]:
        """By parameter, as an `Operation` holds them. The attribute `lambda` is the parameter `lambda_`."""
        positional = self.binder.names(Parameter.POSITIONAL_OR_KEYWORD)
        if any(operands[len(positional) :]):
            raise FileFormatError(f"expected at most {len(positional)} operands, got {len(operands)}")
        attributes = {name + "_" * iskeyword(name): each for name, each in attributes.items()}
        if unknown := [name for name in attributes if not self.takes(name) and not self.ignores(name)]:
            raise UnsupportedError(f"the attributes {unknown} are not supported")
        given = {**attributes, **{name: each for name, each in zip(positional, operands) if each is not None}}
        return {name: each for name, each in given.items() if self.takes(name) and not name.startswith("_")}

    def __call__(self, keys: Keys, arguments: Mapping[str, Any]) -> tuple[Item, ...]:
        """A default is read as an attribute would be."""
        read: dict[str, Any] = {}
        for name, parameter in self.binder.parameters.items():
            if name == "keys":
                read[name] = keys
            elif name.startswith("_"):
                read[name] = None
            else:
                default = parameter.default if self.binder.has_default(name) else None
                read[name] = read_argument(self.binder, name, arguments.get(name, default))
        results = self.translate(**read)
        return results if isinstance(results, tuple) else (results,)


OPERATORS: dict[str, Operator] = {}


def operator(*names: str, ignores: str = "", overwrites: int | None = 0) -> Callable[[_Function], _Function]:
    """`ignores` has names with spaces between them."""

    def register(translation: _Function) -> _Function:
        for name in names:
            assert name not in OPERATORS, f"{name} is translated twice"
            OPERATORS[name] = Operator(name, translation, frozenset(ignores.split()), overwrites)
        return translation

    return register

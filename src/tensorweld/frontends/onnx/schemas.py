"""Holds each node to the standard's schema for its operator, so that translations need not."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from inspect import Parameter
from types import NoneType
from typing import Any

from onnx import AttributeProto, NodeProto, defs

from tensorweld.frontends.common.binding import Binder
from tensorweld.frontends.onnx.containers import Coded, Item, Map, Maybe, kind_of
from tensorweld.frontends.onnx.reader import read_attribute
from tensorweld.frontends.onnx.table import CONTEXT, OPERATORS, OPSETS, StandardBody, qualified
from tensorweld.frontends.onnx.tensors import DTYPES
from tensorweld.ir.dtypes import DType
from tensorweld.ir.graph.nodes import Value
from tensorweld.support.errors import DTypeError, FileFormatError, UnsupportedError

# ONNX Runtime's optimiser writes these into models of older opsets.
_USED_BEFORE_STANDARDISED = {"LayerNormalization": 17}


def _by_standard_body(*inputs: Item | None, standard_body: StandardBody) -> Sequence[Item]:
    return standard_body()


class Operator:
    """One version of an operator: what the standard allows, and how much of that its translation takes."""

    def __init__(self, domain: str, name: str, opset: int) -> None:
        self._key = domain, name, opset
        newest = min(OPSETS[-1], defs.onnx_opset_version())
        if not 0 <= opset <= newest:
            raise UnsupportedError(f"expected an opset up to {newest}, got {opset}")
        self.opset = opset = max(opset, _USED_BEFORE_STANDARDISED.get(name, 0))
        if not defs.has(name, opset, domain):
            raise FileFormatError(f"the operator {name} does not exist in the model's opset, {opset}")
        self.translate = OPERATORS.get(qualified(domain, name), _by_standard_body)
        self.binder = Binder(self.translate)
        self._schema = defs.get_schema(name, opset, domain)
        if not domain and self._schema.since_version < defs.get_schema(name, max(opset, OPSETS[0])).since_version:
            raise UnsupportedError(f"expected an opset of {OPSETS[0]} or newer for {name}, got {opset}")
        self._title = f"{name} in opset {opset}"
        self._inputs = list(self._schema.inputs)
        self._allowed_dtypes = [
            [dtype for spelled, dtype in DTYPES.items() if f"tensor({spelled})" in types]
            for types in (formal.types for formal in self._inputs)
        ]
        self._attributes: dict[str, Any] = dict(self._schema.attributes)
        self._defaults = {
            name: read_attribute(formal.default_value, None)
            for name, formal in self._attributes.items()
            if formal.default_value.type
        }

    def __reduce__(self) -> tuple[Any, ...]:
        return find_operator, self._key

    def check_arity(self, inputs: Sequence[str], outputs: Sequence[str]) -> None:
        schema = self._schema
        for role, names, least, most in (
            ("inputs", inputs, schema.min_input, schema.max_input),
            ("outputs", outputs, schema.min_output, schema.max_output),
        ):
            if not least <= len(names) <= most:
                expected = f"at least {least}" if len(names) < least else f"at most {most}"
                raise FileFormatError(f"{self._title} takes {expected} {role}, got {len(names)}")
        for position, name in enumerate(inputs):
            formal = self._inputs[min(position, len(self._inputs) - 1)]
            if not name and formal.option != defs.OpSchema.FormalParameterOption.Optional:
                raise FileFormatError(f"{self._title} needs its input {formal.name}, got none")

    def read_attributes(self, node: NodeProto, read: Callable[[AttributeProto], Any]) -> dict[str, Any]:
        """The keyword arguments of the translation."""
        values = dict(self._defaults)
        for attribute in node.attribute:
            name = attribute.name
            if name not in self._attributes:
                raise FileFormatError(
                    f"{self._title} has no attribute {name!r}; expected some of {sorted(self._attributes)}"
                )
            wanted = AttributeProto.AttributeType.Value(self._attributes[name].type.name)
            if attribute.type != wanted:
                expected, found = map(AttributeProto.AttributeType.Name, (wanted, attribute.type))
                raise FileFormatError(f"expected the attribute {name} to be of type {expected}, got {found}")
            values[name] = read(attribute)
            is_taken = self._takes(name) or self.translate is _by_standard_body
            if not is_taken and values[name] != self._defaults.get(name):
                raise UnsupportedError(f"the attribute {name}={values[name]!r} is not supported")
        for name, formal in self._attributes.items():
            if formal.required and name not in values:
                raise FileFormatError(f"{self._title} needs the attribute {name}, got none")
        return {name: value for name, value in values.items() if self._takes(name)}

    def call(self, inputs: Sequence[Item | None], attributes: Mapping[str, Any]) -> Any:
        """For an operator of another domain that is this one in disguise. It makes the first output."""
        if unknown := attributes.keys() - self._attributes.keys():
            raise UnsupportedError(f"the attribute {min(unknown)} is not supported")
        self.check_arity(["" if each is None else "given" for each in inputs], ["first"])
        self.check_dtypes(inputs)
        offered = {**self._defaults, **attributes, "opset": self.opset, "output_count": 1}
        return self.translate(*inputs, **{name: value for name, value in offered.items() if self._takes(name)})

    def _takes(self, attribute: str) -> bool:
        return attribute in self.binder.parameters or bool(self.binder.names(Parameter.VAR_KEYWORD))

    def check_dtypes(self, inputs: Sequence[Item | None]) -> None:
        bound: dict[str, DType] = {}
        for position, value in enumerate(inputs):
            if value is None:
                continue
            position = min(position, len(self._inputs) - 1)
            formal, allowed = self._inputs[position], self._allowed_dtypes[position]
            kind = {Value: "tensor", Coded: "tensor", Maybe: "optional", Map: "map"}.get(type(value), "seq")
            if not any(each.startswith((kind, f"optional({kind}")) for each in formal.types):
                raise DTypeError(f"the input {formal.name} cannot be {kind_of(value)}")
            if not isinstance(value, Value | Coded):
                continue
            if formal.type_str in bound and formal.is_homogeneous:
                allowed = [bound[formal.type_str]]
            if value.dtype not in allowed:
                expected = " or ".join(map(str, allowed))
                raise DTypeError(f"expected the input {formal.name} to be {expected}, got {value.dtype}")
            bound[formal.type_str] = value.dtype


class ForeignOperator:
    """An operator that has no schema in the onnx package, and is held to its translation's signature."""

    def __init__(self, name: str, opset: int) -> None:
        self.opset = opset
        self.translate = OPERATORS[name]
        self.binder = Binder(self.translate)
        self._name = name
        self._inputs, self._attributes = (
            [name for name in self.binder.names(kind) if name not in CONTEXT]
            for kind in (Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY)
        )
        self._is_variadic = bool(self.binder.names(Parameter.VAR_POSITIONAL))

    def __reduce__(self) -> tuple[Any, ...]:
        return ForeignOperator, (self._name, self.opset)

    def check_arity(self, inputs: Sequence[str], outputs: Sequence[str]) -> None:
        if not self._is_variadic and (extra := [name for name in inputs[len(self._inputs) :] if name]):
            raise UnsupportedError(f"the optional inputs {extra} are not supported")
        for position, formal in enumerate(self._inputs):
            is_given = any(inputs[position : position + 1])
            if not (is_given or self.binder.has_default(formal) or self.binder.takes(formal, NoneType)):
                raise FileFormatError(f"{self._name} needs its input {formal}, got none")

    def read_attributes(self, node: NodeProto, read: Callable[[AttributeProto], Any]) -> dict[str, Any]:
        values = {attribute.name: read(attribute) for attribute in node.attribute}
        for name, value in values.items():
            if name not in self._attributes and not self.binder.names(Parameter.VAR_KEYWORD):
                raise UnsupportedError(f"the attribute {name}={value!r} is not supported")
        for name in self._attributes:
            if name not in values and not self.binder.has_default(name):
                raise FileFormatError(f"{self._name} needs the attribute {name}, got none")
        return values

    def check_dtypes(self, inputs: Sequence[Item | None]) -> None:
        """The translation, and the ops that it builds, check the tensors' dtypes."""
        for item in inputs:
            if not isinstance(item, Value | Coded | None):
                raise DTypeError(f"expected tensors as inputs, got {kind_of(item)}")


@cache
def find_operator(domain: str, name: str, opset: int) -> Operator | ForeignOperator:
    """`opset` is the version of the operator's own domain."""
    if defs.has(name, domain):
        return Operator(domain, name, opset)
    return ForeignOperator(qualified(domain, name), opset)

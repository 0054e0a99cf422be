"""Function bodies: a model's own, and those by which the standard defines its composite operators."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from typing import Any

from onnx import AttributeProto, FunctionProto, NodeProto, TypeProto, defs, helper, shape_inference

from tensorweld.frontends.common.operands import with_fixed_shape
from tensorweld.frontends.onnx.containers import Item
from tensorweld.frontends.onnx.reader import domain_of
from tensorweld.frontends.onnx.table import qualified
from tensorweld.ir.graph.nodes import Value
from tensorweld.support.errors import FileFormatError, UnsupportedError


def detached(node: NodeProto) -> NodeProto:
    """A copy that does not keep the whole parsed file alive."""
    copy = NodeProto()
    copy.CopyFrom(node)
    return copy


def bound_nodes(function: FunctionProto, call: NodeProto, defaults: Iterable[AttributeProto] = ()) -> list[NodeProto]:
    """The function's nodes, with the call's attributes in place of the references to them."""
    given = {each.name: each for each in (*defaults, *function.attribute_proto, *call.attribute)}
    nodes = list(map(detached, function.node))
    _bind(nodes, given)
    return nodes


def _bind(nodes: Iterable[NodeProto], given: Mapping[str, AttributeProto]) -> None:
    for node in nodes:
        for position in reversed(range(len(node.attribute))):
            attribute = node.attribute[position]
            name, reference = attribute.name, attribute.ref_attr_name
            if not reference:
                _bind(attribute.g.node, given)
            elif reference in given:
                attribute.CopyFrom(given[reference])
                attribute.name = name
            else:
                del node.attribute[position]


@cache
def operators_with_bodies() -> frozenset[str]:
    """Their names, spelled as in the table of translations."""
    schemas: Sequence[Any] = defs.get_all_schemas()
    return frozenset(
        qualified(schema.domain, schema.name)
        for schema in schemas
        if schema.has_function or schema.has_context_dependent_function
    )


def standard_body(call: NodeProto, opset: int, inputs: Sequence[Item | None]) -> tuple[FunctionProto, list[NodeProto]]:
    """The standard's body for this node, which may depend on its attributes and its inputs' types."""
    schema: Any = defs.get_schema(call.op_type, opset, domain_of(call))
    fixed, dependent = schema.function_opset_versions, schema.context_dependent_function_opset_versions
    if not (versions := sorted([*fixed, *dependent])):
        raise UnsupportedError(f"the standard gives {call.op_type} no function body in opset {opset}")
    version = max((each for each in versions if each <= opset), default=versions[0])
    if version in fixed:
        function = FunctionProto.FromString(schema.get_function_with_opset_version(version))
    else:
        function = _dependent_body(schema, version, call, inputs)
        if not function.node:  # Some bodies are written only for fixed sizes.
            pinned = [with_fixed_shape(item) if isinstance(item, Value) else item for item in inputs]
            function = _dependent_body(schema, version, call, pinned)
    if not function.node:
        raise UnsupportedError("the standard's function body does not cover these attributes and input types")
    defaults = [each.default_value for each in schema.attributes.values() if each.default_value.type]
    return function, bound_nodes(function, call, defaults)


def _dependent_body(schema: Any, version: int, call: NodeProto, inputs: Sequence[Item | None]) -> FunctionProto:
    types = [_type_of(item).SerializeToString() for item in (*inputs, *[None] * (len(call.input) - len(inputs)))]
    try:
        data = schema.get_context_dependent_function_with_opset_version(version, call.SerializeToString(), types)
    except shape_inference.InferenceError as error:
        raise FileFormatError(str(error).removeprefix("[ShapeInferenceError] ")) from error
    except (RuntimeError, ValueError, IndexError, defs.SchemaError) as error:
        raise UnsupportedError(f"the standard's function body does not cover this node: {error}") from error
    function = FunctionProto()
    function.ParseFromString(data)
    return function


def _type_of(item: Item | None) -> TypeProto:
    if not isinstance(item, Value):
        return TypeProto()
    shape = [size if isinstance(size, int) else str(size) for size in item.shape]
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(item.dtype), shape)

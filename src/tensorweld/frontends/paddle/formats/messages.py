"""The protobuf messages of Paddle's files, with the fields that we read."""

from __future__ import annotations

from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError

from tensorweld.ir import dtypes
from tensorweld.ir.dtypes import DType
from tensorweld.support.errors import FileFormatError, UnsupportedError

# Each field is `number name type`, with `*` after the type of a repeated one.
_MESSAGES = {
    "Program": "1 blocks Block*, 4 version Version",
    "Version": "1 number int64",
    "Block": "3 variables Variable*, 4 ops Op*",
    "Variable": "1 name string, 2 type VariableType, 3 persistable bool",
    "VariableType": "1 kind int32, 2 selected_rows Tensor, 3 dense Dense",
    "Dense": "1 tensor Tensor, 2 lod_level int32",
    "Tensor": "1 dtype int32, 2 shape int64*",
    "Op": "1 inputs Slot*, 2 outputs Slot*, 3 name string, 4 attributes Attribute*",
    "Slot": "1 name string, 2 variables string*",
    "Attribute": (
        "1 name string, 2 kind int32, 3 int int32, 4 float float, 5 text bytes, 6 ints int32*, 7 floats float*, "
        "8 texts bytes*, 10 bool bool, 11 bools bool*, 12 block int32, 13 long int64, 14 blocks int32*, "
        "15 longs int64*, 16 doubles double*, 17 variable string, 18 variables string*, 19 double double, "
        "20 scalar Scalar, 21 scalars Scalar*"
    ),
    "Scalar": "2 bool bool, 3 int int64, 4 double double, 5 complex Complex",
    "Complex": "1 real double, 2 imag double",
}

# The field that holds an attribute's value, by the attribute's kind.
ATTRIBUTE_FIELDS = (
    *("int", "float", "text", "ints", "floats", "texts", "bool", "bools", "block", "long", "blocks", "longs"),
    *("doubles", "variable", "variables", "double", "scalar", "scalars"),
)
DENSE, SELECTED_ROWS, TENSOR_ARRAY = 7, 8, 13  # Kinds of variables.
DTYPES: dict[int, DType] = {
    0: dtypes.bool_,
    1: dtypes.int16,
    2: dtypes.int32,
    3: dtypes.int64,
    4: dtypes.float16,
    5: dtypes.float32,
    6: dtypes.float64,
    20: dtypes.uint8,
    21: dtypes.int8,
    22: dtypes.bfloat16,
    23: dtypes.complex64,
    24: dtypes.complex128,
}


def _describe() -> dict[str, Any]:
    """Paddle's are proto2, which would hand over bytes where a string is not UTF-8. Proto3 refuses the file."""
    file = descriptor_pb2.FileDescriptorProto(name="paddle.proto", syntax="proto3")
    kinds = descriptor_pb2.FieldDescriptorProto
    for name, fields in _MESSAGES.items():
        message = file.message_type.add(name=name)
        for number, field_name, spelled in map(str.split, fields.split(",")):
            label = kinds.LABEL_REPEATED if spelled.endswith("*") else kinds.LABEL_OPTIONAL
            field, type_name = message.field.add(name=field_name, number=int(number), label=label), spelled.rstrip("*")
            if label == kinds.LABEL_OPTIONAL:  # So that a zero is told from a field that is left out.
                field.proto3_optional, field.oneof_index = True, len(message.oneof_decl)
                message.oneof_decl.add(name=f"_{field_name}")
            if type_name in _MESSAGES:
                field.type, field.type_name = kinds.TYPE_MESSAGE, f".{type_name}"
            else:
                field.type = kinds.Type.Value(f"TYPE_{type_name.upper()}")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return {name: message_factory.GetMessageClass(pool.FindMessageTypeByName(name)) for name in _MESSAGES}


CLASSES = _describe()


def parse(name: str, data: bytes) -> Any:
    try:
        return CLASSES[name].FromString(data)
    except (DecodeError, UnicodeDecodeError) as error:  # The second, where protobuf is pure Python.
        raise FileFormatError("the file is truncated, damaged, or not one of Paddle's") from error


def dtype_of(code: int) -> DType:
    if code not in DTYPES:
        raise UnsupportedError(f"Paddle's element type number {code} is not supported")
    return DTYPES[code]

"""Reads the protobuf programs of Paddle 1 and 2.

A branch is spread over several ops there, which are gathered into one `If`:

    conditional_block(c) { a = ... }
    conditional_block(logical_not(c)) { b = ... }         if c: a = ...; y = a
    y = select_input([b, a], cast(c))                     else: b = ...; y = b
"""

from __future__ import annotations

from collections import ChainMap
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tensorweld.frontends.paddle import operators  # noqa: F401  It fills the tables.
from tensorweld.frontends.paddle.formats import messages
from tensorweld.frontends.paddle.old_names import old_op
from tensorweld.frontends.paddle.program import (
    Copy,
    Declaration,
    If,
    Operation,
    Program,
    Statement,
    Variable,
    While,
    assigned,
    declared_shape,
)
from tensorweld.ir import limits
from tensorweld.support.errors import FileFormatError, Location, UnsupportedError, blaming

_FIRST_WITH_SCALARS, _FIRST_UNKNOWN = 2_005_000, 4_000_000  # Paddle's own version, as the program records it.
_PLACEHOLDER = float(np.float32(1.77113e27))  # The value of a variable that Python has not assigned yet.
_CONDITIONALS = ("conditional_block", "conditional_block_infer")


def read_program(data: bytes) -> Program:
    limits.PROGRAM_BYTES.enforce(len(data))
    message = messages.parse("Program", data)
    limits.NODES.enforce(sum(len(block.ops) for block in message.blocks))
    if not message.blocks:
        raise FileFormatError("expected a program with blocks: the file is empty, damaged, or not one of Paddle's")
    if (version := message.version.number) >= _FIRST_UNKNOWN:
        raise UnsupportedError(
            f"the program's format is that of Paddle {version // 1_000_000}, and 3 is the newest known"
        )
    return _Reader(message).read()


def _scalar(message: Any) -> Any:
    value = next((value for _, value in message.ListFields()), 0)
    return value if isinstance(value, int | float) else complex(value.real, value.imag)


@dataclass(frozen=True)
class _Op:
    """An op whose names have been looked up. Slots without variables are left out."""

    name: str
    location: Location
    inputs: dict[str, list[Variable]]
    outputs: dict[str, list[Variable]]
    attributes: dict[str, Any]

    def slot(self, name: str, count: int = 1) -> list[Variable]:
        variables = self.inputs.get(name) or self.outputs.get(name, [])
        if len(variables) != count:
            raise FileFormatError(f"expected {count} variables in the slot {name}, got {len(variables)}")
        return variables

    def number(self, name: str) -> int:
        if not isinstance(number := self.attributes.get(name), int):
            raise FileFormatError(f"expected a number as the attribute {name}, got {number!r}")
        return number


@dataclass
class _Block:
    names: ChainMap[str, Variable]
    statements: list[Statement] = field(default_factory=list)

    def find(self, name: str) -> Variable:
        if name not in self.names:
            raise FileFormatError(f"the variable {name!r} is not declared")
        return self.names[name]

    def since_last_branch(self) -> tuple[If | None, list[Statement]]:
        for position in reversed(range(len(self.statements))):
            if isinstance(branch := self.statements[position], If):
                return branch, self.statements[position + 1 :]
        return None, []


def _made_by(name: str, variable: Variable, statements: list[Statement]) -> list[Variable]:
    """What the op that last assigns the variable reads, if it is one of this name."""
    maker = next((each for each in reversed(statements) if variable in assigned([each])), None)
    return maker.reads() if isinstance(maker, Operation) and maker.name == name else []


class _Reader:
    def __init__(self, message: Any) -> None:
        self._message = message
        self._program = Program()
        self._types: dict[Variable, Any] = {}
        self._read_blocks: set[int] = set()
        self._ports: dict[str, dict[int, Variable]] = {"feed": {}, "fetch": {}}

    def read(self) -> Program:
        program = self._program
        program.statements = self._block(0, ChainMap())
        inputs, outputs = ([ports[column] for column in sorted(ports)] for ports in self._ports.values())
        for each in inputs:
            if self._types[each].kind != messages.DENSE:
                raise UnsupportedError(f"expected the input {each.name!r} to be a dense tensor")
        program.inputs = {each.name: self._declaration(each) for each in inputs}
        program.outputs = [(each.name, self._declaration(each)) for each in outputs]
        return program

    def _declaration(self, variable: Variable) -> Declaration:
        declared = self._types[variable]
        is_sparse = declared.kind == messages.SELECTED_ROWS
        tensor = declared.selected_rows if is_sparse else declared.dense.tensor
        return Declaration(variable, messages.dtype_of(tensor.dtype), declared_shape(tensor.shape), is_sparse)

    def _block(self, number: int, outer: ChainMap[str, Variable]) -> list[Statement]:
        limits.PADDLE_BLOCK_DEPTH.enforce(len(outer.maps) - 1)
        if number in self._read_blocks or not 0 <= number < len(self._message.blocks):
            raise FileFormatError(f"block {number} does not exist, or is used twice")
        self._read_blocks.add(number)
        message, block = self._message.blocks[number], _Block(outer.new_child())
        for declared in message.variables:
            is_stored = declared.persistable and declared.type.kind in (messages.DENSE, messages.SELECTED_ROWS)
            if is_stored and declared.name in outer:
                continue
            is_never_scalar = self._message.version.number < _FIRST_WITH_SCALARS and declared.type.dense.tensor.shape
            block.names[declared.name] = variable = Variable(str(declared.name), bool(is_never_scalar))
            self._types[variable] = declared.type
            if declared.type.kind == messages.TENSOR_ARRAY:
                block.statements.append(Operation(Location(variable.name), "create_array", {}, [variable]))
            if is_stored:
                self._program.weights.append(self._declaration(variable))
        for position, op in enumerate(message.ops):
            made = next((slot.variables[0] for slot in op.outputs if slot.variables), None)
            title = f"op {position}" + (f" of block {number}" if number else "")
            with blaming(location := Location(f"{title} ({op.name})" + (f", for {made!r}" if made else ""))):
                self._statement(_looked_up(op, block, location), block, title)
        return block.statements

    def _statement(self, op: _Op, block: _Block, title: str) -> None:
        if op.name in self._ports:
            (port,) = op.slot("Out" if op.name == "feed" else "X")
            self._ports[op.name][op.number("col")] = block.find(port.name)
        elif op.name == "while":
            body = self._block(op.number("sub_block"), block.names)
            block.statements.append(While(op.location, op.slot("Condition")[0], body))
        elif op.name in _CONDITIONALS:
            _conditional(op, self._block(op.number("sub_block"), block.names), block)
        elif op.name == "select_input":
            _select(op, block)
        elif op.name == "assign" and "X" in op.inputs:  # Unlike an op, a copy may hand on a placeholder.
            block.statements.append(Copy(op.location, op.slot("Out"), op.slot("X")))
        elif op.name == "assign_value" and op.attributes.get("fp32_values") == (_PLACEHOLDER,):
            block.statements.append(Operation(op.location, "placeholder", {}, op.slot("Out")))
        elif (old := old_op(op.name)) is not None:
            arguments, results = old.arguments(op.inputs, op.outputs, op.attributes), old.results(op.outputs)
            block.statements.append(Operation(op.location, old.operator.name, arguments, results))
        else:
            self._program.unsupported.setdefault(op.name, []).append(title)


def _looked_up(op: Any, block: _Block, location: Location) -> _Op:
    def slots(listed: Any) -> dict[str, list[Variable]]:
        # Variables that do not matter may have been pruned from the declarations.
        return {
            slot.name: [block.names.get(name) or Variable(name) for name in slot.variables]
            for slot in listed
            if slot.variables
        }

    def attribute(message: Any) -> Any:
        if not 0 <= message.kind < len(messages.ATTRIBUTE_FIELDS):
            raise FileFormatError(f"the attribute {message.name} is of the unknown kind {message.kind}")
        field = messages.ATTRIBUTE_FIELDS[message.kind]
        kind, stored = field.removesuffix("s"), getattr(message, field)
        read = {"text": lambda data: data.decode(errors="replace"), "scalar": _scalar, "variable": block.find}
        items = [read[kind](each) if kind in read else each for each in ([stored] if kind == field else stored)]
        return items if kind == "variable" else items[0] if kind == field else tuple(items)

    return _Op(op.name, location, slots(op.inputs), slots(op.outputs), {a.name: attribute(a) for a in op.attributes})


def _conditional(op: _Op, body: list[Statement], block: _Block) -> None:
    if not op.attributes.get("is_scalar_condition"):
        raise UnsupportedError("a block that runs if its inputs are not empty is not supported")
    (condition,), (branch, since) = op.slot("Cond"), block.since_last_branch()
    if (
        branch is not None
        and not branch.if_false
        and len(since) == 1
        and _made_by("logical_not", condition, since) == [branch.condition]
        and branch.condition not in assigned([branch])
    ):
        branch.if_false.extend([*since, *body])
    else:
        block.statements.append(If(op.location, condition, body, []))


def _select(op: _Op, block: _Block) -> None:
    (mask,), (branch, since) = op.slot("Mask"), block.since_last_branch()
    if_false, if_true = (Copy(op.location, op.slot("Out"), [each]) for each in op.slot("X", 2))
    if (
        branch is not None
        and _made_by("cast", mask, since) == [branch.condition]
        and branch.condition not in assigned([branch, *since])
        and {*op.inputs["X"], *op.outputs["Out"]}.isdisjoint(assigned(since))
    ):
        branch.if_true.append(if_true)
        branch.if_false.append(if_false)
    else:
        block.statements.append(If(op.location, mask, [if_true], [if_false]))

"""Reads the JSON programs of Paddle 3."""

from __future__ import annotations

import json
from collections import defaultdict
from typing import Any

from tensorweld.frontends.paddle.operators import OPERATORS
from tensorweld.frontends.paddle.program import (
    Copy,
    Declaration,
    If,
    Operation,
    Program,
    Statement,
    Variable,
    While,
    declared_shape,
)
from tensorweld.ir import limits
from tensorweld.ir.dtypes import BY_SHORT_NAME
from tensorweld.support.errors import FileFormatError, Location, TensorweldError, UnsupportedError, blaming

NEWEST_VERSION = 4
_DIALECTS = {"0": "builtin.", "1": "", "2": "cf."}
_NON_FINITE = {"INF": float("inf"), "-INF": -float("inf"), "NaN": float("nan")}


def read_program(data: bytes) -> Program:
    limits.PROGRAM_BYTES.enforce(len(data))
    try:
        root = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise FileFormatError(f"the file is truncated, damaged, or not JSON: {error}") from error
    header = root.get("base_code") if isinstance(root, dict) else None
    if not isinstance(header, dict) or header.get("magic") != "pir":
        raise FileFormatError("this JSON file is not a Paddle program")
    try:
        if (version := header["version"]) > NEWEST_VERSION:
            known = f"versions up to {NEWEST_VERSION}, which Paddle 3.3 writes"
            raise UnsupportedError(f"the program has format version {version}, and tensorweld reads {known}")
        return _Reader().read(root["program"])
    except TensorweldError:
        raise
    except (LookupError, TypeError, ValueError, AttributeError, OverflowError, RecursionError) as error:
        raise FileFormatError(f"the program is damaged: {type(error).__name__}: {error}") from error


def _attribute(entry: dict[str, Any], depth: int = 0) -> Any:
    limits.EXPRESSION_DEPTH.enforce(depth)
    if "VD" in entry:
        return _NON_FINITE[entry["VD"]]
    kind, data = entry["#"], entry.get("D")
    if kind == "0.a_array":
        return tuple(_attribute(each, depth + 1) for each in data or ())
    if kind in ("0.a_c64", "0.a_c128"):
        return complex(*entry["D"])
    return tuple(data) if isinstance(data, list) else data


def _declaration(variable: Variable, result: dict[str, Any]) -> Declaration:
    if (kind := result["TT"]["#"]) != "0.t_dtensor":
        raise UnsupportedError(f"expected {variable.name!r} to be a dense tensor, got the type {kind!r}")
    element, shape, *_ = result["TT"]["D"]
    name = element["#"].removeprefix("0.t_").replace("ui", "u")
    if name not in BY_SHORT_NAME:
        raise UnsupportedError(f"{variable.name!r} has the element type {name!r}, which is not supported")
    return Declaration(variable, BY_SHORT_NAME[name], declared_shape(shape))


def _blocks(owner: dict[str, Any]) -> list[dict[str, Any]]:
    return [block for region in owner.get("regions", ()) for block in region["blocks"]]


def _is_placeholder(name: str, attributes: dict[str, Any], op: dict[str, Any]) -> bool:
    """A variable that Python has not assigned yet is a scalar zero that claims the type which it will get."""
    return name == "full" and attributes["shape"] == () and op["O"][0]["TT"]["D"][1] != []


class _Reader:
    def __init__(self) -> None:
        self._program = Program()
        self._op_count = 0
        self._variables: dict[int, Variable] = {}  # The result of an in-place op is its operand's variable.
        self._weights: dict[str, Variable] = {}
        self._outputs: dict[int, list[tuple[str, Declaration]]] = defaultdict(list)

    def read(self, root: dict[str, Any]) -> Program:
        (block,) = _blocks(root)
        self._program.statements, _ = self._block(block, 0)
        self._program.outputs = [each for column in sorted(self._outputs) for each in self._outputs[column]]
        return self._program

    def _define(self, number: int, variable: Variable | None = None) -> Variable:
        self._variables[number] = variable or Variable(f"%{number}")
        return self._variables[number]

    def _operand(self, number: int) -> Variable:
        if number not in self._variables:
            raise FileFormatError(f"%{number} is not an input, a weight or an earlier op's result")
        return self._variables[number]

    def _block(self, block: dict[str, Any], depth: int) -> tuple[list[Statement], list[Variable]]:
        """Its statements, and what it yields."""
        self._op_count += len(block["ops"])
        limits.NODES.enforce(self._op_count)
        limits.PADDLE_BLOCK_DEPTH.enforce(depth)
        statements: list[Statement] = []
        for op in block["ops"]:
            if op["#"] == "p":
                self._parameter(op)
                continue
            dialect, _, name = op["#"].partition(".")
            name = _DIALECTS.get(dialect, f"{dialect}.") + name
            attributes = {entry["N"]: _attribute(entry["AT"]) for entry in op["A"]}
            title = f"op %{op['O'][0]['%']}" if op["O"] else "an op"
            layer = f" in {layer}" if (layer := attributes.pop("struct_name", "").strip("/")) else ""
            with blaming(location := Location(f"{title} ({name}){layer}")):
                operands = [self._operand(each["%"]) if each["%"] else None for each in op["I"]]
                given = list(filter(None, operands))
                if name == "cf.yield":
                    return statements, given
                if name in ("data", "feed", "fetch"):
                    self._port(op, attributes["name"], attributes.get("col"), given)
                elif name in ("if", "while"):
                    statements += (self._if if name == "if" else self._while)(op, location, given, depth + 1)
                elif _is_placeholder(name, attributes, op):
                    statements.append(Operation(location, "placeholder", {}, self._results(op)))
                elif name in OPERATORS or name.removesuffix("_") in OPERATORS:
                    statements.append(self._operation(op, location, name, operands, attributes))
                else:
                    self._program.unsupported.setdefault(name, []).append(title + layer)
                    self._results(op)
        return statements, []

    def _results(self, op: dict[str, Any]) -> list[Variable]:
        return [self._define(each["%"]) for each in op["O"]]

    def _parameter(self, op: dict[str, Any]) -> None:
        """An export with `trainable=False` has no result attributes, and stores every parameter."""
        name, is_stored = str(op["A"][3]), "OA" not in op or op["OA"][0]
        if name not in self._weights:
            self._weights[name] = Variable(name)
            if is_stored:
                self._program.weights.append(_declaration(self._weights[name], op["O"]))
        self._define(op["O"]["%"], self._weights[name])

    def _port(self, op: dict[str, Any], name: str, column: int | None, fetched: list[Variable]) -> None:
        (result,) = op["O"]
        if fetched:
            self._outputs[column or 0].append((str(name), _declaration(fetched[0], result)))
        elif name in self._program.inputs:
            self._define(result["%"], self._program.inputs[name].variable)
        else:
            self._program.inputs[str(name)] = _declaration(self._define(result["%"], Variable(name)), result)

    def _operation(
        self, op: dict[str, Any], location: Location, name: str, operands: list[Any], attributes: dict[str, Any]
    ) -> Operation:
        operator, results = OPERATORS.get(name) or OPERATORS[name.removesuffix("_")], self._results(op)
        if name == "builtin.combine":
            return Operation(location, name, {"parts": operands}, results)
        if name == "builtin.split":
            return Operation(location, name, {"parts": operands[0]}, [results])
        if (name.endswith("_") or name == "array_pop") and operator.overwrites is not None:
            results[0] = self._define(op["O"][0]["%"], operands[operator.overwrites])
        return Operation(location, operator.name, operator.arguments(operands, attributes), results)

    def _if(self, op: dict[str, Any], location: Location, operands: list[Variable], depth: int) -> list[Statement]:
        (condition,), sides = operands, [self._block(block, depth) for block in _blocks(op)]
        results = self._results(op)
        if_true, if_false = ([*body, _copy(location, results, yielded)] for body, yielded in sides)
        return [If(location, condition, if_true, if_false)]

    def _while(self, op: dict[str, Any], location: Location, operands: list[Variable], depth: int) -> list[Statement]:
        (block,) = _blocks(op)
        state = [Variable("the loop's condition"), *(self._define(each["#"]) for each in block["args"])]
        body, yielded = self._block(block, depth)
        return [
            _copy(location, state, operands),
            While(location, state[0], [*body, _copy(location, state, yielded)]),
            _copy(location, self._results(op), state[1:]),
        ]


def _copy(location: Location, targets: list[Variable], sources: list[Variable]) -> Copy:
    if len(targets) != len(sources):
        raise FileFormatError(f"expected {len(targets)} values to be handed on, got {len(sources)}")
    return Copy(location, targets, sources)

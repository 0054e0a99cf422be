"""Ops with regions: a branch, a loop, and a scan, which is a loop over the first axis of some tensors.

A size may differ between the branches, or from one iteration to the next. Such a size is a symbol that the node
defines, and the attribute `defines` lists each as (result, axis, symbol). In a loop the symbol is the size of the
carried value during an iteration, and after the last one it is that of the result.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from itertools import combinations
from typing import Any, TypeAlias

from tensorweld.ir.dtypes import Array, bool_
from tensorweld.ir.graph.builder import Builder, broadcasts_in, current_builder
from tensorweld.ir.graph.contracts import FLAG, NATURAL, SIZE, SYMBOL, Contract, Form, Needs, or_none, tuple_of
from tensorweld.ir.graph.copying import Copier
from tensorweld.ir.graph.nodes import Defines, Op, Region, Value, sizes_in
from tensorweld.ir.graph.op import Kind
from tensorweld.ir.shapes.conditions import broadcastable, equal
from tensorweld.ir.shapes.symbolic import Size, Symbol, free
from tensorweld.ir.shapes.types import TensorType, with_entry
from tensorweld.ops.creation import from_size, full, number, positions, require_shape
from tensorweld.ops.indexing import coordinates, scatter
from tensorweld.ops.views import conform, narrow, reshape
from tensorweld.support.errors import DTypeError, ShapeError

Step: TypeAlias = Callable[..., Sequence[Value]]


def _is_definition(item: Any) -> bool:
    forms = (NATURAL, NATURAL, SYMBOL)
    return isinstance(item, tuple) and len(item) == 3 and all(form.admits(each) for form, each in zip(forms, item))


_DEFINES = tuple_of(Form("(result, axis, symbol)", _is_definition))


def _types(values: Iterable[Value]) -> list[TensorType]:
    return [value.type for value in values]


def _with_defined_sizes(types: Sequence[TensorType], defines: Defines) -> tuple[TensorType, ...]:
    changed = list(types)
    for position, axis, symbol in defines:
        if position >= len(types) or axis >= types[position].rank:
            raise ShapeError(f"{_listed(types)} has no axis {axis} in value {position} for the size {symbol}")
        changed[position] = TensorType(changed[position].dtype, with_entry(changed[position].shape, axis, symbol))
    return tuple(changed)


def _listed(types: Iterable[TensorType]) -> str:
    return f"({', '.join(map(str, types))})"


def _require_alike(first: Sequence[TensorType], second: Sequence[TensorType], message: str) -> None:
    """Only their sizes may differ."""
    kinds = [[(each.dtype, each.rank) for each in types] for types in (first, second)]
    if kinds[0] != kinds[1]:
        has_ranks = [rank for _, rank in kinds[0]] == [rank for _, rank in kinds[1]]
        raise (DTypeError if has_ranks else ShapeError)(message.format(_listed(first), _listed(second)))


def _require_flag(name: str, flag: TensorType) -> None:
    if flag != TensorType(bool_, ()):
        raise DTypeError(f"{name} needs a bool[] predicate, got {flag}")


def inner_symbols(region: Region) -> set[Symbol]:
    """Those that the region's nodes define."""
    return {symbol for node in region.walk() for symbol in node.new_symbols()}


def is_same_size(first: Size, second: Size) -> bool:
    """Sizes that are known on entry, and equal in this call, are guarded to stay so."""
    first, second = current_builder().resolve((first, second))
    is_equal_now = (
        current_builder().is_known_on_entry(first - second)
        and current_builder().with_hints(equal(first, second)).truth()
    )
    return first == second or bool(is_equal_now and current_builder().decide(equal(first, second)))


def _differing(first: Sequence[Value], second: Sequence[Value]) -> list[tuple[int, int]]:
    return [
        (position, axis)
        for position, pair in enumerate(zip(first, second))
        for axis, sizes in enumerate(zip(*(each.shape for each in pair)))
        if not is_same_size(*sizes)
    ]


def _spelled_like(values: Sequence[Value], models: Sequence[Value], skipped: Iterable[tuple[int, int]]) -> list[Value]:
    """The values with the models' sizes, which they are known to have, but for the `skipped` axes."""
    shapes = [list(model.shape) for model in models]
    for position, axis in skipped:
        shapes[position][axis] = values[position].shape[axis]
    return [conform(value, shape, "a size changed") for value, shape in zip(values, shapes)]


# Branching

_BRANCHES_DIFFER = "cond needs branches with equal result types, got {} and {}"


def _infer_cond(predicate: TensorType, *, regions: Sequence[Region], defines: Defines = ()) -> tuple[TensorType, ...]:
    _require_flag("cond", predicate)
    first, second = (_types(region.results) for region in regions)
    _require_alike(first, second, _BRANCHES_DIFFER)
    if (types := _with_defined_sizes(first, defines)) != _with_defined_sizes(second, defines):
        raise ShapeError(_BRANCHES_DIFFER.format(_listed(first), _listed(second)))
    return types


def _reference_cond(predicate: Array, *, regions: Sequence[Callable[[], list[Array]]]) -> tuple[Array, ...]:
    return tuple(regions[0 if predicate else 1]())


def _cond_needs(_: TensorType, *, regions: Sequence[Region], defines: Defines = ()) -> Needs:
    yield not any(region.params for region in regions), "branches without parameters"
    inside = tuple(item for region in regions for node in region.walk() for item in node.attributes.values())
    yield free(*sizes_in(inside)).isdisjoint(sizes_in(defines)), "branches that do not use the sizes that it defines"


cond: Op = Op(
    name="cond",
    kind=Kind.OPAQUE,
    contract=Contract(1, {"defines": _DEFINES}, _cond_needs, optional=("defines",), regions=2),
    infer=_infer_cond,
    reference=_reference_cond,
)


def branch(predicate: Value, if_true: Step, if_false: Step) -> tuple[Value, ...]:
    """The results of one of the two. Only that one runs."""
    builder = current_builder()
    with builder.region() as first:
        first.results = list(if_true())
    with builder.region() as second:
        second.results = list(if_false())
    return either_region(predicate, first, second)


def either_region(predicate: Value, first: Region, second: Region) -> tuple[Value, ...]:
    """`branch`, of sides that are built already."""
    builder = current_builder()
    with builder.region(second):
        _require_alike(_types(first.results), _types(second.results), _BRANCHES_DIFFER)
        places = _differing(first.results, second.results)
        second.results = _spelled_like(second.results, first.results, places)
    defines = tuple((*place, builder.new_symbol("size")) for place in places)
    return builder.emit_node(cond, [predicate], {"defines": defines} if defines else {}, [first, second])


# Loops

_CARRIED_DIFFER = "a loop must hand on values of the types that it starts with, {}, but gives {}"


def _carried_types(initials: Sequence[TensorType], body: Region, defines: Defines) -> tuple[TensorType, ...]:
    types, handed_on = _with_defined_sizes(initials, defines), _types(body.results[: len(initials)])
    _require_alike(initials, handed_on, _CARRIED_DIFFER)
    if not types == _with_defined_sizes(handed_on, defines) == tuple(_types(body.params[: len(initials)])):
        raise ShapeError(_CARRIED_DIFFER.format(_listed(initials), _listed(handed_on)))
    return types


def _carrying(
    builder: Builder, initials: Sequence[Value], step: Step, resized: Iterable[tuple[int, int]] = ()
) -> tuple[Region, Defines]:
    """Builds `step` on parameters like the initial values, and again whenever it turns out to change a size.

    Its first results are the carried values. It may add parameters and results of its own.
    """
    defines: Defines = tuple((*place, builder.new_symbol("size")) for place in resized)
    while True:
        with builder.region() as body:
            params = [builder.parameter(None, type) for type in _with_defined_sizes(_types(initials), defines)]
            results = list(step(*params))
            carried, others = results[: len(params)], results[len(params) :]
            _require_alike(_types(initials), _types(carried), _CARRIED_DIFFER)
            places = _differing(params, carried)
            if not (new := [place for place in places if place not in [each[:2] for each in defines]]):
                body.results = _spelled_like(carried, params, places) + others
                return body, defines
        defines += tuple((*place, builder.new_symbol("size")) for place in new)


def _infer_loop(*initials: TensorType, regions: Sequence[Region], defines: Defines, **_: Any) -> tuple[TensorType, ...]:
    _require_flag("a loop", initials[0])
    if not len(initials) == len(regions[0].params) == len(regions[0].results):
        raise ShapeError(_CARRIED_DIFFER.format(_listed(initials), _listed(_types(regions[0].results))))
    return _carried_types(initials, regions[0], defines)


def _reference_loop(*carried: Array, regions: Sequence[Callable[..., list[Array]]], limit: int | None) -> Any:
    count = 0
    while carried[0] and (limit is None or count < limit):
        carried, count = tuple(regions[0](*carried, iteration=count)), count + 1
    return carried


def _loop_needs(*_: TensorType, limit: Size | None, counter: Symbol, defines: Defines, **__: Any) -> Needs:
    yield free(*sizes_in(limit)).isdisjoint(sizes_in((counter, defines))), "a limit that is known before it starts"


# Hands its operands from one iteration to the next while the first of them is true, `limit` times at most.
# The symbol `counter` is the number of iterations so far.
loop = Op(
    name="loop",
    kind=Kind.OPAQUE,
    contract=Contract(
        1, {"counter": SYMBOL, "limit": or_none(SIZE), "defines": _DEFINES}, _loop_needs, is_variadic=True, regions=1
    ),
    infer=_infer_loop,
    reference=_reference_loop,
)


def repeat(
    initials: Sequence[Value], step: Step, limit: Size | None = None, resized: Iterable[tuple[int, int]] = ()
) -> tuple[Value, ...]:
    """`step(counter, *carried)` gives the next carried values. The first says whether to go on.

    A caller that knows which sizes change lists them in `resized`, each as (position, axis), and saves a pass.
    """
    builder = current_builder()
    counter = builder.new_symbol("iteration")
    body, defines = _carrying(builder, initials, lambda *carried: step(counter, *carried), resized)
    return builder.emit_node(loop, initials, {"counter": counter, "limit": limit, "defines": defines}, [body])


# Scans


def _infer_scan(
    *operands: TensorType, regions: Sequence[Region], carried: int, length: Size, reverse: bool, defines: Defines
) -> tuple[TensorType, ...]:
    (body,) = regions
    stacked_params = [TensorType(each.dtype, (length, *each.shape)) for each in _types(body.params[carried:])]
    if list(operands[carried:]) != stacked_params:
        raise ShapeError(f"scan needs {_listed(stacked_params)} to walk along, got {_listed(operands[carried:])}")
    outputs, changing = _types(body.results[carried:]), inner_symbols(body) | {each[2] for each in defines}
    for output in outputs:
        if not changing.isdisjoint(free(*output.shape)):
            raise ShapeError(f"scan cannot stack values whose sizes change from step to step, got {output}")
    stacked = (TensorType(each.dtype, (length, *each.shape)) for each in outputs)
    return (*_carried_types(operands[:carried], body, defines), *stacked)


def _scan_needs(*operands: TensorType, carried: int, length: Size, defines: Defines, **_: Any) -> Needs:
    yield carried <= len(operands), "an operand for each carried value"
    yield free(length).isdisjoint(sizes_in(defines)), "a length that is known before it starts"


def require_row_shape(shape: Sequence[Size]) -> None:
    """A stack has its rows' shape even if no step runs, so the body's own checks of that shape are not enough."""
    for call in broadcasts_in(*shape):
        for left, right in combinations(call.arguments, 2):
            message = ("cannot broadcast sizes ", left, " and ", right, " together")
            current_builder().require(broadcastable(left, right), ShapeError, *message)
    require_shape(shape)


def with_row(stack: Value, position: Size, row: Value) -> Value:
    """The stack with one row set, at a position that the caller knows to exist."""
    row = conform(row, stack.shape[1:], "expected rows of shape ", stack.shape[1:], " to stack, got ", row.shape)
    place = {0: reshape(from_size(position), shape=(1,))}
    return scatter(stack, reshape(row, shape=(1, *row.shape)), *coordinates(stack, place, 0), mode="set")


def _scan_as_loop(
    *operands: Value, regions: Sequence[Region], carried: int, length: Size, reverse: bool, defines: Defines
) -> tuple[Value, ...]:
    """The stacks are carried too, and each iteration sets its row of them in place."""
    (body,), builder = regions, current_builder()
    stacks = [full((length, *each.shape), 0, each.dtype) for each in body.results[carried:]]
    initials = [number(True, bool_), *operands[:carried], *stacks]
    counter, defines = builder.new_symbol("iteration"), tuple((at + 1, axis, size) for at, axis, size in defines)
    row = length - 1 - counter if reverse else counter
    with builder.region() as step:
        flag, *params = (builder.parameter(None, each) for each in _with_defined_sizes(_types(initials), defines))
        slices = [reshape(narrow(each, 0, row, 1), shape=each.shape[1:]) for each in operands[carried:]]
        results = Copier(builder).inline(body, [*params[:carried], *slices])
        filled = (with_row(stack, row, output) for stack, output in zip(params[carried:], results[carried:]))
        step.results = [flag, *results[:carried], *filled]
    return builder.emit_node(loop, initials, {"counter": counter, "limit": length, "defines": defines}, [step])[1:]


# The first `carried` operands are handed from step to step, and each step gets one row of each of the others.
# Its further results are stacked, at the row that it got.
scan: Op = Op(
    name="scan",
    kind=Kind.COMPOSITE,
    contract=Contract(
        1,
        {"carried": NATURAL, "length": SIZE, "reverse": FLAG, "defines": _DEFINES},
        _scan_needs,
        is_variadic=True,
        regions=1,
    ),
    infer=_infer_scan,
    decompose=_scan_as_loop,
)


def scan_along(
    builder: Builder,
    initials: Sequence[Value],
    rows: Sequence[Value],
    step: Step,
    length: Size,
    *,
    reverse: bool = False,
) -> tuple[Value, ...]:
    """`step(*carried, *row)` gives the next carried values, and then those to stack."""
    if not initials and not rows:  # Passes find a node's builder through its values, so it needs one.
        return scan_along(builder, [], [positions([length], 0)], lambda _: step(), length, reverse=reverse)
    message = ("scan needs ", length, " rows in each array, got shapes ", tuple(each.shape for each in rows))
    rows = [conform(each, (length, *each.shape[1:]), *message) for each in rows]

    def with_rows(*carried: Value) -> Sequence[Value]:
        return step(*carried, *(builder.parameter(None, TensorType(each.dtype, each.shape[1:])) for each in rows))

    body, defines = _carrying(builder, initials, with_rows)
    changing = inner_symbols(body) | {symbol for _, _, symbol in defines}
    for output in body.results[len(initials) :]:
        require_row_shape([size for size in output.shape if changing.isdisjoint(free(size))])
    attributes = {"carried": len(initials), "length": length, "reverse": reverse, "defines": defines}
    return builder.emit_node(scan, [*initials, *rows], attributes, [body])

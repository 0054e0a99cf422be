"""Functions that Python or NumPy would answer for a stand-in itself, and not for what it stands for."""

from __future__ import annotations

import bisect
import functools
import heapq
import inspect
import itertools
import math
import operator
import os
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from tensorweld.frontends.numpy.flow import lists
from tensorweld.frontends.numpy.flow.branching import as_bool, holds
from tensorweld.frontends.numpy.flow.items import (
    MISSING,
    Closure,
    Deferred,
    Interpreted,
    TracedRange,
    class_of,
    is_kind,
    rows_in,
)
from tensorweld.frontends.numpy.flow.python_trace import python_trace
from tensorweld.frontends.numpy.functions.arrays.callbacks import CALLBACKS
from tensorweld.frontends.numpy.functions.scalars import conversions, loops, math_module
from tensorweld.frontends.numpy.lifting import as_dtype, as_size, is_python_int
from tensorweld.frontends.numpy.outside import effects, float_errors
from tensorweld.frontends.numpy.outside.effects import world
from tensorweld.frontends.numpy.outside.reading import fixed
from tensorweld.frontends.numpy.python import (
    calling,
    containers,
    iteration,
    iterators,
    natives,
    objects,
    operations,
    outsiders,
    prelude,
    sourceless,
)
from tensorweld.frontends.numpy.stand_in import OVERRIDES, StandIn
from tensorweld.frontends.numpy.tracer import TracedInt, Tracer, traced_int
from tensorweld.ir.dtypes import SHORT_NAMES
from tensorweld.ir.shapes import symbolic
from tensorweld.ir.shapes.conditions import less
from tensorweld.ops.views import normalize_axis
from tensorweld.support.errors import ShapeError

Intrinsic = Callable[..., Any]


def intrinsic_for(function: Any) -> Intrinsic | None:
    return _table().get(id(function))


def _settling(intrinsic: Intrinsic) -> Intrinsic:
    return lambda *args, **kwargs: operations.with_options(partial(intrinsic, **kwargs), *args)


def _on_stand_ins(function: Any, traced: Intrinsic, special: str = "") -> Intrinsic:
    """`traced` takes over where there is a stand-in among the arguments."""

    def intrinsic(*args: Any, **kwargs: Any) -> Any:
        if special and args and (method := objects.users_method(args[0], special)):
            return calling.call(method, args[1:])
        is_traced = any(is_kind(each, StandIn) for each in (*args, *kwargs.values()))
        return natives.call(traced if is_traced else function, args, kwargs, is_operator=not is_traced)

    return _settling(intrinsic)


def _in_python(function: Any, *first: Any) -> Intrinsic:
    return partial(calling.call_prelude, function, *first)


# Types


def _is_instance(item: Any, kinds: Any) -> Any:
    def test(each: Any) -> bool:
        try:
            return issubclass(class_of(each), kinds)
        except TypeError:  # A protocol with attributes asks the instance.
            return isinstance(natives.for_library(each), kinds)

    return natives.natively(lambda: as_bool(holds(item, test)))


def _type(*args: Any) -> Any:
    if len(args) != 1:
        raise python_trace().refusal("a class cannot be made in a compiled function")
    return class_of(args[0])


def _getattr(item: Any, name: Any, *default: Any) -> Any:
    name = natives.as_key(name)
    return (
        calling.call_prelude(prelude.attribute_or, item, name, *default)
        if default
        else objects.get_attribute(item, name)
    )


def _hasattr(item: Any, name: Any) -> Any:
    if is_kind(item, StandIn):
        return objects.stand_in_has(item, name)
    return calling.call_prelude(prelude.has_attribute, item, name)


def _text(function: Any) -> Intrinsic:
    def intrinsic(*args: Any, **kwargs: Any) -> Any:
        names = {str: ("__str__", "__repr__"), repr: ("__repr__",), format: ("__format__",)}.get(function, ())
        method = next(filter(None, (objects.users_method(args[0], each) for each in names if args)), None)
        if method is not None and method.__func__.code.co_filename != "<string>":
            return calling.call(method, args[1:] if function is not format else (args[1:] or ("",)))
        if (
            function is format
            and len(args) == 2
            and is_kind(args[0], StandIn)
            and class_of(args[0]) is not np.ndarray
            and type(args[1]) is str
        ):
            natives.natively(lambda: format(class_of(args[0])(0), args[1]))  # For its error.
        if natives.holds_traced(args):
            return Deferred(function, natives.frozen(args), kwargs)
        return natives.call(function, args, kwargs)

    return intrinsic


# Sequences


def _range(*bounds: Any) -> Any:
    def made() -> Any:
        numbers = [traced_int(python_trace(), as_size(each)) if is_kind(each, StandIn) else each for each in bounds]
        if not any(type(each) is TracedInt for each in numbers):
            return range(*numbers)
        plain = range(*(1 if type(each) is TracedInt else each for each in numbers))  # For Python's own errors.
        given = [each if type(each) is TracedInt else operator.index(each) for each in numbers]
        return TracedRange(*([0, *given] if len(given) == 1 else given), *[plain.step] * (len(given) < 3))

    if any(type(each) is Tracer and each.dtype.kind not in "iu" for each in bounds):
        natives.throw(TypeError("range() takes integers"))
    return natives.natively(made)


def _extreme(is_max: bool, *items: Any, **options: Any) -> Any:
    if len(items) > 1 and not options and all(map(is_python_int, items)):
        sizes = list(map(as_size, items))
        if all(not isinstance(each, int) or abs(each) < 2**62 for each in sizes):
            return traced_int(python_trace(), (symbolic.maximum if is_max else symbolic.minimum)(*sizes))
    return calling.call_prelude(prelude.extreme, is_max, items if len(items) > 1 else items[0], **options)


def _list(items: Any = ()) -> Any:
    if type(items) is list:
        return python_trace().born(list(world().filled(items)))
    if type(items) is range and len(items) <= iteration.MOST_UNROLLED:
        return python_trace().born(list(items))
    return calling.call_prelude(prelude.to_list, items)


def _dict(*args: Any, **kwargs: Any) -> Any:
    def made() -> Any:
        source = dict.items(natives.present_entries(args[0])) if args and is_kind(args[0], dict) else pairs
        python_trace().require_known_order(args[0] if args else None)
        return python_trace().born({natives.as_key(key): item for key, item in source} | kwargs)

    if args and not is_kind(args[0], dict) and hasattr(class_of(args[0]), "keys"):
        return natives.call(dict, args, kwargs)
    pairs = (
        [iteration.unpack(each, 2, None) for each in iteration.listed(args[0])]
        if args and not is_kind(args[0], dict)
        else []
    )
    return natives.natively(made)


def _round(number: Any, ndigits: Any = None) -> Any:
    """Python rounds a float's exact decimal value, which takes its own arithmetic. Far digits are left for the end."""
    is_far = ndigits is not None and not conversions.is_rounded_by_kernel(ndigits)
    if type(number) is Tracer and class_of(number) is float and is_far:
        return Deferred(round, (number, ndigits), kind=float)
    return _on_stand_ins(round, conversions.rounded, "__round__")(number, *([] if ndigits is None else [ndigits]))


def _tolist(item: Any) -> Any:
    if item.ndim == 1 and not natives.can_be_concretised(item):
        return calling.call_prelude(prelude.to_numbers, item)
    return natives.call(Tracer.tolist, (item,))


# NumPy


def _to_array(function: Any) -> Intrinsic:
    def intrinsic(*args: Any, **kwargs: Any) -> Any:
        if args and (method := objects.users_method(args[0], "__array__")):
            args = (calling.call(method, ()), *args[1:])
        if args and type(args[0]) is list and (rows := rows_in(world().filled(args[0]))):
            dtype = args[1] if len(args) > 1 else kwargs.get("dtype")
            return lists.as_array(rows, None if dtype is None else as_dtype(dtype))
        if args and type(args[0]) is TracedRange:
            args = (calling.as_array(args[0]), *args[1:])
        is_traced = natives.holds_traced((args, kwargs))
        return natives.call(calling.Overridden(function) if is_traced else function, args, kwargs)

    return _settling(intrinsic)


def _creating(function: Any) -> Intrinsic:
    """Even at known sizes, so that no large constant is stored."""

    def create(*args: Any, like: Any = None, **kwargs: Any) -> Any:
        dtype = kwargs.get("dtype", args[1] if len(args) > 1 and function is not np.full else None)
        is_numeric = (
            function in (np.eye, np.arange) or dtype is None or np.dtype(dtype).newbyteorder("=") in SHORT_NAMES
        )
        has_stand_ins = natives.holds_traced((args, kwargs))
        is_plain = set(kwargs) <= {"dtype", "shape", "fill_value"} and function not in (np.arange, np.eye)
        return (OVERRIDES[function] if has_stand_ins or (is_numeric and is_plain) else function)(*args, **kwargs)

    return lambda *args, **kwargs: natives.call(create, args, kwargs)


def _joining(function: Any) -> Intrinsic:
    """`np.stack` and its kin, for a list of any length."""

    def joined(stacked: Any, axis: Any = 0) -> Any:
        with python_trace().at_user_line() as builder:
            builder.require(less(0, as_size(stacked.shape[0])), ShapeError, "need at least one array to join")
        if function is np.stack:
            return np.moveaxis(stacked, 0, axis).copy()
        if (function is np.vstack and stacked.ndim <= 2) or (function is np.hstack and stacked.ndim == 1):
            return stacked.reshape(stacked.shape[0], -1) if function is np.vstack and stacked.ndim == 1 else stacked
        axis = int(stacked.ndim > 2) if function is np.hstack else normalize_axis(int(axis), stacked.ndim - 1)
        moved = np.moveaxis(stacked, 0, axis)
        merged = moved.shape[axis] * moved.shape[axis + 1]
        return moved.copy().reshape(*moved.shape[:axis], merged, *moved.shape[axis + 2 :])

    def intrinsic(items: Any, *args: Any, **kwargs: Any) -> Any:
        items = iteration.drained(items)
        if type(items) is list and (rows := rows_in(world().filled(items))):
            return natives.call(joined, (lists.as_array(rows, may_be_empty=False), *args), kwargs)
        return natives.call(calling.Overridden(function), (items, *args), kwargs)

    return _settling(intrinsic)


def _indices(*shape: Any) -> Any:
    sizes = shape[0] if len(shape) == 1 and type(shape[0]) is tuple else shape
    return iterators.product(*map(_range, sizes)) if sizes else natives.call(np.ndindex, ())


def _callback(function: Any, like: Any, /, *args: Any, **kwargs: Any) -> Any:
    return natives.natively(lambda: effects.callback(function, natives.for_library(like), *args, **kwargs))


def _wraps(wrapped: Any, *_: Any, **__: Any) -> Any:
    def named(wrapper: Any) -> Any:
        for name in ("__name__", "__qualname__") if type(wrapper) is type(wrapped) is Closure else ():
            setattr(wrapper, name, objects.get_attribute(wrapped, name))
        return wrapper

    return Interpreted(named)


@functools.cache
def _table() -> dict[int, Intrinsic]:
    table: dict[Any, Intrinsic] = {
        abs: partial(operations.operate, operator.abs),
        all: _in_python(prelude.all_of),
        any: _in_python(prelude.any_of),
        bool: lambda item=False: as_bool(operations.truth(item)),
        callable: _settling(lambda item: "__call__" in dir(class_of(item))),
        complex: _on_stand_ins(complex, conversions.to_complex, "__complex__"),
        delattr: lambda item, name: objects.set_attribute(item, name, MISSING),
        dict: _settling(_dict),
        divmod: partial(operations.operate, divmod),
        enumerate: iterators.enumerated,
        eval: partial(sourceless.evaluate, eval),
        exec: partial(sourceless.evaluate, exec),
        filter: _in_python(prelude.filtered),
        float: _on_stand_ins(float, conversions.to_float, "__float__"),
        getattr: _getattr,
        hasattr: _settling(_hasattr),
        int: _on_stand_ins(int, conversions.to_int, "__int__"),
        isinstance: _is_instance,
        id: _settling(outsiders.identity),
        iter: _settling(iterators.iterate),
        len: _settling(operations.length),
        list: _settling(_list),
        map: _in_python(prelude.mapped),
        max: partial(_extreme, True),
        min: partial(_extreme, False),
        next: _settling(iterators.advance),
        range: _settling(_range),
        reversed: iterators.backwards,
        round: _settling(_round),
        setattr: lambda item, name, value: objects.set_attribute(item, natives.as_key(name), value),
        slice: slice,
        sorted: containers.sorted_list,
        sum: _in_python(prelude.total),
        super: objects.Super,
        tuple: _settling(lambda items=(): tuple(iteration.listed(items))),
        type: _settling(_type),
        vars: _settling(objects.attributes_of),
        zip: iterators.zipped,
        dict.__getitem__: _settling(operations.get_entry),
        dict.__setitem__: lambda owner, key, item: operations.with_options(
            lambda it: operations.set_entry(owner, it, item), key
        ),
        type.__call__: lambda cls, /, *args, **kwargs: calling.instantiate(cls, args, kwargs, is_by_type=True),
        operator.attrgetter: lambda *names: partial(
            prelude.attributes_at, tuple(tuple(each.split(".")) for each in names)
        ),
        operator.itemgetter: lambda *keys: partial(prelude.entries_at, keys),
        operator.methodcaller: lambda name, /, *args, **kwargs: partial(
            prelude.method_result, name, args, python_trace().born(kwargs)
        ),
        os.getenv: lambda *args, **kwargs: outsiders.called(fixed(os.getenv), "getenv", args, kwargs),
        inspect.signature: lambda function: natives.call(inspect.signature, (function,)),
        object.__getattribute__: objects.own_attribute,
        object.__init__: lambda *_: None,
        object.__new__: calling.new_instance,
        object.__setattr__: objects.store_attribute,
        bisect.bisect_left: _in_python(prelude.bisect, False),
        bisect.bisect_right: _in_python(prelude.bisect, True),
        heapq.heappop: _in_python(prelude.heap_pop),
        heapq.heappush: _in_python(prelude.heap_push),
        np.fromfunction: _in_python(prelude.from_function),
        np.fromiter: _in_python(prelude.from_iterator),
        np.ndenumerate: _in_python(prelude.with_indices),
        effects.callback: _callback,
        functools.partial: partial,
        functools.reduce: _in_python(prelude.fold),
        functools.wraps: _wraps,
        itertools.count: iterators.count_from,
        itertools.cycle: iterators.cycled,
        itertools.repeat: iterators.repeated,
        itertools.product: _settling(iterators.product),
        math.prod: _in_python(prelude.product),
        np.errstate: float_errors.ErrorState.of,
        np.ndindex: _settling(_indices),
        operator.index: _on_stand_ins(operator.index, conversions.to_index),
    }
    table |= {each: _text(each) for each in (ascii, format, repr, str, np.array2string, np.array_repr, np.array_str)}
    table |= {each: _on_stand_ins(each, traced) for each, traced in math_module.MATH.items()}
    table |= {each: _or_natively(each, in_python) for each, in_python in (loops.LOOPS | CALLBACKS).items()}
    table |= {each.type: _on_stand_ins(each.type, partial(conversions.to_scalar, each)) for each in SHORT_NAMES}
    table |= {
        each: _to_array(each) for each in (np.array, np.asarray, np.asanyarray, np.ascontiguousarray, np.asfortranarray)
    }
    table |= {each: _creating(each) for each in (np.arange, np.empty, np.eye, np.full, np.ndarray, np.ones, np.zeros)}
    table |= {each: _joining(each) for each in (np.concatenate, np.hstack, np.stack, np.vstack)}
    table[objects.ArrayMethod.named("tolist")] = _tolist
    _kept.extend(table)
    return {id(function): intrinsic for function, intrinsic in table.items()}


_kept: list[Any] = []  # So that no id in the table is ever another object's.


def _or_natively(function: Any, in_python: Any) -> Intrinsic:
    def intrinsic(*args: Any, **kwargs: Any) -> Any:
        if natives.holds_traced((args, kwargs)):
            return calling.call_prelude(in_python, *args, **kwargs)
        return natives.call(function, args, kwargs)

    return intrinsic

"""The discrete Fourier transform along one axis."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensorweld.ir.dtypes import Array, Category, complex64, is_a, is_narrow, part_dtype
from tensorweld.ir.graph.contracts import FLAG, NATURAL, SIZE, Contract, Needs, one_of
from tensorweld.ir.graph.nodes import Op, Value
from tensorweld.ir.graph.op import Kind
from tensorweld.ir.shapes.conditions import at_least, equal
from tensorweld.ir.shapes.symbolic import Size, product
from tensorweld.ir.shapes.types import TensorType, with_entry
from tensorweld.ops import arithmetic, logic, views
from tensorweld.ops.creation import from_size, full, positions
from tensorweld.ops.elementwise import select
from tensorweld.ops.procedures import call_procedure
from tensorweld.support.errors import DTypeError, ShapeError

# What the result may be divided by, with the power of the transform's size in halves.
DIVISORS = {"one": 0, "root": 1, "size": 2}


def _infer(x: TensorType, *, axis: int, length: Size, form: str, **_: Any) -> TensorType:
    if not is_a(x.dtype, Category.FLOAT if form == "from_real" else Category.COMPLEX) or is_narrow(x.dtype):
        raise DTypeError(f"a Fourier transform of the form {form} does not take {x}")
    if axis >= x.rank:
        raise ShapeError(f"cannot transform axis {axis} of {x}")
    dtype = part_dtype(x.dtype) if form == "to_real" else np.result_type(x.dtype, complex64)
    return TensorType(dtype, with_entry(x.shape, axis, length))


def _needs(x: TensorType, *, axis: int, length: Size, form: str, **_: Any) -> Needs:
    given = x.shape[axis]
    yield at_least(length, 1), "a positive length"
    if form == "from_real":
        yield at_least(given, length), "no more bins than samples"
    else:
        yield equal(given, length // 2 + 1 if form == "to_real" else length), "the bins that go with its length"


def _reference(x: Array, *, axis: int, length: int, form: str, inverse: bool, divisor: str) -> Array:
    size = length if form == "to_real" else x.shape[axis]
    wide = x.astype(np.complex128).conj() if inverse else x.astype(np.complex128)
    whole = np.fft.hfft(wide, size, axis) if form == "to_real" else np.fft.fft(wide, axis=axis)
    scaled: Array = (whole.conj() if inverse else whole).take(range(length), axis) / size ** (DIVISORS[divisor] / 2)
    return scaled


def _decompose(x: Value, *, axis: int, length: Size, form: str, inverse: bool, divisor: str) -> Value:
    sizes = (
        product(x.shape[:axis]),
        x.shape[axis],
        length,
        product(x.shape[axis + 1 :]),
        int(inverse),
        DIVISORS[divisor],
    )
    result = _infer(x.type, axis=axis, length=length, form=form)
    return call_procedure("tensorweld.fft", [x], [result], sizes, [form])[0]


def with_mirror_weights(half: Value, axis: int, size: Size) -> Value:
    """Doubles each bin of a half spectrum that stands for its mirror image too."""
    twice = positions(half.shape, axis, step=2)
    return select(logic.equal(twice, 0) | logic.equal(twice, from_size(size)), half, half + half)


def _derivative(gradient: Value, _: Value, x: Value, *, axis: int, length: Size, form: str, **rest: Any) -> Value:
    """The adjoint of a transform runs the other way."""
    given = x.shape[axis]
    back = {"axis": axis, "length": given, "inverse": not rest["inverse"], "divisor": rest["divisor"]}
    if form == "complex":
        return fourier(gradient, form=form, **back)
    if form == "to_real":
        return with_mirror_weights(fourier(gradient, form="from_real", **back), axis, length)
    padded = views.concat(gradient, full(with_entry(x.shape, axis, given - length), 0, gradient.dtype), axis=axis)
    return arithmetic.real(fourier(views.reshape(padded, shape=x.shape), form="complex", **back))


# The result has `length` elements along the axis. The `form` says what the two sides are:
#   complex    both are complex, and equally long
#   from_real  a real signal, and the first bins of its spectrum
#   to_real    the first `length // 2 + 1` bins of a real signal's spectrum, and that signal
fourier: Op = Op(
    name="fourier",
    kind=Kind.COMPOSITE,
    contract=Contract(
        1,
        {
            "axis": NATURAL,
            "length": SIZE,
            "form": one_of("complex", "from_real", "to_real"),
            "inverse": FLAG,
            "divisor": one_of(*DIVISORS),
        },
        _needs,
    ),
    infer=_infer,
    reference=_reference,
    decompose=_decompose,
    derivative=_derivative,
    accepts=Category.INEXACT,
)

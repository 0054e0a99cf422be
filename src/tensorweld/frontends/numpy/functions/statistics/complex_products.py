"""Products of complex numbers, which kernels see only as pairs of real ones."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from itertools import accumulate

from tensorweld.frontends.common.axes import merged_last, reduced_shape
from tensorweld.frontends.numpy.lifting import Axes, active_trace
from tensorweld.ir.dtypes import complex128, int64
from tensorweld.ir.graph.nodes import Value
from tensorweld.library.padding import pad_axis
from tensorweld.ops import arithmetic, logic, views
from tensorweld.ops.creation import full
from tensorweld.ops.elementwise import astype, select
from tensorweld.ops.indexing import element_at
from tensorweld.ops.markers import stop_gradient
from tensorweld.ops.reductions import reduce_prod, reduce_sum
from tensorweld.ops.sequences import complex_products, cumulative
from tensorweld.ops.transcendental import angle, cos, sin

_Along = Callable[[Value], Value]


def complex_prod(z: Value, axes: Axes) -> Value:
    return _complex_product(z, *(partial(each, axes=axes) for each in (_whole_product, reduce_prod, reduce_sum)))


def complex_cumprod(z: Value, axis: int) -> Value:
    multiply, add = (partial(cumulative, axis=axis, combiner=each) for each in ("multiply", "add"))
    return _complex_product(z, partial(_running_product, axis=axis), multiply, add)


def _symmetric_polynomials(z: Value, add: _Along, most: int) -> list[Value]:
    """The sums of all products of 1, 2, ... `most` different elements, from sums of powers by Newton's identities."""
    power_sums = [add(power) for power in accumulate([z] * most, arithmetic.multiply)]
    found: list[Value] = []
    for degree, total in enumerate(power_sums, 1):
        for power_sum, earlier in zip(reversed(power_sums[: degree - 1]), found):
            total = power_sum * earlier - total
        found.append(total * (1 / degree))
    return found


def _running_product(z: Value, axis: int) -> Value:
    rows = views.move_axis(z, axis, -1)
    parts = complex_products(arithmetic.real(rows), arithmetic.imag(rows))
    return views.move_axis(arithmetic.make_complex(element_at(parts, 0, 0), element_at(parts, 0, 1)), -1, axis)


def _whole_product(z: Value, axes: Axes) -> Value:
    rows = pad_axis(merged_last(z, axes), z.rank - len(axes), 1, 0, 1)  # So that an empty row has a last product.
    last = element_at(_running_product(rows, rows.rank - 1), rows.rank - 1, rows.shape[-1] - 1)
    return views.reshape(last, shape=reduced_shape(z, axes, True))


def _complex_product(z: Value, one_by_one: _Along, multiply: _Along, add: _Along) -> Value:
    """Multiplying one by one gives the value, and the polar form its derivatives."""
    wide = astype(z, complex128)
    if not (order := active_trace().derivative_order):
        return astype(one_by_one(wide), z.dtype)
    smooth = _polar_product(wide, multiply, add, order)
    exact = one_by_one(stop_gradient(wide)) + (smooth - stop_gradient(smooth))
    return astype(select(logic.isnan(exact), smooth, exact), z.dtype)


def _polar_product(wide: Value, multiply: _Along, add: _Along, order: int) -> Value:
    """Lengths are multiplied and angles added. It has the product's derivatives up to this order."""
    # Zero has no angle, so the zeros' own product is written as a polynomial. That of more than `order` zeros is flat.
    is_zero = logic.equal(wide, 0)
    count = add(astype(is_zero, int64))
    of_zeros = full(count.shape, 0, complex128)
    for number, polynomial in enumerate(_symmetric_polynomials(select(is_zero, wide, 0), add, order), 1):
        of_zeros = select(logic.equal(count, number), polynomial, of_zeros)
    others = select(is_zero, 1, wide)
    length, turn = multiply(abs(others)), add(angle(others))
    of_others = arithmetic.make_complex(length * cos(turn), length * sin(turn))
    return select(count > 0, of_others * of_zeros, of_others)

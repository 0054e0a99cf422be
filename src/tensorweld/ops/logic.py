"""Comparisons, tests of floats, and operations on bits."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from tensorweld.ir.dtypes import Array, Category, is_a
from tensorweld.ir.graph.nodes import Op, Value
from tensorweld.ir.shapes import conditions
from tensorweld.ops.creation import full_like
from tensorweld.ops.elementwise import define_elementwise, to_bool
from tensorweld.ops.parts import Parts


def _comparison(name: str, condition: Callable[..., conditions.Condition], **rest: Any) -> Op:
    def on_sizes(left: Array, right: Array) -> Array | None:
        answers = [condition(*pair).truth() for pair in zip(left.flat, right.flat)]
        return None if None in answers else np.array(answers, object).reshape(left.shape)

    return define_elementwise(name, getattr(np, name), result=to_bool, on_sizes=on_sizes, **rest)


def _precedes(left: Parts, right: Parts, tie: Value) -> Value:
    """NumPy orders complex numbers by their real parts first."""
    is_ordered = ~(isnan(left.imag) | isnan(right.imag))
    return ((left.real < right.real) & is_ordered) | (equal(left.real, right.real) & tie)


equal: Op = _comparison(
    "equal",
    conditions.equal,
    commutative=True,
    on_complex=lambda a, b: equal(a.real, b.real) & equal(a.imag, b.imag),
)
not_equal: Op = _comparison(
    "not_equal",
    lambda a, b: ~conditions.equal(a, b),
    commutative=True,
    on_complex=lambda a, b: not_equal(a.real, b.real) | not_equal(a.imag, b.imag),
)
less = _comparison("less", conditions.less, on_complex=lambda a, b: _precedes(a, b, a.imag < b.imag))
less_equal = _comparison(
    "less_equal",
    lambda a, b: conditions.at_least(b, a),
    on_complex=lambda a, b: _precedes(a, b, a.imag <= b.imag),
)


def _float_test(name: str, test: Callable[[Value], Value], for_integers: bool) -> Op:
    def decompose(x: Value) -> Value:
        return test(x) if is_a(x.dtype, Category.FLOAT) else full_like(x, for_integers, to_bool(x.dtype))

    def on_complex(z: Parts) -> Value:
        return test(z.real) & test(z.imag) if for_integers else test(z.real) | test(z.imag)

    return define_elementwise(name, getattr(np, name), result=to_bool, decompose=decompose, on_complex=on_complex)


isnan = _float_test("isnan", lambda x: not_equal(x, x), False)
isinf = _float_test("isinf", lambda x: equal(abs(x), np.inf), False)
isfinite = _float_test("isfinite", lambda x: abs(x) < np.inf, True)

bitwise_and = define_elementwise("bitwise_and", np.bitwise_and, Category.BITS, commutative=True)
bitwise_or = define_elementwise("bitwise_or", np.bitwise_or, Category.BITS, commutative=True)
bitwise_xor = define_elementwise("bitwise_xor", np.bitwise_xor, Category.BITS, commutative=True)
bitwise_not = define_elementwise("bitwise_not", np.invert, Category.BITS)
left_shift = define_elementwise("left_shift", np.left_shift, Category.INTEGER)
right_shift = define_elementwise("right_shift", np.right_shift, Category.INTEGER)

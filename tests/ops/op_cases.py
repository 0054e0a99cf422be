"""What each registered op must compute. The cases of a family share their operands, and one compilation."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from ops import matrix_cases
from ops.op_samples import complex_from, ordinary_values, special_values, whole_values

from tensorweld.ir.dtypes import (
    BY_SHORT_NAME,
    Category,
    complex128,
    float32,
    float64,
    int64,
    is_a,
    is_narrow,
    uint32,
    uint64,
)
from tensorweld.ir.graph.builder import current_builder
from tensorweld.ir.graph.constant import Constant
from tensorweld.ir.graph.nodes import REGISTRY
from tensorweld.ir.shapes.conditions import at_least
from tensorweld.ops import control, creation, indexing, sparse, views
from tensorweld.ops.elementwise import astype, widened
from tensorweld.ops.images import winograd
from tensorweld.passes.annotating import checkpointed, with_pullback
from tensorweld.support.errors import ShapeError


@dataclass(frozen=True)
class Case:
    """`build` takes the op and the family's operands as values, and `expect` takes them as arrays."""

    name: str
    build: Callable
    expect: Callable
    tolerance: dict = field(default_factory=dict)
    only: Category = Category.ANY  # Narrows down what the op accepts.
    where: Callable | None = None  # The elements whose result is defined.


EXACT = {"signed_zeros": True}
ROUNDED = {"ulps": 5, "signed_zeros": True}
SEVERAL_STEPS = {"ulps": 8}
ABSOLUTE = {"ulps": 8, "floor": 1}  # For results that come from a cancellation.


def in_float32(function):
    """Narrow floats are computed in float32, and rounded once."""
    return _computed_in(lambda dtype: float32 if is_narrow(dtype) else dtype, function)


def in_float64(function):
    """Complex numbers keep their dtype, since which parts overflow or turn NaN depends on it."""
    return _computed_in(lambda dtype: dtype if dtype.kind == "c" else np.float64, function)


def _computed_in(widen, function):
    def expect(x, *others):
        wide = [each.astype(widen(x.dtype)) if each.dtype == x.dtype else each for each in (x, *others)]
        result = np.asarray(function(*wide))
        if result.dtype == wide[0].dtype:
            return result.astype(x.dtype)
        return result.astype(x.real.dtype) if result.dtype.kind == "f" else result

    return expect


def direct(name, function=None, tolerance=EXACT, **rest):
    """An op that is applied to the operands as they are."""
    widened = in_float64 if "ulps" in tolerance else in_float32
    return Case(name, lambda op, *xs: op(*xs), widened(function or getattr(np, name)), tolerance, **rest)


def real_and_complex(name, real=ROUNDED, **rest):
    return [
        direct(name, None, real, only=Category.ORDERED if real is EXACT else Category.FLOAT),
        direct(name, None, SEVERAL_STEPS, only=Category.COMPLEX, **rest),
    ]


# One operand


def one_operand(dtype):
    return [np.concatenate([special_values(dtype), ordinary_values(dtype, (70,), 0)])]


def _normal_cdf(x):
    return np.vectorize(math.erfc)(-x / math.sqrt(2)) / 2


def _tanh_gelu(x):
    return x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))


def _has_accurate_angle(z):
    """Scaling the imaginary part by log(2) rounds it, and the real part's error grows with it too."""
    return ~np.isfinite(z.imag) | (z.imag == 0) | (abs(z) < 5)


def _length_fits(z):
    """Where it does not, NumPy's sign is 1j whatever the direction."""
    return np.isfinite(abs(z)) | ~np.isfinite(z)


def _cast(dtype):
    def expect(x):
        return (x.real if x.dtype.kind == "c" and is_a(dtype, Category.REAL) else x).astype(dtype)

    def is_defined(x):
        if not (is_a(x.dtype, Category.INEXACT) and is_a(dtype, Category.INTEGER)):
            return np.ones(x.shape, bool)
        whole = np.trunc(x.real.astype(np.float64))
        return (whole >= np.iinfo(dtype).min) & (whole < float(np.iinfo(dtype).max))

    return Case("cast", lambda op, x: op(x, dtype=dtype), expect, EXACT, where=is_defined)


def _relative_weight(op, x):
    wide = widened(x)
    return astype(op(wide) * 2.0 ** -np.finfo(wide.dtype).nmant, x.dtype)


UNARY = [
    *map(direct, ["negative", "conj", "real", "imag", "floor", "ceil", "trunc", "rint", "signbit"]),
    *map(direct, ["isnan", "isinf", "isfinite", "bitwise_not"]),
    *(case for name in ["absolute", "sqrt"] for case in real_and_complex(name, EXACT)),
    *real_and_complex("sign", EXACT, where=_length_fits),
    *(case for name in ["exp", "log", "log2", "log10", "angle"] for case in real_and_complex(name)),
    *(case for name in ["sin", "cos", "tan", "sinh", "cosh", "tanh"] for case in real_and_complex(name)),
    *real_and_complex("exp2", where=_has_accurate_angle),
    *(case for name in ["asin", "acos", "atan", "asinh", "acosh", "atanh"] for case in real_and_complex(name)),
    *real_and_complex("expm1"),
    *real_and_complex(
        "log1p", where=lambda z: ~(abs(z) < 0.5) & (np.isfinite(abs(z)) | ~np.isfinite(z))
    ),  # NumPy's loses digits.
    direct("cbrt", None, ROUNDED),
    *(direct(name, np.copy) for name in ["watch", "stop_gradient", "distinct"]),
    direct("rsqrt", lambda x: 1 / np.sqrt(x), ROUNDED),
    direct("erf", np.vectorize(math.erf), ROUNDED),
    direct("erfc", np.vectorize(math.erfc), ROUNDED),
    direct("normal_cdf", _normal_cdf, ABSOLUTE),
    direct("exp_nonpositive", np.exp, ABSOLUTE, where=lambda x: ~(x > 0)),
    Case("softmax_weight", _relative_weight, in_float64(np.exp), ABSOLUTE, where=lambda x: ~(x > 0)),
    direct("gelu", lambda x: x * _normal_cdf(x), ABSOLUTE),
    direct("tanh_gelu", _tanh_gelu, ABSOLUTE),
    direct("sigmoid", lambda x: (1 + np.tanh(x / 2)) / 2, ABSOLUTE),
    direct("silu", lambda x: x * ((1 + np.tanh(x / 2)) / 2), ABSOLUTE),
    direct("softsign", lambda x: x / (1 + abs(x)), ROUNDED),
    *map(_cast, BY_SHORT_NAME.values()),
]


# Two operands


def all_pairs(dtype):
    special = special_values(dtype, few=True)
    pairs = np.meshgrid(special, special)
    return [np.concatenate([each.ravel(), ordinary_values(dtype, (70,), at)]) for at, each in enumerate(pairs)]


def _truncated_quotient(x, y):
    quotients = [abs(a) // abs(b) * (-1 if a * b < 0 else 1) if b else 0 for a, b in zip(x.tolist(), y.tolist())]
    return np.array([each % 2**64 for each in quotients], uint64).astype(x.dtype)


def _product_fits(x, y):
    """Whether a partial product overflows depends on whether it is fused with the sum."""
    x, y = (np.nan_to_num(each, posinf=0, neginf=0) for each in (x, y))
    return np.isfinite(abs(x) * abs(y))


def _is_well_conditioned_power(x, y):
    return ((x == 0) & np.isfinite(y) & (y.imag == 0)) | (y == 0) | (abs(y * np.log(x)) < 4)


BINARY = [
    *map(direct, ["add", "subtract", "floor_divide", "remainder", "fmod", "copysign"]),
    *map(direct, ["equal", "not_equal", "less", "less_equal"]),
    *map(direct, ["bitwise_and", "bitwise_or", "bitwise_xor", "left_shift", "right_shift"]),
    *(direct(name, None, {}) for name in ["maximum", "minimum"]),  # NumPy orders zeros as its CPU does.
    *real_and_complex("multiply", EXACT, where=_product_fits),
    *real_and_complex("divide", EXACT),
    *(direct(name, None, ROUNDED) for name in ["hypot", "atan2"]),
    direct("modulus", np.hypot, ROUNDED),
    direct("logaddexp", None, ABSOLUTE),
    direct("truncating_divide", _truncated_quotient),
    *real_and_complex("power", where=_is_well_conditioned_power),
    Case("power", lambda op, x, y: op(x, y & 127), lambda x, y: x ** (y & 127), only=Category.INTEGER),
    Case("check_divisor", lambda op, x, y: op(y | 1), lambda x, y: y | 1, only=Category.INTEGER),
    Case("nextafter", lambda op, x, y: op(x, y), np.nextafter),
    Case("select", lambda op, x, y: op(x < y, x, y), lambda x, y: np.where(x < y, x, y), EXACT),
    Case(
        "complex",
        lambda op, x, y: op(x, y),
        lambda x, y: complex_from(x, y, np.complex128 if x.dtype == np.float64 else np.complex64),
        EXACT,
    ),
]


# Moving elements

_INDICES = np.array([4, -1, 0, 2, 4, -5, 1])


def block_and_indices(dtype):
    values = np.random.default_rng(0).permutation(np.resize(special_values(dtype, few=True), 3 * 5 * 19))
    return [values.reshape(3, 5, 19), _INDICES]


def _moved(name, build, expect, **rest):
    return Case(name, lambda op, x, i: build(x, i), expect, EXACT, **rest)


def _sorted_positions(x, _):
    return np.argsort(x.astype(float32) if is_narrow(x.dtype) else x, kind="stable")


def _searched(side, **options):
    def ordered(dtype):
        return np.repeat(in_float32(np.sort)(special_values(dtype)[::2]), 2)

    return Case(
        "search_sorted",
        lambda op, x, _: op(creation.from_array(ordered(x.dtype)), x, right=side == "right", **options),
        lambda x, _: in_float32(lambda *arrays: np.searchsorted(*arrays, side))(ordered(x.dtype), x),
    )


def _ninth_and_those_before(op, x, _):
    order = op(x, creation.full((*x.shape[:2], 1), 8, int64))
    front = indexing.take_along_axis(x, views.narrow(order, 2, 0, 9), 2)
    return indexing.take_along_axis(front, REGISTRY["argsort"](front), 2)


def _scattered(mode):
    def build(op, x, i):
        checked = indexing.check_index(i, extent=x.shape[1])
        updates = indexing.take(views.flip(x, 2), i, 1)
        return op(x, updates, *indexing.coordinates(x, {1: checked}, 1), mode=mode)

    def expect(x, i):
        result = x.copy()
        for row in i:
            update = x[:, row, ::-1]
            result[:, row] = update if mode == "set" else getattr(np, mode)(result[:, row], update)
        return result

    return Case("scatter", build, expect, only=Category.ANY if mode in ("set", "add") else Category.ORDERED)


def _either_branch(x, i):
    is_first = indexing.element_at(i, 0, 0) < 0
    return control.branch(is_first, lambda: [x], lambda: [views.flip(x, 0)])[0]


def _checked_size(x, i):
    size = current_builder().define_size(indexing.element_at(i, 0, 0), "first", lower=None)
    current_builder().require(at_least(x.shape[2], size), ShapeError, "too long")
    return creation.full((size,), 1, x.dtype)


MOVING = [
    _moved("transpose", lambda x, _: views.transpose(x, order=(2, 0, 1)), lambda x, _: x.transpose(2, 0, 1)),
    _moved(
        "reshape",
        lambda x, _: views.reshape_to(views.move_axis(x, 0, 1), (x.shape[2], -1)),
        lambda x, _: x.swapaxes(0, 1).reshape(19, -1),
    ),
    _moved("slice", lambda x, _: views.slice_axis(x, 2, -2, 1, -3), lambda x, _: x[..., -2:1:-3]),
    _moved("broadcast", lambda x, _: views.broadcast_to(x, (2, *x.shape)), lambda x, _: np.stack([x, x])),
    _moved("assume", lambda x, _: views.assume(x, shape=x.shape), lambda x, _: x),
    _moved(
        "concat",
        lambda x, i: views.concat(x, views.flip(x, 0), x, axis=2),
        lambda x, _: np.concatenate([x, x[::-1], x], 2),
    ),
    _moved("gather", lambda x, i: indexing.take(x, i, 1), lambda x, i: x[:, i]),
    _moved("gather", lambda x, i: indexing.take(x, i, 2), lambda x, i: x[..., i]),
    Case("lookup", lambda op, x, i: op(x, i & 1, padding=None), lambda x, i: x[i & 1], EXACT),
    *map(_scattered, ["set", "add", "multiply", "maximum", "minimum"]),
    Case("argsort", lambda op, x, _: op(x), _sorted_positions),
    Case(
        "at_ranks",
        lambda op, x, i: op(x, views.broadcast_to(i * 5, (*x.shape[:2], *i.shape))),
        lambda x, i: in_float32(np.sort)(x)[..., np.clip(i * 5, 0, 18)],
    ),
    Case("partition_order", _ninth_and_those_before, lambda x, _: in_float32(np.sort)(x)[..., :9]),
    Case("gcd", lambda op, x, _: op(x, views.flip(x, 2)), lambda x, _: np.gcd(x, x[..., ::-1])),
    *map(_searched, ["left", "right"]),
    _searched("right", is_gradual=True),
    _moved("true_positions", lambda x, _: indexing.nonzero(x)[1], lambda x, _: np.nonzero(x)[1]),
    _moved("literal", lambda x, _: creation.full_like(x, 1), lambda x, _: np.ones_like(x)),
    _moved(
        "constant",
        lambda x, _: creation.from_array(special_values(x.dtype)),
        lambda x, _: special_values(x.dtype),
    ),
    *(_moved(name, _checked_size, lambda x, _: np.ones(4, x.dtype)) for name in ["define_size", "check"]),
]


def _doubled_thrice(x, _):
    def step(counter, flag, rows):
        return flag, views.concat(rows, rows, axis=0)

    return control.repeat([creation.number(True, np.dtype(bool)), x], step, limit=3)[1]


def _shifted_rows(x, _):
    last = indexing.element_at(x, 0, x.shape[0] - 1)
    return control.scan_along(current_builder(), [last], [x], lambda before, row: (row, before), x.shape[0])[1]


def _checkpointed(x, _):
    earlier = current_builder().nodes
    return checkpointed([views.flip(x, 0)], earlier)[0]


def _with_own_pullback(x, _):
    return with_pullback([views.flip(x, 0)], [x], (), lambda cotangents: [views.flip(cotangents[0], 0)])[0]


CONTROL = [
    _moved("custom_vjp", _with_own_pullback, lambda x, _: x[::-1]),
    _moved("checkpoint", _checkpointed, lambda x, _: x[::-1]),
    Case("afresh", lambda op, x, _: op(x), lambda x, _: x, EXACT),
    _moved("cond", _either_branch, lambda x, _: x[::-1]),
    _moved("loop", _doubled_thrice, lambda x, _: np.concatenate([x] * 8)),
    _moved("scan", _shifted_rows, lambda x, _: np.roll(x, 1, 0)),
]


# Combining elements


def whole_blocks(dtype):
    x, y = whole_values(dtype, (4, 5, 19), 0), whole_values(dtype, (4, 19, 7), 1)
    if is_a(dtype, Category.FLOAT):
        x[1, 0, 3], x[1, 1, 18], x[1, 2, 0], x[1, 3, :2] = np.nan, np.inf, -np.inf, (np.inf, -np.inf)
        x[2, 4] = -np.inf
    return [x, y]


def _reduced(name, function, axes):
    def expect(x, _):
        return function.reduce(x, axes, x.dtype, keepdims=True)

    return Case(name, lambda op, x, _: op(x, axes=axes), in_float32(expect))


def _along_last(name, function):
    def build(op, x, _):
        epsilon = [creation.number(0.25, x.dtype)] if name.endswith("norm") else []
        return op(x, *epsilon, axes=[-1])

    return Case(name, build, in_float64(lambda x, _: function(x)), ABSOLUTE)


def _log_softmax(x):
    shifted = x - x.max(-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))


def _rms_norm(x):
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + 0.25)


def _running(combiner, axis):
    return Case(
        "cumulative",
        lambda op, x, _: op(x, axis=axis, combiner=combiner),
        in_float32(lambda x, _: getattr(np, combiner).accumulate(x, axis, x.dtype)),
        only=Category.ANY if combiner == "add" else Category.ORDERED,
    )


def _position(name, axis):
    return Case(
        name,
        lambda op, x, _: op(x, axis=axis),
        in_float32(lambda x, _: getattr(np, name)(x, axis, keepdims=True)),
    )


def _recurrence(x, _):
    factors, totals = np.sign(x), x.copy()
    totals[..., 0] += factors[..., 0] * 0
    for step in range(1, x.shape[-1]):
        totals[..., step] += factors[..., step] * totals[..., step - 1]
    return totals


def _segmented_recurrence(x, _):
    factors, totals = np.sign(x), x.copy()
    totals[..., 0] += factors[..., 0] * 0
    for step in range(1, x.shape[-1]):
        totals[..., step] += factors[..., step] * np.where(factors[..., step] == 0, 1, totals[..., step - 1])
    return totals


def _quarter_turns(op, x, _):
    turns = REGISTRY["select"](x > 0, creation.full_like(x, 1), creation.full_like(x, 0))
    return op(1 - turns, turns) + 2  # The sum drops the zeros' signs.


def _products_of_quarter_turns(x, _):
    products = np.cumprod(np.where(x > 0, 1j, 1), axis=-1)
    return (np.stack([products.real, products.imag]) + 2).astype(x.dtype)


def _sparse_rows(x):
    """Rows 0 and 1 of `x` in turn, so that each repeats."""
    return sparse.row_sparse(creation.positions(x.shape[:1], 0) & 1, x, height=x.shape[0])


def _rows_added(x, onto):
    total = onto.copy()
    np.add.at(total, np.arange(len(x)) & 1, x)
    return total


COMBINING = [
    *(_reduced("reduce_sum", np.add, axes) for axes in [(2,), (0, 1)]),
    _reduced("reduce_prod", np.multiply, (1,)),
    *(_reduced("reduce_max", np.maximum, axes) for axes in [(2,), (1,)]),
    *(_reduced("reduce_min", np.minimum, axes) for axes in [(2,), (1,)]),
    _reduced("reduce_fmax", np.fmax, (2,)),
    _position("argmax", 2),
    _position("argmin", 1),
    _running("add", 2),
    _running("multiply", 1),
    _running("maximum", 2),
    _running("minimum", 0),
    Case("recurrence", lambda op, x, _: op(REGISTRY["sign"](x), x), in_float32(_recurrence)),
    Case("segmented_recurrence", lambda op, x, _: op(REGISTRY["sign"](x), x), in_float32(_segmented_recurrence)),
    Case("complex_products", _quarter_turns, _products_of_quarter_turns),
    Case("add_n", lambda op, x, _: op(x, _sparse_rows(x), x), in_float32(lambda x, _: _rows_added(x, x + x))),
    Case(
        "row_sparse",
        lambda op, x, _: sparse.to_dense(sparse.merged(_sparse_rows(x))),
        in_float32(lambda x, _: _rows_added(x, np.zeros_like(x))),
    ),
    direct("matmul", None, {}),
    Case(
        "reduce_dot",
        lambda op, x, _: op(x, x, axes=[0, 2]),
        in_float32(lambda x, _: np.sum(x * x, (0, 2), x.dtype, keepdims=True)),
    ),
    Case(
        "einsum",
        lambda op, x, y: op(x, y, equation="bij,bjk->kib"),
        in_float32(lambda x, y: (x @ y).transpose(2, 1, 0)),
    ),
    Case(
        "attend",
        lambda op, x, y: op(x, y, zero_if_masked=False),
        in_float64(lambda x, y: np.exp(_log_softmax(x)) @ y),
        ABSOLUTE,
    ),
    _along_last("softmax", lambda x: np.exp(_log_softmax(x))),
    _along_last("log_softmax", _log_softmax),
    _along_last("rms_norm", _rms_norm),
    _along_last("layer_norm", lambda x: _rms_norm(x - x.mean(-1, keepdims=True))),
]


# Sliding windows, with two taps three apart in every second place, after one element of padding

_SLIDING = {"strides": (2,), "dilations": (3,), "padding": (1,)}


def image_and_filters(dtype):
    return [whole_values(dtype, (2, 4, 9), 0), whole_values(dtype, (4, 2, 2), 1)]


def _taps(x, fill=0):
    padded = np.pad(x, [(0, 0), (0, 0), (1, 0)], constant_values=fill)
    return np.stack([padded[..., 0:7:2], padded[..., 3:10:2]], -1)


def _as_patch_product(op, x, y):
    image = views.reshape(views.narrow(x, 1, 0, 2), shape=(x.shape[0], 1, 2, x.shape[2]))
    filters = views.reshape(views.transpose(views.conform(y, (4, 2, 2)), order=(2, 1, 0)), shape=(1, 4, 4))
    wide = float32 if is_narrow(x.dtype) else x.dtype
    return astype(
        op(astype(image, wide), astype(filters, wide), taps=(2,), flushes=False, **_SLIDING, sizes=(4,)), x.dtype
    )


def _taps_added(taps):
    total = np.zeros((*taps.shape[:-2], 2 * taps.shape[-2] + 2), taps.dtype)
    total[..., :-2:2] += taps[..., 0]
    total[..., 3::2] += taps[..., 1]
    return total[..., 1:]


def _grouped(equation, x, filters):
    result = np.einsum(equation, x.reshape(2, 2, 2, *x.shape[2:]), filters.reshape(2, 2, 2, 2))
    return result.reshape(2, 4, *result.shape[3:])


SLIDING = [
    Case(
        "windows",
        lambda op, x, _: op(x, axes=(2,), taps=(2,), strides=(2,), dilations=(3,), sizes=(3,)),
        lambda x, _: x[..., [[0, 3], [2, 5], [4, 7]]],
    ),
    Case(
        "overlap_add",
        lambda op, _, y: op(y, axes=(1,), **_SLIDING, sizes=(5,)),
        lambda _, y: _taps_added(y),
    ),
    Case("sum_pool", lambda op, x, _: op(x, taps=(2,), **_SLIDING, sizes=(4,)), lambda x, _: _taps(x).sum(-1, x.dtype)),
    Case(
        "max_pool",
        lambda op, x, _: op(x, taps=(2,), **_SLIDING, sizes=(4,)),
        lambda x, _: _taps(x, x.min()).max(-1),
    ),
    Case(
        "conv",
        lambda op, x, y: op(x, y, groups=2, **_SLIDING, sizes=(4,)),
        in_float32(lambda x, y: _grouped("ngcot,gmct->ngmo", _taps(x), y)),
    ),
    Case(
        "patch_product",
        _as_patch_product,
        in_float32(lambda x, y: np.einsum("ncot,mct->nmo", _taps(x)[:, :2], y[:, :2])[:, None]),
    ),
    Case("dense", lambda op, x, _: op(views.move_axis(x, 0, -1)), lambda x, _: np.moveaxis(x, 0, -1)),
    Case(
        "conv_transpose",
        lambda op, x, y: op(x, y, groups=2, **_SLIDING, sizes=(19,)),
        in_float32(lambda x, y: _taps_added(_grouped("ngco,gcmt->ngmot", x, y))),
    ),
]


# Boxes, as their low and high corners. The second overlaps the first by 3/4; the third, those by 1/3 and 2/5.


def boxes(dtype):
    return [np.array([[[0, 0, 1, 4], [0, 1, 1, 4], [0, 2, 1, 6], [5, 5, 6, 6], [7, 7, 8, 8]]] * 2, dtype)]


def _suppress_up_to_three(op, x):
    candidates = creation.positions(x.shape[:2], 0) <= creation.positions(x.shape[:2], 1)
    x = views.conform(x, (*x.shape[:2], 4))
    return op(x, creation.number(0.375, x.dtype), candidates, creation.number(3, int64))


BOXES = [
    Case(
        "suppress_overlaps",
        _suppress_up_to_three,
        lambda _: np.array([[1, 0, 1, 1, 0], [0, 1, 0, 1, 1]], bool),
    ),
    Case(
        "float_from_bits",
        lambda op, x: op(REGISTRY["float_bits"](widened(x))),
        lambda x: x.astype(np.promote_types(x.dtype, float32)),
    ),
    Case("float_bits", lambda op, x: op(x), lambda x: x.view(f"u{x.itemsize}")),
]


def tile_values(dtype):
    return [whole_values(dtype, (1, 6, 10, 5), 0), whole_values(dtype, (3, 3, 3, 5), 1)]


_NEAR, _FAR = 0.625, 1.5
_POINTS = np.array([0, _NEAR, -_NEAR, _FAR, -_FAR])
# Each row is the polynomial that is zero at all the other points, and the last at all five.
_EVALUATING = np.array(
    [*(np.append(np.poly(np.delete(_POINTS, at))[::-1], 0) for at in range(5)), np.poly(_POINTS)[::-1]]
)


def _evaluated_tiles(image, _):
    tiles = np.stack([image[0, :, :6], image[0, :, 4:]])
    return np.einsum("pr,qs,trsc->pqtc", _EVALUATING, _EVALUATING, tiles).reshape(36, 2, 5)


def _points(image, _):
    return REGISTRY["winograd_points"](views.conform(image, (1, 6, 10, 5)), tiles=(1, 1, 2))


def _pixels(op, image, filters):
    image, filters = views.conform(image, (1, 6, 10, 5)), views.conform(filters, (3, 3, 3, 5))
    plain = Constant(tile_values(image.dtype)[1].transpose(0, 3, 1, 2))
    evaluated = plain.derived(winograd.EvaluatedFilters(plain.dtype, (36, 5, 3))).array
    products = REGISTRY["matmul"](_points(image, None), creation.from_array(evaluated))
    return op(products, image, filters, tiles=(1, 1, 2), sizes=(4, 8))


def _convolved(image, filters):
    return sum(image[:, y : y + 4, x : x + 8] @ filters[:, y, x].T for y in range(3) for x in range(3))


TILES = [
    Case("winograd_points", lambda _, *xs: _points(*xs), in_float64(_evaluated_tiles), {"ulps": 8, "floor": 100}),
    Case("winograd_pixels", _pixels, in_float64(_convolved), {"ulps": 8, "floor": 100}),
]


# Ops with dtypes of their own


def indices(_):
    return [_INDICES]


def _first_philox_block(op, i):
    return op(creation.full((2,), 0, uint32), shape=(4,))


COUNTING = [
    Case("check_index", lambda op, i: op(i, extent=5), lambda i: i % 5),
    Case("complete", lambda _, i: indexing.check_every_index(i, extent=5), lambda i: i % 5),
    Case("size", lambda _, i: creation.from_size(3 * i.shape[0] // 2), lambda _: np.int64(10)),
    Case("iota", lambda _, i: creation.positions(i.shape, 0, 5, -2), lambda _: np.arange(5, -9, -2)),
    Case(
        "random_bits",
        _first_philox_block,
        lambda _: np.uint32([0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]),
    ),
    Case("check_bounds", lambda op, i: op(astype(i, uint64), astype(i > 9, int64)), lambda i: i.astype(uint64)),
    Case(
        "check_probability",
        lambda op, i: op(astype(i, float32), astype(i > 9, int64)),
        lambda i: i.astype(float32),
    ),
]


def of_matrices(listed):
    return [
        Case(name, matrix_cases.fitting(build), expect, matrix_cases.CLOSE, *only)
        for name, build, expect, *only in listed
    ]


@dataclass(frozen=True)
class Family:
    cases: list[Case]
    operands: Callable
    dtypes: tuple = tuple(BY_SHORT_NAME.values())
    on_gpu: tuple = dtypes

    def cases_for(self, dtype):
        return [case for case in self.cases if is_a(dtype, REGISTRY[case.name].accepts & case.only)]


FAMILIES = {
    "unary": Family(UNARY, one_operand),
    "binary": Family(BINARY, all_pairs),
    "moving": Family(MOVING, block_and_indices),
    "sliding": Family(SLIDING, image_and_filters, tuple(map(BY_SHORT_NAME.get, ["i32", "f16", "f32", "f64"]))),
    "combining": Family(COMBINING, whole_blocks),
    "control": Family(CONTROL, block_and_indices),
    "boxes": Family(BOXES, boxes, tuple(map(BY_SHORT_NAME.get, ["f16", "bf16", "f32", "f64"]))),
    "tiles": Family(TILES, tile_values, tuple(map(BY_SHORT_NAME.get, ["f32", "f64"]))),
    "counting": Family(COUNTING, indices, (int64,)),
    "matrices": Family(of_matrices(matrix_cases.GENERATED), matrix_cases.matrices, (float64, complex128), (float64,)),
    "spectra": Family(of_matrices(matrix_cases.BY_LAPACK), matrix_cases.matrices, (float64, complex128), on_gpu=()),
}

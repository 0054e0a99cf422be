"""Each function against NumPy. One compilation must serve every size in a table."""

import runpy
from pathlib import Path

import numpy as np
import pytest
from frontends.numpy.agreement import assert_same, assert_table_agrees, batches, evaluate, plainly, sample

import tensorweld as tw


def variables(rows, columns):
    gappy = sample("f4", (rows, columns), 8)
    gappy.flat[::3], gappy.flat[1::7], gappy.flat[4::11] = np.nan, np.inf, -np.inf
    return {
        "x": sample("f4", (rows, columns), 1),
        "y": sample("f4", (rows, columns), 2),
        "v": sample("f4", (columns,), 3),
        "t": sample("f8", (rows, columns, 3), 4),
        "i": sample("i4", (rows, columns), 5),
        "b": sample("?", (rows, columns), 6),
        "z": sample("c8", (rows, columns), 7),
        "g": gappy,
        "h": sample("f2", (rows, columns), 9),
        "u": sample("u1", (columns,), 10),
        "n": rows + 1,
        "p": 0.25 * columns + 0.5,
    }


AT_ANY_SIZE = """
    x + y, x - v, 2 * x, x / y, 1 - x, -x, +x, abs(x)
    x // y, x % y, divmod(x, y), i // 2, i % 3, i // i, 7 % i
    x ** 2, abs(x) ** 0.5, x ** -1, 2 ** x, abs(x) ** y, i ** 3, b ** 2, abs(x) ** p
    x < y, x <= 0, x > v, x >= y, i == 1, i != u
    i & 3, i | u, i ^ i[::-1], ~i, ~b, i << 2, i >> 1, b & (x > 0)
    np.exp(x), np.exp2(x), np.expm1(x), np.log(x), np.log2(x), np.log10(x), np.log1p(x)
    np.sin(x), np.cos(x), np.tan(x), np.arcsin(x), np.arccos(x), np.arctan(x), np.arctan2(x, y)
    np.sinh(x), np.cosh(x), np.tanh(x), np.arcsinh(x), np.arccosh(x), np.arctanh(x)
    np.sqrt(x), np.cbrt(x), np.square(i), np.reciprocal(x), np.hypot(x, y), np.sqrt(u), np.sqrt(i)
    np.floor(x), np.ceil(x), np.trunc(x), np.rint(x), np.floor(i), np.sign(g), np.sign(i), np.signbit(x)
    np.maximum(g, y), np.minimum(g, 0), np.fmax(g, y), np.fmin(y, g), np.copysign(x, y), np.nextafter(x, y)
    np.logaddexp(x, y), np.logaddexp2(x, y), np.float_power(abs(x), y), np.fmod(x, y), np.fabs(i)
    np.heaviside(i, 0.5), np.deg2rad(x), np.degrees(x), np.radians(i), np.rad2deg(h)
    np.isnan(g), np.isinf(g), np.isfinite(g), np.isposinf(g), np.isneginf(g), np.isnan(i), np.isposinf(i)
    np.logical_and(x, i), np.logical_or(b, 0), np.logical_xor(i, b), np.logical_not(i)
    np.where(b, x, 0), np.where(i, 1, 2.5), np.where(x > 0, i, v), np.where(b, p, h)
    np.clip(x, -0.5, 0.5), x.clip(max=v), np.clip(i, 0.5, None), np.clip(u, -1, 300), np.clip(u, 1, n)
    np.round(x), x.round(1), np.round(t * 100, -1), np.round(i * 7, -1), np.round(z, 1), np.around(i)
    np.nan_to_num(g), np.nan_to_num(g, nan=1, posinf=2, neginf=-p), np.nan_to_num(i)
    np.isclose(x, y, atol=1), np.isclose(g, g, equal_nan=True), np.isclose(i, 1), np.allclose(x, x + 1e-9)
    z.real, z.imag, z.conj(), abs(z), np.angle(z), np.angle(x, deg=True), x.real, x.imag, z * x, z / z[::-1]
    np.add(i, 1, dtype=np.float32), np.multiply(x, y, dtype=np.float64), np.add(x, 1, out=None, where=True)
    x.astype(np.int32), i.astype("f2"), x.astype(bool), b.astype(int), np.astype(x, complex)
    x.sum(), x.sum(0), x.sum(-1, keepdims=True), t.sum((0, 2)), x.sum(()), i.sum(), b.sum(1), u.sum()
    np.sum(x, dtype=np.float64), np.sum(x, 1, where=b, initial=2), z.sum(0), h.sum(1), x.sum().sum()
    x.prod(1), i.prod(0), z.prod(1), np.prod(x, where=b)
    x.max(0, initial=0), np.min(i, initial=3, where=b), b.any(), b.all(0), np.any(x, 1, keepdims=True)
    x.mean(), i.mean(0), h.mean(1), z.mean(1), np.mean(x, 0, where=b), np.mean(x, dtype="f8")
    x.var(), t.std(1), i.var(0, ddof=1), z.var(0), np.std(x, 1, correction=1, keepdims=True)
    np.nansum(g, 0), np.nanmean(g, 1), np.nanprod(g, 0), np.nanvar(g, 0), np.nanstd(i)
    np.count_nonzero(i) + np.int64(0), np.count_nonzero(b, axis=0), np.array_equal(x, x), np.array_equal(x, y)
    x.cumsum(), x.cumsum(0), i.cumprod(1), b.cumsum(1), z.cumsum(1), z.cumprod(0)
    np.cumulative_sum(x, axis=1, include_initial=True), np.cumulative_prod(v)
    np.add.reduce(x), np.multiply.reduce(i, 1), np.logical_or.reduce(i, None), np.add.reduce(t, axis=(0, 1))
    np.add.accumulate(u), np.maximum.accumulate(x, 1), np.logical_and.accumulate(i), np.subtract.outer(x, v)
    x.reshape(-1), t.reshape(-1, 3), x.reshape(x.shape[::-1]), x.T.ravel(), x.flatten(), np.reshape(x, x.size)
    x.T, t.mT, t.transpose(1, 0, 2), t.transpose((2, 0, 1)), t.swapaxes(0, -1), np.moveaxis(t, (0, 1), (2, 0))
    np.expand_dims(x, 1), np.expand_dims(x, (0, -1)), x[None].squeeze(0), np.squeeze(x[:, None, :], axis=-2)
    np.atleast_1d(p), np.atleast_2d(v), np.atleast_3d(v, x), np.flip(x), np.flip(t, (0, 2)), np.fliplr(x)
    np.broadcast_to(v, x.shape), np.broadcast_to(p, (n, 2)), np.broadcast_arrays(x, v), np.flipud(x)
    np.split(t, 3, axis=2), np.split(x, [1, n]), np.array_split(v, 3), np.hsplit(x, [1]), np.vsplit(x, [-1])
    np.concatenate([x, y]), np.concatenate((x, i), 1), np.concatenate([x, v], axis=None), np.append(x, v)
    np.stack([x, y], -1), np.hstack([x, y]), np.hstack([v, p]), np.vstack([x, v]), np.dstack([x, y])
    np.column_stack([v, v]), np.stack([i, b], dtype="f4"), np.stack([i.sum(), p])
    np.tile(v, 2), np.tile(x, (2, 1, n)), np.repeat(x, 2), x.repeat(n, 1), np.repeat(v, u), x.repeat(u, 1)
    np.roll(x, 1), np.roll(x, -n, 1), np.roll(x, (1, 7), (0, 1)), np.roll(t, 2, (0, 2))
    np.pad(x, 1), np.pad(v, (0, n), constant_values=p), np.pad(i, ((1, 0), (2, 3)), constant_values=(7, 8))
    np.tril(x), np.triu(x, 1), np.tril(t, -1), np.triu(v), np.triu(b, n - 3)
    x.diagonal(), np.diagonal(t, 1, 2, 0), np.diag(x, -1), np.diag(v), np.diag(v, -2), np.diag(u, 1)
    np.trace(x), i.trace(1), np.diff(x), np.diff(i, 2, 0), np.diff(b), np.diff(x, prepend=0, append=y)
    x @ y.T, x @ v, v @ x.T, v @ v, t.mT @ t, i @ i.T, b @ b.T, z @ x.T, h @ h.T, i @ v
    np.dot(x, v), x.dot(y.T), np.dot(v, t), np.dot(x, 2), np.inner(x, y), np.vdot(z, z), np.vecdot(z, v)
    np.outer(v, x), np.kron(x, v), np.tensordot(x, t), np.tensordot(t, x, ([1], [1])), np.tensordot(v, v, 0)
    np.linalg.norm(x), np.linalg.norm(z, axis=1), np.linalg.norm(i, 1, 0), np.linalg.norm(v, 3)
    np.linalg.norm(x, "fro", keepdims=True), np.linalg.vector_norm(t, axis=(0, 2)), np.linalg.norm(u, 0)
    np.sort(g), np.sort(i, 0), np.sort(x, None), np.sort(z), np.sort(b), np.argsort(i, 0, kind="stable")
    np.argsort(g, stable=True), np.searchsorted(np.sort(v), x), np.sort(u).searchsorted(i, "right")
    np.searchsorted(v, p, sorter=v.argsort()), np.isin(i, u), np.isin(g, g, invert=True), np.isin(i, [1, 2])
    np.nonzero(i), np.where(b), np.flatnonzero(b), np.argwhere(b), x[b].sum(), x[b].shape, x[b] * y[b]
    np.unique(i), np.unique(g, True, True, True), np.unique_all(i), np.unique_counts(u), np.unique_inverse(b)
    np.zeros_like(x), np.ones_like(i, float), np.full_like(i, 2.5), np.full_like(x, p, shape=(n,))
    np.meshgrid(v, u), np.meshgrid(v, u, v, indexing="ij", sparse=True), np.zeros((3, 2), like=x)
    np.linspace(v, 2, n), np.linspace(0, p, n, endpoint=False), np.linspace(p, 9, 4, dtype=int)
    np.shape(x), np.ndim(t), np.size(x), np.size(x, 1), x.nbytes, x.itemsize, np.iscomplexobj(z)
    np.result_type(i, p, n), np.can_cast(i, "f4"), np.copy(x), x.copy(), x + [[1.5]], np.add(n, 1), np.sqrt(n)
    x[::-2, 1:], x[-n:, :n], x[None, ..., 2 : 2**70], x[b], t[b, 1:], x[:, u > 2], t[..., [2, 0]], x[True]
    np.take_along_axis(x, x.argsort(), 1), np.median(x, 1), np.median(g, 0), np.median(i)
"""

WITH_ELEMENTS = """
    x.max(), g.max(0), i.min(1, keepdims=True), np.amax(t, (0, 2)), b.max(), z.max(0), z.min(), np.ptp(x, 0)
    x.argmax(), g.argmin(1), i.argmax(0, keepdims=True), np.argmin(b, keepdims=True), x.sum().argmax()
    np.nanmax(g, 0), np.nanmin(g), np.nanmax(i), np.maximum.reduce(x), np.median(t, (0, 2), keepdims=True)
    np.average(x), np.average(x, 1, abs(v)), np.average(i, weights=abs(x)), np.linalg.norm(v, -np.inf)
    np.linalg.norm(x, 1), np.linalg.norm(x, np.inf), np.linalg.norm(v, np.inf), x.reshape(x.shape[0], -1)
    np.pad(x, (2, 9), "edge"), np.pad(x, (7, 2), "reflect"), np.pad(x, n, "wrap"), np.pad(v, 8, "symmetric")
    np.take(x, [0, -1]), x.take(i, 1, mode="wrap"), np.take(v, i, mode="clip"), x.take(0, axis=0)
    x[0], x[-1, 0], x[:, -1], x[0, 0, ...], x[n - 2], x[x[:, 0].argmax()], x[:, [0, 0]], v[u % v.shape[0]]
    k = v.argmax(); x[:, k:], x[:, :k], x[:, k]
"""

# Each of these, on the left, has a twin in plain NumPy.
OWN_NAMES = [
    ("tw.rsqrt(abs(x))", "1 / np.sqrt(abs(x))"),
    ("tw.erf(x * 0 + 0.5)", "x * 0 + 0.5204998778"),
    ("tw.add_n([x, y, x])", "x + y + x"),
    ("tw.zeros(x.shape), tw.ones(n, 'i1'), tw.empty(0)", "np.zeros(x.shape), np.ones(n, 'i1'), np.zeros(0)"),
    ("tw.full((n, 2), p), tw.full(x.shape, v, 'f8')", "np.full((n, 2), p), np.full(x.shape, v, 'f8')"),
    ("tw.arange(n), tw.arange(n, -3, -2)", "np.arange(n), np.arange(n, -3, -2)"),
    ("tw.arange(0, 9, n, dtype='f4')", "np.arange(0, 9, n, dtype='f4')"),
    ("tw.arange(0, n, p), tw.arange(0.5, 2, 0.1)", "np.arange(0, n, p), np.arange(0.5, 2, 0.1)"),
    ("tw.linspace(0, 1, n), tw.eye(n, 3, 1)", "np.linspace(0, 1, n), np.eye(n, 3, 1)"),
    ("tw.asarray([[p, 1], [n, 2]])", "np.asarray([[p, 1], [n, 2]])"),
    ("tw.asarray(x.shape, 'f4'), tw.asarray(x, 'f8')", "np.asarray(x.shape, 'f4'), np.asarray(x, 'f8')"),
    ("tw.asarray(np.arange(9.0))[u]", "np.arange(9.0)[u]"),
    ("tw.unsqueeze(x, -1), tw.permute_dims(x, (1, 0))", "x[..., None], x.T"),
    ("tw.broadcast_shapes(x.shape, (2, 1, 1))", "(2, *x.shape)"),
    ("tw.sort(i, descending=True)", "-np.sort(-i)"),
    ("tw.argsort(i, axis=0, descending=True)", "np.argsort(-i, 0, stable=True)"),
    ("tuple(tw.top_k(t, 2))", "-np.sort(-t)[..., :2], np.argsort(-t)[..., :2]"),
    ("tw.top_k(t, 1, largest=False).values", "t.min(-1, keepdims=True)"),
    ("tw.unique_values(i)", "np.unique(i)"),
    ("tw.gather_nd(x, tw.stack(tw.nonzero(b), 1))", "x[b]"),
    ("tw.gather_nd(t, (i % 3 - 3)[..., None], 2)", "np.take_along_axis(t, i[..., None] % 3, 2)[..., 0]"),
    ("tw.gather_nd(x, tw.zeros((2, 0), int))", "np.stack([x, x])"),
]

NON_EMPTY = [variables(*sizes) for sizes in [(4, 5), (1, 1), (3, 1), (2, 19)]]
ALL_SIZES = NON_EMPTY + [variables(*sizes) for sizes in [(0, 3), (2, 0)]]


@pytest.mark.parametrize("sources", batches(AT_ANY_SIZE, 2))
def test_at_any_size(sources, device):
    assert assert_table_agrees(sources, ALL_SIZES, device).compile_count == 1


@pytest.mark.parametrize("sources", batches(WITH_ELEMENTS, 1))
def test_with_elements(sources, device):
    assert assert_table_agrees(sources, NON_EMPTY, device).compile_count == 1


@pytest.mark.parametrize(("source", "twin"), OWN_NAMES)
def test_own_names(source, twin, device):
    compiled = tw.jit(lambda given: evaluate(source, given), device=device)
    for given in ALL_SIZES:
        assert_same(compiled(given), evaluate(twin, given))
    assert compiled.compile_count == 1


@pytest.mark.parametrize(("source", "twin"), OWN_NAMES)
def test_own_names_outside_jit(source, twin):
    assert_same(evaluate(source, ALL_SIZES[0]), evaluate(twin, ALL_SIZES[0]))


@pytest.mark.parametrize("source", ["np.squeeze(x)", "np.unstack(x, axis=1)", "list(x)", "np.stack(x, 1)"])
def test_functions_whose_structure_depends_on_sizes(source, device):
    assert_table_agrees([source], NON_EMPTY[:2], device)


def test_views_outside_jit_share_memory_and_other_results_do_not():
    x = sample("f4", (4, 6))
    assert all(np.shares_memory(x, view) for view in (tw.reshape(x, -1), tw.flip(x), tw.asarray(x)))
    assert not any(np.shares_memory(x, new) for new in (tw.positive(x), tw.astype(x, "f4"), tw.tile(x, 1)))


def test_narrow_floats_are_widened_once_for_a_variance(device):
    x = (sample("f4", (5000,)) * 30).astype(np.float16)
    expected = x.astype(np.float64).var().astype(np.float16)
    assert_same(tw.jit(np.var, device=device)(x), expected)


def test_the_namespace_has_the_functions_of_the_standard():
    names = """abs acos acosh add all any arange argmax argmin argsort asarray asin asinh astype atan atan2
        atanh bitwise_and bitwise_invert bitwise_left_shift bitwise_or bitwise_right_shift bitwise_xor
        broadcast_arrays broadcast_to can_cast ceil clip concat conj copysign cos cosh count_nonzero
        cumulative_prod cumulative_sum diff divide empty empty_like equal exp expand_dims expm1 eye finfo flip
        floor floor_divide from_dlpack full full_like greater greater_equal hypot iinfo imag isdtype isfinite
        isinf isnan less less_equal linspace log log10 log1p log2 logaddexp logical_and logical_not logical_or
        logical_xor matmul matrix_transpose max maximum mean meshgrid min minimum moveaxis multiply negative
        nextafter nonzero not_equal ones ones_like permute_dims positive pow prod real reciprocal remainder
        repeat reshape result_type roll round searchsorted sign signbit sin sinh sort sqrt square squeeze
        stack std subtract sum take take_along_axis tan tanh tensordot tile tril triu trunc unique_all
        unique_counts unique_inverse unique_values unstack var vecdot where zeros zeros_like"""
    assert set(names.split()) <= set(tw.__all__)
    assert all(hasattr(tw, name) for name in tw.__all__)


def test_einops_stays_symbolic(device):
    from einops import array_api as einops

    def function(x):
        heads = einops.rearrange(x, "b n (h d) -> b h n d", h=2)
        packed, shapes = einops.pack([heads, heads * 2], "b * d")
        return (
            einops.reduce(heads, "b h n d -> b (d h)", "sum"),
            einops.repeat(x, "b n c -> (b r) c n", r=x.shape[1]),
            einops.unpack(packed, shapes, "b * d"),
        )

    compiled = tw.jit(function, device=device)
    for shape in [(2, 3, 4), (1, 1, 2), (3, 5, 8)]:
        x = sample("f4", shape)
        assert_same(compiled(x), plainly(function, x))
    assert compiled.compile_count == 1


def test_einops_stays_symbolic_without_the_array_api(device):
    import einops

    def function(x):
        return einops.rearrange(x, "b n (h d) -> (b h) n d", h=2)

    compiled = tw.jit(function, device=device)
    for shape in [(2, 3, 4), (3, 5, 8)]:
        x = sample("f4", shape)
        assert_same(compiled(x), function(x))
    assert compiled.compile_count == 1


@pytest.mark.filterwarnings("ignore::tensorweld.RetraceWarning")
def test_a_hashed_size_is_guarded(device):
    def function(x):
        return x * {2: 10, 3: 20, 4: 30}[x.shape[0]] + (x.shape[0] in {4, 8})

    compiled = tw.jit(function, device=device)
    for size in (2, 3, 4, 2):
        x = sample("f4", (size,))
        assert_same(compiled(x), function(x))


def test_the_table_of_functions_is_current():
    generator = runpy.run_path(str(Path(__file__).parents[3] / "tools" / "generate_function_table.py"))
    assert generator["PAGE"].read_text() == generator["page"](), "run tools/generate_function_table.py"


def test_every_public_callable_of_numpy_is_compiled_or_listed():
    generator = runpy.run_path(str(Path(__file__).parents[3] / "tools" / "generate_function_table.py"))
    page = generator["page"]()
    compiled, left_out = page.split("## Left out")
    assert not [name for name in " ".join(generator["LEFT_OUT"].values()).split() if f"`np.{name}`" in compiled]
    functions = [name for name in np.__all__ if callable(getattr(np, name)) and not name.startswith("_")]
    is_scalar_type = {
        name: isinstance(it := getattr(np, name), type) and issubclass(it, np.generic) for name in functions
    }
    unlisted = [name for name in functions if not is_scalar_type[name] and f"`np.{name}`" not in page]
    others = " ".join(
        [generator["INTERPRETED"], generator["ON_TYPES"], *(each.__name__ for each in generator["CALLBACKS"])]
    )
    assert not [name for name in unlisted if name not in others.split() and f"`{name}`" not in left_out]
    # NumPy 2.1 still has some names that only raise, and `tostring`.
    members = {name for name in dir(np.ndarray) if not name.startswith("_") and hasattr(np.ones((1, 1)), name)}
    methods = compiled.split("## Methods")[1].split("- Methods of")[0]
    assert not [
        name for name in members - {"tostring"} if f"`{name}`" not in methods and f"`ndarray.{name}`" not in left_out
    ]

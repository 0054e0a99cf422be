"""NumPy's less common functions against NumPy: results, dtypes and exceptions, at sizes that include 0 and 1.

They are formulas over ops that `tests/ops` checks on every device. So all of them run on the reference device, and
those that build unusual kernels are compiled too.
"""

import ast

import numpy as np
import pytest
from frontends.numpy.agreement import assert_same, assert_table_agrees, batches, evaluate, plainly, sample
from frontends.numpy.python.sameness import assert_like_python, floats, grid
from frontends.numpy.test_functions import variables
from numpy.lib.stride_tricks import sliding_window_view

import tensorweld as tw

pytestmark = pytest.mark.uncached  # The formulas are under test, and a second run would add nothing.

ONE_PROGRAM = """
    np.bincount(u), np.bincount([2, 0], [p, 1])
    np.bincount(u, minlength=n * 3), np.bincount(b.ravel()), np.bincount(i.ravel())
    np.bincount(u.astype("u8")), np.bincount(np.append(u, 0), np.append(u, 1))
    np.histogram(x), np.histogram(t, n), np.histogram(i, 4), np.histogram(x, 5, (-1, p)), np.histogram(x, n, weights=y)
    np.histogram(u, 3, density=True), np.histogram(g), np.histogram(g, 4, (-1, 1)), np.histogram(h, 3)
    np.histogram(x, [-1, 0, 0.5, 2]), np.histogram(b, 2), np.histogram(x, 3, weights=z)
    np.histogram(x, 3, (0, 5), True, y)
    np.histogram(t, "auto"), np.histogram(i, "fd"), np.histogram(x, "sturges"), np.histogram_bin_edges(t, "doane")
    np.histogram_bin_edges(t, "scott", (-1, 1)), np.histogram_bin_edges(t, "rice"), np.histogram_bin_edges(i, "sqrt")
    np.histogram2d(i.ravel(), y.ravel(), n), np.histogram2d(u / 2, u, (2, [0, 3, 6]), density=True)
    np.histogram2d(v, v * v, [0, 0.5, 1])
    np.histogramdd(t.reshape(-1, 3), (2, 3, n), [(-1, 1), None, (0, 2)], weights=x.ravel())
    np.histogramdd([u, u * u], 2), np.histogramdd(u)
    np.digitize(x, np.sort(v)), np.digitize(i, np.sort(u)[::-1], right=True), np.digitize(g, [0, 1]), np.digitize(p, v)
    np.percentile(x, 30), np.percentile(t, [5, 50, 100], 1), np.percentile(i, p * 10, 0, keepdims=True)
    np.quantile(g, 0.5, 1), np.quantile(i, 1), np.percentile(h, 40), np.quantile(x, np.float32(0.3))
    np.percentile(u, [10, 90]), np.percentile(i, np.float32(30)), np.quantile(x, [0.3])
    np.quantile(i, 0.5, method="lower"), np.quantile(i, 0.5, method="midpoint"), np.quantile(i, 1, method="hazen")
    np.quantile(b, 0.5, method="higher"), np.quantile(x, [0, 0.3, 1], 1, method="inverted_cdf", weights=u)
    np.nanpercentile(np.where(t > 0, t, np.nan), 60, 1), np.nanquantile(np.where(b, t[..., 0], np.nan), 0.4)
    np.nanpercentile(np.where(b, x, np.nan), 40, 0), np.nanpercentile(i, 30), np.nanmedian(g, 0), np.nanmedian(g)
    np.nanmedian(i), np.median(g, 1), np.median(z), np.median(h), np.median(b)
    np.nanquantile(g, 0.5, 1, method="nearest")
    np.partition(g, 0)[:, 0], np.partition(x, -1, 0)[-1], np.sort(np.partition(x, 2)[:, :2])
    np.partition(i, [1, 0], None)[:2], np.sort(np.partition(g, 0))
    w = x.copy(); w.partition(0); w[:, :1]
    np.nanargmax(g), np.nanargmin(g, 1), np.nanargmax(i, 0, keepdims=True), np.nancumsum(g, 0), np.nancumprod(g)
    np.nancumsum(i), z.argmax(), z.argmin(0), np.searchsorted(np.sort(z.ravel()), z * 2), np.isin(z, z[:1])
    np.isin(i, u), np.isin(g, g, invert=True), np.isin(n, u)
    np.union1d(i, u), np.intersect1d(i, u), np.intersect1d(u, i, return_indices=True), np.setdiff1d(i, u)
    np.setxor1d(u, i), np.setdiff1d(v, x, True), np.setxor1d(g, g[:1]), np.union1d(g, v), np.intersect1d(g, g)
    np.setdiff1d(g, g[:1])
    np.lexsort((x, i % 2)), np.lexsort((u, u > 2)), np.lexsort([z, b], 0), np.sort_complex(i), np.sort_complex(z)
    np.sort_complex(u)
    np.interp(x, np.sort(v), u), np.interp(g, np.sort(u), v, -1, p), np.interp(p, [0, 1, 3], [1j, 2, 0])
    np.interp(x * 3, v, u, period=2), np.interp(u, np.sort(u), v), np.interp(x, [0, 1], [np.inf, 1])
    np.gradient(x), np.gradient(v), np.gradient(t, p, axis=1), np.gradient(i, 2, 3)
    np.gradient(z, axis=-1, edge_order=2)
    np.trapezoid(x), np.trapezoid(x, v), np.trapezoid(t, dx=p, axis=0), np.trapezoid(i, y, axis=0), np.trapezoid(u)
    np.trapezoid(t, v, axis=1), np.ediff1d(x), np.ediff1d(i, [1, 2], n), np.unwrap(x * 4)
    np.unwrap(i, period=4, axis=0), np.unwrap(i, period=3), np.unwrap(t * 4, 4.0, 1), np.unwrap(i * 2)
    [np.convolve(v, x.ravel()[:3], m) for m in ("full", "same", "valid")]
    [np.correlate(v, z[:, :2].ravel(), m) for m in ("full", "same", "valid")]
    [np.convolve(u, i[:, :2].ravel(), m) for m in ("full", "same", "valid")]
    np.convolve(v, [1, 2, 3], "same"), np.convolve([1, 2], g.ravel()), np.convolve(b.ravel(), u > 2), np.convolve(v, p)
    np.correlate(v, [1, 2, 3, 4], "same"), np.convolve(h.ravel(), h.ravel())
    np.hanning(n), np.hamming(v.size), np.blackman(n - 2), np.bartlett(v.size), np.kaiser(v.size, p), np.i0(x * 9)
    np.i0(p), np.i0(i), np.sinc(x), np.sinc(i), np.sinc(z), np.sinc(h)
    np.polyval(v, x), np.polyval([1, 2, 3], x), np.polyval([1, p], p), np.polyval(u, i), np.polyval([1.5, 2], p)
    np.polyval(x, v), np.polyval(np.arange(40.0), x / 4), np.vander(v), np.vander(u, n, True), np.polyadd(v, i.ravel())
    np.polysub(v, [1, 2]), np.polymul(u % 2, v), np.polydiv(v, [1, 2]), np.polydiv(u, [2, 0, 1]), np.polyder(v)
    np.polyder(u, 2), np.polyint(v), np.polyint(u, 2, [1, p])
    np.geomspace(p, 100, n), np.geomspace(-abs(v), -3, 3, False), np.geomspace(1, 1000, n, dtype="f4")
    np.geomspace(z, 1j, 3, axis=-1), np.linspace(v, 1, 3, axis=1), np.logspace(0, 1, n, base=abs(v))
    np.logspace(v, 1, n, axis=-1)
    np.delete(x, 0), np.delete(x, -1, 1), np.delete(x, n - 2, 0), np.delete(v, [0, 0, -1])
    np.delete(t, slice(1, None, 2), 1), np.delete(x, u > 2, 1), np.delete(v, u), np.delete(v, [])
    np.delete(v, slice(n, None, -1)), np.delete(v, v.argmax())
    np.insert(v, 0, 5), np.insert(x, 1, v, 0), np.insert(x, -1, p, 1), np.insert(v, [0, 1, 0], [7, 8, 9])
    np.insert(x, [1], [[1]], 1), np.insert(i, u.astype(int), 2.5), np.insert(v, n, [1, 2])
    np.insert(v, slice(0, None, 2), 0), np.insert(v, [0], [1, 2]), np.insert(t, 0, x, 2)
    np.insert(v, np.searchsorted(v, p), p), np.insert(v, u > 2, 0)
    np.compress(u > 2, x, 1), x.compress([0, 1]), np.extract(b, x), np.resize(x, (n, 3)), np.resize(v, 7)
    np.trim_zeros(u % 2), np.trim_zeros(u * 0), np.trim_zeros(u % 3, "f"), np.trim_zeros(u * 0, "b")
    np.trim_zeros(i * b), np.trim_zeros(i * b, "b", 1)
    w = x.copy(); np.put(w, [0, -1], [p]); w
    w = x.copy(); w.T.put(u, v[:2], mode="wrap"); w
    w = i.copy(); np.put(w, u, p, "clip"); w
    w = x.copy(); np.putmask(w, b, v); w
    w = x.copy(); np.place(w, b, v[:2]); w
    w = x.copy(); np.fill_diagonal(w, [1, p]); w
    w = x.copy(); np.fill_diagonal(w, p, wrap=True); w
    w = x.copy(); np.copyto(w, i, "unsafe", b); w
    w = x.copy(); np.put_along_axis(w, u[:1] * 0, 3, None); w
    w = g.copy(); np.nan_to_num(w, copy=False); w
    np.unravel_index(u, (3, n, 2)), np.unravel_index(x.argmax(), x.shape), np.unravel_index(u, (4, 2), "F")
    np.unravel_index(n, 9), np.unravel_index(i, (3, 3)), np.ravel_multi_index((i, u), (n, 3), "wrap")
    np.ravel_multi_index((u, n), (7, 9), order="F"), np.ravel_multi_index((i, i), (2, 3), ("clip", "raise"))
    np.ix_(u, [1, n]), x[np.ix_(b[:, :1].any(1), u > 2)], np.diag_indices(n, 3), np.diag_indices_from(x @ x.T)
    np.tril_indices(n, -1), np.triu_indices(n, 1, v.size), np.triu_indices_from(x), np.tril_indices_from(x, n - 3)
    np.broadcast_shapes(x.shape, (2, 1, 1))
    np.select([x > 1, b], [x, 2], p), np.select([b], [i]), np.select([p > 1], [n]), np.choose(b, [x, i])
    np.choose(i, [v, 1, x], mode="clip"), (u % 2).choose(x), np.choose(i, x, mode="wrap"), np.choose(i, [1, 2])
    np.frexp(g), np.frexp(t * 1e-310), np.frexp(h), np.ldexp(g, i * 40), np.ldexp(t, n), np.ldexp(h, u), np.ldexp(2, i)
    np.modf(g * 3), np.modf(i), np.spacing(g), np.spacing(h), np.spacing(t * 0), np.fix(x * 3), np.fix(i)
    np.gcd(i * 6, u), np.lcm(i, n), np.lcm(u, u[::-1]), np.bitwise_count(i * 1234567), np.bitwise_count(u)
    np.bitwise_count(b), np.packbits(b), np.packbits(i, 1, "little"), np.packbits(b, 0), np.unpackbits(u)
    np.unpackbits(u[None], 0, n, "little")
    np.unpackbits(u, count=-3), np.unpackbits(np.append(u, u[:1].sum(dtype="u1")), count=20)
    np.iscomplex(z * b), np.isreal(z * b), np.isreal(x), np.iscomplex(p), np.isreal(p), np.real_if_close(x)
    np.array_equal(g, g, equal_nan=True), np.average(x, 1, u, True), np.iterable(x), np.iterable(p), np.isscalar(p)
    np.isscalar(x), np.isscalar(n), np.isscalar(x.sum()), np.zeros(1, np.common_type(x, i))
    np.rot90(x), np.rot90(t, 3, (2, 0)), np.rot90(x, 2), np.rot90(x, 4), np.rollaxis(t, 2), np.rollaxis(t, 0, 3)
    np.rollaxis(t, 1, -1), np.dsplit(t, 3), np.row_stack([v, v]), np.block([[x, x], [v, u]]), np.block([p, v])
    np.block(x), np.diagflat(x[:2, :2], 1)
    windows(v, 3), windows(x, (1, 2)).sum(-1), windows(t, (n - 1, 2), (0, 2)), windows(v, 0), windows(v, (2, 2), (0, 0))
    x.reshape(-1, order="F"), np.reshape(t, (3, -1), "F"), x.ravel("F"), t.flatten("F"), x.copy("F"), np.copy(x, "F")
    v.reshape((-1, 1), order="F"), x.astype("f8", casting="safe"), np.require(x.T, "f8", "C")
    np.require(x, requirements=["F_CONTIGUOUS", "A"]), np.asarray_chkfinite(g), x.to_device("cpu")
    np.pad(x, 2, "mean"), np.pad(i, (1, n), "median", stat_length=2), np.pad(t, 1, "maximum")
    np.pad(x, ((0, 1), (3, 0)), "minimum", stat_length=(1, 2)), np.pad(x, 2, "linear_ramp", end_values=(1, p))
    np.pad(i, n, "linear_ramp"), np.pad(x, 1, "reflect"), np.pad(v, (2, 0), constant_values=3)
    x.view("i4"), i.view("f4").view("u4"), t.view("u1"), z.view("f4"), t[..., :2].copy().view("c16"), u.view("u2")
    h.view("u2"), x.sum().view("i4") * 0, b.view("u1"), x.view(), i.byteswap(), t.byteswap().byteswap()
    z.byteswap().view("u4"), x.view("f8")
    np.matvec(x, v), np.vecmat(z[:, 0], z), np.matvec(t, t[0, 0]), np.cross(t, t[::-1]), np.cross(t, [1, 2, 3], axisc=0)
    np.cross(t[..., :2], [1, 2]), np.cross(t.T, t.T * t.T, axis=0), np.cross(t[..., :2], t)
    np.subtract.reduce(x), np.divide.reduce(i + 9, 1), np.bitwise_or.reduce(i, None), np.bitwise_and.reduce(u)
    np.bitwise_xor.reduce(i, 1, keepdims=True, initial=3), np.logical_xor.reduce(x > 0, (0, 1)), np.gcd.reduce(i * 4)
    np.lcm.reduce(u + 1), np.hypot.reduce(x, None), np.logaddexp.reduce(x, 1), np.logaddexp2.reduce(v)
    np.fmax.reduce(g), np.fmin.reduce(i, 1), np.power.reduce(abs(v), initial=1.5, where=u > 2), np.equal.reduce(b)
    np.add.reduce(b), np.maximum.reduce(x, (0, 1)), np.logical_or.reduce(x), np.add.reduce(x, where=b)
    np.bitwise_or.reduce(i, where=b), np.less.reduce(x), np.add.reduce(u, dtype="u1"), np.fmax.reduce(g, None)
    np.add.reduce(p)
    np.subtract.accumulate(x), np.bitwise_xor.accumulate(u), np.logaddexp.accumulate(x, 1), np.fmax.accumulate(g, 1)
    np.add.accumulate(u), np.logical_and.accumulate(x), np.not_equal.accumulate(b, -1), np.maximum.accumulate(g)
    np.gcd.outer(u, i), np.ldexp.outer(v, u), np.divmod.outer(u, u + 1)
    np.add.reduceat(x, [0, 2, 1], 1), np.maximum.reduceat(v, u), np.add.reduceat(u, u % 2)
    np.subtract.reduceat(t, [0, 1], 2), np.logical_or.reduceat(x, [0]), np.multiply.reduceat(z, [0], 1)
    np.add.reduceat(v, u[:0])
    w = x.copy(); np.subtract.at(w, (slice(None), u % 2), 1); w
    w = i.copy(); np.bitwise_xor.at(w, [0, 0, -1], u); w
    w = v.copy(); np.negative.at(w, u % 3); w
    w = i.copy(); np.add.at(w, b, 1.5); w
    w = v.copy(); np.divide.at(w, u % 2, v); w
    w = u > 9; np.logical_or.at(w, u % 2, u > 3); w
    w = x.copy(); np.divide(x, i, out=w, where=i != 0); w
    w, k = x.copy(), i.copy(); np.frexp(y, w, k); w, k
    w, k = x.copy(), x.copy(); r = np.divmod(y, 2, out=(w, None)); w, r
    w = v.copy(); np.sum(x, 0, out=w); w
    w = x @ x.T; r = np.dot(y, y.T, out=w); w, r
    w = x.copy(); np.take(y, u * 0, 1, out=w); w
    np.histogram(i, np.sort(np.append(u, 0)), weights=i), np.histogram(g, np.cumsum(np.append(abs(v), 1)), density=True)
    np.quantile(v, [[0, 1.0]], keepdims=True), np.quantile(v, p), np.gradient(t, [0, p, 9], axis=2, edge_order=2)
    np.gradient(t, np.array([0, 1, 5]), axis=2)
    np.linspace(0, p, n + 1, retstep=True), np.average(np.append(v, 1), returned=True)
    np.lexsort(t.T[:, 0]), np.take_along_axis(t, t.argpartition(1), 2)[..., 1]
"""

# The structure of the result depends on a size.
SEVERAL_PROGRAMS = """
    np.cov(x), np.cov(x, y, rowvar=False), np.cov(v), np.cov(v, u, bias=True), np.cov(z.ravel()), np.cov(x, ddof=2)
    np.cov(x, fweights=u + 1, aweights=abs(v)), np.cov(x, aweights=abs(v)), np.cov(v, dtype="f4"), np.corrcoef(x)
    np.corrcoef(v), np.corrcoef(v, u), np.corrcoef(t.reshape(-1, 3) * 1j, rowvar=False)
    np.unique(i % 2, True, True, True, 0), np.unique(b, axis=1)
    np.insert(v, u.astype(int) % 2, v)
    np.array_equiv(x, x[:1]), np.array_equiv(x, x.T)
    x.T.ravel("K")
"""

COMPILED = """
    np.histogram(x, n, weights=y), np.bincount(u), np.gcd(i, u), np.bitwise_xor.reduce(i), np.frexp(g)
    np.nanpercentile(np.where(t > 0, t, np.nan), [10, 60], 1), np.partition(t, 1)[..., 1], i.view("f4").view("u4")
    np.interp(x, np.arange(n) / n, np.arange(n) ** 2), np.convolve(np.append(v, 1), np.arange(n), "same")
"""

CALLS = [variables(*sizes) for sizes in [(4, 5), (1, 1), (2, 19), (0, 3), (2, 0)]]
ERRORS = (IndexError, TypeError, ValueError, ZeroDivisionError)


def expressions(line):
    if "; " in line or not isinstance(tree := ast.parse(line, mode="eval").body, ast.Tuple):
        return [line]
    return list(map(ast.unparse, tree.elts))


def assert_outcomes_agree(source):
    """Gives the number of programs, less one for each call that raises."""

    def function(given):
        return evaluate(source, given | {"windows": sliding_window_view})

    compiled, failures = tw.jit(function, device="reference"), 0
    for given in CALLS:
        try:
            expected = plainly(function, given)
        except ERRORS as error:
            failures += 1
            with pytest.raises(tuple(kind for kind in ERRORS if isinstance(error, kind))) as caught:
                compiled(given)
            assert isinstance(caught.value, tw.TensorweldError) and not isinstance(caught.value, tw.TracingError)
        else:
            assert_same(compiled(given), expected, f"{source} at {given['x'].shape}")
    return compiled.compile_count - failures


@pytest.mark.filterwarnings("ignore::tensorweld.RetraceWarning", "ignore::DeprecationWarning")
@pytest.mark.parametrize("lines", batches(ONE_PROGRAM, 4))
def test_one_program_serves_all_sizes(lines):
    for source in (each for line in lines for each in expressions(line)):
        assert assert_outcomes_agree(source) <= 1, source


@pytest.mark.filterwarnings("ignore::tensorweld.RetraceWarning")
@pytest.mark.parametrize("lines", batches(SEVERAL_PROGRAMS, 2))
def test_structure_that_depends_on_sizes(lines):
    for source in (each for line in lines for each in expressions(line)):
        assert_outcomes_agree(source)


@pytest.mark.parametrize("device", ["cpu", "cuda-sim"])
@pytest.mark.parametrize("lines", batches(COMPILED, 1))
def test_compiled(lines, device):
    assert assert_table_agrees(lines, CALLS[:3], device).compile_count == 1


def test_every_definition_of_a_quantile():
    methods = """inverted_cdf averaged_inverted_cdf closest_observation interpolated_inverted_cdf hazen weibull linear
        median_unbiased normal_unbiased lower higher midpoint nearest""".split()

    def function(x):
        return [np.quantile(x, np.linspace(0, 1, 21), method=method) for method in methods]

    assert_like_python(function, [(grid(size),) for size in (1, 2, 5, 20)], "reference", programs=1)


def test_selection_from_long_rows():
    """Many ranks share their partitions, and ties, order and NaN each take a path of their own."""
    generator, size = np.random.default_rng(0), 3000
    rows = np.stack([grid(size), np.arange(size), -np.arange(size), generator.integers(0, 3, size), np.ones(size)])
    rows[0, ::7] = np.nan
    ranks = generator.integers(0, size, 40)
    parted = tw.jit(np.partition)(rows, ranks)
    assert_same(parted[:, ranks], np.sort(rows)[:, ranks])
    for rank in ranks:
        assert_same(np.sort(parted[:, :rank]), np.sort(rows)[:, :rank])


def test_a_histogram_follows_its_own_edges():
    """Every point lies on an edge or beside one, where arithmetic alone would pick the wrong bin."""
    edges = np.linspace(-0.3, 1.7, 101)
    x = np.concatenate([edges, np.nextafter(edges, 2), np.nextafter(edges, -2)])
    assert_like_python(lambda x, n: np.histogram(x, n, (-0.3, 1.7)), [(x, 100), (x, 50)], programs=1)


def test_errors_of_the_data_can_be_caught():
    def function(x, q):
        try:
            counts = np.bincount(x.astype(int), minlength=4)[:4] + np.histogram(x, 4)[0]
            return counts * np.percentile(x, q)
        except ValueError:
            return x

    cases = [(floats(1, 2, 3), 50.0), (floats(-1, 2), 50.0), (floats(1, 2), 101.0)]
    assert_like_python(function, cases, "reference", programs=1)


def test_where_keeps_excluded_elements_from_raising():
    def function(a, b, least):
        with np.errstate(all="raise"):
            return np.divide(a, b, out=np.zeros_like(a), where=b > least)

    assert_like_python(function, [(floats(1, 0), floats(2, 0), each) for each in (0.0, -1.0)], "reference", programs=1)


def test_a_bad_axis_is_numpys_error():
    def function(x):
        try:
            return x.sum(2)
        except np.exceptions.AxisError:
            return x

    assert_like_python(function, [(grid(2, 2),)], "reference")


def test_the_namespace_has_the_standards_extensions():
    def function(x):
        xp = x.__array_namespace__()
        return (
            xp.linalg.solve(x, x[0]),
            xp.fft.rfft(x),
            xp.iinfo(xp.int8).max,
            xp.asin(x * 1j),
            xp.zeros(2, device="cpu"),
        )

    assert_like_python(function, [(grid(2, 2),)], "reference")
    assert tw.__array_namespace_info__().devices() == ("cpu",)
    assert np.shares_memory(tw.reshape(x := np.ones(1), ()), x)


def test_views_see_writes_and_copies_do_not():
    def function(x):
        views = sliding_window_view(x, 2, 0), np.rot90(x), np.rollaxis(x, 1), np.trim_zeros(x[0]), x.view()
        copies = np.delete(x, [], 0), np.resize(x, x.shape), np.block(x), np.select([x > -9], [x])
        x += 1
        np.rot90(x, 3)[0] = 7
        return views, copies

    assert_like_python(function, [(np.eye(3)[::-1].copy(),)], "reference")
    x = grid(5)
    assert np.shares_memory(tw.jit(lambda x: sliding_window_view(x, 2))(x), x)


def test_a_write_is_refused_where_a_view_of_another_dtype_would_miss_it():
    def function(x):
        x.view(np.int64)[0] = 0

    with pytest.raises(tw.TracingError, match="may or may not share memory"):
        tw.jit(function)(grid(2))


@pytest.mark.parametrize("ask", [lambda z: np.shares_memory(z, z[0]), lambda z: z.T.strides, lambda z: z[0].base])
def test_questions_about_memory_are_not_asked_of_a_copy(ask):
    with pytest.raises(tw.TracingError, match="is about memory"):
        tw.jit(lambda: ask(np.zeros((2, 3))))()


def test_functions_that_call_the_users():
    def function(x, z):
        return (
            np.apply_along_axis(lambda row, by: np.outer(row, row[:2]) * by, 1, x, 2),
            np.apply_along_axis(lambda row: row[0] if row[1] > 0 else 0.5, 0, x),
            np.apply_over_axes(np.sum, x, [0, -1]),
            np.piecewise(x, [x < 0, x > 1], [lambda part: part / part.min(), 2, np.sqrt]),
            np.mask_indices(len(x), np.triu, 1),
            np.real_if_close(z),
        )

    cases = [(grid(2, 3, 4), sample("c16", (2,))), (abs(grid(3, 2, 1)), floats(1, 2) + 1e-20j)]
    assert_like_python(function, cases, "reference", programs=1)


@np.vectorize
def folded(a, b):
    return a - b if a > b else b / 2


def test_vectorize():
    def function(x, y):
        return folded(x, y), np.vectorize(lambda a: divmod(a, 2), otypes=[int, np.float32])(x)

    cases = [(grid(2, 3), floats(0, 1, -1)), (grid(1, 1), floats(2)), (grid(0, 1), floats(2))]
    assert_like_python(function, cases, "reference")


def test_roots_and_fits():
    def function(p, x, y):
        fits = np.polyfit(x, y, 2, w=abs(x), cov=True), np.polyfit(x, np.c_[y, x], 1, full=True)[:4]
        return np.sort_complex(np.roots(p)).round(9), np.roots(p).dtype, np.poly(np.roots(p)), np.poly(x), fits

    compiled = tw.jit(function, device="reference")
    for p in (floats(0, 1, -3, 2, 0), floats(1, 0, 4), floats(2, 1)):
        given = p, grid(7), grid(7) ** 3 + 1
        assert_same(compiled(*given), function(*given), tolerance=1e-9)


DIFFERENTIABLE = """
    np.percentile(x, [20, 70]), np.nanmedian(x), np.partition(x, 2)[2], np.percentile(x, x[0] ** 2)
    np.interp(x, np.sort(x * 0.9 + 0.01), x**2), np.convolve(x, x[:3]), np.correlate(x[:2], x, "same")
    np.cov(x, x**2, aweights=x**2), np.corrcoef(x, x**3), np.gradient(x**2, x), np.trapezoid(x**2, x)
    np.histogram([0, 1, 1, 2, 5, 3], 3, weights=x)[0], np.bincount([0, 1, 1, 2, 0, 0], x), np.polyval(x, x)
    np.insert(x, [1, 4], x[:2]), np.delete(x, [2]), np.modf(x * 3)[0], np.ldexp(x, 3), np.frexp(x)[0], np.sinc(x)
    np.hypot.reduce(x), np.logaddexp.accumulate(x), np.add.reduceat(x, [0, 4]), np.i0(x), np.unwrap(x * 9)
"""


@pytest.mark.parametrize("lines", batches(DIFFERENTIABLE, 1))
def test_derivatives_agree_with_differences(lines):
    def total(x):
        return sum(np.sum(np.sin(each)) for each in evaluate(lines[0], {"x": x}))

    x, step = grid(6), 1e-6
    expected = [(total(x + each) - total(x - each)) / (2 * step) for each in np.eye(6) * step]
    np.testing.assert_allclose(tw.jit(tw.grad(total), device="reference")(x), expected, rtol=1e-6, atol=1e-7)


def test_the_namespace_follows_the_standard_where_numpy_departs_from_it():
    a, b = np.array([np.inf, 1.0, 7.0, np.inf]), np.array([2.0, -np.inf, 2.0, np.inf])
    z = np.array([complex(np.inf, 0), complex(-np.inf, np.inf), 1e-20 + 0j])
    for wrap in (lambda function: function, tw.jit):
        np.testing.assert_equal(wrap(tw.floor_divide)(a, b), np.array([np.inf, -0.0, 3.0, np.nan]))
        np.testing.assert_equal(wrap(tw.expm1)(z), np.array([np.inf, -1, 1e-20], complex))
        assert wrap(tw.linalg.eigvals)(np.eye(2)).dtype == complex
    with np.errstate(invalid="ignore"):
        wanted = a // b
    np.testing.assert_equal(tw.jit(lambda a, b: np.floor_divide(a, b))(a, b), wanted)
    limits = tw.finfo(tw.float32)
    assert type(limits.eps) is float and (limits.eps, limits.bits) == (2.0**-23, 32)
    assert tw.jit(lambda x: x * limits.eps + tw.finfo(x).eps)(np.float32(1)) == 2.0**-22

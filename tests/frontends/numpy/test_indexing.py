"""Reading and writing by index, and writes that other views must see."""

import numpy as np
import pytest
from frontends.numpy.agreement import assert_same, assert_table_agrees, batches, evaluate, sample
from hypothesis import given, settings
from hypothesis import strategies as st

import tensorweld as tw

_ends = st.none() | st.integers(-6, 6)


@st.composite
def _indexed(draw):
    """A shape, and an index that NumPy mostly accepts for it."""
    shape = tuple(draw(st.lists(st.sampled_from([0, 1, 2, 3, 3, 4, 4]), max_size=4)))
    generator = np.random.default_rng(draw(st.integers(0, 99)))
    index, axis = [], 0
    for _ in range(draw(st.integers(0, len(shape) + 1))):
        kinds = ["new", "flag", "rest"] + ["slice", "slice", "int", "array", "array", "mask"] * (axis < len(shape))
        kind = draw(st.sampled_from(kinds))
        if kind == "slice":
            index.append(slice(draw(_ends), draw(_ends), draw(st.sampled_from([None, 1, 2, -1, -3]))))
        elif kind == "int":
            index.append(draw(st.integers(-shape[axis], shape[axis])))
        elif kind == "array":
            own = draw(st.sampled_from([(), (1,), (2,), (2,), (3, 1), (0,)]))
            index.append(np.asarray(generator.integers(-shape[axis], max(shape[axis], 1), own)))
        elif kind == "mask":
            index.append(generator.random(shape[axis : axis + draw(st.integers(1, 2))]) < 0.5)
            axis += index[-1].ndim - 1
        elif kind == "rest":
            index.append(Ellipsis)
            axis = draw(st.integers(min(axis, len(shape)), len(shape)))
        else:
            index.append(None if kind == "new" else draw(st.booleans()))
        axis += kind in ("slice", "int", "array", "mask")
    return shape, tuple(index)


def _read_and_write(x, index):
    written, added = x.copy(), x.copy()
    written[index] = -1
    added[index] += 10 * x[index]
    return x[index], written, added


@pytest.mark.parametrize(("device", "count"), [("reference", 500), ("cpu", 50)])
def test_random_indices(device, count):
    @settings(max_examples=count, derandomize=True, deadline=None, database=None)
    @given(_indexed(), st.booleans())
    def check(case, is_traced):
        shape, index = case
        x = np.arange(np.prod(shape, dtype=int), dtype=np.int32).reshape(shape)
        passed = {at: item for at, item in enumerate(index) if is_traced and type(item) in (int, np.ndarray)}
        compiled = tw.jit(
            lambda x, passed: _read_and_write(x, tuple(passed.get(at, item) for at, item in enumerate(index))),
            device=device,
        )
        try:
            expected = _read_and_write(x, index)
        except IndexError:
            with pytest.raises(tw.TensorweldError):
                compiled(x, passed)
            return
        try:
            actual = compiled(x, passed)
        except tw.IndexingError:
            assert expected[0].size == 0  # NumPy looks at no index when it selects nothing.
        else:
            assert_same(actual, expected)

    check()


WRITES = """
    y = x * 2; y[0] = 1; y[:, -1] = x[:, 0]; y[1:, ::2] = p; y
    y = x * 2; y[y > 0] = 0; y[x < -1] *= 3; y
    y = x * 2; y[x[:, 0] > 0] = x[0]; y
    y = x * 2; y[[0, 0, -1]] += 1; y[n - 1, [0, -1]] = [5, 6]; y
    y = x * 2; y[1:] += y[:-1]; y[...] = y[::-1]; y
    y = x * 2; same = y; y += 1; y **= 2; y /= np.float64(3); same
    y = x * 2; row = y[0]; y += 1; row
    y = x * 2; row = y[-1]; row *= 2; row[0] = 7; y, row
    y = x * 2; view = y.T[::-1][None]; view[0, 0] = 3; view[:, [0], -1] = 4; y
    y = x * 2; row = y[x[:, 0].argmax()]; row += 1; y
    y = x * 2; first, second = np.split(y, [1], axis=1); first += 1; second[:] = 0; y
    y = x * 2; element = y[0, 0]; element += 1; picked = y[[0]]; picked += 1; y, element, picked
    y = x * 2; cell = y[0, 0, ...]; cell += 1; y, cell
    y = x * 2; diagonal = y.diagonal(); wide = np.broadcast_to(y, (2, *y.shape)); y -= 1; diagonal, wide
    y = x.copy(); flat = y.reshape(-1); flat[::2] = 0; y[0] += 1; y, flat, x
    y = np.exp(x) * x[0, ::-1]; y.ravel()[[1, 2]] = 0; y
    y = (x.T * 2).reshape(-1); y[0] = 1; y += 1; y
    y = x * 2; flat = y.flatten(); flat[0] = 9; y, flat
    y = np.zeros_like(x, int); y[0] = 2.7; y[-1] = x[0] * 3; y[None] |= 8; y
    y = np.zeros_like(x); y[0] = x[None, None, -1]; y[:, :1] = n; y
    s = x.sum(); before = s; s += 1; s, before
    before = p; p += 1; n *= 2; p, before, n
    s = np.zeros_like(x.sum()); same = s; s += 1; s[...] *= 3; s[None][0] += 1; same
    y = x * 2; np.add(y, 1, out=y); np.exp(x[0], out=y[-1]); np.clip(y, 0, 2, out=y); y
    y = x * 2; np.add.at(y, [0, 0], 1); np.maximum.at(y, (0, [0, 0]), p); y
    y = x * 2; y.sort(); y[0].fill(4); np.copyto(y[:, 0], 1); y
    y = x * 2; np.put_along_axis(y, x.argmax(1, keepdims=True), 0, 1); y
    y = x @ x.T; y @= y; y
    y = x * 1j; y.real = x[0]; y[0].imag = p; y
    y = x * 2; same = y.conj(); same += 1; np.diff(y, 0)[0] = 3; y, y == None
"""


@pytest.mark.parametrize("sources", batches(WRITES, 3))
def test_writes(sources, device):
    calls = [{"x": sample("f4", shape), "n": shape[0], "p": 0.5} for shape in [(4, 5), (2, 3)]]
    assert assert_table_agrees(sources, calls, device).compile_count == 1


@pytest.mark.parametrize(
    "source",
    [
        "x[0] = 1; x",
        "x += 1; x",
        "row = x.reshape(-1); row += 1; row",
        "row = x.T.reshape(-1); row += 1; row",
        "y = np.zeros((3, 4)); y[0] = x[0]; y",
        "y = np.zeros((3, 4)); y[0, 0] = x.max(); y",
        "y = np.zeros((3, 4)); y += x; y",
        "y = tw.asarray(np.zeros(3)); y[0] = 1; y",
    ],
)
def test_writes_to_arguments_and_to_numpys_own_arrays(source, device):
    x, plain = sample("f4", (3, 4)), sample("f4", (3, 4))
    result, expected = tw.jit(lambda x: evaluate(source, {"x": x}), device=device)(x), evaluate(source, {"x": plain})
    assert_same((result, x), (expected, plain))
    assert (result is x, np.shares_memory(result, x)) == (expected is plain, np.shares_memory(expected, plain))


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("y = x[:, [0, 1]]; flat = y.reshape(-1); flat[0] = 1; y + 1", "may or may not share memory.*copy"),
        ("y = x * 2; np.einsum('ij->ji', y)[0] = 1; y", "may or may not share memory"),
        ("y = np.broadcast_to(x * 2, (2, 3, 4)); y[0] = 1; y", "read-only"),
    ],
)
def test_unsafe_writes_are_refused(source, message):
    with pytest.raises(tw.TracingError, match=message):
        tw.jit(lambda x: evaluate(source, {"x": x}), device="reference")(sample("f4", (3, 4)))


def _updates(x, rows):
    indexed = tw.at(x)[rows, 1:]
    return indexed.get(), *(getattr(indexed, name)(0.5) for name in ("set", "add", "multiply", "min", "max"))


def test_at_applies_every_update_and_leaves_the_array(device):
    x, rows = sample("f4", (4, 3)), np.array([2, 0, 2, -1])
    expected = [x[rows, 1:], *(x.copy() for _ in range(5))]
    expected[1][rows, 1:] = 0.5
    for result, ufunc in zip(expected[2:], (np.add, np.multiply, np.minimum, np.maximum)):
        ufunc.at(result, (rows, slice(1, None)), np.float32(0.5))
    assert_same(tw.jit(_updates, device=device)(x, rows), tuple(expected))
    assert_same(_updates(x, rows), tuple(expected))
    assert_same(tw.jit(lambda x: x.at[x > 0].add(1), device=device)(x), np.where(x > 0, x + 1, x))
    assert_same(x, sample("f4", (4, 3)))


def test_indices_from_data_are_checked_on_every_call(device):
    compiled = tw.jit(lambda x, rows, n: x[rows] + x[n], device=device)
    x = sample("f4", (4,))
    compiled(x, np.array([0, -4]), 3)
    with pytest.raises(tw.IndexingError, match=r"test_indexing.py:\d+: index 4 is out of range.*size 4"):
        compiled(x, np.array([0, 4]), 3)
    with pytest.raises(tw.IndexingError, match=r"test_indexing.py:\d+: index -5 is out of range.*size 4"):
        compiled(x, np.array([0, 1]), -5)
    assert_same(compiled(x, np.array([1, 2]), -1), x[[1, 2]] + x[-1])
    assert compiled.compile_count == 1


_MOVES = [
    "{}.T", "{}[::-1]", "{}[n:]", "{}[..., :n]", "{}[..., -n::2]", "{}[None]", "{}.reshape(-1)", "{}.ravel()",
    "{}.copy()", "({} * 2)", "np.roll({}, n)", "{}[::-2]", "np.pad({}, (n, 1))",
]  # fmt: skip
_CHANGES = ["{} += 1", "{}[::2] = n", "{}[..., n:] *= 3", "{0}[{0} > 4] -= 7", "{0}[...] = {0}[::-1]"]


@st.composite
def _aliasing_programs(draw):
    """Statements that derive arrays from one another and write to them, and then two of the arrays."""
    names, statements = ["a0"], ["a0 = x * 1"]
    for _ in range(draw(st.integers(2, 5))):
        source = draw(st.sampled_from(names))
        if draw(st.booleans()):
            statements.append(draw(st.sampled_from(_CHANGES)).format(source))
        else:
            names.append(f"a{len(names)}")
            statements.append(f"{names[-1]} = {draw(st.sampled_from(_MOVES)).format(source)}")
    return "; ".join([*statements, f"{draw(st.sampled_from(names))}, {names[-1]}"])


@pytest.mark.parametrize(("device", "count"), [("reference", 300), ("cpu", 25)])
def test_random_writes_through_views_are_right_or_refused(device, count):
    arrays = [sample("i4", shape) for shape in [(4, 5), (1, 3), (0, 2), (3, 1)]]
    calls = [{"x": x, "n": n} for x, n in zip([*arrays, arrays[0].T], [2, 0, 1, 7, 1])]

    @settings(max_examples=count, derandomize=True, deadline=None, database=None)
    @given(_aliasing_programs())
    def check(source):
        try:
            assert_table_agrees([source], calls, device)
        except tw.TracingError as error:
            assert "may or may not share memory" in str(error)

    check()


@pytest.mark.parametrize(
    "table", [lambda x: np.ones_like(x), lambda x: tw.asarray([5.0]), lambda x: np.broadcast_to(x[:1], (3,))]
)
def test_a_bad_index_raises_though_every_element_is_the_same(device, table):
    function, x = tw.jit(lambda x, index: table(x)[index] + 1, device=device), np.arange(3.0)
    np.testing.assert_array_equal(function(x, np.array([0, -1])), table(x)[[0, -1]] + 1)
    with pytest.raises(tw.IndexingError, match="index 7 is out of range"):
        function(x, np.array([0, 7]))

"""Calls: nested arguments, guards, donation, and the errors that users see."""

import copy
import dataclasses
import math
import subprocess
import sys
import warnings
from typing import NamedTuple

import numpy as np
import pytest
from frontends.numpy.agreement import assert_agrees, assert_same, assert_table_agrees, evaluate, sample

import tensorweld as tw


def test_importing_loads_nothing_heavy():
    script = "import sys, numpy, tensorweld; numpy.dtype('bfloat16'); tensorweld.jit;"
    script += "print({'onnx', 'llvmlite', 'lark', 'opt_einsum'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"


# Arguments and results


class Pair(NamedTuple):
    first: object
    second: object


def test_nested_arguments_and_constants(device):
    def function(tree, mode, *, scale):
        total = tree["a"] * scale + tree["b"].first[0] if mode == "add" else None
        return {"z": total, "a": Pair([mode, tree["b"].second], np.arange(2))}

    compiled = tw.jit(function, device=device)
    for size in (3, 0, 1):
        tree = {"b": Pair([sample("f4", (size,))], size), "a": sample("f4", (size,), 1)}
        result = compiled(tree, "add", scale=size / 2)
        assert_same(result, function(tree, "add", scale=size / 2))
        assert list(result) == ["z", "a"] and isinstance(result["a"], Pair)
    assert compiled.compile_count == 1
    assert compiled(tree, "skip", scale=1.0)["z"] is None


def test_an_object_is_taken_apart_by_attribute(device):
    @dataclasses.dataclass(frozen=True)
    class Box:
        item: object

    compiled = tw.jit(lambda box: Box(box.item * 2), device=device)
    for size in (2, 3):
        result = compiled(Box(sample("f4", (size,))))
        assert type(result) is Box
        assert_same(result.item, sample("f4", (size,)) * 2)
    assert compiled.compile_count == 1


def test_the_order_of_keys_is_part_of_a_call(device):
    compiled = tw.jit(lambda parts, **more: np.concatenate([*parts.values(), *more.values()]), device=device)
    a, b = np.zeros(1), np.ones(1)
    assert list(compiled({"a": a, "b": b})) == [0, 1]
    assert list(compiled({"b": b, "a": a})) == [1, 0]
    assert list(compiled({}, a=a, b=b)) == [0, 1]
    assert list(compiled({}, b=b, a=a)) == [1, 0]


def test_scalars_and_0d_arrays_keep_their_kinds(device):
    def function(scalar, array):
        scalar += 1
        return scalar, array, array + 1, array[()], array[...], tw.asarray(scalar), array.copy()

    assert_agrees(function, np.float32(2), np.array(3.0), device=device)


def test_stand_ins_pass_for_what_they_stand_for(device):
    def function(*items):
        kinds = (np.ndarray, int, float, np.floating)
        return [[isinstance(item, kind) for kind in kinds] + [np.isscalar(item)] for item in items], items[0] + 1

    assert_agrees(function, np.ones(2), 1, 1.0, np.float32(1), device=device)


def test_copies_are_independent(device):
    def function(x):
        shallow, deep = copy.copy(x), copy.deepcopy({"x": x, "n": x.shape[0]})
        shallow += 1
        deep["x"] *= 2
        return x, shallow, deep

    assert_agrees(function, sample("f4", (3,)), device=device)


def test_methods(device):
    @dataclasses.dataclass
    class Scale:
        factor: float

        @tw.jit(device=device)
        def apply(self, x):
            return x * self.factor

    x, double, triple = np.ones(2), Scale(2.0), Scale(3.0)
    assert [each.apply(x)[0] for each in (double, triple, double)] == [2, 3, 2]
    assert double.apply.compile_count == 1
    assert tw.jit(lambda x: double.apply(x) + 1, device=device)(x)[0] == 3


def test_a_compiled_function_inside_another_is_inlined(device):
    table = sample("f4", (5, 2))
    inner = tw.jit(lambda table, rows: table[rows], device=device)
    outer = tw.jit(lambda rows: inner(table, rows) * 2, device=device)
    assert_same(outer(np.array([4, 0])), table[[4, 0]] * 2)
    assert (outer.compile_count, inner.compile_count) == (1, 0)


# Donation


def test_a_donated_array_is_written_in_place(device):
    @tw.jit(device=device, donate=["cache"])
    def store(cache, position, row):
        cache[position] = row
        return cache.sum()

    cache = np.zeros((3, 2), np.float32)
    assert [store(cache, position, np.ones(2, np.float32)) for position in (0, 2)] == [2, 4]
    assert cache[:, 0].tolist() == [1, 0, 1] and store.compile_count == 1


def test_donated_dicts_pair_with_results_by_key(device):
    step = tw.jit(lambda state: {"a": state["a"] + 1, "b": state["b"] * 5}, device=device, donate=[0])
    state = {"b": np.ones(2), "a": np.ones(2)}
    result = step(state)
    assert result["a"] is state["a"] and result["b"] is state["b"]
    assert (state["a"][0], state["b"][0]) == (2, 5)


# Guards


def test_arithmetic_on_ints_stays_symbolic(device):
    sources = ["n + m, n - 2 * m, -n, +n, ~n, abs(m), n // m, m % n, 17 // m, divmod(m, 3), n ** 3, m << 2, m & 7"]
    calls = [{"n": n, "m": m} for n, m in [(7, 2), (3, -5), (-4, 9), (1, 1), (-7, -2)]]
    assert assert_table_agrees(sources, calls, device).compile_count == 1


@pytest.mark.filterwarnings("ignore::tensorweld.RetraceWarning")
@pytest.mark.parametrize(
    ("source", "compile_count"),
    [
        ("x * 2 if x.shape[0] > 2 else x", 2),
        ("x * max(n, 3)", 1),
        ("x + 1 if n % 2 else x", 2),
        ("x * (x.shape == (n,))", 1),
        ("x * len(x)", 1),
        ("x + np.zeros(n)", 1),
        ("sum(x[k] for k in range(n))", 4),
        ("x / math.sqrt(n), x * np.float32(n), np.prod(x.shape), np.array(x.shape)", 4),
        ("[0] * n, {2: 'two'}.get(n), 2 ** n, n | 8, n.bit_length(), f'{n:02}'", 4),
        ("x * math.exp(p), int(p), round(p, 1), math.ceil(n / 2), p.is_integer()", 4),
        ("x if p > 1 else -x", 4),
        ("tw.where(p > 1, x, -x)", 1),
    ],
)
def test_python_gets_values_under_guards(source, compile_count, device):
    compiled = tw.jit(lambda x, n, p: evaluate(source, {"x": x, "n": n, "p": p, "math": math}), device=device)
    for n in (2, 3, 4, 5, 3):
        x = sample("f4", (n,))
        assert_same(compiled(x, n, n / 3), evaluate(source, {"x": x, "n": n, "p": n / 3, "math": math}))
    assert compiled.compile_count == compile_count


def test_python_functions_of_the_data_stay_symbolic(device):
    def function(x):
        return math.sqrt(abs(x.sum())), np.arange(9)[x.argmax(1)], len(x[x > 0])

    compiled = tw.jit(function, device=device)
    for seed, shape in enumerate([(3, 4), (5, 2)]):
        assert_same(compiled(sample("f8", shape, seed)), function(sample("f8", shape, seed)))
    assert compiled.compile_count == 1


def test_a_size_of_1_still_broadcasts(device):
    compiled = tw.jit(lambda a, b: a + b, device=device)
    for sizes in [(3, 3), (1, 3), (4, 1), (1, 1), (5, 5), (1, 0)]:
        a, b = (sample("f4", (size,), size) for size in sizes)
        assert_same(compiled(a, b), a + b)
    assert compiled.compile_count == 3


@pytest.mark.parametrize("changing", [lambda k: (k, 1.0), lambda k: (1, k / 2)])
def test_the_second_retrace_warns_of_the_guard_that_failed(changing):
    @tw.jit(device="reference")
    def function(x, n, p):
        steady = {2: 1.0}[len(x)]
        counted = {1: 1.0}.get(n, 2.0)
        return x * steady * counted * {1.0: 1.0}.get(p, 2.0)

    with warnings.catch_warnings(action="error"):
        for k in (1, 2):
            function(np.ones(2), *changing(k))
    with pytest.warns(tw.RetraceWarning, match="Python needs the value") as caught:
        for k in (3, 4):
            function(np.ones(2), *changing(k))
    (warning,) = caught
    line = function.__wrapped__.__code__.co_firstlineno + (3 if changing(4)[0] == 4 else 4)
    assert str(warning.message).startswith(f"test_jit.py:{line}: ")
    assert warning.filename == __file__


def test_a_pinned_int_outlives_its_trace():
    seen = {}
    tw.jit(lambda x: x * seen.setdefault(x.shape, 2), device="reference")(np.ones(3))
    assert seen[(3,)] == 2


# Errors


@pytest.mark.parametrize(
    ("source", "error", "message"),
    [
        ("x + x.T", tw.ShapeError, r"cannot broadcast shapes \(3, 4\) and \(4, 3\)"),
        ("x @ x", tw.ShapeError, "equal inner sizes, got 4 and 3"),
        ("x.reshape(5, -1)", tw.ShapeError, r"cannot reshape \(3, 4\) to \(5, -1\)"),
        ("x.sum(2)", tw.ShapeError, "axis 2 is out of range for rank 2"),
        ("x[:0].max()", tw.ShapeError, r"at least one element along axis 0, got shape \(0, 4\)"),
        ("np.squeeze(x, 0)", tw.ShapeError, "expected size 1, got 3"),
        ("np.stack([x, x.T])", tw.ShapeError, r"equal shapes, got \(3, 4\) and \(4, 3\)"),
        ("np.split(x, 2)", tw.ShapeError, "size 3 into 2 equal sections"),
        ("np.tensordot(x, x, 1)", tw.ShapeError, r"axes \(1,\) of shape \(3, 4\) with axes \(0,\)"),
        ("tw.top_k(x, 5)", tw.ShapeError, "size, 4, got 5"),
        ("tw.zeros(n - 3)", tw.ShapeError, r"must not be negative, got \(-1,\)"),
        ("tw.add_n([x, x[0]])", tw.ShapeError, r"equal shapes, got \(3, 4\) and \(4,\)"),
        ("x[3]", tw.IndexingError, "index 3 is out of range for axis 0, of size 3"),
        ("x[0, 0, 0]", tw.IndexingError, "rank 2, but 3 axes"),
        ("x[x]", tw.IndexingError, "got float32 values"),
        ("x[1.5]", tw.IndexingError, "got float"),
        ("x[x[0] > 0]", tw.IndexingError, r"bool index has shape \(4,\), but its axes have \(3,\)"),
        ("x & 1", tw.DTypeError, "bitwise_and does not take float32"),
        ("tw.erf(x * 1j)", tw.DTypeError, "erf does not take complex64"),
        ("y = x.astype(int); y += 0.5; y", tw.DTypeError, "float64 result of add.*array of int64"),
        ("x.astype(int).at[0].add(0.5)", tw.DTypeError, "cannot combine float64 into an array of int64"),
        ("x.astype(str)", tw.DTypeError, "not supported"),
        ("tw.zeros(n / 2)", tw.DTypeError, "expected an integer"),
        ("tw.sum('text')", tw.DTypeError, "expected an array or a number, got str"),
        ("1 // (n - 2)", tw.DivisionByZeroError, "division by zero"),
        ("np.repeat(x, [1, -1, 1], 0)", tw.ArgumentError, "must not be negative, got -1"),
        ("1 if x.sum() > 0 else 2", tw.TracingError, "tw.where"),
        ("[1, 2][x.argmax()]", tw.TracingError, r"tw.asarray\(table\)\[i\]"),
        ("1 if x[x > 0].size > 2 else 2", tw.TracingError, "tw.where"),
        ("np.min_scalar_type(x)", tw.UnsupportedError, "np.min_scalar_type is not supported"),
        ("x.tobytes()", tw.UnsupportedError, "ndarray.tobytes is not supported"),
        ("np.sort(x, order='name')", tw.UnsupportedError, "sort does not support order="),
        ("np.sum(x, 0, out=x[0].astype(int))", tw.UnsupportedError, "out= only with the dtype of its result"),
        ("np.sum(x, out=x)", tw.ShapeError, r"sum needs out= of shape \(\), got \(3, 4\)"),
        ("np.pad(x, 1, 'reflect', reflect_type='odd')", tw.UnsupportedError, "got 'reflect' and 'odd'"),
    ],
)
def test_errors_name_the_line_and_what_came(source, error, message):
    def function(x, n):
        return evaluate(source, {"x": x, "n": n, "math": math})

    with pytest.raises(error, match=message) as caught:
        tw.jit(function, device="reference")(sample("f4", (3, 4)), 2)
    assert str(caught.value.location).startswith(source.split("/")[-1])


def test_errors_outside_jit_name_the_line():
    with pytest.raises(tw.ShapeError, match=r"test_jit.py:\d+: cannot broadcast"):
        tw.add(np.ones(2), np.ones(3))


def test_a_bad_call_leaves_the_function_usable(device):
    compiled = tw.jit(lambda a, b: a @ b, device=device)
    compiled(np.ones((2, 3)), np.ones(3))
    with pytest.raises(tw.ShapeError, match=r"test_jit.py:\d+: matmul needs equal inner sizes, got 3 and 4"):
        compiled(np.ones((2, 3)), np.ones(4))
    assert compiled(np.ones((1, 5)), np.ones(5))[0] == 5 and compiled.compile_count == 1


def test_the_users_own_errors_pass_through():
    own = ValueError("mine")

    def function(x):
        raise own

    with pytest.raises(ValueError) as caught:
        tw.jit(function)(np.ones(2))
    assert caught.value is own


def test_what_a_function_keeps_is_real():
    kept, x = [], np.ones(2)
    tw.jit(lambda x: kept.extend([x, x + 1, x.shape[0]]), device="reference")(x)
    assert_same(kept, [x, x + 1, 2])
    assert kept[0] is x


def test_traced_values_cannot_escape():
    kept = []  # Outside jit, tw.grad runs the function itself on stand-ins.
    tw.grad(lambda x: kept.append(x) or x.sum())(np.ones(2))
    for use in (lambda: kept[0] + 1, lambda: tw.jit(lambda x: x + kept[0])(np.ones(2))):
        with pytest.raises(tw.TracingError, match="outside the call that made it"):
            use()

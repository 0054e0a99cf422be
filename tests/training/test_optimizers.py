"""The optimizers against PyTorch's, and their promises about memory, compiles and errors."""

import copy
import statistics
import time
from functools import partial

import numpy as np
import optree
import pytest
import torch

import tensorweld as tw

STEPS = 6

PEERS = {
    "sgd": (tw.optim.sgd(0.1), partial(torch.optim.SGD, lr=0.1)),
    "momentum": (tw.optim.sgd(0.1, 0.9), partial(torch.optim.SGD, lr=0.1, momentum=0.9)),
    "nesterov": (
        tw.optim.sgd(0.1, 0.9, nesterov=True, weight_decay=0.05),
        partial(torch.optim.SGD, lr=0.1, momentum=0.9, nesterov=True, weight_decay=0.05),
    ),
    "adam": (tw.optim.adam(0.1), partial(torch.optim.Adam, lr=0.1)),
    "penalised adam": (
        tw.optim.adam(0.1, 0.0, 0.9, 0.01, weight_decay=0.05),
        partial(torch.optim.Adam, lr=0.1, betas=(0.0, 0.9), eps=0.01, weight_decay=0.05),
    ),
    "adamw": (tw.optim.adamw(0.1), partial(torch.optim.AdamW, lr=0.1)),
}

compiled_and_eager = pytest.mark.parametrize(
    "run", [partial(tw.jit, donate=("params", "state")), lambda function: function], ids=["compiled", "eager"]
)


def normal(generator, *shape):
    return generator.standard_normal(shape, dtype=np.float32)


def some_rows(generator, height=12, count=5):
    return tw.RowSparse(generator.integers(0, height, count), normal(generator, count, 3), height)


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-6, strict=True)


def assert_trees_equal(actual, expected):
    optree.tree_map(partial(np.testing.assert_array_equal, strict=True), actual, expected)


@compiled_and_eager
@pytest.mark.parametrize("name", PEERS)
def test_follows_torch(name, run):
    """The table's gradient is row-sparse for us and dense for PyTorch, so absent rows must count as zeros."""
    optimizer, make_peer = PEERS[name]
    generator = np.random.default_rng(0)

    def draw(table):
        phases = normal(generator, 4, 2).view(np.complex64)
        return {"table": table, "head": [phases, (generator.standard_normal(()),)]}

    params = draw(normal(generator, 12, 3))
    tensors = [torch.tensor(each) for each in optree.tree_leaves(params)]
    peer, state, update = make_peer(tensors), optimizer.init(params), run(optimizer.update)
    for _ in range(STEPS):
        grads = draw(some_rows(generator))
        for tensor, gradient in zip(tensors, optree.tree_leaves(grads)):
            tensor.grad = torch.tensor(gradient.to_dense() if isinstance(gradient, tw.RowSparse) else gradient)
        peer.step()
        params, state = update(params, grads, state)
        for actual, expected in zip(optree.tree_leaves(params), tensors):
            assert_close(actual, expected.numpy())
    assert optree.tree_leaves(state["step"]) == [STEPS] * 3
    assert getattr(update, "compile_count", 1) == 1


@compiled_and_eager
def test_lazy_adam_follows_torchs_sparse_adam(run):
    generator = np.random.default_rng(1)
    table = normal(generator, 12, 3)
    tensor, optimizer = torch.tensor(table), tw.optim.adam(0.1, lazy=True)
    peer, state, update = torch.optim.SparseAdam([tensor], lr=0.1), optimizer.init(table), run(optimizer.update)
    for count in (5, 1, 30, 2, 5):
        gradient = some_rows(generator, count=count)
        tensor.grad = torch.sparse_coo_tensor(gradient.rows[None], gradient.values, (12, 3), check_invariants=True)
        peer.step()
        table, state = update(table, gradient, state)
        assert_close(table, tensor.numpy())
        assert_close(state["mean"], peer.state[tensor]["exp_avg"].numpy())
        assert_close(state["mean_square"], peer.state[tensor]["exp_avg_sq"].numpy())


@compiled_and_eager
@pytest.mark.parametrize("make", [partial(tw.optim.sgd, momentum=0.9), tw.optim.adamw])
def test_lazy_updates_leave_absent_rows_alone(make, run):
    optimizer, table = make(0.1, weight_decay=0.1, lazy=True), np.ones((4, 3), np.float32)
    state, update = optimizer.init(table), run(optimizer.update)
    for rows in ([0, 2], [], [2, 2]):
        before = table.copy()
        gradient = tw.RowSparse(np.array(rows, np.int64), np.ones((len(rows), 3), np.float32), 4)
        table, state = update(table, gradient, state)
        assert set(np.nonzero(table != before)[0]) == set(rows)


def test_the_learning_rate_changes_without_a_compile():
    def schedule(step):
        return 0.5 / (1 + step)

    def scheduled(params, state, lr):
        return tw.optim.sgd(schedule).update(params, params, state)

    def passed(params, state, lr):
        return tw.optim.sgd(9.0).update(params, params, state, lr=lr)

    def built_inside(params, state, lr):
        return tw.optim.sgd(lr).update(params, params, state)

    for step in map(tw.jit, (scheduled, passed, built_inside)):
        params = np.ones(3, np.float32)
        state = tw.optim.sgd(0.0).init(params)
        for count in range(3):
            params, state = step(params, state, schedule(count))
        assert_close(params, np.full(3, 1 / 2 * 3 / 4 * 5 / 6, np.float32))
        assert step.compile_count == 1


def test_a_captured_optimizers_settings_of_zero_stay_unused():
    """Its numbers are inputs of the step, and a decay of 0 times an infinite weight would be NaN."""
    params, grads = np.array([1, np.inf], np.float32), np.ones(2, np.float32)
    step = tw.jit(lambda params, state: optimizer.update(params, grads, state))
    for optimizer in (tw.optim.sgd(0.1), tw.optim.sgd(0.5), tw.optim.adam(0.1), tw.optim.adam(0.5, weight_decay=0.0)):
        state = optimizer.init(params)
        optree.tree_map(assert_close, step(params, state), optimizer.update(params, grads, state))
    assert step.compile_count == 2


def test_a_whole_optimizer_can_be_made_and_started_inside_jit():
    def first_step(params, lr, beta, decay):
        optimizer = tw.optim.adamw(lr, beta, beta, weight_decay=decay)
        return optimizer.update(params, params, optimizer.init(params))

    compiled, params = tw.jit(first_step), np.arange(1, 4, dtype=np.float32)
    for settings in [(0.1, 0.9, 0.0), (0.2, 0.5, 0.1)]:
        optree.tree_map(assert_close, compiled(params, *settings), first_step(params, *settings))
    assert compiled.compile_count == 1


@compiled_and_eager
@pytest.mark.parametrize("dtype", [np.float16, tw.bfloat16])
def test_narrow_parameters_have_float32_state(dtype, run):
    """The square of this gradient is 0 in float16."""
    optimizer, params = tw.optim.adam(0.25), np.ones(3, dtype)
    params, state = run(optimizer.update)(params, np.full(3, 2**-14, dtype), optimizer.init(params))
    assert_trees_equal(params, np.full(3, 0.75, dtype))
    assert state["mean"].dtype == state["mean_square"].dtype == np.float32


def table_step(optimizer):
    def loss_of(params, ids):
        rows = tw.nn.embedding(params["table"], ids, sparse=True, padding_idx=0)
        return np.sum((rows * params["scale"] + params["bias"]) ** 2)

    def step(params, state, ids):
        loss, grads = tw.value_and_grad(loss_of)(params, ids)
        return *optimizer.update(params, grads, state), loss

    return step


def table_params(height):
    return {"table": np.zeros((height, 32), np.float32), "scale": np.ones((), np.float32), "bias": np.ones(32, "f")}


@pytest.mark.parametrize("optimizer", [tw.optim.sgd(1e-4), tw.optim.adam(0.1, lazy=True)], ids=["sgd", "adam"])
def test_a_sparse_step_is_in_place_and_independent_of_the_tables_height(optimizer):
    step = tw.jit(table_step(optimizer), donate=("params", "state"), threads=1)
    ids, seconds = np.arange(200) % 150, []
    for height in (1_000, 2_000_000):
        params = table_params(height)
        state, times = optimizer.init(params), []
        arrays = optree.tree_leaves((params, state))
        for _ in range(15):
            start = time.thread_time()
            params, state, _ = step(params, state, ids)
            times.append(time.thread_time() - start)
        assert all(new is old for new, old in zip(optree.tree_leaves((params, state)), arrays))
        seconds.append(statistics.median(times))
    # One pass over the large table would take a hundred times as long as a step.
    assert seconds[1] < 10 * seconds[0]
    arena = str(step.explain().arena_bytes)
    assert "params.table.1" in arena and "params.table.0" not in arena
    assert step.compile_count == 1


def test_a_loss_that_is_returned_first_changes_no_value():
    optimizer = tw.optim.adam(0.1, lazy=True)
    loss_last = table_step(optimizer)

    @tw.jit(donate=("params", "state"))
    def loss_first(params, state, ids):
        params, state, loss = loss_last(params, state, ids)
        return loss, params, state

    params = table_params(9)
    state, ids = optimizer.init(params), np.array([3, 0, 3, 5])
    for _ in range(3):
        expected = loss_last(params, state, ids)
        loss, params, state = loss_first(params, state, ids)
        optree.tree_map(assert_close, (params, state, loss), expected)
    assert loss_first.compile_count == 1


def test_one_dict_as_two_moments_gives_the_eager_values():
    optimizer, params = tw.optim.adam(0.1), {"w": np.arange(3.0)}
    grads, state = copy.deepcopy(params), optimizer.init(params)
    state["mean_square"] = state["mean"]
    expected = optimizer.update(params, grads, state)
    optree.tree_map(assert_close, tw.jit(optimizer.update, donate=("params", "state"))(params, grads, state), expected)


@pytest.mark.posix
def test_init_leaves_a_large_tables_moments_untouched():
    def resident_bytes():
        with open("/proc/self/statm") as file:
            return int(file.read().split()[1]) * 4096

    table = np.zeros((2_000_000, 32), np.float32)
    before = resident_bytes()
    state = tw.optim.adam(0.1, lazy=True).init(table)
    assert resident_bytes() - before < state["mean"].nbytes / 10


@compiled_and_eager
@pytest.mark.parametrize(
    ("spoil", "error", "message"),
    [
        (lambda p, g, s: g.pop("b"), tw.ArgumentError, r"grads .* no array for params\['b'\]\[0\]"),
        (lambda p, g, s: g.update(c=np.ones(1)), tw.ArgumentError, r"grads\['c'\] has no parameter"),
        (lambda p, g, s: s["mean"].pop("a"), tw.ArgumentError, r"state\['mean'\] .* params\['a'\]"),
        (lambda p, g, s: s.pop("mean"), tw.ArgumentError, "state must be a dict of"),
        (lambda p, g, s: g.update(b=[np.ones((1, 2))]), tw.ShapeError, r"grads\['b'\]\[0\] .* \(1, 2\), .* \(4, 2\)"),
        (lambda p, g, s: g.update(b=[tw.RowSparse([0], np.ones((1, 2)), 5)]), tw.ShapeError, r"\(5, 2\), .* \(4, 2\)"),
        (lambda p, g, s: s["mean"].update(a=np.ones(())), tw.ShapeError, r"state\['mean'\]\['a'\] has shape \(\)"),
        (lambda p, g, s: g.update(a=np.ones(3, "f")), tw.DTypeError, r"grads\['a'\] must be float64"),
        (lambda p, g, s: p.update(a=np.ones(3, int)), tw.DTypeError, r"params\['a'\] must be floating-point"),
        (lambda p, g, s: p.update(a=1.0), tw.DTypeError, r"params\['a'\] must be a NumPy array, got float"),
        (lambda p, g, s: s["step"].update(a=0.5), tw.DTypeError, r"state\['step'\]\['a'\] must be one integer"),
    ],
)
def test_a_mismatch_is_named_before_anything_is_written(spoil, error, message, run):
    optimizer, params = tw.optim.adam(0.1), {"a": np.ones(3), "b": [np.ones((4, 2))]}
    grads, state = copy.deepcopy(params), optimizer.init(params)
    spoil(params, grads, state)
    before = copy.deepcopy((params, state))
    with pytest.raises(error, match=message):
        run(optimizer.update)(params, grads, state)
    assert_trees_equal((params, state), before)


def test_a_bad_call_of_a_compiled_step_writes_nothing():
    optimizer, ids = tw.optim.adam(0.1, lazy=True), np.array([1, 2])
    step, params = tw.jit(table_step(optimizer), donate=("params", "state")), table_params(9)
    params, state, _ = step(params, optimizer.init(params), ids)
    before = copy.deepcopy((params, state))
    read_only = params["table"].view()
    read_only.flags.writeable = False
    with pytest.raises(tw.ArgumentError, match=r"params\.table is to be written, but it is read-only"):
        step({**params, "table": read_only}, state, ids)
    with pytest.raises(tw.ArgumentError, match="share memory"):
        step(params, {**state, "mean_square": dict(state["mean"])}, ids)
    with pytest.raises(tw.ShapeError, match=r"state\['mean'\]\['table'\] has shape \(8, 32\)"):
        step(params, {**state, "mean": table_params(8)}, ids)
    with pytest.raises(tw.IndexingError):
        step(params, state, np.array([1, 9]))
    assert_trees_equal((params, state), before)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: tw.optim.sgd(-0.1), "lr must be in"),
        (lambda: tw.optim.sgd(float("nan")), "lr must be in"),
        (lambda: tw.optim.sgd("0.1"), "lr must be a number"),
        (lambda: tw.optim.sgd(np.ones(2)), "lr must be a single number"),
        (lambda: tw.optim.sgd(0.1, nesterov=True), "needs a momentum"),
        (lambda: tw.optim.adam(0.1, beta2=1.0), r"beta2 must be in \[0, 1\)"),
        (lambda: tw.optim.adam(0.1).init({"ids": np.arange(3)}), r"params\['ids'\] must be floating-point"),
    ],
)
def test_bad_settings_are_refused(make, message):
    with pytest.raises(tw.TensorweldError, match=message):
        make()

"""Random nests of loops and branches with updates, host calls and errors, pruned and compiled, against NumPy.

A program is written once, against a few operations that either build a graph or compute at once.
"""

import random
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
from ops.running import build_graph
from plan.test_host_calls import counted, hosted, listed
from plan.test_loop_updates import whole_writes

import tensorweld as tw
from tensorweld.compiler.options import Options
from tensorweld.compiler.traced import Traced
from tensorweld.ir.graph.builder import current_builder
from tensorweld.ir.graph.signature import Signature
from tensorweld.ir.host import HOST
from tensorweld.ir.shapes.conditions import at_least
from tensorweld.ops.control import branch, with_row
from tensorweld.ops.effects import before_failing, call_python
from tensorweld.ops.indexing import element_at
from tensorweld.ops.views import flip
from tensorweld.passes.decompose import decompose
from tensorweld.passes.prune import prune
from tensorweld.plan.planning import make_plan
from tensorweld.runtime.dispatch import Dispatcher

SIDE = 3
STATEMENTS = ["read", "write", "write", "add", "flip", "swap", "shift", "print", "ask", "fail"]


def _fail_in_graph(row, state):
    condition = at_least(current_builder().define_size(element_at(row, 0, 0), "first", lower=None), -25)
    before_failing(condition, 2, state)
    current_builder().require(condition, tw.IndexingError, "too low")


def _fail_now(row, state):
    if row[0] < -25:
        HOST.get()(2, state)
        raise tw.IndexingError("too low")


def _loop_now(state, step, count):
    for at in range(count):
        state = step(at, *state)
    return state


GRAPH = SimpleNamespace(
    at=lambda x, at: element_at(x, 0, at),
    put=with_row,
    flip=lambda x: flip(x, 0),
    call=lambda number, operands: call_python(number, "f", operands, [each.type for each in operands[:number]]),
    fail=_fail_in_graph,
    branch=branch,
    loop=counted,
)
NUMPY = SimpleNamespace(
    at=lambda x, at: x[at],
    put=lambda x, at, row: np.concatenate([x[:at], row[None], x[at + 1 :]]),
    flip=lambda x: x[::-1],
    call=lambda number, operands: HOST.get()(number, operands),
    fail=_fail_now,
    branch=lambda flag, *sides: sides[0 if flag else 1](),
    loop=_loop_now,
)


def block(ops, seed, state, counters):
    """The state is two matrices and two rows."""
    draw, state = random.Random(seed), list(state)
    for _ in range(draw.randint(1, 4) if counters else 5):
        kind = draw.choice(STATEMENTS + ["loop", "branch"] * 2 * (len(counters) < 3))
        matrix, row, inner = draw.randrange(2), draw.randrange(2, 4), draw.random()
        at = draw.choice([*counters, draw.randrange(SIDE)])
        if kind == "read":
            state[row] = ops.at(state[matrix], at)
        elif kind == "write":
            state[matrix] = ops.put(state[matrix], at, state[row])
        elif kind == "add":
            state[row] = state[2] - state[3] + ops.at(state[matrix], at)
        elif kind == "flip":
            state[row] = ops.flip(state[row])
        elif kind == "swap":
            state[:2] = state[1], state[0]
        elif kind == "shift":
            state[matrix] = state[1 - matrix] - 3
        elif kind == "print":
            ops.call(0, [state[matrix], state[row]])
        elif kind == "ask":
            (state[row],) = ops.call(1, [state[row]])
        elif kind == "fail":
            ops.fail(state[row], state)
        elif kind == "loop":
            state = list(ops.loop(state, lambda at, *now, seed=inner: block(ops, seed, now, [*counters, at]), SIDE))
        else:
            sides = (lambda seed=inner + each, now=state: block(ops, seed, now, [*counters, 0]) for each in (0, 1))
            state = list(ops.branch(ops.at(state[row], at) > 0, *sides))
    return state


def pinned_program(seed, *state):
    for each in state:
        list(map(current_builder().pin, each.shape))
    return block(GRAPH, seed, state, [])[:: 1 + seed % 2]


def outcome(run):
    with hosted(lambda number, arrays: [arrays[0] + 1] if number == 1 else []) as calls:
        try:
            results = [each.tolist() for each in run()]
        except tw.IndexingError:
            results = None
    return results, listed(calls)


@pytest.mark.parametrize("seed", range(20))
def test_results_calls_and_errors_are_numpys(seed, device):
    def trace(_, arrays, __):
        return Traced(
            "test", prune(build_graph(partial(pinned_program, seed), arrays)), donated={0: 0} if seed % 3 else {}
        )

    dispatcher, generator = Dispatcher(trace, Options(device)), np.random.default_rng(seed)
    for _ in range(4):
        state = [generator.integers(-30, 30, (SIDE,) * rank) for rank in (2, 2, 1, 1)]
        expected = outcome(lambda state=state: block(NUMPY, seed, state, [])[:: 1 + seed % 2])
        assert outcome(lambda state=state: dispatcher.call(None, state)) == expected


@pytest.mark.parametrize("seed", range(30))
def test_no_loop_copies_a_matrix_that_is_only_updated(seed, monkeypatch):
    monkeypatch.setitem(globals(), "STATEMENTS", [each for each in STATEMENTS if each not in ("swap", "shift")])
    graph = decompose(
        prune(build_graph(partial(pinned_program, seed), [np.ones((SIDE,) * n, int) for n in (2, 2, 1, 1)]))
    )
    assert not list(whole_writes(make_plan(graph, Signature.contiguous(graph)), [(SIDE, SIDE)]))

"""Ops that call a library, give several results, or have effects."""

import os

import numpy as np
import pytest
from ops.running import build_graph

import tensorweld as tw
from tensorweld.compiler.options import Options
from tensorweld.compiler.traced import Traced
from tensorweld.ir.graph.builder import current_builder
from tensorweld.ir.graph.nodes import REGISTRY, Op
from tensorweld.ir.graph.op import Effect, Kind
from tensorweld.ir.kernel.libraries import LibraryFunction
from tensorweld.ir.kernel.loops import Order
from tensorweld.ir.shapes.types import TensorType
from tensorweld.ops.indexing import take
from tensorweld.ops.memory_order import dense
from tensorweld.runtime.dispatch import Dispatcher

COPY, WRITE = (LibraryFunction("libc", name, "plan.c_library") for name in ("memcpy", "write"))


@pytest.fixture
def define():
    names = []

    def define(**rest):
        names.append(rest["name"])
        return Op(kind=Kind.OPAQUE, contract=None, **rest)

    yield define
    for name in names:
        del REGISTRY[name]


@pytest.fixture
def row_ends(define):
    """The first two and the last two elements of each row."""

    def lower(writer, node):
        (x,) = node.operands
        with writer.loop(Order.SERIAL, x.shape[0]) as (row,):
            for result, start in zip(node.results, (0, x.shape[1] - 2)):
                target = writer.address(result, (row,), is_written=True)
                writer.call(COPY, target, writer.address(x, (row, start)), 2 * x.dtype.itemsize)

    op = define(
        name="row_ends",
        infer=lambda x: (TensorType(x.dtype, (x.shape[0], 2)),) * 2,
        reference=lambda x: (x[:, :2], x[:, -2:]),
        lower=lower,
    )
    return lambda x: current_builder().emit_node(op, [dense(x)], {})


@pytest.fixture
def pipe(define):
    """What sends a vector down a pipe, and what reads all that has arrived."""
    source, sink = os.pipe()
    os.set_blocking(source, False)

    def lower(writer, node):
        writer.call(WRITE, sink, writer.address(node.operands[0]), node.operands[0].type.byte_count)

    def reference(x):
        os.write(sink, x.tobytes())
        return ()

    op = define(name="send", infer=lambda x: (), reference=reference, lower=lower, effect=Effect.ORDERED)
    yield (
        (lambda x: current_builder().emit_node(op, [dense(x)], {})),
        (lambda: np.frombuffer(os.read(source, 4096)).tolist()),
    )
    os.close(source), os.close(sink)


on_the_host = pytest.mark.parametrize("device", ["reference", "cpu"])


def compiled(function, device="cpu"):
    return Dispatcher(lambda _, arrays, __: Traced("test", build_graph(function, arrays)), Options(device))


@on_the_host
def test_a_call_with_two_results_is_a_named_step(row_ends, device):
    def program(x):
        first, last = row_ends(x + 1)
        return [first * last]

    x, dispatcher = np.arange(12.0).reshape(4, 3).T, compiled(program, device)
    np.testing.assert_array_equal(dispatcher.call(None, [x])[0], (x[:, :2] + 1) * (x[:, -2:] + 1))
    if device == "cpu":
        assert [kernel.library for kernel in dispatcher.latest.explain().kernels] == [None, "libc.memcpy", None]
        assert "row_ends (calls libc.memcpy)" in dispatcher.latest.profile([x])


@pytest.mark.posix
@on_the_host
def test_effects_keep_their_number_and_order_and_stop_at_an_error(pipe, device):
    send, received = pipe

    def program(x, ids):
        send(x * 2), send(x), send(x)
        picked = take(x, ids, 0)
        send(x + 5)
        return [picked * 3]

    dispatcher, x = compiled(program, device), np.array([1.0])
    assert dispatcher.call(None, [x, np.array([0])]) == [3]
    assert received() == [2, 1, 1, 6]
    with pytest.raises(tw.IndexingError):
        dispatcher.call(None, [x, np.array([7])])
    assert received() == [2, 1, 1]


def test_a_gpu_names_its_library_and_refuses_the_hosts(row_ends, gpu):
    x = np.ones((40, 40), np.float32)
    kernels = tw.jit(lambda x: np.cumsum(x @ x, 0), device=gpu).explain(x).kernels
    assert [kernel.library for kernel in kernels] == ["cuBLASLt", None]
    with pytest.raises(tw.UnsupportedError, match=r"libc\.memcpy"):
        compiled(row_ends, gpu).call(None, [x])

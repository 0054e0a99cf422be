"""What each of two ranks runs for `test_distributed.py`."""

import sys
from pathlib import Path

import numpy as np
import pytest

import tensorweld as tw

rank = tw.distributed.rank()


def assert_equal(actual, expected):
    assert type(actual) is type(expected)
    np.testing.assert_array_equal(actual, expected, strict=True)


def dense_tree(scale):
    """Its keys come in another order on each rank."""
    tree = {
        "transposed": scale * np.arange(6, dtype=np.float32).reshape(2, 3).T,
        "narrow": np.full(2, 15000 * scale, np.float16),  # The ranks' sum is beyond float16.
        "brain": np.full(2, scale, tw.bfloat16),
        "complex": np.array([scale * (1 + 2j)]),
        "empty": np.zeros((0, 3)),
        "zero_d": np.array(scale, np.float32),
        "scalar": np.float32(scale),
        "number": float(scale),
    }
    return dict(reversed(tree.items())) if rank else tree


def check_dense():
    own = dense_tree(4 if rank else 2)
    for actual, scale in [
        (tw.distributed.average(own), 3),
        (tw.distributed.broadcast(own, root=1), 4),
        (own, 2 + 2 * rank),
    ]:
        assert list(actual) == list(own)
        for name, expected in dense_tree(scale).items():
            assert_equal(actual[name], expected)
    assert tw.distributed.broadcast([rank + 7, (None, rank == 0)]) == [7, (None, True)]


def check_sparse():
    """A table this high could not be sent, or even made."""
    for rows in ([[5, 2**39], [5]], [[], [3]], [[], []]):
        own = np.array(rows[rank], np.int64)
        (mean,) = tw.distributed.average([tw.RowSparse(own, np.full((len(own), 2), rank + 1.0), 2**40)])
        assert mean.shape == (2**40, 2)
        assert_equal(mean.rows, np.array(rows[0] + rows[1], np.int64))
        assert_equal(mean.values[:, 1], np.array([0.5] * len(rows[0]) + [1.0] * len(rows[1])))


def check_disagreements():
    """Both ranks raise, so they are still in step afterwards."""
    for other, message in [
        ({"w": np.ones(4)}, r"grads\['w'\] is float64\[3\] on rank 0, but float64\[4\] on rank 1"),
        ({"w": np.ones(3, "f")}, r"but float32\[3\] on rank 1"),
        ({"w": np.ones(3), "b": 1.0}, r"grads\['b'\] is missing on rank 0"),
        ({"w": tw.RowSparse([0], np.ones(1), 3)}, "but row-sparse"),
        ({"w": "text"}, "but a str"),
    ]:
        with pytest.raises(tw.ArgumentError, match=message):
            tw.distributed.average(other if rank else {"w": np.ones(3)})
    with pytest.raises(tw.ArgumentError, match="called average"):
        (tw.distributed.average if rank else tw.distributed.broadcast)(1.0)
    with pytest.raises(tw.ArgumentError, match="broadcast from rank 1"):
        tw.distributed.broadcast(1.0, root=rank)
    with pytest.raises(tw.DTypeError, match=r"grads\[0\] must be floating-point"):
        tw.distributed.average([np.arange(3)])
    with pytest.raises(tw.TracingError, match="between two compiled functions"):
        tw.jit(tw.distributed.average)(np.ones(3))


def check_a_gpu_each():
    from backends.cuda.stand_in import installed

    with pytest.MonkeyPatch.context() as patch, installed(patch, capabilities=(90, 90)) as driver:
        device = f"cuda:{tw.distributed.local_rank()}"
        weights = tw.to_device(tw.distributed.broadcast(np.full(4, 1.0 + rank)), device)
        grads = tw.jit(tw.grad(lambda w, x: np.sum(w * w * x)), device=device)(weights, np.full(4, 1.0 + rank))
        weights = tw.jit(np.subtract, device=device)(weights, tw.distributed.average(grads))
        assert (np.asarray(weights).tolist(), weights.device, list(driver.contexts)) == ([-2] * 4, device, [rank])


assert tw.distributed.is_launched()
sys.path.append(str(Path(__file__).parents[1]))
check_a_gpu_each()
check_disagreements()
check_dense()
check_sparse()
print(f"rank {rank} of {tw.distributed.size()} passed")

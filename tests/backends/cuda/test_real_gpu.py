"""What only a real GPU can show: other libraries' arrays and streams, and sizes that the simulator cannot afford."""

import numpy as np
import pytest
import torch

import tensorweld as tw


@pytest.fixture(autouse=True)
def real_gpu(gpu):
    if gpu != "cuda" or not torch.cuda.is_available():
        pytest.skip("needs --device cuda, and PyTorch's CUDA build")


def keep_busy():
    """Makes whatever follows on PyTorch's current stream start late."""
    torch.cuda._sleep(100_000_000)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.complex64, torch.int64])
def test_pytorch_tensors_at_any_strides(dtype):
    function = tw.jit(lambda x: x + x, device="cuda")
    x = torch.arange(7 * 33, device="cuda").reshape(7, 33).to(dtype)
    for view in (x, x.T, x[1:, 1:], x[:, ::2], x[0].expand(4, 33), x[0, 1], x[:0]):
        assert torch.equal(torch.from_dlpack(function(view)), view + view)


def test_a_donated_tensor_is_updated_in_place():
    x = torch.zeros(6, 4, device="cuda")
    tw.jit(lambda x: x + 1, device="cuda", donate=["x"])(x[::2])
    assert x.sum(1).tolist() == [4, 0] * 3


def test_a_side_stream_is_waited_for_and_waits():
    function = tw.jit(lambda x: x * 2, device="cuda")
    x = torch.zeros(1 << 20, device="cuda")
    function(x).synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        keep_busy()
        x.fill_(1)
        first = function(x)
        with torch.cuda.stream(torch.cuda.default_stream()):
            keep_busy()
        second = function(x)
        x.fill_(5)  # Must not overtake the call before it.
        totals = [torch.from_dlpack(each).mean().item() for each in (first, second)]
    assert totals == [2, 2]


def test_a_result_outlives_its_readers_on_a_side_stream():
    function = tw.jit(lambda x: x * 2, device="cuda")
    ones, fives = (tw.to_device(np.full(1 << 20, value, np.float32)) for value in (1, 5))
    result = function(ones)
    with torch.cuda.stream(torch.cuda.Stream()):
        keep_busy()
        mean = torch.from_dlpack(result).mean()
        del result
        function(fives)
        assert mean.item() == 2


def test_cupy_arrays():
    cupy = pytest.importorskip("cupy")
    function = tw.jit(lambda x: np.cumsum(x, 0), device="cuda")
    for stream in (cupy.cuda.Stream.null, cupy.cuda.Stream(non_blocking=True)):
        with stream:
            x = cupy.arange(600).reshape(20, 30)[::-1, 3:]
            np.testing.assert_array_equal(cupy.from_dlpack(function(x)).get(), np.cumsum(x.get(), 0))


def test_a_tensor_that_needs_a_gradient_is_refused():
    with pytest.raises(tw.ArgumentError, match="detach"):
        tw.jit(np.negative, device="cuda")(torch.ones(3, device="cuda", requires_grad=True))


def test_more_elements_than_32_bits_can_count():
    x = torch.ones(3, 2**30 + 1, dtype=torch.int8, device="cuda")
    x[2, -1] = 5
    function = tw.jit(lambda x, y: (x + y, np.sum(x), np.argmax(x)), device="cuda")
    result, total, place = function(x, np.int8([[1], [2], [3]]))
    assert torch.from_dlpack(result)[:, -1].tolist() == [2, 3, 8]
    assert (int(total), int(place)) == (x.numel() + 4, x.numel() - 1)


def test_large_sorts_scans_and_updates():
    x = torch.randint(0, 1000, (3_000_001,), device="cuda")

    def function(x):
        counts = tw.zeros(1000, np.float32).at[x].add(1)
        return np.argsort(x, kind="stable"), np.cumsum(x), np.nonzero(x < 9)[0], counts

    expected = x.argsort(stable=True), x.cumsum(0), (x < 9).nonzero()[:, 0], x.bincount().float()
    for got, wanted in zip(tw.jit(function, device="cuda")(x), expected):
        assert torch.equal(torch.from_dlpack(got), wanted)


def test_many_small_products():
    a, b = (torch.randint(-4, 5, (70_000, 17, 17), device="cuda").float() for _ in range(2))
    assert torch.equal(torch.from_dlpack(tw.jit(np.matmul, device="cuda")(a, b)), a @ b)

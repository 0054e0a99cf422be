"""Convolutions and pools that work on planes, with every buffer fenced, against PyTorch."""

import random

import numpy as np
import pytest
import torch
from backends.cpu import fenced
from torch.nn import functional

import tensorweld as tw
from tensorweld.backends.cpu.convolution import prices

NUMBERS = np.random.default_rng(0)
SIDES = {1: (1, 7, 40, 3500), 2: (1, 5, 19, 70, 300), 3: (1, 4, 13, 20)}


@pytest.fixture
def on_planes(monkeypatch):
    monkeypatch.setattr(prices, "_by_planes", lambda *_: -1e9)
    fenced.fence_every_buffer(monkeypatch)


def whole_numbers(*shape):
    return NUMBERS.integers(-3, 4, shape).astype(np.float32)


def kinds(function):
    return [each.kind for each in function.explain().kernels]


def check_random_convolution(seed):
    pick = random.Random(seed).choice
    rank, (groups, channels, filters) = (
        pick((1, 2, 2, 3)),
        pick(((1, 3, 7), (5, 1, 1), (2, 2, 2), (1, 2, 1), (1, 70, 133))),
    )
    rank = min(rank, 2 if channels > 3 else 3)
    taps, stride, dilation, padding = (
        tuple(pick(options) for _ in range(rank)) for options in ((1, 2, 3, 5), (1, 1, 2, 3), (1, 1, 2, 4), (0, 1, 4))
    )
    if seed % 6 == 0:  # Pointwise, so that the axes are merged.
        taps, stride, padding, channels = (1,) * rank, (1,) * rank, (0,) * rank, channels + 1
    elif max(taps) == 1:
        taps = (2, *taps[1:])
    options = {"stride": stride, "dilation": dilation, "padding": padding, "groups": groups}
    weight, is_constant = whole_numbers(groups * filters, channels, *taps), pick((True, False))
    fixed, is_last = tw.constant(weight.copy()), pick((True, False, False))

    def layer(x, given):
        return np.abs(tw.nn.conv(np.moveaxis(x, -1, 1) if is_last else x, fixed if is_constant else given, **options))

    function = tw.jit(layer, threads=pick((1, 3)))
    for batch in (2, 1, 0, 1):
        least = (apart * (count - 1) + 1 - 2 * zeros for apart, count, zeros in zip(dilation, taps, padding))
        x = whole_numbers(
            batch, groups * channels, *(max(pick(SIDES[rank][: 5 - 2 * (channels > 3)]), it) for it in least)
        )
        expected = getattr(functional, f"conv{rank}d")(torch.tensor(x), torch.tensor(weight), **options).abs()
        given = fenced.fenced_copy(np.ascontiguousarray(np.moveaxis(x, 1, -1)) if is_last else x)
        np.testing.assert_array_equal(function(given, weight), expected.numpy(), strict=True)
        assert "convolution" in kinds(function) or not is_constant
    assert not fenced.overruns


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize(("taps", "sides"), [(1, (160, 160)), (1, (64, 96)), (3, (3, 4000)), (3, (5, 1056))])
def test_lines_of_a_known_length_that_are_cut(taps, sides, threads, on_planes):
    x, weight = whole_numbers(1, 8, *sides), whole_numbers(70, 8, taps, taps)
    function = tw.jit(
        lambda x: tw.nn.conv(x, tw.constant(weight), padding=taps // 2) + 1, threads=threads, shapes={"x": x.shape}
    )
    expected = functional.conv2d(torch.tensor(x), torch.tensor(weight), padding=taps // 2) + 1
    np.testing.assert_array_equal(function(fenced.fenced_copy(x)), expected.numpy(), strict=True)
    assert "convolution" in kinds(function) and not fenced.overruns


@pytest.mark.parametrize("seed", range(30))
def test_random_convolutions(seed, on_planes):
    check_random_convolution(seed)


def test_on_each_instruction_set(on_planes, instruction_set):
    for seed in range(100, 104):
        check_random_convolution(seed)


@pytest.mark.parametrize("groups", [1, 4])
def test_infinities_stay_inside_their_windows(groups, on_planes):
    weight, x = tw.constant(whole_numbers(4, 4 // groups, 3, 3)), whole_numbers(1, 4, 11, 13)
    x[0, 1, 4, 12], x[0, 3, 10, 0] = np.inf, np.nan
    expected = functional.conv2d(torch.tensor(x).double(), torch.tensor(weight).double(), padding=1, groups=groups)
    np.testing.assert_array_equal(tw.jit(lambda x: tw.nn.conv(x, weight, padding=1, groups=groups))(x), expected)


@pytest.mark.parametrize(("size", "stride", "padding"), [(3, 2, 1), (2, 2, 0), (5, 1, 2)])
@pytest.mark.parametrize("rank", [1, 2, 3])
def test_pools(rank, size, stride, padding, on_planes):
    def pools(x):
        x, options = x.reshape(len(x), 3, *x.shape[2:]), {"stride": stride, "padding": padding}
        return tw.nn.max_pool(x, size, **options), tw.nn.avg_pool(x, size, **options)

    function = tw.jit(pools, threads=2)
    for side in SIDES[rank][-2:]:
        x = whole_numbers(2, 3, *[side] * rank) - 4
        x.flat[::97], x.flat[5::101] = np.nan, -np.inf
        for name, result in zip(("max", "avg"), function(fenced.fenced_copy(x))):
            expected = getattr(functional, f"{name}_pool{rank}d")(torch.tensor(x), size, stride, padding)
            np.testing.assert_allclose(result, expected, 1e-6)
    assert kinds(function).count("convolution") == 2
    assert not fenced.overruns


def test_narrow_layers_work_on_planes_and_wide_ones_do_not():
    narrow, wide = tw.constant(whole_numbers(4, 3, 3, 3)), tw.constant(whole_numbers(256, 256, 1, 1))

    def on_small_images(x):
        return tw.nn.conv(np.tanh(tw.nn.conv(x.reshape(-1, 256, 3, 3), wide)), wide).mean((2, 3))

    first, second = tw.jit(lambda x: tw.nn.conv(x, narrow)), tw.jit(on_small_images)
    first(whole_numbers(1, 3, 9, 9))
    second(whole_numbers(1, 256, 3, 3))
    assert kinds(first) == ["convolution"]
    assert "convolution" not in kinds(second)

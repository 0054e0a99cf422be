"""Convolutions that keep their channels last, with every buffer fenced, against PyTorch."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from backends.cpu import fenced
from torch.nn import functional

import tensorweld as tw
from tensorweld.backends.cpu.convolution import prices
from tensorweld.backends.cpu.convolution.windows import Windows
from tensorweld.backends.cpu.link import kernels
from tensorweld.ir.kernel.loops import accesses
from tensorweld.ir.shapes.symbolic import stride

generator = np.random.default_rng(0)


@pytest.fixture(autouse=True)
def with_channels_last(monkeypatch):
    monkeypatch.setattr(prices, "_by_planes", lambda *_: 1e12)


def whole_numbers(*shape):
    return generator.integers(-3, 4, shape).astype(np.float32)


# The weight's shape, and the options.
CONVOLUTIONS = {
    "few channels": ((24, 3, 3, 3), {"stride": 2, "padding": 1}),
    "taps in several blocks": ((20, 100, 3, 3), {"padding": 1}),
    "channels in several blocks": ((9, 803, 2, 1), {"padding": (1, 0), "dilation": 2}),
    "pointwise with a stride": ((33, 12, 1, 1), {"stride": 2}),
    "groups": ((12, 5, 3, 2), {"groups": 2, "padding": 2}),
    "depthwise": ((40, 1, 5, 5), {"groups": 40, "padding": 2, "stride": (2, 1)}),
}


def check_convolution(name, device, is_constant):
    shape, options = CONVOLUTIONS[name]
    weight = tw.constant(whole_numbers(*shape))

    def layers(x, given):
        # The first convolution puts the channels last for the second.
        mixed = tw.nn.conv(x, np.eye(shape[1] * options.get("groups", 1), dtype=np.float32)[..., None, None])
        return tw.nn.conv(mixed, weight if is_constant else given, **options), tw.nn.conv(x, weight, **options)

    function = tw.jit(layers, device=device)
    for batch, height, width in [(2, 9, 11), (1, 3, 3)]:
        x = whole_numbers(batch, shape[1] * options.get("groups", 1), height, width)
        expected = functional.conv2d(torch.tensor(x), torch.tensor(weight), **options).numpy()
        for result in function(fenced.fenced_copy(x), weight.copy()):
            np.testing.assert_array_equal(result, expected, strict=True)
    assert function.compile_count == 1
    assert not fenced.overruns


@pytest.mark.parametrize("is_constant", [True, False])
@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_convolutions(name, is_constant, monkeypatch):
    fenced.fence_every_buffer(monkeypatch)
    check_convolution(name, "cpu", is_constant)


@pytest.mark.parametrize("name", ["taps in several blocks", "depthwise"])
def test_convolutions_on_each_instruction_set(name, instruction_set):
    check_convolution(name, "cpu", True)


@pytest.mark.parametrize("name", ["few channels", "groups", "depthwise"])
def test_convolutions_on_a_gpu(name, gpu):
    check_convolution(name, gpu, True)


# Each takes `tw.nn` or PyTorch's functions, the image and a weight of this shape.
WINDOWS = {
    "7x7": (lambda nn, x, w: nn.conv(x, w, padding=3, groups=40) * 2 + x, (40, 1, 7, 7)),
    "strided": (lambda nn, x, w: nn.conv(x, w, stride=2, padding=1, groups=12), (12, 1, 3, 3)),
    "dilated": (lambda nn, x, w: nn.conv(x, w, dilation=(1, 3), padding=(0, 2), groups=16), (16, 1, 2, 3)),
    "max pool": (lambda nn, x, w: nn.max_pool(x, 3, stride=2, padding=1), (8, 1, 1, 1)),
}


@pytest.mark.parametrize("name", WINDOWS)
def test_runs_of_pixels_share_their_windows(name, instruction_set, monkeypatch):
    fenced.fence_every_buffer(monkeypatch)
    generated, generate = [], Windows.generate
    monkeypatch.setattr(Windows, "generate", lambda *arguments: generated.append(generate(*arguments)))
    monkeypatch.setattr(kernels, "_in_use", {})
    layer, shape = WINDOWS[name]
    weight, mixer = tw.constant([whole_numbers(*shape), whole_numbers(shape[0], shape[0], 1, 1)])

    def network(nn, x, weight, mixer):
        return nn.conv(layer(nn, nn.conv(x, mixer), weight), mixer)

    function = tw.jit(lambda x: network(tw.nn, x, weight, mixer))
    for height, width in [(9, 41), (2, 3), (3, 13), (3, 14), (4, 16)]:
        x = whole_numbers(2, shape[0], height, width)
        in_torch = SimpleNamespace(conv=functional.conv2d, max_pool=functional.max_pool2d)
        np.testing.assert_array_equal(function(x), network(in_torch, *map(torch.tensor, (x, weight, mixer))))
    assert generated
    assert not fenced.overruns


def test_a_network_keeps_its_channels_last_and_unfolds_nothing():
    first, second, depthwise, last = (
        tw.constant(whole_numbers(*each)) for each in [(8, 3, 3, 3), (8, 8, 3, 3), (16, 1, 3, 3), (4, 16, 1, 1)]
    )

    def network(x, nn, concatenate):
        x = nn.relu(nn.conv(x, first, padding=1))
        x = concatenate([x, x + nn.conv(x, second, padding=1)], 1)
        return nn.conv(nn.conv(x, depthwise, padding=1, groups=16), last)

    class Torch:
        relu = staticmethod(torch.relu)

        @staticmethod
        def conv(x, weight, **options):
            return functional.conv2d(x, torch.tensor(weight), **options)

    x, function = whole_numbers(2, 3, 10, 12), tw.jit(lambda x: network(x, tw.nn, np.concatenate))
    np.testing.assert_array_equal(function(x), network(torch.tensor(x), Torch, torch.cat).numpy())
    plan = function._dispatcher.latest.executable.plan
    assert [each.kind for each in function.explain().kernels] == [
        "matmul",
        "matmul",
        "elementwise",
        "reduction",
        "matmul",
    ]
    joined = {
        (access.buffer, stride(access.offset, loop.axes[-1]))
        for loop in plan.launches[2].kernel.body[0].body
        for access in accesses(loop)
    }
    assert [loop.axes[-1].extent for loop in plan.launches[2].kernel.body[0].body] == [8, 8]
    assert {step for _, step in joined} == {1}, "the concatenation copies each pixel's channels as vectors"


@pytest.mark.parametrize("at_end", [True, False])
def test_indices_are_not_read_in_the_padding_around_a_gather(at_end):
    def pair_sums(x, indices):
        return np.pad(np.pad(x, 1)[indices], 1).reshape(4, 2).sum(1)

    x, indices = whole_numbers(6), np.array([0, 7, 3, 2, 1, 4])
    np.testing.assert_array_equal(tw.jit(pair_sums)(x, fenced.fenced_copy(indices, at_end)), pair_sums(x, indices))


def test_padding_that_cuts_a_short_row_into_single_elements():
    def two_results(x):
        padded = np.pad(x, [(0, 0), (0, 0), (1, 1)]) + x[:1]
        return padded + 1, padded * 2

    x = whole_numbers(8, 3, 1)
    np.testing.assert_array_equal(tw.jit(two_results, shapes={"x": x.shape})(x), two_results(x))


def test_one_pooled_channel_picked_by_an_index():
    def picked(x, channel):
        return x.sum((1, 2))[channel]

    x, channel = whole_numbers(3, 4, 5), np.array(1)
    assert tw.jit(picked)(x, channel) == picked(x, channel)


@pytest.mark.parametrize(("channels", "filters", "padding"), [(64, 48, 1), (50, 71, (0, 2))])
def test_winograd_keeps_its_stated_error(channels, filters, padding):
    weight = tw.constant(generator.standard_normal((filters, channels, 3, 3), np.float32))
    function = tw.jit(lambda x: tw.nn.conv(x, weight, padding=padding))
    for batch, height, width in [(2, 13, 8), (1, 3, 3), (0, 5, 6)]:
        x = generator.standard_normal((batch, channels, height, width), np.float32)
        expected = functional.conv2d(torch.tensor(x).double(), torch.tensor(weight).double(), padding=padding).numpy()
        np.testing.assert_allclose(
            function(fenced.fenced_copy(x)), expected, atol=5e-6 * expected.max(initial=0), rtol=0
        )
    assert "loops: conv" in str(function.explain())
    assert function.compile_count == 1
    assert not fenced.overruns


@pytest.mark.parametrize("order", [(0, 1, 2), (0, 2, 1), (2, 0, 1)])
def test_a_stack_of_constant_matrices_is_packed(order):
    stored = tw.constant(whole_numbers(*np.take([3, 7, 21], np.argsort(order))))
    function, stack = tw.jit(lambda x: x @ tw.permute_dims(stored, order)), stored.transpose(order)
    for rows in (1, 9):
        x = whole_numbers(2, 3, rows, 7)
        np.testing.assert_array_equal(function(fenced.fenced_copy(x)), x @ stack)
    assert not fenced.overruns


def test_subnormal_weights_count_unless_their_layer_is_hidden():
    x, weights, mixing = whole_numbers(1, 40, 9, 9), whole_numbers(24, 40, 1, 1), trained(8, 24, 1, 1)
    weights[:, ::3] *= 1e-42
    weights[::5] = 1e-42
    bias = np.where(np.arange(24) % 5, 1, 1e-42).astype(np.float32).reshape(24, 1, 1)
    expected = np.einsum("nchw,oc->nohw", x.astype(np.float64), weights[:, :, 0, 0]) + bias
    weights, mixing, bias = tw.constant([weights, mixing, bias])
    shown = tw.jit(lambda x: tw.nn.conv(x, weights) + bias)(x)
    np.testing.assert_array_equal(shown[:, ::5], expected[:, ::5])

    hidden = tw.jit(lambda x, tiny: (tw.nn.conv(tw.nn.conv(x, weights) + bias, mixing), tiny * 2), threads=1)
    mixed, doubled = hidden(x, tiny := np.full(24, 1e-42, np.float32))
    np.testing.assert_allclose(mixed, np.einsum("nchw,oc->nohw", expected, mixing[:, :, 0, 0]), rtol=0, atol=1e-4)
    assert doubled.tobytes() == np.full(24, 2 * float(tiny[0]), np.float32).tobytes()


def trained(*shape):
    return np.random.default_rng(1).standard_normal(shape, np.float32)


def convolved_by_torch(x, weight):
    """Window by window: PyTorch's own convolution may use Winograd's algorithm too."""
    patches = functional.unfold(torch.tensor(x).double(), 3, padding=1)
    return (torch.tensor(weight).double().flatten(1) @ patches).reshape(len(x), -1, *x.shape[2:]).numpy()


@pytest.mark.parametrize("mixes_channels", [True, False])
def test_winograd_keeps_each_pixel_inside_its_windows(mixes_channels):
    weight = trained(48, 48, 3, 3) * (1 if mixes_channels else np.eye(48, dtype=np.float32)[..., None, None])
    weight = tw.constant(weight)
    function = tw.jit(lambda x: tw.nn.conv(x, weight, padding=1))
    for outlier in (1, 1e8, 3e37, 1e-36, np.inf, np.nan):
        for background in (0, 1):
            x = trained(1, 48, 10, 13) * np.float32(background)
            x[0, 7, 5, 4] = x[0, 0, 9, 12] = outlier
            actual, expected = function(x), convolved_by_torch(x, weight)
            np.testing.assert_array_equal(actual == 0, expected == 0)
            np.testing.assert_array_equal(np.isfinite(actual), np.isfinite(expected))
            untouched = convolved_by_torch((x != trained(*x.shape) * background) * 1.0, np.ones_like(weight)) == 0
            np.testing.assert_allclose(actual[untouched], expected[untouched], rtol=0, atol=1e-3)
    assert "winograd" in str(function.explain().kernels)


def test_filters_of_whole_numbers_give_whole_numbers():
    weight, x = tw.constant(np.ones((64, 64, 3, 3), np.float32)), abs(whole_numbers(1, 64, 9, 9))
    expected = convolved_by_torch(x, weight)
    np.testing.assert_array_equal(tw.jit(lambda x: tw.nn.conv(x, weight, padding=1))(x), expected)
    np.testing.assert_array_equal(tw.jit(lambda x: tw.nn.conv(x, weight, padding=1) / 9)(x), np.float32(expected / 9))


def test_equal_windows_stay_equal_for_a_comparison():
    weight = tw.constant(trained(48, 48, 3, 3))

    def is_flat(x):
        features = tw.nn.conv(x, weight)
        return features[..., 1:] == features[..., :-1]

    assert tw.jit(is_flat)(np.broadcast_to(trained(1, 48, 8, 1), (1, 48, 8, 11)).copy()).all()


def test_a_fold_does_not_lose_tiny_weights():
    weight, x = tw.constant(trained(4, 5, 3, 3) * np.float32(1e-25)), trained(1, 5, 6, 6) * np.float32(1e30)
    actual = tw.jit(lambda x: tw.nn.conv(x, weight, padding=1) * 1e-25)(x)
    np.testing.assert_allclose(actual, convolved_by_torch(x, weight) * 1e-25, rtol=0, atol=1e-24)

"""The image functions of `tw.nn` against PyTorch: values, gradients, and one program for all image sizes."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import ml_dtypes
import numpy as np
import pytest
import torch
from torch.nn import functional

import tensorweld as tw
from tensorweld.support.errors import ShapeError


@dataclass(frozen=True)
class Case:
    ours: Any
    theirs: Any
    image: tuple
    others: tuple = ()  # The shapes of the weight and the like.

    def arrays(self, growth=0, dtype=np.float64):
        shapes = [(*self.image[:2], *(size + growth for size in self.image[2:])), *self.others]
        return [normal(*shape, seed=seed).astype(dtype) for seed, shape in enumerate(shapes)]


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape)


def like_torch(name, image, *others, **options):
    theirs = getattr(functional, f"{name}{len(image) - 2}d")
    return Case(partial(getattr(tw.nn, name), **options), partial(theirs, **options), image, others)


def adaptive(image, size):
    theirs = getattr(functional, f"adaptive_avg_pool{len(image) - 2}d")
    return Case(lambda x: tw.nn.adaptive_avg_pool(x, size), lambda x: theirs(x, size), image)


def resized(image, size, mode, **options):
    """`size` is a function of the image's sizes."""
    prefix = "" if mode == "nearest" else ["", "bi", "tri"][len(image) - 3]
    return Case(
        lambda x: tw.nn.resize(x, size(*x.shape[2:]), mode=mode, **options),
        lambda x: functional.interpolate(x, size(*x.shape[2:]), mode=prefix + mode, **options),
        image,
    )


def same_padded(x, weight):
    """TensorFlow's padding, for a kernel of 4 and a stride of 3."""
    total = (-(-x.shape[2] // 3) - 1) * 3 + 4 - x.shape[2]
    return functional.conv1d(functional.pad(x, (total // 2, total - total // 2)), weight, stride=3)


CASES = {
    "conv": like_torch("conv", (2, 3, 9, 11), (5, 3, 3, 3), (5,), padding=1),
    "conv 1x1": like_torch("conv", (2, 6, 5, 4), (7, 6, 1, 1)),
    "conv 1x1 strided": like_torch("conv", (1, 3, 6, 7), (4, 3, 1, 1), stride=2, padding=2),
    "conv 1-D": like_torch("conv", (2, 4, 23), (6, 2, 4), stride=4, dilation=6, padding=3, groups=2),
    "conv 3-D": like_torch("conv", (1, 2, 5, 6, 7), (3, 2, 2, 3, 1), stride=(1, 2, 3), padding=(0, 1, 2)),
    "conv depthwise": like_torch("conv", (2, 4, 9, 10), (4, 1, 3, 5), (4,), stride=(2, 1), padding=(1, 2), groups=4),
    "conv multiplier": like_torch("conv", (1, 3, 8, 7), (6, 1, 3, 2), dilation=(2, 1), groups=3),
    "conv same": like_torch("conv", (1, 2, 7, 8), (3, 2, 4, 3), padding="same", dilation=(1, 2)),
    "conv same strided": Case(partial(tw.nn.conv, stride=3, padding="same"), same_padded, (2, 2, 10), [(3, 2, 4)]),
    "conv lopsided": Case(
        partial(tw.nn.conv, padding=[(0, 4), (2, 1)]),
        lambda x, weight: functional.conv2d(functional.pad(x, (2, 1, 0, 4)), weight),
        (1, 2, 4, 5),
        [(3, 2, 2, 3)],
    ),
    "transposed": like_torch("conv_transpose", (2, 3, 4, 5), (3, 2, 3, 3), (2,), stride=2, padding=1, output_padding=1),
    "transposed in phases": like_torch(
        "conv_transpose", (2, 4, 4, 5), (4, 3, 4, 6), stride=2, padding=(1, 3), groups=2
    ),
    "transposed with gaps": like_torch("conv_transpose", (1, 2, 7), (2, 3, 2), stride=5, output_padding=4),
    "transposed dilated": like_torch("conv_transpose", (1, 2, 6), (2, 1, 5), stride=6, dilation=4, padding=7, groups=2),
    "transposed unstrided": like_torch("conv_transpose", (1, 2, 9, 4), (2, 3, 2, 3), dilation=(1, 2), padding=(3, 1)),
    "transposed 3-D": like_torch("conv_transpose", (1, 2, 2, 3, 4), (2, 2, 2, 2, 2), stride=2, output_padding=1),
    "max": like_torch("max_pool", (2, 3, 9, 10), kernel_size=3, stride=2, padding=1),
    "max ceil": like_torch("max_pool", (1, 2, 7, 9), kernel_size=(2, 3), padding=1, ceil_mode=True),
    "max dilated": like_torch("max_pool", (1, 2, 6, 7, 8), kernel_size=2, stride=1, dilation=(1, 2, 3)),
    "average": like_torch("avg_pool", (2, 3, 8, 9), kernel_size=2),
    "average ceil": like_torch("avg_pool", (1, 2, 8, 9), kernel_size=3, stride=2, padding=1, ceil_mode=True),
    "average unpadded": like_torch("avg_pool", (1, 2, 9), kernel_size=4, stride=3, padding=2, count_include_pad=False),
    "adaptive": adaptive((2, 3, 10, 4), (4, 7)),
    "global": adaptive((2, 3, 5, 6), 1),
    "nearest": resized((1, 2, 7, 9), lambda h, w: (h + 4, w // 2), "nearest"),
    "nearest doubled": resized((2, 2, 3, 4), lambda h, w: (2 * h, 3 * w), "nearest"),
    "linear": resized((1, 2, 5, 9), lambda h, w: (2 * h, 4), "linear"),
    "linear corners": resized((1, 2, 3, 4, 5), lambda d, h, w: (1, h + 3, w - 1), "linear", align_corners=True),
    "linear antialiased": resized((1, 2, 17, 6), lambda h, w: (5, 11), "linear", antialias=True),
    "cubic": resized((1, 2, 5, 9), lambda h, w: (12, w - 3), "cubic"),
    "cubic corners": resized((1, 2, 5, 9), lambda h, w: (8, 4), "cubic", align_corners=True),
    "cubic antialiased": resized((1, 2, 17, 6), lambda h, w: (h // 3, 11), "cubic", antialias=True),
    "batch norm": Case(
        lambda x, mean, root, weight, bias: tw.nn.batch_norm(x, mean, root * root, weight, bias, 0.01),
        lambda x, mean, root, weight, bias: (
            (x - mean[:, None]) / (root * root + 0.01).sqrt()[:, None] * weight[:, None] + bias[:, None]
        ),
        (2, 3, 5),
        [(3,)] * 4,
    ),
    "batch norm training": Case(
        lambda x, weight, bias: tw.nn.batch_norm(x, weight=weight, bias=bias),
        lambda x, weight, bias: functional.batch_norm(x, None, None, weight, bias, training=True),
        (2, 3, 4, 5),
        [(3,)] * 2,
    ),
}
each_case = pytest.mark.parametrize("case", CASES.values(), ids=CASES)
pytestmark = pytest.mark.filterwarnings("ignore:Using padding='same'")


def expected(case, arrays):
    return case.theirs(*map(torch.from_numpy, arrays)).numpy()


def assert_close(actual, wanted):
    allowed = 1e-11 if wanted.dtype == np.float64 else 2e-5
    np.testing.assert_allclose(actual, wanted, rtol=allowed, atol=allowed, strict=True)


@each_case
def test_on_plain_arrays(case):
    assert_close(case.ours(*case.arrays()), expected(case, case.arrays()))


@each_case
def test_one_program_with_constant_weights_serves_all_sizes(case):
    _, *others = tw.constant(case.arrays(dtype=np.float32))
    compiled = tw.jit(lambda x: case.ours(x, *others))
    for growth in (0, 1, 2, 13):
        arrays = case.arrays(growth, np.float32)
        assert_close(compiled(arrays[0]), expected(case, arrays))
    assert compiled.compile_count == 1


# Between them, these compile every way of decomposing. The others take as long and add little.
QUICK = ["conv 1-D", "conv depthwise", "transposed dilated", "max", "average ceil", "adaptive", "linear"]


@pytest.mark.parametrize(
    ("name", "device"),
    [
        *((name, "reference") for name in CASES),
        *(pytest.param(name, "cpu", marks=() if name in QUICK else pytest.mark.slow) for name in CASES),
    ],
)
def test_gradients_at_all_sizes(name, device):
    case = CASES[name]
    compiled = tw.jit(tw.grad(lambda arrays: tw.sum(tw.sin(case.ours(*arrays)))), device=device)
    for growth in (0, 1, 5):
        tensors = [torch.from_numpy(array).requires_grad_() for array in case.arrays(growth)]
        wanted = torch.autograd.grad(case.theirs(*tensors).sin().sum(), tensors)
        for actual, tensor in zip(compiled(case.arrays(growth)), wanted, strict=True):
            assert_close(actual, tensor.numpy())
    assert compiled.compile_count == 1


@pytest.fixture(params=["reference", "cpu"])
def jit(request):
    return partial(tw.jit, device=request.param)


def test_the_first_of_equal_maxima_gets_the_gradient(jit):
    x = np.random.default_rng(0).integers(0, 2, (1, 2, 6, 7)).astype(np.float32)
    x[0, 0, :2, :2] = -np.inf  # As low as the padding.
    tensor = torch.from_numpy(x).requires_grad_()
    functional.max_pool2d(tensor, 3, 2, 1).sum().backward()
    gradient = jit(tw.grad(lambda x: tw.sum(tw.nn.max_pool(x, 3, stride=2, padding=1))))(x)
    np.testing.assert_array_equal(gradient, tensor.grad.numpy())


@pytest.mark.parametrize("name", ["conv", "transposed", "transposed in phases", "max", "average ceil", "adaptive"])
def test_nan_reaches_only_the_windows_that_hold_it(name, jit):
    case = CASES[name]
    arrays = case.arrays()
    arrays[0][0, 0, 2, 3] = np.nan
    assert_close(jit(case.ours)(*arrays), expected(case, arrays))


def test_nearest_picks_what_pytorch_picks_at_every_ratio():
    compiled = tw.jit(lambda x, size: tw.nn.resize(x, size))
    for old in range(1, 70):
        x = np.arange(old, dtype=np.float32).reshape(1, 1, old)
        for new in range(1, 140, 3):
            np.testing.assert_array_equal(compiled(x, new), functional.interpolate(torch.from_numpy(x), new).numpy())
    assert compiled.compile_count == 1


def test_an_empty_batch(jit):
    def loss(weight, x):
        return tw.sum(tw.nn.max_pool(tw.nn.conv(x, weight, stride=2), 2))

    gradient = jit(tw.grad(loss))(normal(4, 3, 3, 3), normal(0, 3, 8, 8))
    np.testing.assert_array_equal(gradient, np.zeros((4, 3, 3, 3)), strict=True)


def test_integers_are_convolved_exactly(jit):
    x, weight = (np.rint(normal(*shape) * 1000).astype(np.int32) for shape in [(1, 4, 6, 7), (6, 2, 3, 3)])
    wanted = functional.conv2d(torch.from_numpy(x).double(), torch.from_numpy(weight).double(), padding=1, groups=2)
    actual = jit(lambda x, weight: tw.nn.conv(x, weight, padding=1, groups=2))(x, weight)
    np.testing.assert_array_equal(actual, wanted.numpy().astype(np.int32), strict=True)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize("name", ["conv", "transposed", "average ceil", "adaptive", "cubic", "batch norm training"])
def test_narrow_floats_are_rounded_once(name, dtype):
    case = CASES[name]
    arrays = case.arrays(dtype=dtype)
    actual, wanted = case.ours(*arrays), expected(case, [array.astype(np.float64) for array in arrays])
    assert actual.dtype == dtype
    np.testing.assert_allclose(actual.astype(float), wanted, rtol=float(ml_dtypes.finfo(dtype).eps) / 2, atol=1e-5)


IMAGE, WEIGHT = normal(1, 4, 5, 5), normal(6, 4, 3, 3)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: tw.nn.conv(x[0, 0], WEIGHT), ShapeError, "conv needs a batch axis, a channel axis"),
        (lambda x: tw.nn.conv(x[0], WEIGHT), ShapeError, "weight of the same rank"),
        (lambda x: tw.nn.conv(x, WEIGHT, groups=2), ShapeError, r"needs 8 channels, got shape \(1, 4, 5, 5\)"),
        (lambda x: tw.nn.conv(x, WEIGHT[:, :1], groups=4), ShapeError, r"\(6, 1, 3, 3\) into 4 groups"),
        (lambda x: tw.nn.conv(x, WEIGHT, groups=0), tw.ArgumentError, "at least 1 group"),
        (lambda x: tw.nn.conv(x, WEIGHT, normal(5)), ShapeError, "one value for each of 6 channels"),
        (lambda x: tw.nn.conv(x, WEIGHT, dilation=3), ShapeError, r"no room for a kernel of size \(3, 3\)"),
        (lambda x: tw.nn.conv(x, WEIGHT, stride=0), tw.ArgumentError, "each stride to be at least 1"),
        (lambda x: tw.nn.conv(x, WEIGHT, stride=(1, 1, 1)), ShapeError, "one stride, or one for each spatial axis"),
        (lambda x: tw.nn.conv(x, WEIGHT, padding=-1), tw.ArgumentError, "padding of at least 0, got -1"),
        (lambda x: tw.nn.conv(x, WEIGHT, padding="full"), tw.ArgumentError, "'same', 'valid'"),
        (lambda x: tw.nn.conv_transpose(x, WEIGHT[:4], output_padding=1), tw.ArgumentError, "output_padding from 0"),
        (lambda x: tw.nn.conv_transpose(x, WEIGHT[:4], padding=4), ShapeError, r"to sizes \(-1, -1\)"),
        (lambda x: tw.nn.max_pool(x, 2, padding=2), tw.ArgumentError, "padding smaller than its window"),
        (lambda x: tw.nn.avg_pool(x, 6), ShapeError, "no room"),
        (lambda x: tw.nn.adaptive_avg_pool(x, 0), ShapeError, "not empty"),
        (lambda x: tw.nn.resize(x, 3, mode="bilinear"), tw.ArgumentError, "'nearest', 'linear' or 'cubic'"),
        (lambda x: tw.nn.resize(x, 3, align_corners=True), tw.ArgumentError, "need the mode"),
        (lambda x: tw.nn.batch_norm(x, normal(4)), tw.ArgumentError, "both a mean and a variance"),
    ],
)
def test_bad_arguments_are_named(call, error, message):
    for function in (call, tw.jit(call)):
        with pytest.raises(error, match=message):
            function(IMAGE)


def test_a_compiled_program_refuses_an_image_that_is_too_small():
    compiled = tw.jit(lambda x: tw.nn.conv(x, WEIGHT))
    compiled(IMAGE)
    with pytest.raises(ShapeError, match=r"no room .* in shape \(1, 4, 2, 5\)"):
        compiled(IMAGE[:, :, :2].copy())

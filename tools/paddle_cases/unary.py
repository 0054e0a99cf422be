"""Elementwise functions of one tensor, and complex numbers."""

import numpy as np
import paddle

from paddle_cases import complexes, floats, function, given, integers, raw_op
from paddle_cases.basics import MATRIX, ROW, WHOLE, named

POSITIVE, UNIT = floats("n", "m", low=0.05, high=9), floats("n", "m", low=-0.99, high=0.99)
SPECIAL = given([np.nan, np.inf, -np.inf, 0, 1.5], [-0.0, np.nan, -2], "float32")
HALVES = given([0.5, 1.5, 2.5, -0.5, -2.5, 0.49999997], [3.5, -1.5, 14.26, -1e9], "float32")
COMPLEX = complexes("n", "m")
NEAR = given([1, 2.0001, np.nan, np.inf, 1e-9], [1.01, np.nan, 0], "float32")
OTHER = given([1, 2, np.nan, np.inf, 0], [1, np.nan, 0.05], "float32")


def several(title, names, *inputs, **options):
    return function(title, lambda *xs: [getattr(paddle, name)(*xs) for name in names.split()], *inputs, **options)


def tolerances(compare, x, y):
    return [compare(x, y), compare(x, y, equal_nan=True), compare(x, y, 0.02, 0.0, True), compare(x, y, 0.0, 0.1, True)]


def tested_whole(x):
    return [raw_op(name, {"X": each}, "Out:bool")[0] for name in ("isnan", "isinf") for each in (x, x[:1])]


CASES = [
    *named("abs sign exp expm1 square reciprocal erf neg".split(), MATRIX),
    *named("sin cos tan sinh cosh tanh atan asinh floor ceil trunc frac".split(), MATRIX),
    *named("log log2 log10 log1p sqrt rsqrt".split(), POSITIVE),
    *named(["asin", "acos", "atanh"], UNIT),
    *named(["acosh"], floats("n", low=1, high=9, dtype="float64")),
    *named(["isnan", "isinf", "isfinite"], SPECIAL),
    *named(["bitwise_not"], WHOLE),
    *named(["real", "imag", "conj", "angle", "as_real"], COMPLEX),
    *named(["complex"], MATRIX, ROW),
    *named(["as_complex"], floats("n", "m", 2)),
    *named(["lgamma", "digamma"], given([1e-6, 0.3, 1, 2, 9.9, 10, 3e7], [-0.5, -7.25, -31.9, 1.46], "float32")),
    *named(["gammaln"], floats("n", "m", low=-12, high=12, dtype="float64"), formats="pir"),
    *named(["erfinv"], given([0, 1e-9, -0.3, 0.5, 0.9, -0.999999], [1, -1, 0.1], "float32")),
    several("lgamma, at poles", "lgamma digamma", given([-1, -4, np.inf], [0, np.nan], "float32"), formats="pir"),
    several("lgamma, float64", "lgamma digamma erfinv", floats("n", low=-1, high=1, dtype="float64"), formats="pir"),
    several("abs, integers", "abs square isnan isfinite trunc", WHOLE),
    several("abs, complex", "abs exp sin tanh square reciprocal isnan", COMPLEX, formats="pir"),
    several("abs, 0-D", "abs exp floor isnan", floats()),
    several("sign, not finite", "sign abs floor round", given([np.inf, -np.inf, 0], [-0.0, 2], "float32")),
    several("exp, integers", "exp expm1 log log2 log10 log1p", integers("n", "m", low=1)),
    several(
        "sin, integers",
        "sin cos tanh atan sqrt rsqrt reciprocal erf lgamma floor ceil round sign",
        integers("n", "m", low=1),
        formats="pir",
    ),
    several("angle, real", "angle conj", MATRIX),
    function("round", lambda x: paddle.round(x), HALVES),
    function("round, decimals", lambda x: [paddle.round(x * 9, each) for each in (1, -1)], MATRIX, formats="pir"),
    function("pow", lambda x: [x**each for each in (0, 1, 2, 3, -1, 0.5, -0.5, 2.7)], POSITIVE),
    function("pow, integers", lambda x: [paddle.pow(x, each) for each in (2, 3, 5, 0)], WHOLE),
    function("clip", lambda x: [x.clip(-1, 0.5), x.clip(min=0), x.clip(max=1)], MATRIX),
    function("clip, not finite", lambda x: [x.clip(-1, 0.5), x.clip(min=0)], SPECIAL),
    function("clip, integers", lambda x: [x.clip(-3, 4), x.clip(min=0), x.cast("int32").clip(max=2)], WHOLE),
    function("clip, by tensors", lambda x, a, b: x.clip(a, b), MATRIX, floats(1, high=0), floats(1, low=0)),
    function("logit", lambda x: [paddle.logit(x), paddle.logit(x, 0.2)], floats("n", "m", low=-0.2, high=1.2)),
    function("lerp", lambda x, y, w: [paddle.lerp(x, y, w), paddle.lerp(x, y, 0.3)], MATRIX, ROW, floats("n", 1)),
    function("nan_to_num", lambda x: [paddle.nan_to_num(x), paddle.nan_to_num(x, 1.0, 2.0, -3.0)], SPECIAL),
    function("isclose", lambda x, y: tolerances(paddle.isclose, x, y), NEAR, OTHER),
    function("allclose", lambda x, y: tolerances(paddle.allclose, x, y), NEAR, OTHER),
    function(
        "equal_all",
        lambda x, y: [paddle.equal_all(x, each) for each in (x + 0, x + 1, y)],
        given([1, 2, 3], [4, 5]),
        given([1, 2], [4, 5, 6, 7]),
    ),
    *(
        function(
            name,
            lambda x, y, name=name: [getattr(paddle, name)(x, y, each) for each in (True, False)],
            integers("n", "m", low=-99, high=99, dtype="int32"),
            integers("m", high=9, dtype="int32"),
            formats="pir",
        )
        for name in ("bitwise_left_shift", "bitwise_right_shift")
    ),
    function("isnan, of a whole tensor", tested_whole, given([1, np.nan], [np.inf, 2, 3], "float32"), formats="legacy"),
    function(
        "pow, by a tensor",
        lambda x, y: raw_op("pow", {"X": x, "FactorTensor": y}),
        POSITIVE,
        floats(1),
        formats="legacy",
    ),
    function("i0", lambda x: [paddle.i0(x), paddle.i0e(x), paddle.i1(x), paddle.i1e(x)], floats("n", 5)),
    function("polygamma", lambda x: [paddle.polygamma(x, 1), paddle.polygamma(x, 3)], floats("n", 5, low=0.3)),
]

"""Every op's derivative against central differences, on the cases of `op_cases.py` with smooth operands."""

from functools import cache

import numpy as np
import pytest
from ops.matrix_cases import joined
from ops.op_cases import FAMILIES, Case
from ops.running import build_graph, run

from tensorweld.ir.dtypes import Category, complex128, float64, int64, is_a
from tensorweld.ir.graph.nodes import REGISTRY
from tensorweld.ir.shapes.symbolic import product
from tensorweld.ops.arithmetic import make_complex
from tensorweld.ops.creation import full_like, positions
from tensorweld.ops.elementwise import astype
from tensorweld.ops.linalg.matrices import results_of, transposed
from tensorweld.ops.markers import watch
from tensorweld.ops.reductions import mean
from tensorweld.ops.sparse import to_dense
from tensorweld.ops.transcendental import sin
from tensorweld.ops.views import reshape
from tensorweld.passes.autodiff import pullback, pushforward

STEP = 1e-6
DTYPES = (float64, complex128)
# The least and greatest magnitude, and the signs. A case takes the first on which it is defined.
DOMAINS = [(0.2, 1.4, (-1, 1)), (0.2, 0.9, (-1, 1)), (1.1, 2.5, (1,)), (0.2, 2.5, (-1,))]
# These have tests of their own below, or appear only after derivatives are taken.
NOT_DIFFERENCED = {"patch_product", "stop_gradient", "reduce_dot", "winograd_pixels", "winograd_points"}
NOT_DIFFERENCED |= {"complex_products"}  # Its operands pass through `stop_gradient`.
NOT_DIFFERENCED |= {"householder", "householder_product"}  # `qr` has the derivative of both together.


def _with_varying_epsilon(op, x, y):
    return op(x, reshape(mean(y * y, [0, 1, 2]), shape=()), axes=[0, 2])


def _without_faults(op, x, _):
    return op(x, full_like(x, 0, int64))


def _both_factorisations(op, tall, *_):
    return joined(*(results_of(op, each)[0] for each in (tall, transposed(tall))))


# For operands that `op_cases.py` keeps constant.
MORE_CASES = {
    "binary": [
        Case("recurrence", lambda op, x, y: op(x * 0.5, y), None),
        Case("segmented_recurrence", lambda op, x, y: op(x * 0.5, y), None),
        *(Case(name, _without_faults, None) for name in ("check_probability", "check_bounds")),
    ],
    "matrices": [Case("lu", _both_factorisations, None)],
    "combining": [Case(name, _with_varying_epsilon, None) for name in ("rms_norm", "layer_norm")],
}


def is_inexact(x):
    return is_a(x.dtype, Category.INEXACT)


def smooth_operands(family, dtype, domain):
    (least, greatest, signs), generator = domain, np.random.default_rng(0)

    def drawn(like):
        shape = (23,) if like.ndim == 1 else like.shape
        real, imag = generator.uniform(least, greatest, (2, *shape)) * generator.choice(signs, (2, *shape))
        return real + 1j * imag if dtype == complex128 else real

    return [drawn(each) if is_inexact(each) else each for each in family.operands(dtype)]


def function_of(case):
    return lambda *operands: [case.build(REGISTRY[case.name], *operands)]


def domain_of(case, family, dtype):
    for domain in DOMAINS:
        operands = smooth_operands(family, dtype, domain)
        (result,) = run(function_of(case), operands, "reference")
        if np.isfinite(result).all() and (case.where is None or case.where(*operands).all()):
            return domain
    raise AssertionError(f"{case.name} is defined on none of the domains")


def differentiable_ops(graph):
    return {
        node.op.name
        for node in graph.walk()
        if any(map(is_inexact, node.inputs())) and any(map(is_inexact, node.results))
    }


@cache
def cases_of(name, dtype):
    """Those in which the op takes and gives inexact values, with a result precise enough to difference."""
    family, found = FAMILIES[name], []
    more = [case for case in MORE_CASES.get(name, []) if is_a(dtype, REGISTRY[case.name].accepts & case.only)]
    for case in family.cases_for(dtype) + more if dtype in family.dtypes else []:
        graph = build_graph(function_of(case), smooth_operands(family, dtype, DOMAINS[0]))
        if case.name in differentiable_ops(graph) - NOT_DIFFERENCED and graph.results[0].dtype in DTYPES:
            found.append(case)
    return found


BATCHES = [(name, dtype) for name in FAMILIES for dtype in DTYPES if cases_of(name, dtype)]
CASES = [
    pytest.param(FAMILIES[name], dtype, case, id=f"{case.name}-{dtype}")
    for name, dtype in BATCHES
    for case in cases_of(name, dtype)
]


def noise_like(x, seed):
    """Irregular numbers, for a shape that is symbolic."""
    counts = astype(positions([product(x.shape)], 0), float64) + seed
    real, imag = (reshape(sin(counts * counts * rate + 1), shape=x.shape) for rate in (0.37, 0.83))
    return make_complex(real, imag) if x.dtype == complex128 else real


def split_operands(operands):
    """The inexact operands, and a function that puts others in their places."""

    def with_inexact(replacements):
        remaining = iter(replacements)
        return [next(remaining) if is_inexact(each) else each for each in operands]

    return [each for each in operands if is_inexact(each)], with_inexact


def gradient_of(function):
    """The function's pullback, at a cotangent that depends on the operands, so that it is differentiated too."""

    def gradients(*operands):
        inputs, with_inexact = split_operands(operands)
        inputs = [watch(each) for each in inputs]
        outputs = function(*with_inexact(inputs))
        cotangents = [noise_like(each, seed) * (1 + each * 0.125) for seed, each in enumerate(outputs)]
        return [to_dense(each) for each in pullback(outputs, cotangents, inputs)]

    return gradients


def assert_matches_differences(function, arrays):
    def measured(*operands):
        inputs, with_inexact = split_operands(operands)
        tangents = [noise_like(each, 10 + seed) for seed, each in enumerate(inputs)]
        ahead, behind = (
            function(*with_inexact(x + tangent * step for x, tangent in zip(inputs, tangents)))
            for step in (STEP, -STEP)
        )
        inputs = [watch(each) for each in inputs]
        outputs = function(*with_inexact(inputs))
        cotangents = [noise_like(each, 20 + seed) for seed, each in enumerate(outputs)]
        groups[:] = [
            [(first - second) / (2 * STEP) for first, second in zip(ahead, behind)],
            pushforward(outputs, inputs, tangents),
            cotangents,
            [to_dense(each) for each in pullback(outputs, cotangents, inputs)],
            tangents,
        ]
        return [value for group in groups for value in group]

    groups = []
    results = iter(run(measured, arrays, "reference"))
    differences, moves, cotangents, gradients, tangents = ([next(results) for _ in group] for group in groups)
    for move, difference in zip(moves, differences):
        assert np.isfinite(difference).all()
        np.testing.assert_allclose(move, difference, rtol=1e-5, atol=1e-6, strict=True)
    assert [(each.dtype, each.shape) for each in gradients] == [(each.dtype, each.shape) for each in tangents]
    along_inputs, along_outputs = (
        sum(map(np.vdot, *pair)).real for pair in ((gradients, tangents), (cotangents, differences))
    )
    np.testing.assert_allclose(along_inputs, along_outputs, rtol=1e-5, atol=1e-6)


def test_every_op_that_can_carry_a_derivative_is_checked():
    needed = {name for name, op in REGISTRY.items() if op.derivative}
    for family in FAMILIES.values():
        for dtype in set(family.dtypes) & {*DTYPES, int64}:
            for case in family.cases_for(dtype):
                needed |= differentiable_ops(build_graph(function_of(case), family.operands(dtype)))
    checked = {case.name for name, dtype in BATCHES for case in cases_of(name, dtype)}
    assert checked == needed - NOT_DIFFERENCED, "add a case that applies the op to inexact operands"


@pytest.mark.parametrize(("family", "dtype", "case"), CASES)
def test_first_and_second_derivatives_match_differences(family, dtype, case):
    operands = smooth_operands(family, dtype, domain_of(case, family, dtype))
    assert_matches_differences(function_of(case), operands)
    assert_matches_differences(gradient_of(function_of(case)), operands)


# The gradients of factorisations take hundreds of kernels.
COMPILED = [pytest.param(*each, marks=[pytest.mark.slow] * (each[0] in ("matrices", "spectra"))) for each in BATCHES]


@pytest.mark.parametrize(("name", "dtype"), COMPILED, ids=str)
def test_compiled_gradients_agree_with_the_reference(name, dtype):
    family, by_domain = FAMILIES[name], {}
    for case in cases_of(name, dtype):
        by_domain.setdefault(domain_of(case, family, dtype), []).append(case)
    for domain, cases in by_domain.items():

        def gradients(*operands, cases=cases):
            return [each for case in cases for each in gradient_of(function_of(case))(*operands)]

        operands = smooth_operands(family, dtype, domain)
        names = [case.name for case in cases for each in operands if is_inexact(each)]
        compiled, expected = (run(gradients, operands, device) for device in ("cpu", "reference"))
        for op_name, got, wanted in zip(names, compiled, expected, strict=True):
            np.testing.assert_allclose(got, wanted, rtol=1e-10, atol=1e-10, err_msg=op_name, strict=True)


def test_stop_gradient_has_a_slope_of_zero():
    (gradient,) = run(gradient_of(lambda x: [REGISTRY["stop_gradient"](x)]), [np.ones(3)], "reference")
    assert not gradient.any()

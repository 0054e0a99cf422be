"""Runs PyTorch's own operator samples through the back end, and compares them with eager mode."""

import warnings
from enum import Enum
from functools import cache
from itertools import islice

import torch
from torch.utils._pytree import tree_leaves, tree_map

from tensorweld.frontends.torch import fallbacks
from tensorweld.frontends.torch.tensors import reflagged

MOST_SAMPLES = 5
TOLERANCE = {"rtol": 2e-4, "atol": 2e-5}
# Their results are undefined or random, so only dtypes and shapes can be compared.
_UNDEFINED = ("empty", "new_empty", "resize_", "resize_as_")


class Outcome(Enum):
    STRICT = "Compiles strictly"
    FALLBACK = "Runs an op in PyTorch"
    UNTRACED = "Left out"


@cache
def float_ops():
    from torch.testing._internal import common_methods_invocations as samples

    # Random ops are wrapped to seed them, in a way that Dynamo cannot trace.
    samples.wrapper_set_seed = lambda op, *arguments, **keywords: op(*arguments, **keywords)
    on_the_cpu = (op for op in samples.op_db if not op.name.startswith("jiterator"))
    return {op.full_name: op for op in on_the_cpu if torch.float32 in op.supported_dtypes("cpu")}


def samples_of(op, dtype=torch.float32, requires_grad=False):
    """Spread over all that it has, since neighbours tend to be alike."""
    torch.manual_seed(0)
    samples = list(islice(op.sample_inputs("cpu", dtype, requires_grad=requires_grad), 200))
    count = min(len(samples), MOST_SAMPLES)
    return [samples[at * (len(samples) - 1) // max(count - 1, 1)] for at in range(count)]


def _lazily(item):
    """The same values, behind a flag: for a conjugate if they are complex, and else for a sign."""
    if not isinstance(item, torch.Tensor) or item.layout != torch.strided:
        return item
    if item.is_complex():
        return item.conj_physical().conj()
    return (-item)._neg_view() if item.is_floating_point() else item


def strided_samples_of(op):
    samples = [each for each in samples_of(op) if getattr(each.input, "layout", torch.strided) == torch.strided]
    needs_its_strides = "as_strided" in op.name or op.name == "view_as_complex"
    return [] if needs_its_strides else [each.noncontiguous() for each in samples]


def lazy_samples_of(op):
    dtype = torch.complex64 if torch.complex64 in op.supported_dtypes("cpu") else torch.float32
    # The first addresses memory, and eager mode refuses to write two lazy statistics.
    is_left_out = "as_strided" in op.name or op.name == "_batch_norm_with_update"
    return [] if is_left_out else [each.transform(_lazily) for each in samples_of(op, dtype)]


def refused_samples_of(op):
    torch.manual_seed(0)
    return [each.sample_input for each in op.error_inputs("cpu")] if op.error_inputs_func else []


def gives_a_value_that_eager_refuses(op, sample, **options):
    """The arguments are not copied, since some are refused for the memory that they share."""

    def function(*arguments, **keywords):
        return op.op(*arguments, **keywords)

    def succeeds(call):
        try:
            call(sample.input, *sample.args, **sample.kwargs)
        except Exception:
            return False
        return True

    torch._dynamo.reset()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return not succeeds(function) and succeeds(torch.compile(function, backend="tensorweld", options=options))


def _copy(item):
    if not isinstance(item, torch.Tensor) or item.layout != torch.strided:
        return item
    size = item.untyped_storage().nbytes() // item.element_size()
    memory = reflagged(item.detach(), is_conj=False, is_neg=False).as_strided([size], [1], 0).clone()
    copy = memory.as_strided(item.shape, item.stride(), item.storage_offset())
    return reflagged(copy, is_conj=item.is_conj(), is_neg=item.is_neg()).detach().requires_grad_(item.requires_grad)


def _call(function, sample, seed):
    arguments, keywords = tree_map(_copy, ((sample.input, *sample.args), sample.kwargs))
    torch.manual_seed(seed)
    results = tree_leaves(function(*arguments, **keywords))
    leaves = [each for each in tree_leaves((arguments, keywords)) if getattr(each, "requires_grad", False)]
    outputs = [each for each in results if getattr(each, "requires_grad", False)]
    if not outputs:
        return results
    weights = [torch.linspace(0.5, 1.5, each.numel()).reshape(each.shape).to(each.dtype) for each in outputs]
    return [*results, *torch.autograd.grad(outputs, leaves, weights, allow_unused=True)]


def outcome_of(op, sample, dynamic=False, tolerance=TOLERANCE, **options):
    """Raises if a value is wrong, or if the back end fails where PyTorch's own tracing does not."""

    def function(*arguments, **keywords):
        return op.op(*arguments, **keywords)

    expected = _call(function, sample, 0)

    def compiled(backend, **settings):
        torch._dynamo.reset()
        fallbacks._warned_about.clear()
        return _call(torch.compile(function, backend=backend, fullgraph=True, dynamic=dynamic, **settings), sample, 0)

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            results = compiled("tensorweld", options=options)
            _compare(op, results, expected, _call(function, sample, 1), tolerance)
            return Outcome.FALLBACK if fallbacks._warned_about else Outcome.STRICT
        except Exception:
            try:
                _compare(op, compiled("aot_eager"), expected, _call(function, sample, 1), tolerance)
            except Exception:
                return Outcome.UNTRACED
            print(f"in {op.full_name}: {sample.summary()}")
            raise


def _compare(op, results, expected, reseeded, tolerance):
    assert len(results) == len(expected)
    for result, wanted, other in zip(results, expected, reseeded):
        if not isinstance(wanted, torch.Tensor):
            assert result == wanted or (result != result and wanted != wanted)
            continue
        assert (result.dtype, result.shape) == (wanted.dtype, wanted.shape)
        wanted, other = wanted.detach(), other.detach()
        is_random = wanted.layout == torch.strided and not torch.equal(wanted.nan_to_num(), other.nan_to_num())
        if not is_random and not op.name.startswith(_UNDEFINED):
            torch.testing.assert_close(result, wanted, equal_nan=True, **tolerance)

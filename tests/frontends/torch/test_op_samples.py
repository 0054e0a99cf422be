"""A seeded subset of PyTorch's operator samples. `tools/run_torch_samples.py` runs them all."""

import random
import re
from pathlib import Path

import pytest
from frontends.torch.op_samples import (
    Outcome,
    float_ops,
    gives_a_value_that_eager_refuses,
    lazy_samples_of,
    outcome_of,
    refused_samples_of,
    samples_of,
    strided_samples_of,
)

pytestmark = pytest.mark.lengthy
SHARDS, OPS_IN_A_SHARD = 4, 12
BACKWARD_IN_PYTORCH = ("cdist", "linalg.matrix_norm", "linalg.svdvals")  # `_cdist_backward` and singular vectors.
UNTRACEABLE = ("masked_select", Outcome.UNTRACED)  # Dynamo bounds its size wrongly where both operands broadcast.
PAGE = Path(__file__).parents[3] / "docs" / "torch-operators.md"


def chosen(seed, shard):
    """Those that the docs say compile strictly."""
    others = set(re.findall(r"`([\w.]+)`", PAGE.read_text().partition("\n## ")[2]))
    names = random.Random(seed).sample(sorted(float_ops().keys() - others), SHARDS * OPS_IN_A_SHARD)
    return [float_ops()[name] for name in names[shard::SHARDS]]


@pytest.mark.parametrize("shard", range(SHARDS))
def test_values(shard):
    for op in chosen(0, shard):
        for sample in samples_of(op)[::-2]:
            outcome = outcome_of(op, sample)
            assert outcome is Outcome.STRICT or (op.full_name, outcome) == UNTRACEABLE, op.full_name


@pytest.mark.parametrize("shard", range(SHARDS // 2))
def test_gradients_at_symbolic_sizes(shard):
    for op in chosen(1, shard):
        expected = Outcome.FALLBACK if op.full_name in BACKWARD_IN_PYTORCH else Outcome.STRICT
        for sample in samples_of(op, requires_grad=op.supports_autograd)[-1:]:
            assert outcome_of(op, sample, dynamic=True) is expected, op.full_name


@pytest.mark.parametrize("variants_of", [strided_samples_of, lazy_samples_of])
def test_strided_and_lazy_arguments(variants_of):
    for op in chosen(2, 0)[:8]:
        for sample in variants_of(op)[-1:]:
            assert outcome_of(op, sample, device="reference") is not Outcome.UNTRACED, op.full_name


def test_what_eager_refuses_gives_no_value():
    ops = [op for op in float_ops().values() if op.error_inputs_func]
    for op in random.Random(3).sample(ops, 25):
        for sample in refused_samples_of(op)[-1:]:
            assert not gives_a_value_that_eager_refuses(op, sample, device="reference"), op.full_name

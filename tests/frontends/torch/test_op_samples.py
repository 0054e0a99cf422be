"""A seeded subset of PyTorch's operator samples. `tools/run_torch_samples.py` runs them all."""

import random
import re
from pathlib import Path

import pytest
from frontends.torch.op_samples import Outcome, float_ops, outcome_of, samples_of

SHARDS, OPS_IN_A_SHARD = 4, 12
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
            assert outcome_of(op, sample) is not Outcome.FALLBACK, op.full_name


@pytest.mark.parametrize("shard", range(SHARDS // 2))
def test_gradients_at_symbolic_sizes(shard):
    outcomes = [
        outcome_of(op, sample, dynamic=True)
        for op in chosen(1, shard)
        for sample in samples_of(op, requires_grad=op.supports_autograd)[-1:]
    ]
    assert outcomes.count(Outcome.STRICT) > len(outcomes) / 2

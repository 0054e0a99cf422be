"""Every registered op on a batch of examples, against the same op on each example."""

import numpy as np
import pytest
from ops.op_cases import FAMILIES
from ops.running import run
from ops.test_registry import all_of

from tensorweld.ir.graph.builder import current_builder
from tensorweld.ir.shapes.types import TensorType
from tensorweld.ops.views import conform
from tensorweld.passes.batching.batcher import batched
from tensorweld.passes.batching.rules import repeated

RAGGED = {"true_positions", "define_size", "check", "suppress_overlaps", "cond"}  # Their sizes follow the data.


def over_first_axes(function, mapped):
    def program(*operands):
        builder, arguments = current_builder(), list(operands)
        with builder.region() as body:
            for at in mapped:
                arguments[at] = builder.parameter(None, TensorType(operands[at].dtype, operands[at].shape[1:]))
            body.results = function(*arguments)
        stacks = [operands[at] for at in mapped]
        stacks = [conform(each, (stacks[0].shape[0], *each.shape[1:])) for each in stacks]
        return [each if varies else repeated(each, stacks[0].shape[0]) for each, varies in batched(body, stacks)]

    return program


@pytest.mark.parametrize("name", FAMILIES)
def test_a_batch_gives_what_each_example_does(name):
    family = FAMILIES[name]
    dtype = next((each for each in family.dtypes if each == np.float64), family.dtypes[0])
    operands = family.operands(dtype)
    cases = [each for each in family.cases_for(dtype) if each.name not in RAGGED]
    function, others = all_of(cases), [np.flip(each) for each in operands]
    everything = tuple(range(len(operands)))
    for mapped in {everything, everything[:1], everything[1:]} - {()} if cases else ():
        second = [others[at] if at in mapped else each for at, each in enumerate(operands)]
        stacks = [np.stack(pair) if at in mapped else pair[0] for at, pair in enumerate(zip(operands, second))]
        singly = (run(function, each, "reference") for each in (operands, second))
        for case, got, *wanted in zip(cases, run(over_first_axes(function, mapped), stacks, "reference"), *singly):
            defined = np.stack([case.where(*each) for each in (operands, second)]) if case.where else ...
            wanted = np.stack(wanted)[defined]
            np.testing.assert_allclose(got[defined], wanted, 1e-11, 1e-11, err_msg=case.name, strict=True)

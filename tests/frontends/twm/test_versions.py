"""Files of each released version, with every op in them, still give what NumPy gave when they were written.

To write those of a new version, run this file with `PYTHONPATH=tests`. Never write old ones again.
"""

import json
from pathlib import Path

import numpy as np
import pytest
from ops.op_cases import FAMILIES
from ops.op_samples import mismatches
from ops.running import build_graph
from ops.test_registry import all_of

import tensorweld as tw
from tensorweld.ir.graph.nodes import REGISTRY
from tensorweld.runtime.models.ports import Port
from tensorweld.runtime.models.sources import Description, SavedGraph
from tensorweld.runtime.saving.container import VERSION
from tensorweld.runtime.saving.program import save_program

DATA = Path(__file__).with_name("data")
WEIGHTS = np.arange(12 * 9, dtype=np.float32).reshape(12, 9) % 5


def layer(x, bias, scale, count):
    return (x @ WEIGHTS + bias)[:count] * (2 if scale > 1 else scale)


@pytest.mark.parametrize("version", range(1, VERSION + 1))
def test_a_function_with_weights_and_several_graphs(version, device):
    model, x = tw.load(DATA / f"version{version}" / "layer.twm", device=device), WEIGHTS.T
    for bias, scale in ((WEIGHTS[:9], 1.5), (WEIGHTS[:1], 1.5), (WEIGHTS[:9], 0.5)):
        np.testing.assert_array_equal(model(x=x, bias=bias, scale=scale, count=4)[0], layer(x, bias, scale, 4))


@pytest.mark.parametrize("path", sorted(DATA.glob("*/*.npz")), ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_every_op(path):
    model, arrays = tw.load(path.with_suffix(".twm"), device="reference"), np.load(path)
    results = model.run({port.name: arrays[port.name] for port in model.inputs})
    for port, actual, tolerance in zip(model.outputs, results, json.loads(arrays["tolerances"].item()), strict=True):
        expected = arrays[port.name].view(tw.bfloat16) if arrays[port.name].dtype.kind == "V" else arrays[port.name]
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), port.name
        with np.errstate(all="ignore"):
            assert not (mismatches(actual, expected, **tolerance) & arrays[f"{port.name} is defined"]).any(), port.name


def write_family(path, family):
    dtype = np.dtype(np.float32) if np.float32 in family.dtypes else family.dtypes[0]
    others = [each for each in map(np.dtype, ("int32", "complex64")) if each in family.dtypes and each != dtype]
    written = set()
    for each in (dtype, *others):
        cases = [case for case in family.cases_for(each) if REGISTRY[case.name].contract and id(case) not in written]
        written.update(map(id, cases))
        if cases:
            write_cases(path.with_name(f"{path.name}-{each}.twm"), cases, family.operands(each))


def write_cases(path, cases, operands):
    graph = build_graph(all_of(cases), operands)
    inputs = [Port(param.name, param.dtype, (None,) * param.rank) for param in graph.params]
    outputs = [Port(f"{case.name} {at}", graph.results[at].dtype, None) for at, case in enumerate(cases)]
    save_program(path, Description(path.name, inputs, outputs), [SavedGraph(graph)])
    arrays = {port.name: operand for port, operand in zip(inputs, operands)}
    for port, case in zip(outputs, cases):
        arrays[port.name] = case.expect(*operands)
        arrays[f"{port.name} is defined"] = case.where(*operands) if case.where else True
    np.savez_compressed(path.with_suffix(".npz"), tolerances=json.dumps([case.tolerance for case in cases]), **arrays)


if __name__ == "__main__":
    (folder := DATA / f"version{VERSION}").mkdir(parents=True)
    compiled = tw.jit(layer, device="reference")
    for scale in (0.5, 1.5):
        compiled(np.ones((5, 12), np.float32), WEIGHTS[:5], scale, 3)
    compiled.save(folder / "layer.twm")
    with np.errstate(all="ignore"):
        for name, family in FAMILIES.items():
            write_family(folder / name, family)

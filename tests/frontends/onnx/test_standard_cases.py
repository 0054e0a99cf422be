"""The onnx package's own node tests: each gives the right answer, or the refusal that is listed for it."""

import runpy
from itertools import groupby
from pathlib import Path

import pytest
from frontends.onnx.standard_cases import all_cases, is_numeric, is_random, listed_refusals, refusal_of

# The cases are dealt into shards, since listing them while tests are collected would slow every run of pytest.
SHARDS = 8
REGENERATE = "run tools/generate_operator_table.py"


def assert_as_listed(cases, device, *, symbolic):
    listed, faults = listed_refusals(), []
    for case in cases:
        try:
            refusal = refusal_of(case, device, symbolic=symbolic)
        except Exception as error:
            faults.append(f"{case.name}: {error!r}")
        else:
            if refusal != listed.get(case.name):
                faults.append(f"{case.name}: {refusal or 'passes'}; if that is right, {REGENERATE}")
    assert not faults, "\n".join(faults)


def last_case_of_each_operator():
    def operator(case):
        return case.model.graph.node[0].op_type

    refused = listed_refusals()
    single = [case for case in all_cases() if len(case.model.graph.node) == 1 and case.name not in refused]
    return [list(cases)[-1] for _, cases in groupby(sorted(single, key=operator), operator)]


@pytest.mark.parametrize("shard", range(SHARDS))
def test_every_case_on_the_reference(shard):
    assert_as_listed(all_cases()[shard::SHARDS], "reference", symbolic=True)


@pytest.mark.parametrize("shard", range(SHARDS))
def test_each_operator_compiled(shard):
    assert_as_listed(last_case_of_each_operator()[shard::SHARDS], "cpu", symbolic=True)


@pytest.mark.slow
@pytest.mark.parametrize("symbolic", [False, True])
@pytest.mark.parametrize("shard", range(SHARDS))
def test_every_case_compiled(shard, symbolic):
    assert_as_listed(all_cases()[shard::SHARDS], "cpu", symbolic=symbolic)


def test_most_numeric_cases_pass():
    refused, numeric = listed_refusals(), list(filter(is_numeric, all_cases()))
    assert refused.keys() <= {case.name for case in all_cases()}, REGENERATE
    assert sum(case.name not in refused and not is_random(case) for case in numeric) >= 0.85 * len(numeric)


def test_the_operator_table_is_current():
    generator = runpy.run_path(str(Path(__file__).parents[3] / "tools" / "generate_operator_table.py"))
    assert generator["PAGE"].read_text() == generator["page"](listed_refusals()), REGENERATE

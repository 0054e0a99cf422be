"""Runs the onnx package's node tests, and writes the list of refused ones and docs/onnx-operators.md.

It stops at a case that gives a wrong value or crashes, since only a refusal may be listed.
"""

import sys
import textwrap
from collections import Counter, defaultdict
from pathlib import Path

import onnx

from tensorweld.frontends.onnx.functions import operators_with_bodies
from tensorweld.frontends.onnx.operators import OPERATORS
from tensorweld.frontends.onnx.reader import operator_name
from tensorweld.frontends.onnx.table import OPSETS

ROOT = Path(__file__).parents[1]
PAGE = ROOT / "docs" / "onnx-operators.md"

sys.path.append(str(ROOT / "tests"))
from frontends.onnx import standard_cases  # noqa: E402

INTRODUCTION = """\
# ONNX operators

`python tools/generate_operator_table.py` writes this page from the code and the node tests of `onnx` {version}.
[ONNX models](onnx.md) has the rules that apply to all operators.

| Node tests with numeric tensor inputs and outputs | {total} |
|---|---|
| Pass | {passed} ({share:.1%}) |
| Expect one draw of NumPy's random numbers, so only their types are compared | {random} |
| Are refused, as [the list](../tests/frontends/onnx/refusals.txt) says | {refused} |

## Supported

These follow the standard for opsets {first} to {last}. The counts are of the numeric cases that are one node. The
other cases are mostly the same ones, with the operator's function body written out.

| Operator | Built from | Cases | Refused |
|---|---|---|---|
"""


def find_refusals():
    refusals = {}
    for case in standard_cases.all_cases():
        try:
            refusals[case.name] = standard_cases.refusal_of(case, "reference", symbolic=True)
        except Exception as error:
            raise SystemExit(f"{case.name} fails: {error}") from error
    return {name: message for name, message in refusals.items() if message}


def page(refusals):
    numeric = list(filter(standard_cases.is_numeric, standard_cases.all_cases()))
    refused = sum(case.name in refusals for case in numeric)
    random = sum(case.name not in refusals and standard_cases.is_random(case) for case in numeric)
    passed = len(numeric) - refused - random
    counts = {"total": len(numeric), "passed": passed, "random": random, "refused": refused}
    text = INTRODUCTION.format(
        version=onnx.__version__, share=passed / len(numeric), first=OPSETS[0], last=OPSETS[-1], **counts
    )
    outcomes = defaultdict(list)
    for case in numeric:
        if len(case.model.graph.node) == 1 and "_expanded" not in case.name:
            outcomes[operator_name(case.model.graph.node[0])].append(refusals.get(case.name))
    supported = OPERATORS.keys() | operators_with_bodies()
    for name in sorted(supported, key=lambda name: ("." in name, name)):
        reasons = "; ".join(f"{count}: {why}" for why, count in Counter(filter(None, outcomes[name])).items())
        source = "translation" if name in OPERATORS else "function body"
        text += f"| {name} | {source} | {len(outcomes[name]) or ''} | {reasons} |\n"
    standard = {f"{schema.domain}.{schema.name}".lstrip(".") for schema in onnx.defs.get_all_schemas()}
    return f"{text}\n## Not supported\n\n{textwrap.fill(', '.join(sorted(standard - supported)), 110)}.\n"


if __name__ == "__main__":
    found = find_refusals()
    standard_cases.REFUSALS.write_text("".join(f"{name}: {message}\n" for name, message in found.items()))
    PAGE.write_text(page(found))

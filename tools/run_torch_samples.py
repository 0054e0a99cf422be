"""Runs PyTorch's operator samples through the back end, and writes docs/torch-operators.md. It takes ten minutes.

With `--variants`, it writes nothing and runs, on the reference device, the samples with other strides, those behind
lazy conjugates and signs, and those that eager mode refuses.

It stops at a sample that gives a wrong value or crashes.
"""

import argparse
import sys
import textwrap
from collections import defaultdict
from pathlib import Path

import torch

ROOT = Path(__file__).parents[1]
PAGE = ROOT / "docs" / "torch-operators.md"

sys.path.append(str(ROOT / "tests"))
from frontends.torch import op_samples  # noqa: E402
from frontends.torch.op_samples import MOST_SAMPLES, Outcome, float_ops, outcome_of, samples_of  # noqa: E402

INTRODUCTION = """\
# PyTorch's operators

`python tools/run_torch_samples.py` writes this page. It takes up to {most} float32 samples of each entry of
`op_db`, the table that PyTorch {version} tests itself with, compiles each with `fullgraph=True`, and compares the
result with eager mode. None gives a wrong value or crashes. Random results are compared only in dtype and shape.

An entry counts by its worst sample. A sample that PyTorch's own `aot_eager` back end cannot run is left out, and so
is an entry that has no other.

| Outcome | Entries | Samples |
|---|--:|--:|
"""


def outcomes():
    found = {}
    for name, op in float_ops().items():
        print(f"\r\033[K{name}", end="", file=sys.stderr, flush=True)
        found[name] = [outcome_of(op, sample) for sample in samples_of(op)]
    return {name: listed for name, listed in found.items() if listed}


def check_variants():
    for name, op in float_ops().items():
        print(f"\r\033[K{name}", end="", file=sys.stderr, flush=True)
        for sample in (*op_samples.strided_samples_of(op), *op_samples.lazy_samples_of(op)):
            outcome_of(op, sample, device="reference")
        for sample in op_samples.refused_samples_of(op):
            if op_samples.gives_a_value_that_eager_refuses(op, sample, device="reference"):
                sys.exit(f"\n{name} gives a value for {sample.summary()}, which eager mode refuses")


def page(found):
    entries = defaultdict(list)
    for name, listed in found.items():
        entries[next(each for each in (Outcome.FALLBACK, Outcome.STRICT, Outcome.UNTRACED) if each in listed)].append(
            name
        )
    traced = len(found) - len(entries[Outcome.UNTRACED])
    text = INTRODUCTION.format(most=MOST_SAMPLES, version=torch.__version__.partition("+")[0])
    for outcome in Outcome:
        share = "" if outcome is Outcome.UNTRACED else f" ({len(entries[outcome]) / traced:.1%})"
        samples = sum(listed.count(outcome) for listed in found.values())
        text += f"| {outcome.value} | {len(entries[outcome])}{share} | {samples} |\n"
    for outcome in (Outcome.FALLBACK, Outcome.UNTRACED):
        names = ", ".join(f"`{name}`" for name in sorted(entries[outcome]))
        text += f"\n## {outcome.value}\n\n{textwrap.fill(names, 120)}\n"
    return text


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--variants", action="store_true")
    if parser.parse_args().variants:
        check_variants()
    else:
        PAGE.write_text(page(outcomes()))

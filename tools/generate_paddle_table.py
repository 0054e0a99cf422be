"""Writes docs/paddle-operators.md from the tables of translations and the recorded exports."""

import re
import sys
import textwrap
from collections import defaultdict
from pathlib import Path

from tensorweld.frontends.paddle.formats import messages
from tensorweld.frontends.paddle.old_names import OLD_OPS
from tensorweld.frontends.paddle.operators import OPERATORS

ROOT = Path(__file__).parents[1]
PAGE = ROOT / "docs" / "paddle-operators.md"

sys.path.append(str(ROOT / "tests"))
from frontends.paddle import recordings  # noqa: E402

INTRODUCTION = """\
# Paddle's layers, functions and ops

`python tools/generate_paddle_table.py` writes this page. Everything on it, but for the last section, is in one of the
{count} recorded exports that the tests compare with Paddle's results. [Paddle models](paddle.md) has the general rules.
"""
_NO_NAMES = ("legacy op", "op", "model")  # Titles of cases that are not one of Paddle's public names.
_PORTS = {"data", "feed", "fetch"}


def ops_in(files):
    """The format, and the names of the ops as the file has them."""
    if "model.json" in files:
        names = re.findall(r'\{"#":"1\.(\w+)","A"', files["model.json"].decode())
        return "pir", {name.removesuffix("_") for name in names} - _PORTS
    program = messages.parse("Program", files["model.pdmodel"])
    return "legacy", {op.name for block in program.blocks for op in block.ops} - _PORTS


def recorded_ops():
    found = defaultdict(set)
    for case in recordings.listed():
        kind, names = ops_in(recordings.files_of(*case))
        found[kind] |= names
    return found["pir"], found["legacy"]


def _section(title, names, note=""):
    listed = textwrap.fill(", ".join(f"`{name}`" for name in sorted(names, key=str.lower)), 120)
    return f"\n## {title} ({len(names)})\n\n{note}{listed}\n"


def page():
    public = defaultdict(set)
    for archive, title in recordings.listed():
        if archive != "models" and (name := title.partition(",")[0]) not in _NO_NAMES:
            module, _, last = f"paddle.{name}".rpartition(".")
            public[module].add(last)
    pir, legacy = recorded_ops()
    reached = pir | legacy | {OLD_OPS[name].new_name for name in legacy & OLD_OPS.keys()}
    untested = {name.removesuffix("_") for name in (*OPERATORS, *OLD_OPS) if "." not in name and name != "placeholder"}
    return "".join(
        [
            INTRODUCTION.format(count=len(recordings.listed())),
            *(_section(f"`{module}`", public[module]) for module in sorted(public)),
            _section("PIR ops", pir, "Their in-place variants, such as `relu_`, work too.\n\n"),
            _section("Legacy ops", legacy),
            _section("Translated, but in no recording", untested - {name.removesuffix("_") for name in reached}),
        ]
    )


if __name__ == "__main__":
    PAGE.write_text(page())

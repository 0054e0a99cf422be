"""Renews the listings in docs/internals/walkthrough.md from a real compile of its sample."""

import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

PAGE = Path(__file__).parents[1] / "docs/internals/walkthrough.md"
# A comment names a dump, and perhaps a pattern for the lines to show. The block after it is the listing.
LISTING = re.compile(r"(<!-- (\S+) ?([^\n]*?) -->\n```text\n).*?(```\n)", re.DOTALL)


def dumps_of(sample):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "example.py").write_text(sample, encoding="utf-8")
        environment = os.environ | {"TENSORWELD_DUMP": folder, "TENSORWELD_CPU": "baseline"}
        subprocess.run([sys.executable, Path(folder, "example.py")], env=environment, check=True)
        return {path.name.partition("-")[2]: path.read_text("utf-8") for path in Path(folder).glob("block-*/*")}


def renewed(page):
    dumps = dumps_of(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1])

    def listing(match):
        opening, name, pattern, closing = match.groups()
        lines = [line + "\n" for line in dumps[name].splitlines() if re.search(pattern, line)]
        assert lines, f"no line of {name} matches {pattern!r}"
        return opening + "".join(lines) + closing

    return LISTING.sub(listing, page)


if __name__ == "__main__":
    PAGE.write_text(renewed(PAGE.read_text("utf-8")), "utf-8")

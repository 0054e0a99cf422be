"""Prints each required dependency, pinned to its lower bound in pyproject.toml, for `make test-oldest`."""

import re
import sys
import tomllib
from pathlib import Path

PYPROJECT = Path(__file__).parents[1] / "pyproject.toml"


def pinned(requirement):
    if (bound := re.match(r"([\w.-]+)>=([\w.]+)", requirement)) is None:
        sys.exit(f"expected {requirement!r} in pyproject.toml to start with a lower bound, as NAME>=VERSION")
    return "==".join(bound.groups())


if __name__ == "__main__":
    project = tomllib.loads(PYPROJECT.read_text(encoding="utf-8"))["project"]
    print(*map(pinned, project["dependencies"]), sep="\n")

"""A kernel's symbol, which is a digest of all that its code depends on.

Kernels with one name are interchangeable, in any program and any process. A kernel holds no source location: the
number of each check that it reports is one of its arguments.
"""

from __future__ import annotations

from dataclasses import fields, is_dataclass
from enum import Enum
from functools import cache
from typing import Any

import numpy as np

from tensorweld.backends.cpu.codegen.schedule import Schedule
from tensorweld.backends.cpu.target import Target
from tensorweld.support.hashing import digest_of

_DIGITS = 32


def kernel_name(schedule: Schedule, target: Target) -> str:
    return "kernel_" + digest_of(_spelled_out((schedule, target)).encode())[:_DIGITS]


def _spelled_out(root: object) -> str:
    """Every field, with a numbered line for each distinct part. The printed IR leaves out dtypes and bounds."""
    lines: dict[str, int] = {}
    seen: dict[int, str] = {}  # By identity, since an expression may be reached in exponentially many ways.

    def spell(item: Any) -> str:
        if item is None or isinstance(item, int | str | bytes | Enum | np.dtype | np.integer):
            return repr(item)
        if id(item) not in seen:
            parts = item if isinstance(item, tuple) else [getattr(item, name) for name in _field_names(item.__class__)]
            line = f"{type(item).__name__}({','.join(map(spell, parts))})"
            seen[id(item)] = f"#{lines.setdefault(line, len(lines))}"
        return seen[id(item)]

    spell(root)
    return "\n".join(lines)


@cache
def _field_names(kind: type) -> list[str]:
    assert is_dataclass(kind), f"a kernel's name cannot cover a {kind.__name__}"
    return [each.name for each in fields(kind)]

"""What `explain()` and `profile()` return."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tensorweld.compiler.dispatch import Variant


class Explanation(str):
    pass


class Profile(str):
    pass


def explain(variant: Variant) -> Explanation:
    raise NotImplementedError


def profile(variant: Variant, arguments: Sequence[Any]) -> Profile:
    raise NotImplementedError

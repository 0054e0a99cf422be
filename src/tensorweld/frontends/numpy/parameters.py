"""The names of a function's parameters."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable
from typing import Any


def signature_of(function: Callable[..., Any]) -> inspect.Signature:
    """From Python 3.14 on, an annotation is evaluated only here, and may name what does not exist."""
    if sys.version_info >= (3, 14):
        from annotationlib import Format

        return inspect.signature(function, annotation_format=Format.FORWARDREF)
    return inspect.signature(function)


def parameters_of(function: Callable[..., Any]) -> list[inspect.Parameter]:
    try:
        return list(signature_of(function).parameters.values())
    except ValueError:  # Builtins have no signature.
        return []


def positional_names(function: Callable[..., Any], count: int) -> list[str]:
    """A name for each positional parameter, and for each of `count` arguments beyond those."""
    parameters = parameters_of(function)
    names = [each.name for each in parameters if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)]
    return names + [f"arg{position}" for position in range(len(names), count)]

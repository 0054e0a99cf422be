"""Reports on code that uses `torch.compile(..., backend="tensorweld")`.

Each calls `function` twice with the arguments. It is a compiled module, or any function that uses some.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from textwrap import indent
from typing import Any

from tensorweld.compiler.reports import Explanation, Profile
from tensorweld.frontends.torch.observing import dynamos_reasons, observed

__all__ = ["explain", "profile"]


class ModuleExplanation(Explanation):
    """`fallbacks` describes each op that tensorweld lacks, and `eager` counts the calls of ops outside any graph."""

    fallbacks: tuple[str, ...] = ()
    eager: Mapping[str, int] = {}


class ModuleProfile(Profile):
    """`fallbacks` and `eager` have the seconds that PyTorch spent in each op."""

    fallbacks: Mapping[str, float] = {}
    eager: Mapping[str, float] = {}


def explain(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> ModuleExplanation:
    """The kernels of each compiled piece, the ops that run in PyTorch between them, and those Dynamo left eager."""
    seen = observed(partial(function, *args, **kwargs), lambda variant, _: variant.explain())
    pieces = list(dict.fromkeys(seen.pieces))
    eager = [f"{name} x{count}" for name, count in seen.eager.items()]
    result = ModuleExplanation(_text(pieces, list(seen.fallbacks), eager))
    for part in ("kernels", "loops", "branches"):
        setattr(result, part, tuple(each for piece in pieces for each in getattr(piece, part)))
    result.fallbacks, result.eager = tuple(seen.fallbacks), dict(seen.eager)
    return result


def profile(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> ModuleProfile:
    """Times each kernel, and each op that runs in PyTorch."""
    seen = observed(partial(function, *args, **kwargs), lambda variant, arrays: variant.profile(arrays))
    fallbacks, eager = (
        [f"{seconds * 1e6:>12.1f} us  {name}" for name, seconds in each.items()]
        for each in (seen.fallback_seconds, seen.eager_seconds)
    )
    result = ModuleProfile(_text(seen.pieces, fallbacks, eager))
    result.kernels = tuple(each for piece in seen.pieces for each in piece.kernels)
    result.fallbacks, result.eager = seen.fallback_seconds, seen.eager_seconds
    return result


def _text(pieces: Sequence[str], fallbacks: Sequence[str], eager: Sequence[str]) -> str:
    sections = {f"Piece {number}": piece for number, piece in enumerate(pieces)}
    sections["In PyTorch, since tensorweld lacks them"] = "\n".join(fallbacks)
    sections["In eager mode, outside any compiled graph"] = "\n".join(eager)
    sections["Why Dynamo has left code in eager mode in this process"] = "\n".join(dynamos_reasons() if eager else ())
    return "\n".join(f"{title}:\n{indent(text, '  ')}" for title, text in sections.items() if text)

"""Tells the user of what runs in PyTorch."""

from __future__ import annotations

import warnings
from collections.abc import Mapping

from tensorweld.frontends.common.refusals import refuse_operators
from tensorweld.frontends.torch.settings import Settings
from tensorweld.support.errors import FallbackWarning, UnsupportedError

_warned_about: set[str] = set()


def report_ops(users: Mapping[str, list[str]], settings: Settings) -> None:
    """`users` has the places that use each op."""
    if settings.strict:
        refuse_operators(users)
    for name, places in users.items():
        warn_once(name, f"{name} ({places[0]}), so it runs in PyTorch between compiled pieces")


def report_graph(reason: str, settings: Settings) -> None:
    if settings.strict:
        raise UnsupportedError(f"cannot compile {reason}")
    warn_once(reason, f"{reason}, so its whole graph runs in PyTorch")


def warn_once(subject: str, message: str) -> None:
    if subject not in _warned_about:
        _warned_about.add(subject)
        warnings.warn(f"tensorweld cannot compile {message}", FallbackWarning, stacklevel=1)

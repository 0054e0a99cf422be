"""The line of the user's program that is running."""

from __future__ import annotations

import sys
from pathlib import Path
from types import FrameType

from tensorweld.support.errors import Location

_LIBRARIES = ("tensorweld", "numpy", "einops", "contextlib")


def _library_frames() -> tuple[int, FrameType | None]:
    """How many frames, from the caller outwards, are not the user's, and the first one that is."""
    frame: FrameType | None = sys._getframe(2)
    count = 0
    while frame is not None and str(frame.f_globals.get("__name__")).partition(".")[0] in _LIBRARIES:
        frame, count = frame.f_back, count + 1
    return count, frame


def user_location() -> Location | None:
    """The innermost line on the call stack that is the user's."""
    _, frame = _library_frames()
    return frame and Location(f"{Path(frame.f_code.co_filename).name}:{frame.f_lineno}")


def user_stack_level() -> int:
    """The `stacklevel` with which the caller's warning points at the user."""
    return _library_frames()[0] + 1

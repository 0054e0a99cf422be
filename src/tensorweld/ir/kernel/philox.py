"""Philox 4x32-10 (Salmon, Moraes, Dror and Shaw, 2011), over anything that has 32-bit `^` and `+`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

_ROUNDS = 10
_MULTIPLIERS = (0xD2511F53, 0xCD9E8D57)
_KEY_STEPS = (0x9E3779B9, 0xBB67AE85)


def block(counter: Sequence[Any], key: Sequence[Any], multiply: Callable[[Any, int], tuple[Any, Any]]) -> Sequence[Any]:
    """Four random words. `multiply` gives the high and the low word of a product."""
    for _ in range(_ROUNDS):
        (high0, low0), (high1, low1) = (
            multiply(counter[0], _MULTIPLIERS[0]),
            multiply(counter[2], _MULTIPLIERS[1]),
        )
        counter = (high1 ^ counter[1] ^ key[0], low1, high0 ^ counter[3] ^ key[1], low0)
        key = (key[0] + _KEY_STEPS[0], key[1] + _KEY_STEPS[1])
    return counter

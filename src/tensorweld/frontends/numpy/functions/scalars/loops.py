"""The functions of `math` that iterate, in plain Python. They are interpreted like the user's code."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np

_MOST_PARTIAL_SUMS = 2100  # They do not overlap, and floats span fewer bits than this.


def gcd(*numbers: Any) -> Any:
    result = 0
    for each in numbers:
        other = abs(operator.index(each))
        while other:
            result, other = other, result % other
    return result


def lcm(*numbers: Any) -> Any:
    result = 1
    for each in numbers:
        other = abs(operator.index(each))
        result = result // math.gcd(result, other) * other if other else 0
    return result


def factorial(n: Any, /) -> Any:
    if operator.index(n) < 0:
        raise ValueError("factorial() not defined for negative values")
    return math.prod(range(2, operator.index(n) + 1))


def perm(n: Any, k: Any = None, /) -> Any:
    count, chosen = operator.index(n), operator.index(n if k is None else k)
    if count < 0 or chosen < 0:
        raise ValueError("n and k must be non-negative integers")
    return math.prod(range(count - chosen + 1, count + 1)) if chosen <= count else 0


def comb(n: Any, k: Any, /) -> Any:
    count, chosen = operator.index(n), operator.index(k)
    if count < 0 or chosen < 0:
        raise ValueError("n and k must be non-negative integers")
    result = 1 if chosen <= count else 0
    for taken in range(min(chosen, count - chosen)):
        shared = math.gcd(result, taken + 1)  # Dividing first keeps every step within the size of the result.
        result = result // shared * ((count - taken) // ((taken + 1) // shared))
    return result


def isqrt(n: Any, /) -> Any:
    square = operator.index(n)
    if square < 0:
        raise ValueError("isqrt() argument must be nonnegative")
    root = int(math.sqrt(square)) + 1  # It is not too small, and at most 2 too large.
    while root > 0 and root > square // root:
        root -= 1
    return root


def fsum(items: Any, /) -> Any:
    """Shewchuk's method: the exact total is kept as a sum of floats that do not overlap, from the least up."""
    parts, count = np.empty(_MOST_PARTIAL_SUMS), 0
    infinities, has_nan = 0.0, False
    for item in items:
        carry = math.copysign(item, item)  # Unlike `float`, it takes no text.
        if not math.isfinite(carry):
            has_nan = has_nan or math.isnan(carry)
            infinities += carry if math.isinf(carry) else 0.0
            count = 0
            continue
        kept = 0
        for position in range(count):
            part = float(parts[position])
            total = carry + part
            lost = part - (total - carry) if abs(carry) >= abs(part) else carry - (total - part)
            parts[kept], carry = lost, total
            kept += int(lost != 0)
        if not math.isfinite(carry):
            raise OverflowError("intermediate overflow in fsum")
        parts[kept], count = carry, kept + int(carry != 0)
    if math.isnan(infinities):
        raise ValueError("-inf + inf in fsum")
    if has_nan or infinities:
        return math.nan if has_nan else infinities
    result = lost = 0.0
    while count > 0 and lost == 0:
        count -= 1
        total = result + float(parts[count])
        result, lost = total, float(parts[count]) - (total - result)
    # What was lost may be exactly half a unit. The parts below it then break the tie.
    if count > 0 and (lost < 0) == bool(parts[count - 1] < 0) and (result + 2 * lost) - result == 2 * lost:
        return result + 2 * lost
    return result


LOOPS = {getattr(math, each.__name__): each for each in (comb, factorial, fsum, gcd, isqrt, lcm, perm)}

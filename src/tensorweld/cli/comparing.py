"""How far apart two results are."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass

import numpy as np

from tensorweld.cli.terminal import Report, shape_text, table
from tensorweld.ir.dtypes import Array, bfloat16, float16

# These admit sums in any order, and the few flipped roundings that follow in a narrow dtype.
_TOLERANCE = 1e-3
_NARROW_TOLERANCES = {float16: 2e-2, bfloat16: 1e-1}
_NOISE_FACTOR = 3  # A result may be twice as far from the exact one as the reference is, on its other side.
_MASKED = 1e30  # Larger numbers stand for infinity in masked scores, and would make any other error look small.


@dataclass(frozen=True)
class Difference:
    """`error` is None where no number measures it: for unequal types or integers, or a NaN on one side."""

    agrees: bool
    error: float | None
    detail: str


def compare(actual: Array, expected: Array, tolerance: float | None, noise: float = 0) -> Difference:
    """An element's error is relative to its own magnitude plus the typical one, since sums cancel."""
    if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
        got, wanted = (f"{each.dtype}{shape_text(each.shape)}" for each in (actual, expected))
        return Difference(False, None, f"got {got}, expected {wanted}")
    with np.errstate(all="ignore"):
        is_same = (actual == expected) | ((actual != actual) & (expected != expected))
        if is_same.all():
            return Difference(True, 0.0, "identical")
        if expected.dtype.kind in "biu":
            errors, allowed = np.where(is_same, 0, np.inf), 0.0
        else:
            errors = np.where(is_same, 0, _relative_errors(actual, expected))
            usual = _NARROW_TOLERANCES.get(expected.dtype, _TOLERANCE) + _NOISE_FACTOR * noise
            allowed = usual if tolerance is None else tolerance
    worst = tuple(map(int, np.unravel_index(errors.argmax(), errors.shape)))
    error, wrong = float(errors[worst]), np.count_nonzero(errors > allowed)
    if not wrong and np.isfinite(error):
        return Difference(True, error, f"within {allowed:.3g}" + (", as rounding alone moves it" if noise else ""))
    values = f"got {actual[worst]!s}, expected {expected[worst]!s}"
    detail = f"{wrong} of {errors.size} elements differ; at {shape_text(worst)} {values}"
    return Difference(False, error if np.isfinite(error) else None, detail)


def _relative_errors(actual: Array, expected: Array) -> Array:
    wide = np.complex128 if expected.dtype.kind == "c" else np.float64
    actual, expected = actual.astype(wide), expected.astype(wide)
    magnitudes = np.abs(expected)
    ordinary = magnitudes[(magnitudes > 0) & (magnitudes < _MASKED)]
    errors = np.abs(actual - expected) / (magnitudes + (ordinary.mean() if ordinary.size else 1))
    return np.where(np.isnan(errors), np.inf, errors)


def compare_all(
    actual: Sequence[Array], expected: Sequence[Array], tolerance: float | None, noise: Callable[[], Sequence[float]]
) -> list[Difference]:
    """`noise` gives each result's rounding noise. It is slow, so it is asked only where it could settle a dispute."""
    pairs = [(np.asarray(own), np.asarray(other)) for own, other in zip(actual, expected)]
    found = [compare(*pair, tolerance) for pair in pairs]
    if tolerance is not None or all(each.agrees or each.error is None for each in found):
        return found
    return [each if each.agrees else compare(*pair, None, own) for each, pair, own in zip(found, pairs, noise())]


def report_outputs(names: Sequence[str], found: Sequence[Difference]) -> Report:
    facts = [{"name": name, **asdict(each)} for name, each in zip(names, found)]
    rows = (
        [name, None if each.error is None else f"{each.error:.1e}", each.detail] for name, each in zip(names, found)
    )
    agrees = all(each.agrees for each in found)
    return Report({"agrees": agrees, "outputs": facts}, [table(["output", ">error", "result"], rows)])

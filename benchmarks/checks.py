"""Decides whether a contestant's result is right, before it is timed."""

import numpy as np

from benchmarks.rows import Kernel, Output

# Admits float32 sums in any order, and rejects arithmetic in bfloat16.
TOLERANCE = 5e-4


class WrongResultError(Exception):
    pass


def check_close(actual: Output, expected: Output, source: str, least_cosine: float | None = None) -> None:
    if isinstance(expected, dict):
        for name, array in expected.items():
            check_close(actual[name], array, f"{source} in `{name}`", least_cosine)
        return
    if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
        raise WrongResultError(
            f"gave {actual.dtype}{list(actual.shape)}, and {source} {expected.dtype}{list(expected.shape)}"
        )
    if least_cosine is not None:
        cosine = np.vdot(actual, expected) / (np.linalg.norm(actual) * np.linalg.norm(expected))
        if not cosine >= least_cosine:
            raise WrongResultError(f"has a cosine of {cosine:.4f} with {source}")
        return
    typical_size = np.abs(expected).mean()
    if not np.allclose(actual, expected, rtol=TOLERANCE, atol=TOLERANCE * typical_size):
        error = np.abs(actual - expected).max()
        raise WrongResultError(f"differs from {source} by {error:.3g}, at values near {typical_size:.3g}")


def expected_dropout_norm(row: Kernel, output: np.ndarray) -> np.ndarray:
    """Each contestant draws its own mask, so this reads the mask off the output and recomputes the rest."""
    x, residual, weight, bias = row.draw_inputs().values()
    if output.shape != x.shape:
        raise WrongResultError(f"gave shape {output.shape} for an input of shape {x.shape}")
    p = row.constants["p"]
    normalised = (output - bias) / weight
    kept = normalised > (normalised.min(-1, keepdims=True) + normalised.max(-1, keepdims=True)) / 2
    standard_error = np.sqrt(p * (1 - p) / kept.size)
    if abs(kept.mean() - (1 - p)) > 6 * standard_error:
        raise WrongResultError(f"kept {kept.mean():.2%} of the elements at p={p}")
    total = x * kept / (1 - p) + residual
    centred = total - total.mean(-1, keepdims=True)
    return centred / np.sqrt(total.var(-1, keepdims=True) + 1e-5) * weight + bias

"""Losses that are written as plain loops, for the gradient of their first argument. See also `scanned_losses.py`."""

import numpy as np


def garch(params, returns):
    """The negative log-likelihood of a GARCH(1, 1) model: a recurrence of scalars."""
    floor, reaction, persistence = params[0] / 10, params[1] / 5, params[2]
    variance, total = returns.var(), 0.0
    for each in returns:
        total += np.log(variance) + each * each / variance
        variance = floor + reaction * each * each + persistence * variance
    return total / len(returns)


def soft_warping(x, y):
    """Soft dynamic time warping: a nest that fills a table, element by element."""
    table = np.full((len(x) + 1, len(y) + 1), 1e9)
    table[0, 0] = 0
    for i in range(len(x)):
        for j in range(len(y)):
            corner, above, left = table[i, j], table[i, j + 1], table[i + 1, j]
            least = min(corner, above, left)
            weight = np.exp(least - corner) + np.exp(least - above) + np.exp(least - left)
            table[i + 1, j + 1] = (x[i] - y[j]) ** 2 + least - np.log(weight)
    return table[-1, -1]


def burgers(start, target, *, steps):
    """How far Burgers' equation ends from a target: a stencil over a whole array."""
    u = start.copy()
    for _ in range(steps):
        u[1:-1] += 0.2 * (u[2:] - 2 * u[1:-1] + u[:-2]) - 0.1 * u[1:-1] * (u[2:] - u[:-2])
    return np.sum((u - target) ** 2)

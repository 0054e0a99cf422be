"""Losses that are written as plain Python. Each takes a vector of any length from 2, and a square matrix as wide."""

import math

import numpy as np


def recurrence_in_place(x, a):
    c = x.copy()
    for i in range(1, len(x)):
        c[i] = np.tanh(c[i - 1] * c[i] + a[i, i - 1])
    return (c * c).sum()


def gauss_seidel(x, a):
    """It reads the whole array that it writes one element of."""
    u = np.zeros_like(x)
    for _ in range(len(x)):
        for i in range(len(x)):
            u[i] += (x[i] - a[i] @ u) / (9 + a[i, i] ** 2)
    return u @ x


def cholesky(x, a):
    s, low = a @ a.T + np.diag(1 + x * x), np.zeros_like(a)
    for i in range(len(x)):
        for j in range(i + 1):
            rest = s[i, j] - low[i, :j] @ low[j, :j]
            low[i, j] = math.sqrt(rest) if i == j else rest / low[j, j]
    return (low * a).sum()


def elimination(x, a):
    """Rows are swapped by an index that comes from the array itself."""
    m, log_determinant = a + np.diag(x), 0
    for k in range(len(x)):
        pivot = k + np.argmax(np.abs(m[k:, k]))
        m[np.array([k, pivot])] = m[np.array([pivot, k])]
        log_determinant += np.log(abs(m[k, k]))
        m[k + 1 :, k:] -= np.outer(m[k + 1 :, k] / m[k, k], m[k, k:])
    return log_determinant


def until_settled(x, a):
    y, change = x, 1.0
    while change > 1e-3:
        y, before = np.tanh(a @ y / len(x) + x), y
        change = np.abs(y - before).max()
    return y @ x


def newton_for_each(x, a):
    total = 0
    for i in range(len(x)):
        root, target = 1.0, 0.1 + (3 * x[i] * a[i, 0]) ** 2
        while abs(root * root - target) > 1e-2:
            root = (root + target / root) / 2
        total += root * a[0, i]
    return total


def leaving_early(x, a):
    total = x[0]
    for i in range(len(x)):
        if x[i] < -0.5:
            continue
        for j in range(len(x)):
            if a[i, j] > 0.8:
                break
            total = np.sin(total) + a[i, j] * x[j]
        else:
            total *= x[i]
        if total > 1.2:
            return total * a[i].sum()
    return total * total


def sorted_by_insertion(x, a):
    y = x * a[0]
    for i in range(1, len(y)):
        key, j = y[i], i - 1
        while j >= 0 and y[j] > key:
            y[j + 1] = y[j]
            j -= 1
        y[j + 1] = key
    return y @ a[1]


def written_in_branches(x, a):
    """One side updates the array, one replaces it, and one leaves it alone."""
    u, total = x.copy(), 0.0
    for i in range(len(x)):
        total += np.sin(u @ a[i])
        if a[i, 0] > 0.3:
            u[i] *= total
        elif a[i, 1] > 0:
            u[:] = np.cos(u)
        elif a[i, 1] < -0.4:
            u = u * a[i]
    return total + u.sum()


def with_an_old_copy(x, a):
    """An inner loop reads a version of the array that it also updates."""
    u = x.copy()
    for t in range(len(x)):
        old, first = u.copy(), u[0]
        for i in range(len(x)):
            u[i] = np.sin(old[i - 1] * a[t, i]) + first * u[i]
        u[t] = np.tanh(old @ u)
    return u.sum()


def stencil(x, a):
    u, v = a.copy(), a * 0
    for _ in range(len(x) + 1):
        v[1:-1] = u[1:-1] + x * (u[2:] - 2 * u[1:-1] + u[:-2]) * np.cos(u[1:-1]) / 4
        u, v = v, u
    return (u * u).sum()


def through_views(x, a):
    m = a.copy()
    for i in range(len(x)):
        row = m.T[i]
        row[::2] *= x[i]
        m.ravel()[i * 2] += row[-1] * a[::-1][i][i] * (m[i] @ x)
    return np.sin(m).sum()


def repeated_indices(x, a):
    u = x.copy()
    for i in range(len(x)):
        places = (np.abs(a[i]) * 3).astype(int) % len(x)
        u[places] = np.sin(u) * a[i]
        np.add.at(u, places[:2], u[i] * x[:2])
        np.maximum.at(u, places[:1], a[i, 1:2])
    return u @ u


def collected(x, a):
    y, path = x[0], []
    while len(path) < 9 * len(x):
        y = np.sin(y) + a[0, 1]
        path.append(y * x)
    return (np.array(path) ** 2).mean() + sum(each[0] for each in path)


def shrinking(x, a):
    """The carried array changes its size."""
    y, total = a.ravel(), 0.0
    while len(y) > 1:
        total += (y * y).mean() * x[0]
        y = np.sin(y[y < y.max()][1:])
    return total + y.sum()


def with_complex_numbers(x, a):
    z = x + 1j * a[0]
    for i in range(len(x)):
        z[i] = np.exp(0.3j * z[i - 1]) * z.mean() + a[i, i]
    return (z * z).imag.sum()


LOSSES = [
    recurrence_in_place,
    gauss_seidel,
    cholesky,
    elimination,
    until_settled,
    newton_for_each,
    leaving_early,
    sorted_by_insertion,
    written_in_branches,
    with_an_old_copy,
    stencil,
    through_views,
    repeated_indices,
    collected,
    shrinking,
    with_complex_numbers,
]


def arguments(size, seed=0):
    generator = np.random.default_rng([size, seed])
    return generator.normal(size=size) * 0.6, generator.normal(size=(size, size)) * 0.6


def differenced(function, arrays, moves, step=1e-6):
    """The slope along the moves, by a central difference."""
    ahead, behind = (function(*(x + by * move for x, move in zip(arrays, moves))) for by in (step, -step))
    return (np.asarray(ahead) - np.asarray(behind)) / (2 * step)


def differenced_gradients(function, arrays):
    def along(at, index):
        moves = list(map(np.zeros_like, arrays))
        moves[at][index] = 1
        return differenced(function, arrays, moves)

    return [np.reshape([along(at, index) for index in np.ndindex(x.shape)], x.shape) for at, x in enumerate(arrays)]

"""Plain Python with loops, which NumPy runs and tensorweld and Numba compile, all from this one text.

`prange` is `range` for all but Numba with `parallel=True`, which needs to be told.
"""

import math

import numpy as np

prange = range


# Loops over scalars


def edit_distance(a, b):
    table = np.zeros((len(a) + 1, len(b) + 1), np.int32)
    table[:, 0] = np.arange(len(a) + 1)
    table[0, :] = np.arange(len(b) + 1)
    for i in range(1, len(a) + 1):
        for j in range(1, len(b) + 1):
            change = table[i - 1, j - 1] + (a[i - 1] != b[j - 1])
            table[i, j] = min(table[i - 1, j] + 1, table[i, j - 1] + 1, change)
    return table[-1].copy()


def knapsack(weights, values, capacity):
    best = np.zeros((len(weights) + 1, capacity + 1))
    for i in range(len(weights)):
        for room in range(capacity + 1):
            if weights[i] <= room:
                best[i + 1, room] = max(best[i, room], best[i, room - weights[i]] + values[i])
            else:
                best[i + 1, room] = best[i, room]
    return best[-1].copy()


def breadth_first(starts, neighbours):
    depth = np.full(len(starts) - 1, -1)
    queue = np.empty(len(depth), np.int64)
    depth[0], queue[0] = 0, 0
    head, tail = 0, 1
    while head < tail:
        node = queue[head]
        head += 1
        for k in range(starts[node], starts[node + 1]):
            other = neighbours[k]
            if depth[other] < 0:
                depth[other] = depth[node] + 1
                queue[tail] = other
                tail += 1
    return depth


def components(count, left, right):
    parent = np.arange(count)
    for k in range(len(left)):
        a, b = left[k], right[k]
        while parent[a] != a:
            parent[a] = parent[parent[a]]
            a = parent[a]
        while parent[b] != b:
            parent[b] = parent[parent[b]]
            b = parent[b]
        parent[max(a, b)] = min(a, b)
    return parent


def sparse_product(starts, columns, values, x):
    y = np.empty(len(starts) - 1)
    for i in prange(len(y)):
        total = 0.0
        for k in range(starts[i], starts[i + 1]):
            total += values[k] * x[columns[k]]
        y[i] = total
    return y


def biquad(x, b0, b1, b2, a1, a2):
    y = np.zeros_like(x)
    for i in range(2, len(x)):
        y[i] = b0 * x[i] + b1 * x[i - 1] + b2 * x[i - 2] - a1 * y[i - 1] - a2 * y[i - 2]
    return y


def tridiagonal(lower, diagonal, upper, right):
    n = len(right)
    c, x = np.empty(n), np.empty(n)
    c[0], x[0] = upper[0] / diagonal[0], right[0] / diagonal[0]
    for i in range(1, n):
        pivot = diagonal[i] - lower[i] * c[i - 1]
        c[i] = upper[i] / pivot
        x[i] = (right[i] - lower[i] * x[i - 1]) / pivot
    for i in range(n - 2, -1, -1):
        x[i] -= c[i] * x[i + 1]
    return x


def gravity(x, y, z, mass):
    forces = np.empty((len(x), 3))
    for i in prange(len(x)):
        fx = fy = fz = 0.0
        for j in range(len(x)):
            dx, dy, dz = x[j] - x[i], y[j] - y[i], z[j] - z[i]
            distance = math.sqrt(dx * dx + dy * dy + dz * dz + 0.01)
            pull = mass[j] / (distance * distance * distance)
            fx, fy, fz = fx + pull * dx, fy + pull * dy, fz + pull * dz
        forces[i, 0], forces[i, 1], forces[i, 2] = fx, fy, fz
    return forces


def mandelbrot(reals, imaginaries, most):
    counts = np.empty((len(imaginaries), len(reals)), np.int64)
    for i in prange(len(imaginaries)):
        for j in range(len(reals)):
            x = y = 0.0
            count = 0
            while count < most and x * x + y * y <= 4.0:
                x, y = x * x - y * y + reals[j], 2.0 * x * y + imaginaries[i]
                count += 1
            counts[i, j] = count
    return counts


def binary_search(table, wanted):
    found = np.empty(len(wanted), np.int64)
    for i in prange(len(wanted)):
        low, high = 0, len(table)
        while low < high:
            middle = (low + high) // 2
            if table[middle] < wanted[i]:
                low = middle + 1
            else:
                high = middle
        found[i] = low
    return found


# Loops over arrays


def conjugate_gradients(a, b, steps):
    x = np.zeros_like(b)
    residual = b.copy()
    direction = b.copy()
    error = residual @ residual
    for _ in range(steps):
        image = a @ direction
        step = error / (direction @ image)
        x += step * direction
        residual -= step * image
        error, before = residual @ residual, error
        direction = residual + error / before * direction
    return x


def lu_in_place(matrix):
    a = matrix.copy()
    for k in range(len(a) - 1):
        a[k + 1 :, k] /= a[k, k]
        a[k + 1 :, k + 1 :] -= np.outer(a[k + 1 :, k], a[k, k + 1 :])
    return a


def heat(start, steps):
    u = start.copy()
    for _ in range(steps):
        u[1:-1, 1:-1] = 0.25 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])
    return u


def wave(start, steps):
    before, now = start.copy(), start.copy()
    for _ in range(steps):
        before[1:-1] = 2 * now[1:-1] - before[1:-1] + 0.25 * (now[2:] - 2 * now[1:-1] + now[:-2])
        before, now = now, before
    return now


def k_means(points, first, steps):
    centres = first.copy()
    distances = np.empty((len(centres), len(points)))
    for _ in range(steps):
        for k in range(len(centres)):
            distances[k] = ((points - centres[k]) ** 2).sum(axis=1)
        nearest = np.argmin(distances, axis=0)
        for k in range(len(centres)):
            members = points[nearest == k]
            centres[k] = members.sum(axis=0) / len(members)
    return centres


def kalman(readings, motion, sensor, process_noise, sensor_noise):
    state, spread = np.zeros(len(motion)), np.eye(len(motion))
    track = np.empty((len(readings), len(motion)))
    for t in range(len(readings)):
        state = motion @ state
        spread = motion @ spread @ motion.T + process_noise
        gain = spread @ sensor.T @ np.linalg.inv(sensor @ spread @ sensor.T + sensor_noise)
        state = state + gain @ (readings[t] - sensor @ state)
        spread = spread - gain @ sensor @ spread
        track[t] = state
    return track


def _rossler(y):
    return np.array([-y[1] - y[2], y[0] + 0.1 * y[1], 0.1 + y[2] * (y[0] - 4.0)])


def runge_kutta(start, dt, steps):
    y, path = start, np.empty((steps, 3))
    for i in range(steps):
        k1 = _rossler(y)
        k2 = _rossler(y + dt / 2 * k1)
        k3 = _rossler(y + dt / 2 * k2)
        k4 = _rossler(y + dt * k3)
        y = y + dt / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
        path[i] = y
    return path


def welch(signal, window, hop):
    width = len(window)
    power = np.zeros(width // 2 + 1)
    for start in range(0, len(signal) - width + 1, hop):
        power += np.abs(np.fft.rfft(signal[start : start + width] * window)) ** 2
    return power


def periodogram(times, values, frequencies):
    power = np.empty(len(frequencies))
    for k in prange(len(frequencies)):
        phase = frequencies[k] * times
        power[k] = np.sum(values * np.cos(phase)) ** 2 + np.sum(values * np.sin(phase)) ** 2
    return power


def logistic_regression(x, labels, steps):
    weights = np.zeros(x.shape[1])
    for _ in range(steps):
        errors = 1 / (1 + np.exp(-(x @ weights))) - labels
        weights -= 0.5 * (x.T @ errors) / len(x)
    return weights

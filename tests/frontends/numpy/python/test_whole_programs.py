"""Programs as people write them, each compared with itself in plain Python."""

import bisect
import cmath
import collections
import copy
import heapq
import math
import sys

import numpy as np
import pytest
from frontends.numpy.python.sameness import ints, program
from numpy import linalg as la

pytestmark = pytest.mark.filterwarnings("ignore::tensorweld.RetraceWarning")
R = np.random.default_rng(0)
A = R.normal(size=(6, 6))
S = A @ A.T + 6 * np.eye(6)
v = R.normal(size=6)
pts = R.normal(size=(40, 2))


@program((S, v), (S[:3, :3], v[:3]))
def test_conjugate_gradients(A, b, tol=1e-8, maxiter=None):
    n = len(b)
    x = np.zeros_like(b)
    r = b - A @ x
    p = r.copy()
    rs = r @ r
    if maxiter is None:
        maxiter = 2 * n
    hist = []
    for it in range(maxiter):  # noqa: B007
        Ap = A @ p
        alpha = rs / (p @ Ap)
        x += alpha * p
        r -= alpha * Ap
        new = np.dot(r, r)
        hist.append(np.sqrt(new))
        if la.norm(r) < 1e-3:
            break
        p = r + (new / rs) * p
        rs = new
    else:
        raise RuntimeError("no convergence")
    return x.round(6), it, len(hist)


@program((pts, 3), (pts[:20], 2))
def test_k_means(X, k, iters=20):
    C = X[:k].copy()
    for _ in range(iters):
        d = ((X[:, None, :] - C[None]) ** 2).sum(-1)
        lab = d.argmin(1)
        new = np.array([X[lab == j].mean(axis=0) for j in range(k)])
        if np.allclose(new, C):
            break
        C = new
    return C, lab


@program((ints(1, 2, 3, 4, 2), ints(2, 3, 5)), (ints(), ints(1)))
def test_edit_distance(a, b):
    n, m = len(a), len(b)
    d = np.zeros((n + 1, m + 1), dtype=int)
    d[:, 0] = range(n + 1)
    d[0, :] = np.arange(m + 1)
    for i in range(1, n + 1):
        for j in range(1, m + 1):
            cost = 0 if a[i - 1] == b[j - 1] else 1
            d[i, j] = min(d[i - 1, j] + 1, d[i, j - 1] + 1, d[i - 1, j - 1] + cost)
    return d[n, m]


@program((ints(1, 2, 3, 4, 2), ints(2, 3, 5)))
def test_common_subsequence_in_lists(a, b):
    prev = [0] * (len(b) + 1)
    for x in a:
        cur = [0]
        for j, y in enumerate(b):
            cur.append(prev[j] + 1 if x == y else max(prev[j + 1], cur[-1]))
        prev = cur
    return prev[-1]


@program((ints(1, 2, 3, 4, 2), ints(2, 3, 5)), (ints(1, 2, 3, 4, 2, 3), ints(2, 3, 5, 3)))
def test_a_table_of_lists_is_unrolled(a, b):
    t = [[0] * (len(b) + 1) for _ in range(len(a) + 1)]
    for i in range(len(a)):
        for j in range(len(b)):
            t[i + 1][j + 1] = t[i][j] + 1 if a[i] == b[j] else max(t[i][j + 1], t[i + 1][j])
    return t[-1][-1]


def lorenz(t, s, sigma=10.0, rho=28.0, beta=8 / 3):
    x, y, z = s
    return np.array([sigma * (y - x), x * (rho - z) - y, x * y - beta * z])


@program((lorenz, [1.0, 1.0, 1.0], np.linspace(0, 0.1, 11)), (lorenz, [1.0, 2.0, 1.0], np.linspace(0, 0.1, 5)))
def test_runge_kutta(f, y0, ts):
    ys = np.empty((len(ts), len(y0)))
    ys[0] = y0
    for i, (t, h) in enumerate(zip(ts[:-1], np.diff(ts))):
        y = ys[i]
        k1 = f(t, y)
        k2 = f(t + h / 2, y + h / 2 * k1)
        k3 = f(t + h / 2, y + h / 2 * k2)
        k4 = f(t + h, y + h * k3)
        ys[i + 1] = y + h / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
    return ys


@program((A.copy(), v.copy()))
def test_gaussian_elimination(A, b):
    n = b.size
    for k in range(n - 1):
        p = k + np.argmax(np.abs(A[k:, k]))
        if p != k:
            A[[k, p]] = A[[p, k]]
            b[k], b[p] = b[p], b[k]
        for i in range(k + 1, n):
            f = A[i, k] / A[k, k]
            A[i, k:] -= f * A[k, k:]
            b[i] -= f * b[k]
    x = np.zeros(n)
    for i in reversed(range(n)):
        x[i] = (b[i] - A[i, i + 1 :].dot(x[i + 1 :])) / A[i, i]
    A[:] = A.round(8)
    b[:] = b.round(8)
    return x.round(8)


@program((6, 5, 20), (3, 4, 9))
def test_mandelbrot(w, h, it):
    out = np.zeros((h, w), np.uint8)
    for y in range(h):
        for x in range(w):
            c = complex(-2 + 3 * x / w, -1 + 2 * y / h)
            z = 0j
            n = 0
            while abs(z) <= 2 and n < it:
                z = z * z + c
                n += 1
            out[y, x] = n
    return out


@program((np.random.default_rng(1), np.ones((4, 4), int), 0.4, 50))
def test_metropolis(rng, s, beta, n):
    L = s.shape[0]
    acc = 0
    for _ in range(n):
        i, j = rng.integers(0, L, 2)
        dE = 2 * s[i, j] * (s[(i + 1) % L, j] + s[i - 1, j] + s[i, (j + 1) % L] + s[i, j - 1])
        if dE <= 0 or rng.random() < math.exp(-beta * dE):
            s[i, j] *= -1
            acc += 1
    return acc / n


@program((50,), (3,))
def test_sieve(n):
    p = np.ones(n + 1, dtype=bool)
    p[:2] = False
    for i in range(2, int(n**0.5) + 1):
        if p[i]:
            p[i * i :: i] = False
    return np.nonzero(p)[0]


@program((abs(A), 0))
def test_shortest_paths(w, src):
    n = len(w)
    dist = np.full(n, np.inf)
    dist[src] = 0
    done = np.zeros(n, bool)
    for _ in range(n):
        u, best = -1, float("inf")
        for i in range(n):
            if not done[i] and dist[i] < best:
                u, best = i, dist[i]
        if u < 0:
            break
        done[u] = True
        dist = np.minimum(dist, dist[u] + w[u])
    return dist


@program((v.copy(),), (R.normal(size=30),))
def test_quicksort(a):
    stack = [(0, len(a) - 1)]
    while stack:
        lo, hi = stack.pop()
        if lo >= hi:
            continue
        p, i = a[hi], lo
        for j in range(lo, hi):
            if a[j] < p:
                a[i], a[j] = a[j], a[i]
                i += 1
        a[i], a[hi] = a[hi], a[i]
        stack.append((lo, i - 1))
        stack += [(i + 1, hi)]


@program((lambda x: x**3 - 2, 0.0, 2.0), (lambda x: math.cos(x), 0.0, 2.0), (lambda x: x * x + 1, 0.0, 2.0))
def test_bisection(f, a, b):
    if f(a) * f(b) > 0:
        raise ValueError(f"no sign change on [{a}, {b}]")
    while b - a > 1e-9:
        m = (a + b) / 2
        a, b = (m, b) if f(m) * f(a) > 0 else (a, m)
    return m


@program((pts,))
def test_convex_hull(p):
    idx = np.argsort(p[:, 0])
    h = []
    for i in idx:
        while (
            len(h) >= 2
            and (p[h[-1], 0] - p[h[-2], 0]) * (p[i, 1] - p[h[-2], 1])
            - (p[h[-1], 1] - p[h[-2], 1]) * (p[i, 0] - p[h[-2], 0])
            <= 0
        ):
            h.pop()
        h.append(i)
    return p[h]


@program((ints(0, 1, 1, 2, 5, 5), ints(1, 2, 3, 4, 6, 0), 8))
def test_union_find(us, vs, n):
    parent = list(range(n))

    def find(x):
        while parent[x] != x:
            parent[x] = parent[parent[x]]
            x = parent[x]
        return x

    for u, w in zip(us, vs):
        parent[find(u)] = find(w)
    return sum(1 for i in range(n) if find(i) == i)


@program((abs(A), 0))
def test_breadth_first_search(w, s):
    q = collections.deque([s])
    d = np.full(len(w), -1)
    d[s] = 0
    while q:
        u = q.popleft()
        for t in np.flatnonzero(w[u] > 1):
            if d[t] < 0:
                d[t] = d[u] + 1
                q.append(t)
    return d


@program((v,))
def test_a_heap(x):
    h = []
    for t in x:
        heapq.heappush(h, t)
    return heapq.heappop(h)


class Kalman:
    def __init__(self):
        self.x = np.zeros(2)
        self.P = np.eye(2)
        self.F = np.array([[1, 1.0], [0, 1]])
        self.H = np.array([1.0, 0])
        self.log = []

    def step(self, z):
        self.x = self.F @ self.x
        self.P = self.F @ self.P @ self.F.T + 0.1 * np.eye(2)
        K = self.P @ self.H / (self.H @ self.P @ self.H + 1)
        self.x = self.x + K * (z - self.H @ self.x)
        self.P = (np.eye(2) - np.outer(K, self.H)) @ self.P
        self.log.append(self.x.copy())
        return self.x[0]


@program((Kalman(), v), (Kalman(), v[:2]))
def test_kalman_filter(k, zs):
    return np.array([k.step(z) for z in zs if not np.isnan(z)])


@program((np.sort(v), 0.3), (np.sort(v), 9.0))
def test_binary_search(a, t):
    return bisect.bisect_left(a, t), cmath.exp(1j * t)


@program((R.random((5, 5)) > 0.5, 3))
def test_game_of_life(g, n):
    for _ in range(n):
        c = sum(np.roll(np.roll(g, i, 0), j, 1).astype(int) for i in (-1, 0, 1) for j in (-1, 0, 1) if (i, j) != (0, 0))
        g = (c == 3) | (g & (c == 2))
    return g


@program((v, 3), (v, 2))
def test_list_methods(x, w):
    out = []
    for i in range(0, len(x) - w + 1, w):
        out.append({"mean": x[i : i + w].mean()}["mean"])
    out.reverse()
    return np.asarray(out), x[::w], sorted(out), out.index(max(out)), np.zeros(3).tolist(), x.tolist()


def _fft(x):
    n = len(x)
    if n <= 1:
        return x
    e, o = _fft(x[::2]), _fft(x[1::2])
    t = np.exp(-2j * np.pi * np.arange(n // 2) / n) * o
    return np.concatenate([e + t, e - t]).round(9)


@program((R.normal(size=8) + 0j,))
def test_recursive_fft(x):
    return _fft(x)


@program((pts, (pts[:, 0] > 0) * 1.0, 0.1))
def test_logistic_regression(X, y, lr):
    params = {"w": np.zeros(X.shape[1]), "b": 0.0}
    losses = []
    for epoch in range(30):
        p = 1 / (1 + np.exp(-(X @ params["w"] + params["b"])))
        grads = {"w": X.T @ (p - y) / len(y), "b": np.mean(p - y)}
        for k in params:
            params[k] -= lr * grads[k]
        if epoch % 10 == 0:
            losses.append((epoch, float(np.mean((p - y) ** 2))))
    return params, losses


@program((A,))
def test_flat_and_ndenumerate(a):
    b = copy.deepcopy({"a": a})
    b["a"][0] = 1
    for idx, val in np.ndenumerate(a):
        b["a"][idx] += val
    for val in a.flat:
        b["a"][0, 0] += val
    a.flat[3] = 2
    return b, a.nbytes, np.isscalar(a[0, 0]), a.dtype.type(2), np.finfo(a.dtype).eps


@program((v + 1j,))
def test_parts_of_complex_arrays(z):
    z.real[0] = 5
    z.imag *= 2
    r = z.real
    r += 1
    return z.sum()


@program((10,), (60,))
def test_fibonacci(n):
    a, b = 0, 1
    for _ in range(n):
        a, b = b, a + b
    return a, f"{n}: {a:,}", str(n) + "!", divmod(a, 7), pow(3, n, 11), round(a / 7, 2), (a).bit_length()


@program((abs(A), 0), (abs(A), 3))
def test_shortest_paths_with_a_heap(w, s):
    d = np.full(len(w), np.inf)
    d[s] = 0
    h = [(0.0, s)]
    while h:
        du, u = heapq.heappop(h)
        if du > d[u]:
            continue
        for t in range(len(w)):
            if du + w[u, t] < d[t]:
                d[t] = du + w[u, t]
                heapq.heappush(h, (float(d[t]), t))
    return d


@program((A, 3), (A, 2))
def test_more_constructors(a, n):
    f = np.zeros((n, 2), order="F")
    f[0] = 1
    g = np.asfortranarray(a)
    g += 1
    return (
        f,
        np.tri(n),
        np.logspace(0, 1, n),
        np.fromfunction(lambda i, j: i + j, (n, n)),
        np.fromiter((t * 2 for t in a[0]), float),
        np.array(a, order="F"),
        round(float(a[0, 0]), 2),
        sys.float_info.epsilon,
    )

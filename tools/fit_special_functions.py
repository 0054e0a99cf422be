"""Works out the polynomials of `library/special/` with mpmath, and rewrites its `coefficients.py`."""

from pathlib import Path

import mpmath as mp

OUTPUT = Path(__file__).parents[1] / "src/tensorweld/library/special/coefficients.py"
mp.mp.dps = 60


def fitted(function, reach, count):
    """From `-reach` to `reach`, with the constant term first."""
    coefficients, error = mp.chebyfit(function, [-reach, reach], count, error=True)
    assert error < 5e-17, error
    return coefficients[::-1]


def scaled_erfc(t):
    if t == 1:
        return 1 / mp.sqrt(mp.pi)
    x = 3.75 * (1 + t) / (1 - t)
    return (x + 0.5) * mp.erfc(x) * mp.exp(x * x)


def central_root(offset):
    x = mp.sqrt(-mp.expm1(-(offset + 3.125)))
    return mp.erfinv(x) / x if x else mp.sqrt(mp.pi) / 2


def tail_root(offset):
    w = mp.exp(offset + 4.25)
    log_complement = -w - mp.log(1 + mp.sqrt(-mp.expm1(-w)))
    return mp.findroot(lambda root: mp.log(mp.erfc(root)) - log_complement, mp.sqrt(w)) / mp.sqrt(w)


def tables():
    taylor = [1 - mp.euler, *((-1) ** k * (mp.zeta(k) - 1) / k for k in range(2, 28))]
    yield "LOG_GAMMA", "log(gamma(2 + z)) = z P(z), for z from -1/2 to 1/2", taylor
    yield "SCALED_ERFC", "(x + 1/2) exp(x^2) erfc(x) = P((x - 3.75) / (x + 3.75))", fitted(scaled_erfc, 1, 25)
    central = "erfinv(x) = x P(w - 3.125), for w = -log(1 - x^2) up to 6.25"
    yield "CENTRAL_INVERSE_ERF", central, fitted(central_root, 3.125, 26)
    yield "TAIL_INVERSE_ERF", "Beyond that, erfinv(x) = sqrt(w) P(log(w) - 4.25)", fitted(tail_root, 2.4375, 47)


if __name__ == "__main__":
    lines = ['"""Written by tools/fit_special_functions.py. The constant term comes first."""']
    for name, formula, coefficients in tables():
        lines += ["", f"# {formula}", f"{name} = (", *(f"    {float(each)!r}," for each in coefficients), ")"]
    OUTPUT.write_text("\n".join(lines) + "\n")

"""Measures a one-operand function at every float32 in a range, against the library's own float64 version."""

import argparse
import math

import numpy as np
from backends.llvm.elementwise import evaluate

from tensorweld.backends.cpu.target import runnable_targets
from tensorweld.backends.llvm.builder import F32, F64, U64
from tensorweld.backends.llvm.math import FUNCTIONS

_CHUNK = 2**18


def error_function(name):
    """The measure of `math_accuracy.errors` as generated code, since NumPy would take many minutes."""

    def error(x):
        fn = x.fn
        actual, expected = FUNCTIONS[name](x), FUNCTIONS[name](x.to(F64))
        binade = (fn.max(abs(expected), 2.0**-126).view(U64) & 0x7FF << 52).view(F64)
        ulp = 2.0**-24 if name == "normal_cdf" else binade * 2.0**-23
        size = (abs(actual.to(F64) - expected) / ulp).to(F32)
        is_right = (abs(actual).eq(math.inf) & actual.eq(expected.to(F32))) | (
            actual.ne(actual) & expected.ne(expected)
        )
        if name == "exp_nonpositive":
            is_right = is_right | (x > 0.0) | (actual.eq(0.0) & (expected < 2.0**-126))
        return fn.select(is_right, 0.0, fn.min(size, math.inf))

    return error


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=FUNCTIONS)
    parser.add_argument("target", choices=runnable_targets())
    parser.add_argument("--magnitudes", type=float, nargs=2, default=(2.0**-26, 2.0**19))
    arguments = parser.parse_args()
    error, worst = error_function(arguments.name), (0.0, 0.0)
    first, last = np.array(arguments.magnitudes, np.float32).view(np.uint32)
    for start in range(first, last, _CHUNK):
        magnitudes = np.arange(start, start + _CHUNK, dtype=np.uint32).view(np.float32)
        for x in (magnitudes, -magnitudes):
            sizes = evaluate(error, [x], arguments.target)
            position = sizes.argmax()
            worst = max(worst, (float(sizes[position]), float(x[position])))
    print(f"{arguments.name} on {arguments.target}: {worst[0]:.3f} at {worst[1]!r}")


if __name__ == "__main__":
    main()

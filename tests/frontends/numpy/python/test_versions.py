"""Syntax that only later versions of Python have."""

import runpy
import sys

import numpy as np
import pytest

import tensorweld as tw

SOURCES = {
    "generic": (
        (3, 12),
        "def f[T](x: T) -> T:\n    def g[U](y: U):\n        return y * 2\n    return g(x) if x[0] > 0 else x",
    ),
    "alias": ((3, 12), "def f(x):\n    type Vector = list[float]\n    return x + 1"),
    "nested quotes": ((3, 12), 'def f(x):\n    return x * len(f"{"ab" * 2:>{3 + 3}}")'),
    "inlined comprehension": ((3, 12), "def f(x):\n    i = 5\n    return sum([x * i for i in range(3)]) + i"),
    "default type": ((3, 13), "def f[T = int](x):\n    return -x"),
    "late annotation": (
        (3, 14),
        "def f(x: Absent):\n    def g(y: Absent) -> Absent:\n        return y + 1\n    return g(x)",
    ),
    "bare exceptions": (
        (3, 14),
        "def f(x):\n    try:\n        return x[5]\n    except KeyError, IndexError:\n        return x[0]",
    ),
    "template": ((3, 14), 'def f(x):\n    return x * len(t"a{1}b".strings)'),
}


@pytest.mark.parametrize("name", SOURCES)
def test_it_runs_as_in_python_or_is_refused(name, tmp_path):
    version, source = SOURCES[name]
    if sys.version_info < version:
        pytest.skip(f"needs Python {version}")
    (path := tmp_path / "later.py").write_text(source)
    function, x = runpy.run_path(str(path))["f"], np.arange(1.0, 4.0)
    if name in ("alias", "template"):
        with pytest.raises(tw.UnsupportedError, match=r"later.py:2: `t.*` is not supported"):
            tw.jit(function)(x)
    else:
        np.testing.assert_array_equal(tw.jit(function)(x), function(x))

"""Where a compiled function can live: files, notebooks, other processes, the disk cache and saved programs."""

import ast
import copy
import linecache
import os
import pickle
import subprocess
import sys

import numpy as np
import pytest
from frontends.numpy.python.sameness import assert_identical, floats

import tensorweld as tw

X = floats(3, -1, 4)


@tw.jit
def halved(x):
    while x.max() > 1:
        x = x / 2
    return x


class Layer:
    def __init__(self, w):
        self.w = w

    @tw.jit
    def apply(self, x):
        total = 0.0
        for i in range(len(x)):
            if x[i] > 100:
                raise ValueError("too large")
            total += x[i] * self.w[i]
            x[i] = total
        return x[1:], total


def test_pickling_and_copying():
    assert pickle.loads(pickle.dumps(halved)) is halved is copy.deepcopy(halved)
    anonymous = pickle.loads(pickle.dumps(tw.jit(np.tanh, device="reference")))
    assert_identical(anonymous(X), np.tanh(X))
    for method in (pickle.loads(pickle.dumps(Layer(X).apply)), copy.deepcopy(Layer(X).apply)):
        assert method(X.copy())[1] == 26


SCRIPT = """
import multiprocessing, joblib, numpy as np, tensorweld as tw
GAIN = 3.0

@tw.jit
def function(x):
    total = 0.0
    for value in x:
        if value > 0:
            total += value * GAIN
    print("done")
    return total

if __name__ == "__main__":
    arrays = [np.arange(3.0), -np.ones(2)]
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        assert pool.map(function, arrays) == [9, 0]
    assert joblib.Parallel(2)(joblib.delayed(function)(each) for each in arrays) == [9, 0]
    assert function(arrays[0]) == 9
"""


@pytest.mark.lengthy
def test_a_script_with_other_processes_and_the_cache(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    cache = {"TENSORWELD_CACHE_MB": "100", "TENSORWELD_CACHE_DIR": str(tmp_path / "cache")}
    done = subprocess.run(
        [sys.executable, tmp_path / "script.py"], env=os.environ | cache, capture_output=True, text=True
    )
    assert done.returncode == 0 and "done" in done.stdout, done.stderr


def test_a_notebook_cell(monkeypatch):
    cell = "import numpy as np\ndef function(x):\n    return np.sum(\n  x) if x[0] > 0 else None\n"
    monkeypatch.setitem(linecache.cache, "<cell-1>", (len(cell), None, cell.splitlines(True), "<cell-1>"))
    scope = {}
    for statement in ast.parse(cell).body:
        exec(compile(ast.Module([statement], []), "<cell-1>", "exec"), scope)
    compiled = tw.jit(scope["function"])
    assert (compiled(X), compiled(-X)) == (6, None)


def test_a_file_that_has_changed_is_not_believed(tmp_path):
    path, scope = tmp_path / "edited.py", {}
    exec(compile("def function(x):\n    return x + 1\n", str(path), "exec"), scope)
    path.write_text("def function(x):\n    return x + 2\n")
    assert_identical(tw.jit(scope["function"])(X), X + 1)


def test_saving_holds_loops_writes_and_captured_values(tmp_path):
    layer = Layer(X * 2)
    layer.apply(X.copy())
    layer.w = X.copy()
    layer.apply.save(tmp_path / "layer.twm")
    model = tw.load(tmp_path / "layer.twm")
    assert [port.name for port in model.inputs] == ["x"]
    assert [each.tolist() for each in model.run({"x": X})] == [[10, 26], 26, [9, 10, 26]]
    with pytest.raises(ValueError, match="too large"):
        model.run({"x": X * 100})


def test_saving_a_list_that_grows(tmp_path):
    compiled = tw.jit(lambda x: np.array([v * 2 for v in x if v > 0]))
    compiled(X)
    compiled.save(tmp_path / "positive.twm")
    x = np.sin(np.arange(500.0))
    assert_identical(tw.load(tmp_path / "positive.twm").run({"x": x})[0], x[x > 0] * 2)


def test_what_needs_python_is_not_saved(tmp_path):
    compiled = tw.jit(lambda x: x + np.random.rand())
    compiled(X)
    with pytest.raises(tw.TracingError, match=r"test_places.py:\d+: .*needs Python"):
        compiled.save(tmp_path / "noisy.twm")

import re

import numpy as np
import pytest

import tensorweld as tw
from tensorweld.ir.text.parser import parse_graph

x, w = np.ones((64, 48), np.float32), np.ones((48, 32), np.float32)


def layer(x, w):
    return tw.nn.softmax(np.tanh(x) @ w)


def test_explain_lists_kernels_with_the_users_size_names_and_lines():
    explanation = tw.jit(layer, shapes={"x": ("batch", 48), "w": (48, "classes")}).explain(x, w)
    assert explanation.startswith("layer(x: f32[batch, 48], w: f32[48, classes]) -> f32[batch, classes]")
    listed = [(kernel.kind, kernel.ops) for kernel in explanation.kernels]
    assert listed == [("elementwise", ("tanh",)), ("matmul", ("matmul",)), ("reduction", ("softmax",))]
    last = explanation.kernels[-1]
    assert last.locations == (f"test_reports.py:{layer.__code__.co_firstlineno + 1}",)
    assert last.writes == (("f32[batch, classes]", "it is a result"),)


def test_explain_needs_a_call_or_arguments():
    with pytest.raises(tw.ArgumentError, match="has not been called yet"):
        tw.jit(layer).explain()


def test_profile_counts_work_and_traffic():
    (timing,) = (profile := tw.jit(lambda x, w: x @ w).profile(x, w)).kernels
    assert timing.gflop_per_second * timing.seconds * 1e9 == pytest.approx(2 * 64 * 48 * 32)
    assert timing.gb_per_second * timing.seconds * 1e9 == pytest.approx(x.nbytes + w.nbytes + 64 * 32 * 4)
    assert "GFLOP/s" in profile


def test_profile_leaves_donated_arrays_alone():
    state = np.zeros((6, 8))[::-1, ::2]
    tw.jit(lambda state: state + 1, donate=0).profile(state)
    assert not state.any()


def test_dump_writes_every_stage(tmp_path, monkeypatch):
    monkeypatch.setenv("TENSORWELD_DUMP", str(tmp_path))
    tw.jit(layer)(x, w)
    (folder,) = tmp_path.iterdir()
    files = {path.name.split("-")[-1]: path.read_text() for path in sorted(folder.iterdir())}
    stages = [
        "import.ir",
        "simplify.ir",
        "recognise.ir",
        "blocks.ir",
        "algorithms.ir",
        "decompose.ir",
        "plan.txt",
        "kernels.ll",
        "kernels.s",
    ]
    assert list(files) == [*stages, "entry.ll", "timings.txt"]
    assert "softmax_weight" in [node.op.name for node in parse_graph(files["decompose.ir"]).nodes]
    assert "contraction" in files["plan.txt"]
    assert "its consumer needs whole rows" in files["plan.txt"]
    called = set(re.findall(r"@(kernel_\w+)", files["entry.ll"]))
    assert called and all(f"{name}:" in files["kernels.s"] and name in files["kernels.ll"] for name in called)
    assert "tensorweld_entry" in files["entry.ll"]

"""Programs that import `onnxruntime` get tensorweld, with or without the real package."""

import importlib.util
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
from frontends.onnx.models import save

MODEL = "(float[n, 2] x) => (float[n, 2] y) <float[2, 2] w = {1, 2, 3, 4}> { y = MatMul(x, w) }"
PROGRAM = """
import importlib.metadata, importlib.util, multiprocessing, sys
import numpy as np
import onnxruntime
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument

def report():
    session = onnxruntime.InferenceSession(sys.argv[1], onnxruntime.SessionOptions(), ["CPUExecutionProvider"])
    try:
        session.run(None, {"x": np.ones((1, 3), "f")})
    except InvalidArgument:
        print(type(session).__module__, session.run(None, {"x": np.ones((1, 2), "f")})[0], flush=True)

if __name__ == "__main__":
    assert importlib.util.find_spec("onnxruntime") and importlib.metadata.version("onnxruntime")[:2] == "1."
    report()
    child = multiprocessing.get_context("spawn").Process(target=report)
    child.start()
    child.join()
"""
REPORT = "tensorweld.onnx.session [[4. 6.]]\n"


def python(folder, *arguments, **environment):
    done = subprocess.run(
        [sys.executable, *arguments], cwd=folder, capture_output=True, text=True, env=os.environ | environment
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("way", [["program.py"], ["-m", "program"]])
def test_a_program_and_its_children_run_unchanged(tmp_path, way):
    (tmp_path / "program.py").write_text(PROGRAM)
    assert python(tmp_path, "-m", "tensorweld.onnx", *way, save(tmp_path, MODEL)) == REPORT * 2


def test_without_the_real_package(tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    (site := tmp_path / "site").mkdir()
    for each in Path(importlib.util.find_spec("onnxruntime").origin).parents[1].iterdir():
        if not each.name.startswith("onnxruntime"):
            (site / each.name).symlink_to(each)
    path = os.pathsep.join([str(site), str(Path(importlib.util.find_spec("tensorweld").origin).parents[1])])
    arguments = "-S", "-m", "tensorweld.onnx", "program.py", save(tmp_path, MODEL)
    assert python(tmp_path, *arguments, PYTHONPATH=path) == REPORT * 2


def test_the_real_packages_tools_keep_their_own_session(tmp_path):
    program = """
        import onnx, onnxruntime, tensorweld.onnx, numpy as np
        tensorweld.onnx.install()
        from onnxruntime.quantization import quant_pre_process, quantize_dynamic
        quant_pre_process("model.onnx", "ready.onnx", skip_symbolic_shape=True)
        quantize_dynamic("ready.onnx", "small.onnx")
        session = onnxruntime.InferenceSession("small.onnx")
        print(type(session).__module__, session.run(None, {"x": np.ones((1, 2), "f")})[0].round())
        print([each.op_type for each in onnx.load("ready.onnx").graph.node])
    """
    save(tmp_path, MODEL.replace("y = MatMul(x, w)", "v = Identity(w)  y = MatMul(x, v)"))
    assert python(tmp_path, "-c", textwrap.dedent(program)) == REPORT + "['MatMul']\n"

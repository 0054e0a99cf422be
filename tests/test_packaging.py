"""An installed copy compiles and runs outside the checkout, with no C toolchain in reach."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).resolve().parents[1]

PROGRAM = """
import numpy as np
import tensorweld as tw

def layer(x, weight):
    return np.tanh(x @ weight).sum(axis=-1)

compiled = tw.jit(layer)
weight = np.linspace(-1, 1, 35, dtype=np.float32).reshape(7, 5)
for rows in (3, 100):
    x = np.linspace(0, 1, rows * 7, dtype=np.float32).reshape(rows, 7)
    np.testing.assert_allclose(compiled(x, weight), layer(x, weight), atol=1e-5)
assert compiled.compile_count == 1
print(tw.__file__)
"""


def run_python(*arguments, **options):
    command = [sys.executable, *arguments]
    process = subprocess.run(command, capture_output=True, text=True, timeout=600, **options)
    assert process.returncode == 0, process.stdout + process.stderr
    return process.stdout


def assert_installs_and_runs(requirement, folder):
    site, home = folder / "site", folder / "home"
    home.mkdir()
    # The dependencies come from the environment that runs the tests, which saves downloading them again.
    run_python("-m", "pip", "install", "--no-deps", "--no-compile", "--target", site, requirement, cwd=folder)
    environment = {"PATH": str(home), "HOME": str(home), "PYTHONPATH": str(site)}
    imported = Path(run_python("-c", PROGRAM, cwd=home, env=environment).strip())
    assert imported.is_relative_to(site)
    assert imported.with_name("py.typed").exists()


@pytest.mark.lengthy
def test_wheel(tmp_path):
    run_python("-m", "pip", "wheel", "--no-deps", "--wheel-dir", tmp_path, CHECKOUT, cwd=tmp_path)
    [wheel] = tmp_path.glob("tensorweld-*-py3-none-any.whl")
    assert_installs_and_runs(wheel, tmp_path)


@pytest.mark.skipif(not ((CHECKOUT / ".git").exists() and shutil.which("git")), reason="needs a git checkout")
@pytest.mark.lengthy
def test_git_url(tmp_path):
    """This installs the last commit, so it also catches a file that was never added."""
    assert_installs_and_runs(f"git+{CHECKOUT.as_uri()}", tmp_path)

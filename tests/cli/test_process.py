"""What shows only in a process of its own: start-up, terminals, signals and output that cannot be written."""

import contextlib
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from cli.samples import NEGATION
from frontends.onnx.models import save

from tensorweld.cli import model_run

TENSORWELD = [sys.executable, "-m", "tensorweld"]


def run(*arguments, **options):
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, "timeout": 120} | options
    return subprocess.run([*TENSORWELD, *arguments], **options)


def test_help_loads_neither_llvm_nor_a_reader():
    process = run("--help", env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    imported = {line.rpartition("|")[2].strip() for line in process.stderr.splitlines()}
    assert process.returncode == 0 and "profile" in process.stdout
    assert "typer" in imported and not imported & {"llvmlite", "onnx", "onnxruntime", "torch"}


@pytest.mark.posix
def test_progress_shows_on_a_terminal_and_stays_out_of_the_output(tmp_path):
    screen, terminal = os.openpty()
    arguments = [*TENSORWELD, "compile", save(tmp_path, NEGATION), "--json"]
    environment, shown = os.environ | {"TERM": "xterm"}, b""
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=terminal, env=environment) as process:
        os.close(terminal)
        with open(screen, "rb", buffering=0) as file, contextlib.suppress(OSError):
            while chunk := file.read(4096):
                shown += chunk
        assert process.stdout.read().startswith(b"{")
    assert b"compiling model.onnx" in shown


@pytest.mark.parametrize("options", [[], ["--json"]])
def test_a_closed_pipe_is_silent(options):
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "w") as pipe:
        process = run("cache", *options, stdout=pipe)
    assert (process.returncode, process.stderr) == (1, "")


@pytest.mark.posix
@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_a_full_standard_output_is_one_line():
    with open("/dev/full", "w") as full:
        process = run("cache", stdout=full)
    assert (process.returncode, process.stderr) == (1, "error: No space left on device\n")


@pytest.mark.posix
def test_a_write_that_fails_leaves_the_earlier_file(tmp_path):
    np.save(tmp_path / "x.npy", np.ones((100, 100), np.float32))
    (tmp_path / "y.npy").write_text("earlier")
    arguments = ["run", save(tmp_path, NEGATION), "x.npy", "-o", "y.npy", "--device", "reference"]
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": "1"}
    resource = pytest.importorskip("resource")
    limit = lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))  # noqa: E731
    process = run(*arguments, cwd=tmp_path, env=environment, preexec_fn=limit)
    assert (process.returncode, process.stderr) == (1, "error: y.npy: File too large\n")
    assert (tmp_path / "y.npy").read_text() == "earlier"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["model.onnx", "x.npy", "y.npy"]


def test_ctrl_c_is_silent(command, monkeypatch):
    monkeypatch.setattr(model_run, "load", lambda *_, **__: signal.raise_signal(signal.SIGINT))
    status, out, err = command("compile", "model.onnx")
    assert (status, out, err.strip()) == (130, "", "")


def test_a_bug_is_two_lines(command, monkeypatch):
    monkeypatch.setattr(model_run, "load", lambda *_, **__: {}["key"])
    status, _, err = command("compile", "model.onnx")
    assert status == 1 and err.startswith("error: a bug in tensorweld: KeyError('key')\n") and err.count("\n") == 2


@pytest.mark.parametrize("name", ["run", "compile", "inspect", "explain", "profile", "bench", "check"])
def test_a_missing_model_is_named(command, name):
    assert command.error(name, "gone.onnx").startswith("error: gone.onnx: ")

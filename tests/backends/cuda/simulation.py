"""What the tests add to `cuda-sim`, in place of a GPU's own checks: fenced memory, and NVIDIA's assembler."""

import importlib.metadata
import re
import subprocess
import tempfile
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from backends.cpu import fenced

from tensorweld.backends.cuda.codegen.ptx import compile_ptx
from tensorweld.backends.cuda.operations import ENTRY, VECTOR_BYTES
from tensorweld.backends.cuda.runtime.simulator import Simulator
from tensorweld.compiler import pipeline

ARCHITECTURES = (80, 90)
_DIRECTIVES = re.compile(r"^\.(version|target|address_size|extern \.shared).*\n", re.MULTILINE)


class FencedMemory:
    def __init__(self, byte_count):
        self._block = fenced.Block(-(-byte_count // VECTOR_BYTES) * VECTOR_BYTES)
        self._unused = self._block.data[byte_count:]
        self.address = self._block.address

    def __del__(self, overruns=fenced.overruns, guard=fenced.GUARD_BYTE):  # Globals may be gone at exit.
        if (self._block.guard != guard).any() or (self._unused != guard).any():
            overruns.append(self.address)


def assembler():
    return next(path.locate() for path in importlib.metadata.files("nvidia-cuda-nvcc") if path.name == "ptxas")


def assemble(texts, architecture):
    """Assembles these kernels' LLVM IR as one file, and gives the assembler's report."""
    modules = [compile_ptx(text, architecture) for text in texts]
    own_names = re.compile(rf"\b({ENTRY}|tensorweld[\w$]*)")
    head = dict.fromkeys(match[0] for module in modules for match in _DIRECTIVES.finditer(module))
    bodies = (own_names.sub(rf"k{number}_\1", _DIRECTIVES.sub("", module)) for number, module in enumerate(modules))
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder, "kernels.ptx")
        source.write_text("".join([*head, *bodies]))
        command = [assembler(), f"-arch=sm_{architecture}", "--verbose", source, "-o", Path(folder, "kernels.cubin")]
        outcome = subprocess.run(command, capture_output=True, text=True)
    assert outcome.returncode == 0, outcome.stderr
    return outcome.stderr


def assert_no_spills(texts):
    for architecture in ARCHITECTURES:
        report = assemble(texts, architecture)
        spills = [int(count) for count in re.findall(r"(\d+) bytes spill stores", report)]
        assert len(spills) >= len(texts)
        assert not any(spills), f"bytes spilled on sm_{architecture}, last kernel first: {spills}"


@contextmanager
def strict_simulator(monkeypatch):
    texts, load, allocate = [], Simulator._load, Simulator.allocate

    def fenced_allocate(self, byte_count):
        return FencedMemory(byte_count) if byte_count < 2**31 else allocate(self, byte_count)

    monkeypatch.setattr(Simulator, "_load", lambda self, new: texts.extend(new) or load(self, new))
    monkeypatch.setattr(Simulator, "allocate", fenced_allocate)
    monkeypatch.setattr(pipeline, "make_plan", partial(pipeline.make_plan, share_memory=False))
    yield
    assert not fenced.overruns
    if texts:
        assert_no_spills(texts)

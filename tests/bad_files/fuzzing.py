"""Loads, compiles and runs mutants, each in a process of its own with capped memory and time, and fenced buffers.

A mutant is named by its kind and seed, which make it again.
"""

import json
import os
import resource
import signal
import tempfile
import traceback
from functools import cache
from pathlib import Path
from random import Random

import numpy as np
import pytest
from backends.cpu import fenced
from bad_files import mutations
from blake3 import blake3
from frontends.paddle import recordings
from ops.op_cases import FAMILIES
from ops.running import build_graph

import tensorweld as tw
from tensorweld.backends.cpu.executable import CpuExecutable
from tensorweld.compiler import pipeline
from tensorweld.compiler.options import Options
from tensorweld.ir.graph.constant import Constant
from tensorweld.ir.graph.nodes import REGISTRY
from tensorweld.ir.graph.signature import Signature
from tensorweld.ir.shapes.symbolic import free, substitute
from tensorweld.ir.text.parser import parse_graph
from tensorweld.ir.text.printer import large_constants, print_graph
from tensorweld.passes.admit import admit
from tensorweld.runtime.models.files import ModelFiles
from tensorweld.runtime.saving import container
from tensorweld.runtime.weights import STORE
from tensorweld.support.errors import InternalError, TensorweldError

SPARE_BYTES = 3 << 30
SECONDS_TO_COMPILE, SECONDS_TO_RUN = 10, 0.5
# A valid program may loop for ever, or take long over a tensor that it never stores.
ACCEPTABLE = ("ran", "refused", "ran long")


@cache
def _exports(format):
    def is_small(files):
        return sum(map(len, files.values())) < 40_000 and b"drawn" not in files.get(recordings.NOTES, b"")

    return [each for each in recordings.listed() if each[0].endswith(format) and is_small(recordings.files_of(*each))]


def _change(path, mutate, random):
    data = path.read_bytes()
    path.write_bytes(mutations.of_bytes(random, data) if random.random() < 0.1 else mutate(random, data))


def _run_file(path, inputs):
    tw.load(path, threads=1).run({name: fenced.fenced_copy(array) for name, array in inputs.items()})


def _paddle(format, name, mutate):
    def prepare(random, folder):
        having = [each for each in _exports(format) if recordings.files_of(*each).get(name)]
        inputs, _ = next(recordings.runs(recordings.unpack(*random.choice(having), folder)))
        _change(folder / name, mutate, random)
        return lambda: _run_file(folder, inputs)

    return prepare


@cache
def _op_cases():
    """Elementwise ops are many and alike, so they come less often."""
    cases = [
        (each, dtype, case) for each in FAMILIES.values() for dtype in each.dtypes for case in each.cases_for(dtype)
    ]
    alike = [each for each in cases if REGISTRY[each[2].name].build is REGISTRY["add"].build]
    return [each for each in cases if REGISTRY[each[2].name].build is not REGISTRY["add"].build] + alike[::10]


def _argument(random, type, sizes):
    shape = [min(max(substitute(size, sizes), 0), 40) for size in type.shape]
    numbers = np.random.default_rng(random.getrandbits(32)).integers(*random.choice([(0, 2), (-3, 9)]), shape)
    return fenced.fenced_copy(np.asarray(numbers).astype(type.dtype), at_end=random.random() < 0.7)


def _graph_text(random, folder):
    family, dtype, case = random.choice(_op_cases())
    original = build_graph(lambda *operands: [case.build(REGISTRY[case.name], *operands)], family.operands(dtype))
    (path := folder / "graph.ir").write_text(print_graph(original))
    _change(path, lambda random, data: mutations.of_graph_text(random, data.decode()).encode(), random)

    def run():
        graph = admit(parse_graph(path.read_text(errors="replace"), large_constants(original)))
        executable = pipeline.build("mutant", graph, Signature.contiguous(graph), Options("cpu", 1), STORE)
        symbols = sorted(free(*(size for param in graph.params for size in param.shape)), key=str)
        for change in (0, 0.3, 0.3, 0.3, 1, 1):
            sizes = {each: original.hints.sizes.get(each, 2) for each in symbols}
            sizes |= {each: random.randrange(6) for each in symbols if random.random() < change}
            arguments = [_argument(random, param.type, sizes) for param in graph.params]
            _outcome(lambda: executable.run(*arguments))  # noqa: B023

    return run


def _saved_program(random, folder):
    """A Paddle export, saved and changed. The checksum is made to match again."""
    inputs, _ = next(recordings.runs(recordings.unpack(*random.choice(_exports("pir")), folder)))
    model, path = tw.load(folder, device="reference"), folder / "model.twm"
    model.run(inputs)
    model.save(path)
    header, arrays = container.read(ModelFiles(path).span(path.name))
    if (choice := random.random()) < 0.75:
        header["graphs"][0]["text"] = mutations.of_graph_text(random, header["graphs"][0]["text"])
    elif choice < 0.9:
        header = json.loads(mutations.of_json(random, json.dumps(header)))
    container.write(path, header, [Constant(np.frombuffer(arrays.read(), np.uint8))])
    if choice >= 0.9:
        body = mutations.of_bytes(random, path.read_bytes()[:-32])
        path.write_bytes(body + blake3(body).digest())
    return lambda: _run_file(path, inputs)


KINDS = {
    "twm": _saved_program,
    "graph-text": _graph_text,
    "paddle-json": _paddle("pir", "model.json", mutations.of_json),
    "paddle-legacy": _paddle("legacy", "model.pdmodel", mutations.of_legacy_program),
    "paddle-weights": _paddle("pir", "model.pdiparams", mutations.of_bytes),
}


def _outcome(action):
    try:
        action()
    except InternalError:
        raise
    except TensorweldError:
        return "refused"
    return "ran"


def _confine():
    """A clock that runs out kills the process, by a signal that tells compiling from running."""
    in_use = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (in_use + SPARE_BYTES,) * 2)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    signal.setitimer(signal.ITIMER_PROF, SECONDS_TO_COMPILE)
    patch = pytest.MonkeyPatch()
    patch.setattr(fenced, "MOST_BYTES", 1 << 24)
    fenced.fence_every_buffer(patch)
    run, make_constant = CpuExecutable.run, Constant.__init__

    def timed(*arguments):
        signal.setitimer(signal.ITIMER_VIRTUAL, SECONDS_TO_RUN)
        try:
            return run(*arguments)
        finally:
            signal.setitimer(signal.ITIMER_VIRTUAL, 0)

    patch.setattr(CpuExecutable, "run", timed)
    patch.setattr(Constant, "__init__", lambda self, array: make_constant(self, fenced.fenced_copy(array)))


def _report(action):
    try:
        _confine()
        outcome = _outcome(action)
    except BaseException:
        return traceback.format_exc()[-4000:]
    return "wrote outside a buffer" if fenced.overruns else outcome


def try_mutant(kind, seed, folder):
    """One of `ACCEPTABLE`, or else what went wrong."""
    action, (reader, writer) = KINDS[kind](Random(f"{kind} {seed}"), folder), os.pipe()
    if (child := os.fork()) == 0:
        os.write(writer, _report(action).encode(errors="replace"))
        os._exit(0)
    os.close(writer)
    with open(reader) as pipe:
        report, status = pipe.read(), os.waitpid(child, 0)[1]
    stopped = {signal.SIGVTALRM: "ran long", signal.SIGPROF: "took too long to load or compile"}
    return report or stopped.get(os.WTERMSIG(status), f"died with status {status}")


def outcomes(kind, seeds):
    """Each seed with its outcome. For a process without threads, since it forks."""
    tw.jit(lambda x: x @ x + 1, threads=1)(np.ones((9, 9), np.float32))  # So that each child finds LLVM ready.
    parse_graph("fn() { return }")
    for seed in seeds:
        with tempfile.TemporaryDirectory() as folder:
            yield seed, try_mutant(kind, seed, Path(folder))

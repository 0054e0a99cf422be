"""`bench`: whole calls, beside ONNX Runtime with the same inputs and threads. The runtimes take turns."""

from __future__ import annotations

import importlib
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tensorweld.cli import internals
from tensorweld.cli.comparing import compare_all, report_outputs
from tensorweld.cli.model_run import ModelRun
from tensorweld.cli.rounding import rounding_noise
from tensorweld.cli.terminal import Report, duration, progress, table
from tensorweld.ir.dtypes import Array

_ROUNDS = 5
_IDLE_WINDOW, _MOST_IDLE_WINDOWS, _IDLE_LOAD = 0.02, 50, 0.1


@dataclass
class _Runtime:
    name: str
    run: Callable[[], object]
    outputs: Sequence[Array]
    first_seconds: float
    times: list[float] = field(default_factory=list)

    def take_turn(self, seconds: float) -> None:
        _wait_until_idle()
        self.run()  # Wakes its threads, and refills the caches.
        start = time.perf_counter()
        deadline = start + seconds
        while True:
            self.run()
            self.times.append((now := time.perf_counter()) - start)
            if now >= deadline:
                return
            start = time.perf_counter()

    def facts(self) -> dict[str, Any]:
        fastest, median, slow = np.percentile(self.times, [0, 50, 90]).tolist()
        times = {"median": median, "fastest": fastest, "p90": slow, "first_result": self.first_seconds}
        return {"name": self.name, "calls": len(self.times), "seconds": times}


def _wait_until_idle() -> None:
    """A pool spins for a while after its last call, on the cores that the next runtime needs."""
    for _ in range(_MOST_IDLE_WINDOWS):
        used = time.process_time()
        time.sleep(_IDLE_WINDOW)
        if time.process_time() - used < _IDLE_WINDOW * _IDLE_LOAD:
            return


def bench_call(call: ModelRun, seconds: float, tolerance: float | None) -> Report:
    start = time.perf_counter()
    outputs = call.run()
    first_seconds = call.load_seconds + time.perf_counter() - start
    own = _Runtime("tensorweld", lambda: call.model.run(call.inputs), outputs, first_seconds)
    peer = _onnx_runtime(call)
    runtimes = [own] if isinstance(peer, str) else [own, peer]
    for _ in range(_ROUNDS):
        for runtime in runtimes:
            runtime.take_turn(seconds / _ROUNDS)
    facts = [runtime.facts() for runtime in runtimes]
    rows = ([each["name"], *map(duration, each["seconds"].values()), each["calls"]] for each in facts)
    times = table(["runtime", ">median", ">fastest", ">90%", ">first result", ">calls"], rows)
    report = Report({"threads": call.threads, "runtimes": facts, "speedup": None, "no_peer": None}, [times])
    if isinstance(peer, str):
        return report + Report({"no_peer": peer}, [f"No comparison: {peer}"])
    variant, arguments = call.compile()
    found = compare_all(outputs, peer.outputs, tolerance, lambda: rounding_noise(variant.traced.graph, arguments))
    report = report_outputs([port.name for port in call.model.outputs], found) + report
    if not report.facts["agrees"]:
        failure = f"the outputs differ from {peer.name}'s, so the times are not compared; see --tolerance and `check`"
        return report + Report(failure=failure)
    speedup = float(np.median(peer.times) / np.median(own.times))
    verdict = f"tensorweld runs at {speedup:.2f}x the speed of {peer.name}, with --threads {call.threads} for both."
    return report + Report({"speedup": speedup}, [verdict])


def _onnx_runtime(call: ModelRun) -> _Runtime | str:
    """With its default optimisations, or else the reason why it cannot take part."""
    if not call.options.backend.runs_on_host_threads:
        return "ONNX Runtime is compared on the cpu device only"
    if not internals.is_onnx(call.path):
        return "ONNX Runtime reads only ONNX files"
    try:
        onnxruntime = importlib.import_module("onnxruntime")
    except ImportError:
        return "ONNX Runtime is not installed; pip install onnxruntime"
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = call.threads, 4
    _wait_until_idle()
    start = time.perf_counter()
    try:
        with progress("starting ONNX Runtime"):
            session = onnxruntime.InferenceSession(str(call.path), options, providers=["CPUExecutionProvider"])
            outputs = session.run(None, call.inputs)
    except Exception as error:  # Its errors have no base class of their own.
        return f"ONNX Runtime cannot run the model: {str(error).strip()}"
    name = f"ONNX Runtime {onnxruntime.__version__}"
    return _Runtime(name, lambda: session.run(None, call.inputs), outputs, time.perf_counter() - start)

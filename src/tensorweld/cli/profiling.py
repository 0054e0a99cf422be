"""`profile`: each kernel's time, against what this machine can do at best."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from tensorweld.backends.cpu.peaks import Peaks
from tensorweld.cli.files import require_writable, writing
from tensorweld.cli.model_run import ModelRun
from tensorweld.cli.terminal import Report, byte_size, duration, output_width, table
from tensorweld.compiler.reports import KernelTiming
from tensorweld.system.cores import usable_cores

_FOOTPRINTS = (1 << 16, 1 << 20, 1 << 24, 1 << 28)  # From a core's own cache to main memory.
_WIDTH_FOR_NODE_NAMES = 120


class _Limits:
    """A roofline. A kernel's bytes are held against a copy of no more bytes, which fits at least the same caches."""

    def __init__(self, threads: int) -> None:
        self._peaks = Peaks(usable_cores()[:threads])
        self._gflop_per_second = self._peaks.flops_per_second / 1e9
        self._copies: dict[int, float] = {}

    def nearest(self, timing: KernelTiming) -> tuple[str, float] | tuple[None, None]:
        """The limit that the kernel comes closest to, and the share of it that it reaches."""
        if timing.gflop_per_second is None or timing.gb_per_second is None:
            return None, None
        byte_count = timing.gb_per_second * 1e9 * timing.seconds
        footprint = max((each for each in _FOOTPRINTS if each <= byte_count), default=_FOOTPRINTS[0])
        if footprint not in self._copies:
            self._copies[footprint] = self._peaks.bytes_per_second(footprint) / 1e9
        arithmetic = timing.gflop_per_second / self._gflop_per_second
        traffic = timing.gb_per_second / self._copies[footprint]
        return ("FMA", arithmetic) if arithmetic > traffic else ("copy", traffic)

    def described(self) -> Report:
        copies, threads = sorted(self._copies.items()), len(self._peaks.cpus)
        facts = {
            "threads": threads,
            "gflop_per_second": self._gflop_per_second,
            "copies": [{"bytes": size, "gb_per_second": rate} for size, rate in copies],
        }
        rows = [["float32 FMA", f"{self._gflop_per_second:.0f} GFLOP/s"]]
        rows += [[f"copy of {byte_size(size)}", f"{rate:.0f} GB/s"] for size, rate in copies]
        return Report({"limits": facts}, [table([f"limit (threads: {threads})", ">measured"], rows)])


def profile_call(call: ModelRun, top: int, trace: Path | None) -> Report:
    if trace is not None:
        require_writable(trace, call.path)
    call.run()
    timings = call.model.profile(call.inputs).kernels
    limits = _Limits(call.threads) if call.options.backend.runs_on_host_threads else None
    kernels = []
    for number, timing in enumerate(timings):
        limit, share = limits.nearest(timing) if limits else (None, None)
        facts = asdict(timing)
        kernels.append({"number": number, **facts.pop("kernel"), **facts, "limit": limit, "share_of_limit": share})
    total = sum(timing.seconds for timing in timings)
    report = Report({"seconds": total, "kernels": kernels, "limits": None, "files": [str(trace)] if trace else []})
    report += _kernel_table(timings, kernels, top) + _kind_table(timings)
    report += limits.described() if limits else Report()
    if trace is not None:
        with writing(trace) as file:
            file.write(json.dumps(_trace(call.path.name, timings, kernels)).encode())
        report += Report(parts=[f"wrote {trace}, which https://ui.perfetto.dev opens"])
    return report


def _share(seconds: float, timings: Sequence[KernelTiming]) -> str:
    return f"{seconds / (sum(timing.seconds for timing in timings) or 1):.1%}"


def _kernel_table(timings: Sequence[KernelTiming], kernels: Sequence[dict[str, Any]], top: int) -> Report:
    pairs = list(zip(timings, kernels))
    shown = sorted(pairs, key=lambda pair: -pair[0].seconds)[:top] if 0 < top < len(pairs) else pairs
    rows = (
        [
            facts["number"],
            duration(timing.seconds),
            _share(timing.seconds, timings),
            *(None if rate is None else f"{rate:.1f}" for rate in (timing.gflop_per_second, timing.gb_per_second)),
            facts["limit"] and f"{facts['share_of_limit']:.0%} {facts['limit']:<4}",
            timing.kernel.summary,
            next(iter(timing.kernel.locations), None),
        ]
        for timing, facts in shown
    )
    headers = [">#", ">time", ">share", ">GFLOP/s", ">GB/s", ">of limit", "ops"]
    headers += ["from"] if output_width() >= _WIDTH_FOR_NODE_NAMES else []
    listed = table(headers, (row[: len(headers)] for row in rows))
    rest = [f"These are the {top} slowest of {len(pairs)} kernels; --top 0 lists all."] * (len(shown) < len(pairs))
    return Report(parts=[listed, *rest])


def _kind_table(timings: Sequence[KernelTiming]) -> Report:
    counts = Counter(timing.kernel.kind for timing in timings)
    seconds = {kind: sum(each.seconds for each in timings if each.kernel.kind == kind) for kind in counts}
    rows = [(kind, counts[kind], each) for kind, each in sorted(seconds.items(), key=lambda pair: -pair[1])]
    rows.append(("all", len(timings), sum(seconds.values())))
    cells = ([kind, count, duration(each), _share(each, timings)] for kind, count, each in rows)
    return Report(parts=[table(["kind", ">kernels", ">time", ">share"], cells)])


def _trace(name: str, timings: Sequence[KernelTiming], kernels: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """Chrome's trace events, with the median times end to end. Whole nanoseconds keep slices from overlapping."""
    track = {"pid": 1, "tid": 1}
    events: list[dict[str, Any]] = [
        {"ph": "M", "name": "process_name", "args": {"name": name}, **track},
        {"ph": "M", "name": "thread_name", "args": {"name": "kernels"}, **track},
    ]
    start = 0
    for timing, facts in zip(timings, kernels):
        length = round(timing.seconds * 1e9)
        span = {"ts": start / 1e3, "dur": length / 1e3}
        events.append(
            {"ph": "X", "name": timing.kernel.summary, "cat": timing.kernel.kind, "args": facts} | span | track
        )
        start += length + 1
    return {"traceEvents": events, "displayTimeUnit": "ns"}

"""Tests and times the CUDA back end on this machine's GPU, within a time limit and without a network.

The most informative steps come first. The report is rewritten every second, so it is there however the run ends.
"""

import argparse
import contextlib
import os
import signal
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
GRACE_SECONDS = 5  # For a step that is told to stop, in which pytest prints its failures.
MOST_LINES = 150

RUNTIME = [f"tests/backends/cuda/test_{each}.py" for each in ("runtime", "real_gpu", "loops", "models")]
TORCH = "tests/frontends/torch/test_gpu.py"


@dataclass
class Step:
    title: str
    command: list[str]
    deadline: float  # As a share of the whole time, so what one step saves goes to the next.
    is_markdown: bool = False
    outcome: str = "not reached"
    output: str = ""

    def section(self):
        lines = self.output.splitlines()
        if len(lines) > MOST_LINES:
            lines = [*lines[: MOST_LINES // 2], "...", *lines[-MOST_LINES // 2 :]]
        return "\n".join([f"## {self.title}", "", *(lines if self.is_markdown else ["````", *lines, "````"]), ""])


def steps_for(is_rehearsal):
    python, workers = [sys.executable, "-u", "-m"], min(os.cpu_count() or 1, 8)
    pytest = [*python, "pytest", "-q", "--tb=short", "-rf", "-p", "no:cacheprovider", f"-n{workers}", "--device=cuda"]
    pytest += ["-m", "device and not slow", "--through-cache=none", "--continue-on-collection-errors"]
    pytest += ["--stand-in", "--quick"] * is_rehearsal
    benchmark = [*python, "benchmarks.gpu", "--rounds=3", *["--rehearse"] * is_rehearsal]
    query = ["nvidia-smi", "--query-gpu=name,memory.total,compute_cap,driver_version", "--format=csv"]
    ignore = "--ignore={}".format
    return [
        *[Step("GPUs", query, 0.02)] * (not is_rehearsal),
        Step("Versions", [*python, "tensorweld", "info"], 0.04),
        Step("Tests of the runtime, streams, loops and models", [*pytest, *RUNTIME], 0.15),
        Step("Tests of torch.compile", [*pytest, TORCH], 0.24),
        Step("Tests of kernels and products", [*pytest, "tests/backends/cuda", *map(ignore, RUNTIME)], 0.33),
        Step("Tests of ops and front ends", [*pytest, "tests", ignore("tests/backends/cuda"), ignore(TORCH)], 0.5),
        Step("Benchmark", benchmark, 1, is_markdown=True),
    ]


def write_report(path, steps):
    table = ["| Step | Outcome |", "|---|---|", *(f"| {each.title} | {each.outcome} |" for each in steps), ""]
    sections = (each.section() for each in steps if each.output)
    (draft := path.with_name(f"{path.name}.draft")).write_text(
        "\n".join(["# GPU check", "", *table, *sections]), "utf-8"
    )
    draft.replace(path)


def run(step, deadline, report):
    """What the step leaves running is killed, so that it cannot disturb the next one."""
    paths = os.pathsep.join(filter(None, [str(ROOT / "src"), os.environ.get("PYTHONPATH")]))
    start, step.outcome = time.monotonic(), "cut short"
    with tempfile.NamedTemporaryFile("ab") as log:
        options = {"cwd": ROOT, "env": os.environ | {"PYTHONPATH": paths}, "stdout": log, "stderr": log}
        try:
            process = subprocess.Popen(step.command, start_new_session=True, **options)
        except OSError as error:
            step.outcome = f"failed: {error}"
            return

        def follow(until):
            while True:
                with contextlib.suppress(subprocess.TimeoutExpired):
                    process.wait(min(max(until - time.monotonic(), 0), 1))
                step.output = Path(log.name).read_text("utf-8", "replace")
                report()
                if process.returncode is not None or time.monotonic() >= until:
                    return process.returncode

        try:
            if (status := follow(deadline - GRACE_SECONDS)) is None:
                process.send_signal(signal.SIGKILL if step.is_markdown else signal.SIGINT)
                follow(deadline)
            else:
                step.outcome = "failed" if status else "passed"
            step.outcome += f" after {time.monotonic() - start:.0f} s"
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--report", type=Path, default=Path("gpu-report.md"), help="default: %(default)s")
    parser.add_argument("--seconds", type=float, default=570, help="the limit for it all (default: %(default)s)")
    parser.add_argument("--rehearse", action="store_true", help="a sample, with stand-ins for the GPU")
    options = parser.parse_args()
    for each in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(each, signal.default_int_handler)
    steps, start = steps_for(options.rehearse), time.monotonic()
    with contextlib.suppress(KeyboardInterrupt):
        for step in steps:
            run(step, start + step.deadline * options.seconds, lambda: write_report(options.report, steps))
            print(f"{step.title}: {step.outcome}", flush=True)
    write_report(options.report, steps)
    print(f"The report is {options.report}")
    return int(not all(each.outcome.startswith("passed") for each in steps))


if __name__ == "__main__":
    sys.exit(main())

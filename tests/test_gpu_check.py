"""`make check-gpu` leaves a report, however it ends."""

import signal
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.posix

CHECK = """
import sys
from tools import check_gpu

def step(title, program, deadline):
    return check_gpu.Step(title, [sys.executable, "-uc", program], deadline)

check_gpu.GRACE_SECONDS = 1
check_gpu.steps_for = lambda _: [
    step("Fine", "print('all well')", 1),
    step("Broken", "exit('a fault')", 1),
    step("Endless", "import os, time; print('so far'); os.kill(os.getppid(), {signal}); time.sleep(600)", {deadline}),
    step("Last", "print('the end')", 1),
]
sys.exit(check_gpu.main())
"""


@pytest.mark.parametrize(("name", "deadline", "last"), [("SIGCONT", 0.01, "passed"), ("SIGTERM", 1, "not reached")])
def test_a_step_that_is_cut_short_keeps_what_came_before(name, deadline, last, tmp_path):
    program, report = CHECK.format(signal=int(getattr(signal, name)), deadline=deadline), tmp_path / "report.md"
    done = subprocess.run([sys.executable, "-c", program, "--report", report], cwd=Path(__file__).parents[1])
    assert done.returncode == 1
    for part in ("Fine | passed", "all well", "Broken | failed", "a fault", "Endless | cut short", f"Last | {last}"):
        assert part in report.read_text("utf-8")

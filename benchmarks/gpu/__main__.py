"""Times tensorweld on a GPU against PyTorch's eager mode, Inductor and XLA, where those are installed.

It prints Markdown, a row as soon as it is measured. The exit status is 1 if tensorweld failed on any.
"""

import argparse
import sys
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from statistics import geometric_mean, median

from benchmarks.checks import WrongResultError, check_close
from benchmarks.gpu import worker
from benchmarks.gpu.contestants import CONTESTANTS
from benchmarks.gpu.rows import CALL_ROW, REHEARSAL_ROWS, ROWS
from benchmarks.gpu.transformer import LEAST_COSINE, Transformer

OURS = "tensorweld"
SHARE_OF_COPY, AGAINST_INDUCTOR = 0.9, 1.2  # The goals, for memory-bound rows and for the transformer.


def _brief(error):
    return f"{type(error).__name__}: {' '.join(str(error).split())[:300]}".replace("|", "/")


class Field:
    """Every contestant has a process. They compile side by side, and are timed in turns."""

    def __init__(self, names, is_rehearsal):
        self._is_rehearsal, self._processes = is_rehearsal, {}
        self.versions, self.absent = self._start(names)

    def _start(self, names):
        self._processes |= {name: ProcessPoolExecutor(1, get_context("spawn")) for name in names}
        versions, errors = self._ask(names, lambda name: (worker.start, name, self._is_rehearsal))
        for name in errors:
            self._processes.pop(name).shutdown()
        return versions, errors

    def _ask(self, names, request):
        """The answers, and the errors of those that gave none."""
        futures = {name: self._processes[name].submit(*request(name)) for name in names}
        errors = {name: _brief(error) for name, each in futures.items() if (error := each.exception())}
        return {name: each.result() for name, each in futures.items() if name not in errors}, errors

    def copy_bandwidth(self):
        return self._processes[OURS].submit(worker.copy_bandwidth, 1 << (20 if self._is_rehearsal else 30)).result()

    def measure(self, row, rounds):
        """Each one's seconds, what it learnt of the row, and the failures. A fault on a GPU ruins its process."""
        answers, errors = self._ask(list(self._processes), lambda _: (worker.prepare, row))
        prepared = {name: each for name, each in answers.items() if each}
        errors |= _disagreements(row, prepared)
        turns = {name: [] for name in prepared}
        for name in (each for _ in range(rounds) for each in prepared if each not in errors):
            seconds, failure = self._ask([name], lambda _: (worker.take_turn,))
            turns[name] += seconds.values()
            errors |= failure
        for name in errors:
            self._processes.pop(name).shutdown()
        self._start(list(errors))
        return {name: median(each) for name, each in turns.items() if name not in errors}, prepared, errors


def _disagreements(row, prepared):
    judge, errors = next((name for name in prepared if name != OURS), None), {}
    for name, each in prepared.items() if judge else ():
        try:
            if each.sample is not None:
                check_close(
                    each.sample, prepared[judge].sample, judge, LEAST_COSINE if isinstance(row, Transformer) else None
                )
        except WrongResultError as error:
            errors[name] = _brief(error)
    return errors


def _rate_and_goal(row, seconds, prepared, bandwidth):
    ours = seconds[OURS]
    if row.flops:
        has_goal = isinstance(row, Transformer) and "inductor" in seconds
        is_met = has_goal and seconds["inductor"] / ours >= AGAINST_INDUCTOR
        rate = f"{row.flops / ours / 1e12:.1f} TFLOP/s"
    else:
        share = prepared[OURS].footprint / ours / bandwidth
        has_goal, is_met, rate = row is not CALL_ROW, share >= SHARE_OF_COPY, f"{share:.0%} of copy"
    return rate, ("met" if is_met else "**missed**") * has_goal


def _line(row, seconds, prepared, errors, bandwidth):
    cells = [row.name, *(f"{seconds[name] * 1e6:.1f}" if name in seconds else "" for name in CONTESTANTS)]
    cells.append(f"{seconds['inductor'] / seconds[OURS]:.2f}x" if seconds.keys() >= {OURS, "inductor"} else "")
    cells += _rate_and_goal(row, seconds, prepared, bandwidth) if OURS in seconds else ("", "")
    cells += [f"{prepared[name].first_seconds:.2f}" if name in prepared else "" for name in (OURS, "inductor")]
    notes = [f"**{name} failed:** {error}" for name, error in errors.items()]
    notes += ["no peer checked the result"] * (list(prepared) == [OURS] and prepared[OURS].sample is not None)
    return f"| {' | '.join([*cells, '; '.join(notes)])} |"


def _summary(measured):
    ratios = {
        name: [each[name] / each[OURS] for each in measured if each.keys() >= {name, OURS}]
        for name in CONTESTANTS
        if name != OURS
    }
    means = [f"{geometric_mean(each):.2f}x {name} on {len(each)} rows" for name, each in ratios.items() if each]
    return f"Geometric means: {', '.join(means) or 'none, without a peer'}."


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("--only", nargs="+", default=[""], metavar="SUBSTRING", help="run rows with one of these")
    parser.add_argument("--peers", nargs="*", choices=(peers := list(CONTESTANTS)[1:]), default=peers)
    parser.add_argument("--rounds", type=int, default=5, metavar="N", help="turns per row (default: 5)")
    parser.add_argument("--rehearse", action="store_true", help="tiny rows without a GPU, whose times mean nothing")
    options = parser.parse_args()
    candidates = REHEARSAL_ROWS if options.rehearse else ROWS
    rows = [row for row in candidates if any(part.lower() in row.name.lower() for part in options.only)]
    if not rows or options.rounds < 1:
        parser.error("expected at least one row and one round")
    sys.stdout.reconfigure(line_buffering=True)
    field = Field([OURS, *options.peers], options.rehearse)
    for name, error in field.absent.items():
        print(f"Without {name} ({error}).")
    bandwidth, versions = field.copy_bandwidth(), ", ".join(dict.fromkeys(field.versions.values()))
    print(f"A copy reaches {bandwidth / 1e9:,.0f} GB/s; {versions}; the median of {options.rounds} rounds.\n")
    print("| Row | tensorweld, µs | Eager | Inductor | XLA | Against Inductor | Rate | Goal", end=" ")
    print("| First result, s | Inductor's | Notes |\n|---|" + "--:|" * 9 + "---|")
    measured = []
    for row in rows:
        seconds, prepared, errors = field.measure(row, options.rounds)
        print(_line(row, seconds, prepared, errors, bandwidth))
        measured.append(seconds)
    print(f"\n{_summary(measured)}")
    return not all(OURS in each for each in measured)


if __name__ == "__main__":
    sys.exit(int(main()))

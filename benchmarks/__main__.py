"""Times tensorweld against its peers. Markdown tables go to standard output, progress to standard error."""

import argparse
import os
import shlex
import sys

from benchmarks import chart, report
from benchmarks.contest import run_suite
from benchmarks.contestants import CONTESTANTS
from benchmarks.suites import SUITES
from tensorweld.backends.cpu.peaks import Peaks


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected at least 1, got {text}")
    return int(text)


def main() -> int:
    cpus = sorted(os.sched_getaffinity(0))
    keys = dict.fromkeys(suite.key for suite in SUITES)
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument(
        "--only",
        nargs="+",
        default=[""],
        metavar="SUBSTRING",
        help=f"run rows whose name or suite ({', '.join(keys)}) has one of these",
    )
    parser.add_argument("--contestants", nargs="+", choices=CONTESTANTS, default=list(CONTESTANTS))
    parser.add_argument("--rounds", type=positive, default=15, metavar="N", help="the most turns per row (default: 15)")
    parser.add_argument("--threads", type=positive, default=len(cpus), metavar="N", help="default: all CPUs")
    parser.add_argument("--chart", metavar="FILE", help="also draw every ratio, as SVG or PNG")
    options = parser.parse_args()

    if options.threads > len(cpus):
        parser.error(f"--threads is {options.threads}, but only {len(cpus)} CPUs are available")
    suites = [suite.narrowed(options.only, options.contestants) for suite in SUITES]
    suites = [suite for suite in suites if suite.rows and suite.contestants]
    if not suites:
        parser.error("no row matches --only and --contestants")

    # Workers inherit this. XLA sizes its pool from it, and nobody can put a helper thread on a spare CPU.
    os.sched_setaffinity(0, cpus[: options.threads])
    peaks = Peaks(cpus[: options.threads])
    command = shlex.join(["python", "-m", "benchmarks", *sys.argv[1:]])
    print(report.heading(command, suites, peaks, options.rounds), flush=True)

    results = []
    for suite in suites:
        results.append(run_suite(suite, options.threads, options.rounds))
        print("\n" + report.section(suite, results[-1], peaks), flush=True)
    rows = [result for each in results for result in each]
    if options.chart:
        chart.draw({result.row.name: result.ratio for result in rows if result.ratio}, options.chart)
    return int(any(entry.error for result in rows for entry in result.entries.values()))


if __name__ == "__main__":
    sys.exit(main())

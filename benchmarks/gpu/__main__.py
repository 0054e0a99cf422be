"""Times tensorweld on a GPU against PyTorch's eager mode, Inductor and XLA, and prints Markdown tables."""

import argparse
import os
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from statistics import geometric_mean, median

from benchmarks.checks import check_close
from benchmarks.gpu import worker
from benchmarks.gpu.contestants import CONTESTANTS
from benchmarks.gpu.rows import GROUPS


def measure(rows, rounds):
    """Every contestant has a process. They compile side by side, and are timed in turns."""
    os.environ["CUDA_CACHE_DISABLE"] = "1"  # The driver would remember our PTX from an earlier run.
    processes = {name: ProcessPoolExecutor(1, get_context("spawn")) for name in CONTESTANTS}
    preparing = {name: process.submit(worker.prepare, name, rows) for name, process in processes.items()}
    versions = dict.fromkeys(future.result()[0] for future in preparing.values())
    prepared = {name: dict(zip((row.name for row in rows), future.result()[1])) for name, future in preparing.items()}
    gpu, bandwidth = processes["eager"].submit(worker.copy_bandwidth).result()
    seconds = {}
    for row in rows:
        for name in CONTESTANTS if row.expected is None else ():
            check_close(prepared[name][row.name].sample, prepared["eager"][row.name].sample, f"PyTorch in {row.name}")
        turns = [
            [each.submit(worker.take_turn, row.name).result() for each in processes.values()] for _ in range(rounds)
        ]
        seconds[row.name] = dict(zip(CONTESTANTS, map(median, zip(*turns))))
    for process in processes.values():
        process.shutdown()
    print(f"{gpu}, copying {bandwidth / 1e9:,.0f} GB/s; {', '.join(versions)}; the median of {rounds} rounds.")
    return seconds, prepared, bandwidth


def summary(rows, seconds, prepared):
    def mean_speed_up(peers):
        return geometric_mean(
            min(seconds[row.name][each] for each in peers) / seconds[row.name]["tensorweld"] for row in rows
        )

    ours, theirs = (sum(prepared[name][row.name].first_seconds for row in rows) for name in ("tensorweld", "inductor"))
    return (
        f"Geometric mean: {mean_speed_up(['inductor']):.2f}x Inductor, {mean_speed_up(['eager']):.2f}x eager, "
        f"{mean_speed_up(['xla']):.2f}x XLA, {mean_speed_up(['eager', 'inductor', 'xla']):.2f}x the fastest of them. "
        f"First results took {ours:.1f} s in all, and Inductor's {theirs:.1f} s."
    )


def table(rows, seconds, prepared, bandwidth):
    yield "| Row | tensorweld, µs | Eager | Inductor | XLA | Against Inductor | Rate | First result, s | Inductor's |"
    yield "|---|" + "--:|" * 8
    for row in rows:
        times, ours = seconds[row.name], prepared["tensorweld"][row.name]
        share = ours.footprint / times["tensorweld"] / bandwidth
        rate = f"{row.flops / times['tensorweld'] / 1e12:.1f} TFLOP/s" if row.flops else f"{share:.0%} of copy"
        cells = [row.name, *(f"{each * 1e6:.1f}" for each in times.values())]
        cells += [f"{times['inductor'] / times['tensorweld']:.2f}x", rate, f"{ours.first_seconds:.2f}"]
        yield f"| {' | '.join(cells)} | {prepared['inductor'][row.name].first_seconds:.2f} |"


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("--only", nargs="+", default=[""], metavar="SUBSTRING", help="run rows with one of these")
    parser.add_argument("--rounds", type=int, default=5, metavar="N", help="turns per row (default: 5)")
    options = parser.parse_args()
    groups = {
        title: [row for row in rows if any(part.lower() in row.name.lower() for part in options.only)]
        for title, rows in GROUPS.items()
    }
    everything = [row for rows in groups.values() for row in rows]
    if not everything or options.rounds < 1:
        parser.error("expected at least one row and one round")
    seconds, prepared, bandwidth = measure(everything, options.rounds)
    for title, rows in groups.items():
        if rows:
            print(f"\n### {title}\n", *table(rows, seconds, prepared, bandwidth), sep="\n")
            print(f"\n{summary(rows, seconds, prepared)}")
    print(f"\n### All rows\n\n{summary(everything, seconds, prepared)}")


if __name__ == "__main__":
    main()

"""Fuzzes the readers of files: `python tools/fuzz_files.py paddle-json --seconds 600`. It exits with 1 on any fault."""

import argparse
import itertools
import os
import sys
import time
from collections import Counter
from pathlib import Path

os.environ |= {"TENSORWELD_CACHE_MB": "0", "OPENBLAS_NUM_THREADS": "1"}
sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from bad_files import fuzzing


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kinds", nargs="+", choices=fuzzing.KINDS)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, help="how many mutants of each kind to try, at most")
    parser.add_argument("--seconds", type=float, default=60, help="how long to go on with each kind, at most")
    parser.add_argument("--keep", type=Path, help="write the first mutant into this folder")
    options = parser.parse_args()
    has_faults = False
    for kind in options.kinds:
        if options.keep:
            options.keep.mkdir(parents=True, exist_ok=True)
            fuzzing.try_mutant(kind, options.first, options.keep)
        counts, end = Counter[str](), time.monotonic() + options.seconds
        for seed, outcome in fuzzing.outcomes(kind, itertools.islice(itertools.count(options.first), options.count)):
            if outcome not in fuzzing.ACCEPTABLE:
                print(f"--- {kind} {seed}\n{outcome}", flush=True)
                outcome, has_faults = "faults", True
            counts[outcome] += 1
            if time.monotonic() > end:
                break
        print(f"{kind}: {dict(counts)}", flush=True)
    return int(has_faults)


if __name__ == "__main__":
    sys.exit(main())

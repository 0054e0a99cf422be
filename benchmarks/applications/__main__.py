"""`python -m benchmarks.applications [NAME ...]` checks that results agree, and prints the times as Markdown."""

import sys

from benchmarks.applications.comparing import compared
from benchmarks.applications.programs import PROGRAMS

print("| Program | Version | ONNX Runtime, ms | tensorweld, ms | Ratio |\n|---|---|--:|--:|--:|")
for name in sys.argv[1:] or PROGRAMS:
    version, theirs, ours = compared(name)
    print(f"| {name} | {version} | {theirs * 1e3:,.1f} | {ours * 1e3:,.1f} | {theirs / ours:.2f} |", flush=True)

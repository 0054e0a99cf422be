"""`python -m tensorweld.onnx script.py` and `... -m module` run a program with tensorweld as its ONNX Runtime."""

from __future__ import annotations

import os
import runpy
import sys

from tensorweld.onnx import install


def main() -> None:
    match sys.argv[1:]:
        case ["-m", module, *arguments]:
            sys.argv = [module, *arguments]
            install()
            runpy.run_module(module, run_name="__main__", alter_sys=True)
        case [script, *arguments] if os.path.exists(script):
            sys.argv = [script, *arguments]
            if not sys.flags.safe_path:  # As Python does for a script, in place of the current folder.
                sys.path[0] = os.path.dirname(os.path.realpath(script))
            install()
            runpy.run_path(script, run_name="__main__")
        case given:
            missing = f"there is no file {given[0]!r}\n" if given and not given[0].startswith("-") else ""
            sys.exit(f"{missing}usage: python -m tensorweld.onnx (SCRIPT | -m MODULE) [ARGUMENT ...]")


if __name__ == "__main__":
    main()

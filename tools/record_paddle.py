"""Exports the models in `paddle_cases/`, and records Paddle's results for them in tests/data/paddle.

Paddle 3 writes the PIR archives and Paddle 2 the legacy ones; `make paddle-data` runs both.
"""

import argparse
import importlib
import io
import json
import pkgutil
import signal
import sys
import tempfile
import traceback
import warnings
from pathlib import Path

import numpy as np
import paddle
import paddle_cases

sys.path.append(str(Path(__file__).parents[1] / "tests" / "frontends" / "paddle"))
import recordings

FORMAT = "legacy" if paddle.__version__.startswith("2.") else "pir"
MOST_SECONDS = {False: 15, True: 300}  # For a small model, and for a large one.


def export(case, prefix):
    """Gives the names and shapes of the weights that it draws."""
    paddle.seed(0)
    with paddle.utils.unique_name.guard():
        model = case.make()
        model.eval()
        weights = {each.name: each for each in model.parameters() if each.dtype in (paddle.float32, paddle.float64)}
        shapes = {name: list(each.shape) for name, each in weights.items()}
        for name, array in recordings.drawn_weights(shapes):
            weights[name].set_value(array.astype(weights[name].numpy().dtype))
        specs = [
            paddle.static.InputSpec(
                [size if isinstance(size, int) else None for size in each.shape], each.dtype, f"x{at}"
            )
            for at, each in enumerate(case.inputs)
        ]
        paddle.jit.save(paddle.jit.to_static(model, input_spec=[specs], full_graph=True), str(prefix))
    return shapes


def without_call_stacks(data):
    """They hold the paths of the machine that made the export."""
    program = paddle.base.proto.framework_pb2.ProgramDesc.FromString(data)
    for op in (op for block in program.blocks for op in block.ops):
        for attribute in op.attrs:
            if attribute.name == "op_callstack":
                attribute.ClearField("strings")
    return program.SerializeToString()


def results(case, prefix):
    """The inputs and outputs of each run, from the saved files."""
    generator = np.random.RandomState(0)
    paddle.enable_static()
    try:
        for run in range(2):
            with paddle.static.scope_guard(paddle.static.Scope()):
                executor = paddle.static.Executor(paddle.CPUPlace())
                program, names, targets = paddle.static.load_inference_model(str(prefix), executor)
                inputs = {f"x{at}": each.array(generator, run) for at, each in enumerate(case.inputs)}
                feed = {name: inputs[name] for name in names}
                if case.stand_in:
                    with paddle.base.dygraph.guard():
                        outputs = [each.numpy() for each in case.stand_in(*map(paddle.to_tensor, inputs.values()))]
                else:
                    outputs = executor.run(program, {name: each.copy() for name, each in feed.items()}, targets)
            yield {f"in:{name}": each for name, each in feed.items()} | {
                f"out:{at}": each for at, each in enumerate(outputs)
            }
    finally:
        paddle.disable_static()


def record(case):
    with tempfile.TemporaryDirectory() as folder:
        shapes = export(case, Path(folder, "model"))
        runs = list(results(case, Path(folder, "model")))
        files = {each.name: each.read_bytes() for each in Path(folder).iterdir() if each.suffix != ".info"}
    if FORMAT == "legacy":
        files["model.pdmodel"] = without_call_stacks(files["model.pdmodel"])
    for number, arrays in enumerate(runs):
        np.savez(buffer := io.BytesIO(), **arrays)
        files[f"case{number}.npz"] = buffer.getvalue()
    notes = {"programs": case.programs, "is_random": case.is_random}
    if case.is_large:
        del files["model.pdiparams"]
        notes["drawn"] = shapes
    return files | {recordings.NOTES: json.dumps(notes).encode()}


def main():
    families = [module.name for module in pkgutil.iter_modules(paddle_cases.__path__)]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("families", nargs="*", default=families, help=f"any of {', '.join(families)}")
    parser.add_argument("--only", nargs="*", help="record only new cases, and those with one of these in their titles")
    parser.add_argument("--folder", type=Path, default=recordings.FOLDER, help="where the archives go")
    options, failures = parser.parse_args(), 0
    warnings.simplefilter("ignore")
    for family in options.families:
        path, recorded = options.folder / f"{family}.{FORMAT}.tar.xz", {}
        earlier = recordings.read_archive(path) if options.only is not None and path.exists() else {}
        for case in importlib.import_module(f"paddle_cases.{family}").CASES:
            if FORMAT not in case.formats:
                continue
            assert case.title not in recorded, f"two cases are called {case.title}"
            is_kept = case.title in earlier and not any(part in case.title for part in options.only)
            print(f"\r\033[K{case.title}", end="", file=sys.stderr, flush=True)  # Paddle may crash or hang.
            signal.alarm(MOST_SECONDS[case.is_large])
            try:
                recorded[case.title] = earlier[case.title] if is_kept else record(case)
            except Exception as error:
                failures += 1
                print(f"\n{case.title} fails in Paddle: {traceback.format_exception_only(error)[-1].strip()[-600:]}")
        if recorded:
            recordings.write_archive(path, recorded)
    sys.exit(failures > 0)


if __name__ == "__main__":
    main()

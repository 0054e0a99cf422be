"""The commands and their options. Each imports its work only when it runs, so that `--help` is quick."""

import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option, Typer

from tensorweld.backends.table import DEVICES
from tensorweld.cli.inputs import parse_pins
from tensorweld.cli.model_run import ModelRun
from tensorweld.cli.terminal import Report
from tensorweld.compiler.options import Options

app = Typer(
    help="Compiles, runs and examines ONNX, Paddle and .twm models.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)

Texts = list[str] | None
ModelPath = Annotated[Path, Argument(metavar="MODEL", help="An ONNX file, a Paddle export or a .twm file.")]
Inputs = Annotated[Texts, Argument(metavar="INPUT", help="NAME=FILE.npy, FILE.npz, or FILE.npy for a sole input.")]
Device = Annotated[str, Option(metavar="|".join(DEVICES), help="Where the model runs.")]
Threads = Annotated[int | None, Option(metavar="N", help="By default, the cores available.")]
Tf32 = Annotated[bool, Option("--tf32", help="Let a GPU round the operands of float32 products.")]
Pins = Annotated[
    Texts,
    Option("--pin", metavar="NAME=N[,N...]", help="Compile for this size, or shape, alone. _ leaves an axis free."),
]
Sizes = Annotated[Texts, Option("--size", metavar="NAME=N", help="A named size of the generated inputs.")]
Shapes = Annotated[Texts, Option("--shape", metavar="INPUT=N,N...", help="The shape of a generated input.")]
Seed = Annotated[int, Option(min=0, metavar="N", help="For the generated inputs.")]
Json = Annotated[bool, Option("--json", help="Print one JSON object.")]
Tolerance = Annotated[
    float | None, Option(min=0, metavar="X", help="The relative error allowed. By default, one that suits the dtype.")
]


def _finish(report: Report, as_json: bool) -> None:
    report.show(as_json)
    raise Exit(0 if report.failure is None else 1)


def _call_command(name: str) -> Callable[[Callable[..., Report]], None]:
    """Registers a command whose first parameter is a call. The options that describe one are added to its own."""

    def register(work: Callable[..., Report]) -> None:
        def command(
            model: ModelPath,
            inputs: Inputs = None,
            *,
            sizes: Sizes = None,
            shapes: Shapes = None,
            seed: Seed = 0,
            pins: Pins = None,
            device: Device = "cpu",
            threads: Threads = None,
            tf32: Tf32 = False,
            as_json: Json = False,
            **own: Any,
        ) -> None:
            call = ModelRun(model, Options(device, threads, tf32), parse_pins(pins or []), inputs or [])
            with call.generating(sizes or [], shapes or [], seed):
                report = work(call, **own)
            _finish(call.described() + report, as_json)

        *shared, _ = inspect.signature(command).parameters.values()
        _, *added = inspect.signature(work).parameters.values()
        parameters = [*shared[:2], *added, *shared[2:]]
        functools.update_wrapper(command, work, assigned=["__doc__"])
        vars(command)["__signature__"] = inspect.Signature(parameters)
        command.__annotations__ = {each.name: each.annotation for each in parameters}
        app.command(name)(command)

    return register


@app.command()
def run(
    model: ModelPath,
    inputs: Inputs = None,
    outputs: Annotated[
        Texts,
        Option("--output", "-o", metavar="[NAME=]FILE", help="FILE.npz for every output, or FILE.npy for one."),
    ] = None,
    pins: Pins = None,
    device: Device = "cpu",
    threads: Threads = None,
    tf32: Tf32 = False,
    as_json: Json = False,
) -> None:
    """Runs a model on arrays from files."""
    from tensorweld.cli.running import run_to_files

    call = ModelRun(model, Options(device, threads, tf32), parse_pins(pins or []), inputs or [])
    _finish(call.described() + run_to_files(call, outputs or []), as_json)


@_call_command("compile")
def compile_(
    call: ModelRun,
    *,
    output: Annotated[Path | None, Option("--output", "-o", metavar="FILE.twm", help="Also save the model.")] = None,
) -> Report:
    """Compiles a model into the disk cache, and may save it."""
    from tensorweld.cli.running import compile_and_save

    return compile_and_save(call, output)


@app.command("export")
def export(
    model: ModelPath,
    output: Annotated[Path, Option("--output", "-o", metavar="FOLDER", help="Its name becomes the library's.")],
    target: Annotated[
        str | None, Option(metavar="x86_64-linux|aarch64-linux|x86_64-windows", help="By default, this machine's.")
    ] = None,
    pins: Pins = None,
    as_json: Json = False,
) -> None:
    """Writes a shared library, a C header and weights, which run without Python."""
    from tensorweld.cli.exporting import export_model

    _finish(export_model(model, parse_pins(pins or []), output, target), as_json)


@app.command("inspect")
def inspect_(
    model: ModelPath,
    nodes: Annotated[bool, Option("--nodes", help="Also list the shape that each node gives.")] = False,
    pins: Pins = None,
    as_json: Json = False,
) -> None:
    """Lists inputs, outputs, inferred shapes and unsupported operators."""
    from tensorweld.cli.inspecting import inspect_model

    _finish(inspect_model(model, parse_pins(pins or []), with_nodes=nodes), as_json)


@_call_command("explain")
def explain(
    call: ModelRun,
    *,
    html: Annotated[Path | None, Option(metavar="FILE", help="Draw the kernels, with their times and code.")] = None,
) -> Report:
    """Lists the kernels, and what was fused into each."""
    from tensorweld.cli.explaining import explain_call

    return explain_call(call, html)


@_call_command("profile")
def profile(
    call: ModelRun,
    *,
    top: Annotated[int, Option(min=0, metavar="N", help="List the N slowest kernels; 0 lists all in order.")] = 20,
    trace: Annotated[Path | None, Option(metavar="FILE", help="Write a trace that Perfetto opens.")] = None,
) -> Report:
    """Times each kernel against this machine's limits."""
    from tensorweld.cli.profiling import profile_call

    return profile_call(call, top, trace)


@_call_command("bench")
def bench(
    call: ModelRun,
    *,
    seconds: Annotated[float, Option(min=0, max=3600, metavar="S", help="How long to time each runtime.")] = 2,
    tolerance: Tolerance = None,
) -> Report:
    """Times whole calls, beside ONNX Runtime if it is installed."""
    from tensorweld.cli.benching import bench_call

    return bench_call(call, seconds, tolerance)


@_call_command("check")
def check(call: ModelRun, *, tolerance: Tolerance = None) -> Report:
    """Finds the first node that differs from the reference device."""
    from tensorweld.cli.checking import check_call

    return check_call(call, tolerance)


@app.command()
def cache(
    clear: Annotated[bool, Option("--clear", help="Delete every entry.")] = False,
    as_json: Json = False,
) -> None:
    """Shows or clears the disk cache."""
    from tensorweld.cli.installation import describe_cache

    _finish(describe_cache(clear=clear), as_json)


@app.command()
def info(as_json: Json = False) -> None:
    """Shows versions, the processor and the devices."""
    from tensorweld.cli.installation import describe_installation

    _finish(describe_installation(), as_json)

"""Writes docs/functions.md from the functions that the Python front end registers."""

import inspect
import textwrap
from pathlib import Path

import numpy as np

import tensorweld as tw
from tensorweld.frontends.numpy.stand_in import OVERRIDES
from tensorweld.frontends.numpy.tracer import METHODS_LIKE_FUNCTIONS, OTHER_METHODS

PAGE = Path(__file__).parents[1] / "docs" / "functions.md"

INTRODUCTION = """\
# Functions

Everything here works on traced values and means what it does in NumPy 2. The `tw.*` names also work on plain
arrays outside `jit`. Any other `np.*` call on a traced value raises `UnsupportedError` with its name, and so
does a keyword that is not listed, except for those that change nothing, such as `out=None` and `order="C"`.
[`tw.callback`](interface.md#constants-and-callbacks) calls such a function in Python.
[Coming from NumPy](numpy.md) has the rules, and the exceptions to them.

`python tools/generate_function_table.py` writes this page from the code.
"""

ATTRIBUTES = (
    "T",
    "at",
    "device",
    "dtype",
    "imag",
    "itemsize",
    "mT",
    "nbytes",
    "ndim",
    "real",
    "shape",
    "size",
)

# The title of each module's section.
TITLES = {
    "creation": "Creation and conversion",
    "ufuncs": "Elementwise",
    "reductions": "Reductions and running totals",
    "shaping": "Views",
    "joining": "Joining, repeating and padding",
    "indexing": "Indexing",
    "sorting": "Sorting and searching",
    "products": "Products and norms",
    "linalg": "Linear algebra",
    "fft": "Fourier transforms",
    "einsum": "Einsum",
    "control": "Control flow",
    "sparse": "Sums and norms that take a RowSparse",
}


def numpy_names():
    """From each override to the `np.*` names that lead to it."""
    names = {}
    for prefix, module in (("np", np), ("np.linalg", np.linalg), ("np.fft", np.fft)):
        for name, function in sorted(vars(module).items()):
            if callable(function) and not name.startswith("_") and function in OVERRIDES:
                names.setdefault(OVERRIDES[function], []).append(f"{prefix}.{name}")
    return names


def parameters(function):
    bare = [each.replace(annotation=each.empty) for each in inspect.signature(function).parameters.values()]
    text = str(inspect.Signature(bare))[1:-1].replace(", /", "")
    ufunc = vars(np).get(function.__name__)
    return text.replace("*operands", "x, *" if ufunc.nin == 1 else "x1, x2, *") if isinstance(ufunc, np.ufunc) else text


def quoted(names):
    return ", ".join(f"`{name}`" for name in names)


def sections():
    ours = {}
    for name in sorted(tw.__all__):
        if inspect.isfunction(function := getattr(tw, name)):
            ours.setdefault(function, []).append(f"tw.{name}")
    numpys = numpy_names()  # Only now, since using tw's names is what imports and registers some of them.
    rows = {module: [] for module in TITLES}
    for function in ours | numpys:
        module = "products" if function is tw.matmul else function.__module__.rpartition(".")[2]
        if module in rows:
            own, theirs = ours.get(function, []), numpys.get(function, [])
            row = f"| {quoted(own)} | {quoted(theirs)} | `{parameters(function)}` |"
            rows[module].append(((own or theirs)[0].rpartition(".")[2], row))
    for module, title in TITLES.items():
        table = "\n".join(row for _, row in sorted(rows[module]))
        yield f"## {title}\n\n| tensorweld | NumPy | Parameters |\n|---|---|---|\n{table}\n"


def methods():
    ufuncs = sorted({key for key in OVERRIDES if isinstance(key, np.ufunc)}, key=lambda each: each.__name__)
    listed = {
        "Array methods": quoted(sorted([*METHODS_LIKE_FUNCTIONS, *OTHER_METHODS])),
        "Array attributes": quoted(ATTRIBUTES),
        **{
            f"`ufunc.{method}`": quoted(each.__name__ for each in ufuncs if getattr(each, method) in OVERRIDES)
            for method in ("reduce", "accumulate", "at")
        },
        "`ufunc.outer`": "every elementwise ufunc of two operands above",
    }
    items = (textwrap.fill(f"- {key}: {text}.", 110, subsequent_indent="  ") for key, text in listed.items())
    return "## Methods\n\n" + "\n".join(items) + "\n"


def page():
    return "\n".join([INTRODUCTION, *sections(), methods()])


if __name__ == "__main__":
    PAGE.write_text(page())

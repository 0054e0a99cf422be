"""Writes docs/functions.md from the functions that the Python front end registers."""

import inspect
import math
import textwrap
from pathlib import Path

import numpy as np

import tensorweld as tw
from tensorweld.frontends.numpy.functions.algebra.scipys import LINALG
from tensorweld.frontends.numpy.functions.arrays.callbacks import CALLBACKS
from tensorweld.frontends.numpy.functions.elementwise import special
from tensorweld.frontends.numpy.functions.scalars.loops import LOOPS
from tensorweld.frontends.numpy.functions.scalars.math_module import MATH
from tensorweld.frontends.numpy.stand_in import OVERRIDES
from tensorweld.frontends.numpy.tracer import METHODS_LIKE_FUNCTIONS, OTHER_METHODS

PAGE = Path(__file__).parents[1] / "docs" / "functions.md"

INTRODUCTION = """\
# Functions

Everything here works on traced values and means what it does in NumPy 2. The `tw.*` names also work on plain
arrays outside `jit`. Any other `np.*` call on a traced value raises `UnsupportedError` with its name, and so
does a keyword that is not listed, except for those that change nothing, such as `order="C"`.
Any of them takes an `out=` keyword with the dtype and shape of its result.
[`tw.callback`](interface.md#constants-and-callbacks) calls such a function in Python.
[Coming from NumPy](numpy.md) has the rules, and the exceptions to them.

`python tools/generate_function_table.py` writes this page from the code.
"""

LEFT_OUT_INTRODUCTION = """\
These are refused on the contents of an argument. Those that compute from values alone still run on what is known while
compiling.
"""

ATTRIBUTES = (
    "T",
    "at",
    "device",
    "dtype",
    "flat",
    "imag",
    "itemsize",
    "mT",
    "nbytes",
    "ndim",
    "real",
    "shape",
    "size",
)

# The title of the section that lists these modules' functions.
TITLES = {
    "creation grids": "Creation and conversion",
    "choosing representation special ufuncs": "Elementwise",
    "reductions": "Reductions and running totals",
    "correlation histograms quantiles": "Quantiles, histograms and covariances",
    "shaping": "Views",
    "editing joining padding": "Joining, repeating, padding and editing",
    "index_arrays indexing putting": "Indexing",
    "sets sorting": "Sorting, searching and sets",
    "calculus polynomials signals": "Calculus, signals and polynomials",
    "products": "Products and norms",
    "linalg": "Linear algebra",
    "fft": "Fourier transforms",
    "einsum": "Einsum",
    "control": "Control flow",
    "sparse": "Sums and norms that take a RowSparse",
}

STRIDE_TRICKS = "np.lib.stride_tricks", np.lib.stride_tricks

# These are compiled too, but have no entry in the table of overrides.
INTERPRETED = "array2string array_repr array_str errstate fromfunction fromiter ndenumerate ndindex vectorize"
ON_TYPES = "dtype finfo iinfo isdtype isscalar issubdtype mintypecode promote_types"

# All other public names of NumPy that can be called, apart from its scalar types, by reason.
LEFT_OUT = {
    "They read or write files or raw memory": """frombuffer fromfile fromregex fromstring genfromtxt load loadtxt memmap
        save savetxt savez savez_compressed ndarray.ctypes ndarray.data ndarray.dump ndarray.dumps ndarray.tobytes
        ndarray.tofile""",
    "They make text": "base_repr binary_repr format_float_positional format_float_scientific typename",
    "They are for dates, records or arrays of objects, which have no compiled dtype": """busday_count busday_offset
        busdaycalendar datetime_as_string datetime_data frompyfunc is_busday isnat recarray ndarray.getfield
        ndarray.setfield""",
    "They ask about or change an array's memory, which the compiler lays out as it likes": """isfortran may_share_memory
        shares_memory lib.stride_tricks.as_strided ndarray.base ndarray.flags ndarray.resize ndarray.setflags
        ndarray.strides""",
    "They make objects with arithmetic of their own": "asmatrix bmat matrix poly1d",
    "They are iterators or types with hidden state; write a loop": "broadcast flatiter nditer nested_iters ufunc",
    "Their result is a plan or a dtype that follows from values": "einsum_path min_scalar_type",
    "They are new in NumPy 2.6": "minmax top_k",
    "They are about NumPy's own settings and build": """get_include get_printoptions getbufsize geterr geterrcall info
        printoptions set_printoptions setbufsize seterr seterrcall show_config show_runtime test""",
}


def numpy_names():
    """From each override to the `np.*` names that lead to it."""
    names = {}
    for prefix, module in (("np", np), ("np.linalg", np.linalg), ("np.fft", np.fft), STRIDE_TRICKS):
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
    rows = {module: [] for modules in TITLES for module in modules.split()}
    for function in ours | numpys:
        module = "products" if function is tw.matmul else getattr(function, "__module__", "").rpartition(".")[2]
        if module in rows:
            own, theirs = ours.get(function, []), numpys.get(function, [])
            row = f"| {quoted(own)} | {quoted(theirs)} | `{parameters(function)}` |"
            rows[module].append(((own or theirs)[0].rpartition(".")[2], row))
    for modules, title in TITLES.items():
        table = "\n".join(row for _, row in sorted(row for module in modules.split() for row in rows[module]))
        yield f"## {title}\n\n| tensorweld | NumPy | Parameters |\n|---|---|---|\n{table}\n"


def methods():
    interpreted = [*INTERPRETED.split(), *(each.__name__ for each in CALLBACKS)]
    scipys = [*special.FORMULAS, "psi", *(each.__name__ for each in special.FUNCTIONS)]
    listed = {
        "Array methods": quoted(sorted([*METHODS_LIKE_FUNCTIONS, *OTHER_METHODS, "item", "tolist"])),
        "Array attributes": quoted(ATTRIBUTES),
        "Methods of every elementwise ufunc": quoted(["accumulate", "at", "outer", "reduce", "reduceat"]),
        "Functions of NumPy's that loop, make text or call yours": quoted(sorted(interpreted)),
        "Questions about types": quoted(ON_TYPES.split()),
        "`scipy.special`, for real numbers": quoted(sorted(scipys)),
        "`scipy.linalg`": quoted(each.__name__ for each in LINALG),
        "`scipy.fft`": "all that `np.fft` has, and " + quoted(["hfft2", "hfftn", "ihfft2", "ihfftn"]),
        "`math`, with Python's exceptions": quoted(
            sorted(each.__name__ for each in (*MATH, *LOOPS, math.dist, math.prod))
        ),
    }
    items = (textwrap.fill(f"- {key}: {text}.", 110, subsequent_indent="  ") for key, text in listed.items())
    return "## Methods, SciPy and `math`\n\n" + "\n".join(items) + "\n"


def left_out():
    rows = "\n".join(f"| {quoted(names.split())} | {reason}. |" for reason, names in LEFT_OUT.items())
    return f"## Left out\n\n{LEFT_OUT_INTRODUCTION}\n| `np.*` | Why |\n|---|---|\n{rows}\n"


STANDARD = """\
## The array API standard

`tensorweld` is the namespace that `x.__array_namespace__()` gives for a traced array, with `linalg` and `fft`. It
passes 1,371 of the 1,383 tests of array-api-tests (commit 55fcc60, version 2025.12, 20 examples each). The other 12 are
about the operators `//` and `//=` at infinities, which are NumPy's own.

Where NumPy departs from the standard, `np.name` keeps NumPy's results and `tw.name` has the standard's:

| Function | `tw.name` | `np.name` |
|---|---|---|
| `floor_divide` with an infinite operand | `inf` for `inf // 2`, and `-0.0` for `1 // -inf` | NaN, and -1 |
| `expm1` of a complex number that is not finite | `exp(z) - 1` | May have NaN parts |
| `linalg.eig`, `linalg.eigvals` | Always complex | Real if all eigenvalues are |
| `finfo(...).eps`, `max`, `min`, `smallest_normal` | Python's floats | NumPy's scalars |
"""


def page():
    return "\n".join([INTRODUCTION, *sections(), methods(), left_out(), STANDARD])


if __name__ == "__main__":
    PAGE.write_text(page())

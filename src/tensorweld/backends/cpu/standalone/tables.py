"""The C tables that tell `host.c` about one model, and about the runtime's records."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from tensorweld.backends.cpu.runtime import core
from tensorweld.backends.cpu.runtime.abi import CONTEXT_WORDS, Argument, Context, Status
from tensorweld.backends.cpu.standalone.objects import Code, Variant
from tensorweld.backends.cpu.standalone.weights import CHECKSUM_FACTOR, WeightsFile
from tensorweld.backends.protocol import ExportJob, Port
from tensorweld.ir.dtypes import SHORT_NAMES, DType, part_dtype
from tensorweld.plan.sites import Site
from tensorweld.support.errors import IndexingError, ShapeError, UnsupportedError
from tensorweld.system.cores import MOST_THREADS

_MOST_AXES, _MOST_VALUES = 16, 8
_MARKS = 7_777_777_701, 7_777_777_702  # Stand for an index and its extent while their message is made.


def _text(data: bytes) -> str:
    """A string literal, whatever the bytes."""
    plain = (chr(byte) if (chr(byte).isalnum() and byte < 128) or byte == 32 else f"\\{byte:03o}" for byte in data)
    return f'"{"".join(plain)}"'


def _words(text: str) -> bytes:
    """Bytes up to 8 mean something else in a message."""
    return "".join(each if each >= "\t" else " " for each in text).encode(errors="replace")


def _braced(items: Iterable[object]) -> str:
    return f"{{{', '.join(map(str, items)) or 0}}}"


def _array(kind: str, items: Iterable[object]) -> str:
    return f"(const {kind}[]){_braced(items)}"


def _dtype(dtype: DType) -> str:
    return f"TW_{dtype.name.upper()}"


def _rank(rank: int) -> int:
    if rank > _MOST_AXES:
        raise UnsupportedError(f"an exported library's inputs and outputs have at most {_MOST_AXES} axes, not {rank}")
    return rank


def _port(port: Port) -> str:
    sizes = (size if isinstance(size, int) else -1 for size in port.shape or ())
    rank = -1 if port.shape is None else _rank(len(port.shape))
    return _braced([_text(_words(port.name)), _dtype(port.dtype), rank, _braced(sizes)])


def _site(site: Site) -> str:
    if site.error:
        error = site.failure([])  # Its sizes stay formulas, and their symbols' values follow.
        shown = [_words(f"{each} = ") + bytes([at + 1]) for at, each in enumerate(site.reported[:_MOST_VALUES])]
        message = _words(str(error)) + b", where " * bool(shown) + b", ".join(shown)
    else:
        message = _words(str(error := site.failure(_MARKS)))
        for at, mark in enumerate(_MARKS):
            message = message.replace(b"%d" % mark, bytes([at + 1]))
    status = "INDEX" if isinstance(error, IndexingError) else "SHAPE" if isinstance(error, ShapeError) else "ARGUMENT"
    return _braced([f"TW_BAD_{status}", _text(message)])


def _variant(variant: Variant, weights: WeightsFile) -> str:
    plan, inputs, pinned = variant.source
    parameters = [
        _braced(["RANDOM_STATE" if at is None else at, _rank(param.type.rank), *_pinned(pinned, at)])
        for at, param in zip(inputs, plan.params, strict=True)
    ]
    tables = [
        _array("Parameter", parameters),
        _array("int", map(weights.position_of, variant.constants)),
        _array("Result", (_braced([_dtype(type.dtype), _rank(type.rank)]) for _, type in plan.results)),
        _array("Site", map(_site, plan.sites)),
    ]
    return _braced([variant.entry, len(parameters), len(variant.constants), *tables]) + "\n"


def _pinned(pinned: Mapping[int, bytes], at: int | None) -> Sequence[object]:
    return (_text(pinned[at]), len(pinned[at])) if at is not None and at in pinned else ()


def model_tables(job: ExportJob, codes: Sequence[Code], weights: WeightsFile) -> str:
    variants = [variant for code in codes for variant in code.variants]
    sets = (
        _braced([f'"{code.name}"', f"runs_{code.name}", len(code.variants), _array("Variant", rows)])
        for code in codes
        for rows in [[_variant(each, weights) for each in code.variants]]
    )
    draws = any(None in each.source.inputs for each in variants)
    lines = [
        *dict.fromkeys(f"int64_t {each.entry}(int64_t *, int64_t *, char **, int64_t *);" for each in variants),
        f"enum {{ INPUT_COUNT = {len(job.inputs)}, OUTPUT_COUNT = {len(job.outputs)}, DRAWS = {draws:d} }};",
        f"static const tw_port input_ports[] = {_braced(map(_port, job.inputs))};",
        f"static const tw_port output_ports[] = {_braced(map(_port, job.outputs))};",
        f"static const InstructionSet instruction_sets[] = {_braced(sets)};",
        f"static const int64_t array_bytes[] = {_braced(weights.sizes)};",
        f"#define WEIGHTS_CHECKSUM {weights.checksum}ULL",
    ]
    for name, kind, fact in (
        ("names", "char *const", lambda dtype: f'"{dtype.name}"'),
        ("bytes", "int", lambda dtype: dtype.itemsize),
        ("alignments", "int", lambda dtype: part_dtype(dtype).itemsize),
    ):
        lines.append(
            f"static const {kind} dtype_{name}[] = {_braced(f'[{_dtype(it)}] = {fact(it)}' for it in SHORT_NAMES)};"
        )
    return "\n".join([*lines, ""])


def abi_header() -> str:
    kinds = {"ARGUMENT": Argument, "CONTEXT": Context, "RUN": Status}  # Windows has macros that start with STATUS.
    words = {f"{prefix}_{each.name}": int(each) for prefix, kind in kinds.items() for each in kind}
    words |= {"ARGUMENT_WORDS": len(Argument), "CONTEXT_WORDS": CONTEXT_WORDS, "MOST_THREADS": MOST_THREADS}
    functions = (f"[CONTEXT_{word.name}] = (intptr_t){name}" for word, name in core.CONTEXT_FUNCTIONS.items())
    return f"""enum {_braced(f"{name} = {value}" for name, value in words.items())};
#define CONTEXT_FUNCTIONS {", ".join(functions)}
#define CHECKSUM_FACTOR {CHECKSUM_FACTOR}ULL
void tensorweld_pool_reset(void), tensorweld_allocator_reset(void), tensorweld_trim(void), tensorweld_release(void *);
void tensorweld_pool_parallel(void), tensorweld_reserve(void), tensorweld_poll(void);
void *tensorweld_pool_worker(void *), *tensorweld_allocate(int64_t, int64_t);
int64_t tensorweld_clock(void);
"""

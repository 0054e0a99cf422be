"""Graphs from files: lies are refused or caught when they run, and what our front ends make is admitted."""

import numpy as np
import pytest
from backends.cpu import fenced
from frontends.onnx import standard_cases
from frontends.paddle import recordings
from frontends.paddle.test_recordings import assert_matches, is_small
from ops.op_cases import FAMILIES
from ops.running import build_graph
from ops.test_registry import all_of

from tensorweld.backends.reference.interpreter import ReferenceExecutable
from tensorweld.compiler import pipeline
from tensorweld.compiler.options import Options
from tensorweld.ir.graph.constant import Constant
from tensorweld.ir.graph.nodes import REGISTRY
from tensorweld.ir.graph.signature import Signature
from tensorweld.ir.text.parser import parse_graph
from tensorweld.ir.text.printer import large_constants, print_graph
from tensorweld.passes.admit import admit
from tensorweld.runtime.weights import STORE
from tensorweld.support.errors import FileFormatError, IndexingError, ShapeError

ONLY_MADE_BY_PASSES = {
    "procedure",
    "procedure_in_place",
    "patch_product",
    "channels_last",
    "plane_pool",
    "plane_product",
    "reduce_dot",
    "softmax_weight",
    "winograd_pixels",
    "winograd_points",
}
NEED_PYTHON = {"python_call", "unwind"}
FIXED = "%x: f32[4], %m: f32[2, 3], %image: f32[1, 2, 4, 4], %i: i64[2], %k: i64[], %p: bool[]"
SLIDING = "strides=(1, 1), dilations=(1, 1), padding=(0, 0)"
LOOP = "%q, %y = loop %p, %x, counter=c, {} fn(%a: bool[], %b: f32[{}]) {{ return %a, {} }}"


def through_text(graph):
    return admit(parse_graph(print_graph(graph), large_constants(graph)))


def test_every_op_has_a_contract_unless_no_file_may_hold_it():
    assert {name for name, op in REGISTRY.items() if op.contract is None} == ONLY_MADE_BY_PASSES | NEED_PYTHON


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("%y = slice %x, starts=(2,), steps=(1,), shape=(3,)", "slice needs to stay inside"),
        ("%y = slice %x, starts=(1,), steps=(-1,), shape=(3,)", "slice needs to stay inside"),
        ("%y = slice %m, starts=(0,), steps=(1, 1), shape=(1, 1)", "slice needs a start"),
        ("%y = slice %m, starts=(9, 0), steps=(1, 1), shape=(1, 0)", "slice needs to stay inside"),
        ("%y = reshape %x, shape=(5,)", "as many elements"),
        ("%y = reshape %x, shape=(-2, -2)", "not negative"),
        ("%y = reshape %x, shape=4", "expected reshape's shape to be a tuple"),
        ("%y = reshape %x, shape=(4.0,)", "expected reshape's shape"),
        ("%y = reshape %x, shape=(4,), symbol=s", "takes the attributes"),
        ("%y = assume %x, shape=(8,)", "its operand's sizes"),
        ("%y = broadcast %x, shape=(8,)", "1 or the result's"),
        ("%y = iota length=4611686018427387904, start=0, step=1", "at most"),
        ("%y = concat %x, %x, axis=-1", "an integer from 0"),
        ("%y = add %x, %x, %x", "add takes 2 operands"),
        ("%y = exp %x { return }", "takes 0 regions"),
        ("%y = reduce_sum %x, axes=(-1,)", "ascending axes"),
        ("%y = softmax %x, axes=(1,)", "axes that its operand has"),
        ('%y = cumulative %x, axis=1, combiner="add"', "an axis that its operand has"),
        ('%y = cumulative %x, axis=0, combiner="system"', "one of add"),
        ("%y = recurrence %x, %m", "of one shape"),
        ("%y = argsort %k", "an axis to sort"),
        ('%y = einsum %x, equation="i->ii"', "an explicit equation"),
        ("%y = random_bits %i, shape=(2,), stream=0", "a key of two uint32"),
        ("%y = true_positions %x, count=2", "a vector of bools"),
        ("%y = check_index %i, extent=0, wraps=True", "not empty"),
        ("%y = lookup %m, %x, padding=None", "int64 indices"),
        ("%j = iota length=5, start=0, step=1; %y = gather %x, %j", "indices in range"),
        ("%y = windows %x, axes=(0,), taps=(2,), sizes=(4,), strides=(1,), dilations=(1,)", "stay inside"),
        (f"%y = max_pool %image, taps=(0, 1), sizes=(1, 1), {SLIDING}", "not empty"),
        (f"%y = conv %image, %image, groups=0, sizes=(1, 1), {SLIDING}", "an integer from 1"),
        ("%y = winograd_points %t, tiles=(1, 1, 1)", "the compiler's own op"),
        ("%y = row_sparse %i, %m, height=4", "cannot be row-sparse"),
        ('check condition=1 == 0, error="blaming", message=(); %y = exp %x', "one of TensorweldError"),
        ("define_size %k, symbol=big; %y = size size=big", "bounds that nothing ensures"),
        ("define_size %k, symbol=low; %y = size size=low", "bounds that nothing ensures"),
        (LOOP.format("limit=c, defines=()", 4, "%b"), "known before it starts"),
        (LOOP.format("limit=1, defines=()", 4, "%m"), "types that it starts with"),
        (LOOP.format("limit=1, defines=((1, 1, s),)", "4, s", "%b"), "has no axis 1"),
        ("%y, %z = cond %p, defines=((0, 0, s), (1, 0, s)) { return %x, %x } { return %x, %x }", "a new symbol"),
        ("%y = cond %p, defines=((0, 0, s),) { %z = reshape %x, shape=(s,); return %z } { return %x }", "not use"),
        ("%y = cond %p fn(%a: f32[4]) { return %a } { return %x }", "without parameters"),
        ("%y = constant data=bool[2] $0", "bools stored as 0 or 1"),
    ],
)
def test_what_is_false_is_refused(body, message):
    text = f"fn({FIXED}, %t: f32[1, 6, 6, 1]) where big >= 5, low < 3 {{ {body}; return %y }}"
    with pytest.raises(FileFormatError, match=message):
        admit(parse_graph(text, [Constant(np.array([0, 2], np.uint8).view(bool))]))


def compiled(body, monkeypatch):
    """For a body with the vector `%x` of size `n`, and the number `%k`."""
    fenced.fence_every_buffer(monkeypatch)
    graph = admit(parse_graph(f"fn(%x: f32[n], %k: i64[]) where m >= -inf {{ {body}; return %y }}"))
    executable = pipeline.build("admitted", graph, Signature.contiguous(graph), Options("cpu", 1), STORE)
    return lambda n, k: executable.run(fenced.fenced_copy(np.arange(n, dtype=np.float32)), np.array(k))


READ_SIZE = "%a = absolute %k; %b = negative %a; %c = add %k, %b; %d = add %c, %a; define_size %d"
WHOLE_LOOP = """%p = literal value=bool(True); %start = slice %x, starts=(0,), steps=(1,), shape=(1,)
    %q, %y = loop %p, %start, counter=c, limit=m, defines=() fn(%f: bool[], %s: f32[1]) {
        %row = slice %x, starts=(c,), steps=(1,), shape=(1,); return %f, %row }"""


@pytest.mark.parametrize(
    ("body", "good", "expected", "bad", "error"),
    [
        ("%y = slice %x, starts=(2,), steps=(1,), shape=(2,)", (4, 0), [2, 3], (3, 0), None),
        ("%y = reshape %x, shape=(2,)", (2, 0), [0, 1], (1, 0), None),
        ("define_size %k, symbol=m; %y = slice %x, starts=(3 % m,), steps=(1,), shape=(1,)", (2, 2), [1], (2, 0), None),
        (f"{READ_SIZE}, symbol=m; %y = assume %x, shape=(m,)", (2, 2), [0, 1], (2, 900), ShapeError),
        (
            "define_size %k, symbol=s; %y = slice %x, starts=(min(s, n),), steps=(-1,), shape=(0,)",
            (2, 1),
            [],
            (2, -1),
            IndexingError,
        ),
        ("%y = gather %x, %k", (3, 2), 2, (3, 3), IndexingError),
        ("%j = check_index %k, extent=9, wraps=False; %y = gather %x, %j", (3, 2), 2, (3, 8), IndexingError),
        ('%z = literal value=f32(7); %y = scatter %x, %z, %k, mode="set"', (2, 1), [0, 7], (2, -1), IndexingError),
        (f"define_size %k, symbol=m; {WHOLE_LOOP}", (3, 3), [2], (3, 4), ShapeError),
        (
            f"%w = reshape %x, shape=(3,); %y = slice %w, starts=(min(n*{2**62}, 1),), steps=(1,), shape=(1,)",
            None,
            None,
            (3, 0),
            None,
        ),
    ],
)
def test_what_is_unknown_is_checked(body, good, expected, bad, error, monkeypatch):
    """An `error` of None stands for a failed guard."""
    run = compiled(body, monkeypatch)
    if good:
        np.testing.assert_array_equal(run(*good)[0], expected)
    if error is None:
        assert run(*bad) is None
    else:
        with pytest.raises(error):
            run(*bad)
    assert not fenced.overruns


def test_a_claim_that_indices_are_distinct_is_dropped(monkeypatch):
    body = """%j = reshape %k, shape=(1,); %all = broadcast %j, shape=(n,); %rows = distinct %all
        %y = scatter %x, %x, %rows, mode="add" """
    np.testing.assert_array_equal(compiled(body, monkeypatch)(64, 1)[0], [0, 1 + sum(range(64)), *range(2, 64)])


@pytest.mark.parametrize("name", FAMILIES)
def test_each_op_is_admitted_as_it_is_built(name):
    family = FAMILIES[name]
    dtype = next((each for each in family.dtypes if each == np.float32), family.dtypes[0])
    cases, operands = [each for each in family.cases_for(dtype) if REGISTRY[each.name].contract], family.operands(dtype)
    graph = build_graph(all_of(cases), operands)
    both = (ReferenceExecutable(each, Signature.contiguous(each)) for each in (graph, through_text(graph)))
    for expected, actual in zip(*(each.run(*operands) for each in both), strict=True):
        assert actual.tobytes() == expected.tobytes()


@pytest.fixture
def admitting(monkeypatch):
    """The reference device runs each graph as a file would bring it."""
    graphs, make = [], ReferenceExecutable.__init__

    def make_admitted(self, graph, signature):
        graphs.append(graph)
        make(self, through_text(graph), signature)

    monkeypatch.setattr(ReferenceExecutable, "__init__", make_admitted)
    yield
    assert graphs


@pytest.mark.lengthy
def test_paddle_exports_are_admitted(admitting, tmp_path_factory):
    for archive, title in [each for each in recordings.listed() if is_small(*each)][::20]:
        assert_matches(archive, title, tmp_path_factory.mktemp("export"), "reference")


@pytest.mark.parametrize("step", [25, pytest.param(1, marks=pytest.mark.slow)])
@pytest.mark.lengthy
def test_onnx_cases_are_admitted(admitting, step):
    refused = standard_cases.listed_refusals()
    for case in standard_cases.all_cases()[::step]:
        assert standard_cases.refusal_of(case, "reference", symbolic=True) == refused.get(case.name)


def test_an_empty_operand_is_never_read(monkeypatch):
    body = """%none = slice %x, starts=(0,), steps=(1,), shape=(0,); %image = reshape %none, shape=(1, 0, 40, 40)
        %y = conv %image, %image, groups=1, strides=(1, 1), dilations=(1, 1), padding=(0, 0), sizes=(2, 2)"""
    np.testing.assert_array_equal(compiled(body, monkeypatch)(1, 0)[0], np.zeros((1, 1, 2, 2)))

import json
import sys
from itertools import pairwise
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from cli.samples import HOSTILE, NEGATION, PAIR, layers
from frontends.onnx.models import save
from frontends.paddle import recordings

from tensorweld.cli.comparing import compare
from tensorweld.ir.graph.nodes import REGISTRY


def shapes(facts, key="inputs"):
    return {port["name"]: port["shape"] for port in facts[key]}


def test_inspect_infers_symbolic_shapes(command, tmp_path):
    model = save(tmp_path, "(float[n, 3] x) => (float[?, ?] y) { t = Transpose(x) y = Concat<axis=1>(t, t) }")
    facts = command.json("inspect", model, "--nodes")
    assert (shapes(facts), shapes(facts, "outputs"), facts["unsupported"]) == ({"x": ["n", 3]}, {"y": [3, "2*n"]}, {})
    assert facts["nodes"][0] == {"node": "node 't' (Transpose)", "types": ["f32[3, n]"]}
    assert "[3, 8]" in command.text("inspect", model, "--pin", "n=4")


def test_inspect_lists_every_unsupported_operator(command, tmp_path):
    nodes = " ".join(f"v{at + 1} = com.example.Op{at % 20}(v{at})" for at in range(21))
    model = save(tmp_path, f"(float[n] v0) => (float[n] v21) {{ {nodes} }}")
    facts = command.json("inspect", model)
    assert len(facts["unsupported"]) == 20 and facts["unsupported"]["com.example.Op0"] == ["node 'v1'", "node 'v21'"]
    assert (shapes(facts), shapes(facts, "outputs")) == ({"v0": ["n"]}, {"v21": ["n"]})
    assert command.text("inspect", model).count("com.example.Op") == 20
    assert "more lines" in command.error("compile", model)


def test_inspect_lists_the_operators_that_a_paddle_model_lacks(command, tmp_path):
    [program] = recordings.unpack("models", "small_cnn", tmp_path).glob("*.json")
    inputs = command.json("inspect", program)["inputs"]
    program.write_text(program.read_text().replace('"1.conv2d"', '"1.novelty"'))
    facts = command.json("inspect", program)
    assert list(facts["unsupported"]) == ["novelty"]
    assert list(shapes(facts)) == [port["name"] for port in inputs]


@pytest.mark.parametrize("options, rows", [([], 1), (["--size", "n=5"], 5), (["--shape", "y=4,3"], 4), (["x.npy"], 7)])
def test_generated_inputs_share_their_sizes(command, tmp_path, options, rows):
    np.save("x.npy", np.ones((7, 3), np.float32))
    model = save(tmp_path, PAIR)
    assert shapes(command.json("compile", model, *options, "--device", "reference")) == {"x": [rows, 3], "y": [rows, 3]}
    assert f"[n={rows}, 3]" in command.text("explain", model, *options, "--device", "reference")


@pytest.mark.parametrize(
    "options, message",
    [
        (["--size", "m=1"], "free sizes are ['n']"),
        (["--size", "n"], "expected --size as NAME=VALUE"),
        (["--shape", "z=1"], "the inputs to generate are ['x', 'y']"),
        (["--shape", "x=2,3", "--shape", "y=4,3"], "generated inputs: x [2, 3], y [4, 3]"),
        (["--size", f"n={10**17}"], "memory"),
        (["-o", "model.onnx"], "ends in .twm"),
    ],
)
def test_bad_sizes_are_named(command, tmp_path, options, message):
    assert message in command.error("compile", save(tmp_path, PAIR), *options)


@pytest.mark.parametrize("options, length", [([], 2), (["--size", "past=9"], 10), (["--shape", "new=5"], 6)])
def test_generated_sizes_follow_what_the_model_implies(command, tmp_path, options, length):
    ports = "(float[total] mask, float[past] old, float[n] new) => (float[?] y)"
    model = save(tmp_path, f"{ports} {{ all = Concat<axis=0>(old, new) y = Mul(all, mask) }}")
    found = shapes(command.json("compile", model, *options, "--device", "reference"))
    assert found["mask"][0] == found["old"][0] + found["new"][0] == length


@pytest.mark.parametrize(
    "port, other, expected",
    [
        ("float[b, 3, h, w] x", "", [1, 3, 224, 224]),
        ("float[b, h, w, 3] x", "", [1, 224, 224, 3]),
        ("float[b, 3, 48, w] x", "", [1, 3, 48, 224]),
        ("float[b, 1, h, w] mask", ", float[b, h, w] other", [1, 1, 224, 224]),
        ("float[b, 3, t, 64] x", "", [1, 3, 32, 64]),
        ("float[b, 1, 64, t] key_cache", "", [1, 1, 64, 32]),
        ("float[b, 1, 64, past_length] x", "", [1, 1, 64, 32]),
        ("float[b, 1, t, t] x", ", int64[b, t] ids", [1, 1, 32, 32]),
    ],
)
def test_only_images_get_the_sides_of_an_image(command, tmp_path, port, other, expected):
    name = port.split()[-1]
    model = save(tmp_path, f"({port}{other}) => (float[?, ?, ?, ?] y) {{ y = Neg({name}) }}")
    assert shapes(command.json("compile", model, "--device", "reference"))[name] == expected


def test_generated_integers_suit_a_table_of_one_row(command, tmp_path):
    model = save(tmp_path, "(int64[b, n] ids) => (float[b, n, 2] y) <float[1, 2] t = {5, 6}> { y = Gather(t, ids) }")
    assert command.json("check", model)["agrees"]


def test_profile_writes_a_trace_of_consecutive_slices(command, tmp_path):
    facts = command.json("profile", layers(tmp_path, 2), "--size", "batch=64", "--threads", 1, "--trace", "trace.json")
    assert [kernel["kind"] for kernel in facts["kernels"]] == ["matmul", "matmul", "reduction"] * 2
    [copy], first = facts["limits"]["copies"], facts["kernels"][0]
    shares = (
        first["gflop_per_second"] / facts["limits"]["gflop_per_second"],
        first["gb_per_second"] / copy["gb_per_second"],
    )
    assert first["share_of_limit"] == pytest.approx(max(shares))
    slices = [event for event in json.loads(Path("trace.json").read_text())["traceEvents"] if event["ph"] == "X"]
    assert [each["dur"] for each in slices] == pytest.approx([k["seconds"] * 1e6 for k in facts["kernels"]], abs=1e-3)
    assert all(before["ts"] + before["dur"] <= after["ts"] for before, after in pairwise(slices))


def test_bench_gives_onnx_runtime_the_same_threads(command, tmp_path, monkeypatch):
    sessions, session_class = [], onnxruntime.InferenceSession

    def record(*arguments, **options):
        sessions.append(session_class(*arguments, **options))
        return sessions[-1]

    monkeypatch.setattr(onnxruntime, "InferenceSession", record)
    facts = command.json("bench", layers(tmp_path, 1), "--threads", 1, "--seconds", 0.01)
    own, peer = (each["seconds"]["median"] for each in facts["runtimes"])
    assert facts["agrees"] and facts["speedup"] == pytest.approx(peer / own)
    assert sessions[0].get_session_options().intra_op_num_threads == facts["threads"] == 1


def test_bench_works_alone(command, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    assert "ONNX Runtime is not installed" in command.text("bench", save(tmp_path, NEGATION), "--seconds", 0)


@pytest.fixture
def wrong_sine(monkeypatch):
    monkeypatch.setitem(vars(REGISTRY["sin"]), "lower", REGISTRY["cos"].lower)


def test_bench_compares_no_times_of_unequal_results(command, tmp_path, wrong_sine):
    status, out, err = command("bench", layers(tmp_path, 1), "--seconds", 0, "--json")
    assert (status, json.loads(out)["speedup"]) == (1, None)
    assert "the outputs differ" in err


def test_check_names_the_first_node_that_differs(command, tmp_path, wrong_sine):
    model = layers(tmp_path, 3)
    status, out, err = command("check", model, "--json")
    assert (status, json.loads(out)["first_difference"]["node"]) == (1, "node 'act2' (Sin)")
    assert err.startswith("error: node 'act2' (Sin) is the first to differ")
    assert command.json("check", model, "--tolerance", 100)["agrees"]


# Over the rows of nearly constant data, as a layer norm is spelled in exports from JAX.
VARIANCE = """(float[2000, 8] x) => (float[8] y) <float level = {10.3}, float spread = {0.1}, int64[1] axis = {0}> {
    small = Mul(x, spread) data = Add(small, level) squares = Mul(data, data)
    mean = ReduceMean<keepdims=0>(data, axis) power = ReduceMean<keepdims=0>(squares, axis)
    square = Mul(mean, mean) variance = Sub(power, square) y = Sin(variance)
}"""


def test_rounding_that_a_model_magnifies_is_no_difference(command, tmp_path):
    model = save(tmp_path, VARIANCE)
    facts = command.json("check", model)
    assert facts["agrees"] and facts["outputs"][0]["error"] > 1e-3
    assert command.json("bench", model, "--seconds", 0)["agrees"]
    assert command("check", model, "--tolerance", 1e-3).status == 1


def test_check_sees_a_fault_behind_magnified_rounding(command, tmp_path, wrong_sine):
    status, out, _ = command("check", save(tmp_path, VARIANCE), "--json")
    assert status == 1 and "(Sin)" in json.loads(out)["first_difference"]["node"]


def test_commands_take_a_gpu(command, tmp_path, gpu):
    model = layers(tmp_path, 1)
    assert command.json("check", model, "--device", gpu)["agrees"]
    assert command.json("profile", model, "--device", gpu)["limits"] is None
    assert "cpu device only" in command.text("bench", model, "--device", gpu, "--seconds", 0)
    command.text("explain", model, "--device", gpu, "--html", "page.html")
    assert "Kernel IR" in Path("page.html").read_text()


def test_check_gives_both_devices_the_same_random_numbers(command, tmp_path):
    model = save(tmp_path, "(float[n, 9] x) => (float[n, 9] y) { y = RandomUniformLike(x) }")
    assert command.json("check", model)["agrees"]


@pytest.mark.parametrize(
    "actual, expected, agrees",
    [
        ([np.nan, np.inf, 1.0001], [np.nan, np.inf, 1], True),
        ([1e-7, 1.0], [0, 1.0], True),
        ([np.nan, 1], [1.0, 1], False),
        ([1.0, 1], [np.nan, 1], False),
        ([-np.inf], [np.inf], False),
        ([-3e38, 2], [-3e38, 1], False),
        ([2e-9], [1e-9], False),
        ([2**60 + 1], [2**60], False),
        (1 + 1j, 1 - 1j, False),
        ([1.0], [[1.0]], False),
    ],
)
def test_what_counts_as_a_difference(actual, expected, agrees):
    assert compare(np.array(actual), np.array(expected), None).agrees is agrees


@pytest.mark.parametrize("arguments", [["inspect", "--nodes"], ["explain"], ["profile"], ["check"], ["run"]])
def test_names_stay_text_on_a_terminal(command, tmp_path, arguments):
    _, out, err = command(arguments[0], layers(tmp_path, 1, HOSTILE + "{}"), *arguments[1:])
    assert (out + err).replace("\n", "").isprintable()
    assert r"[bold]$data[/red] \x1b[2J\x9b\u202e" in out + err


def test_compile_fills_the_cache_and_clear_empties_it(command, tmp_path, monkeypatch):
    monkeypatch.setenv("TENSORWELD_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("TENSORWELD_CACHE_MB", "64")
    model = layers(tmp_path, 1)
    command.text("compile", model)
    usage = command.json("cache")
    assert usage["files"] > 0 and usage["folder"] == str(tmp_path / "cache")
    assert command.json("explain", model, "--html", "page.html")["kernels"]
    assert command.json("check", model)["agrees"]
    assert command.json("cache", "--clear")["files"] == 0


def test_info_shows_versions_and_settings(command, monkeypatch):
    monkeypatch.setenv("TENSORWELD_THREADS", "3")
    facts = command.json("info")
    assert (facts["versions"]["numpy"], facts["threads"]) == (np.__version__, 3)
    assert "TENSORWELD_THREADS" in command.text("info")
